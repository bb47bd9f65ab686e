"""The servers and inputs of one benchmark run. Each is made when first needed, and removed at the end."""

import functools
import statistics
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from confluent_kafka import Producer

from benchmarks import answers
from benchmarks.command import TIME_LIMIT, Command, python
from benchmarks.events import Events
from tests.services import Kafka, RedisServer, kafka_server, redis_server

PARTITIONS = 4


def streambird(command: str, job: str, *arguments: object) -> AbstractContextManager[Command]:
    """Start a streambird command on one of the jobs in jobs.py."""
    return python("streambird", command, f"benchmarks/jobs.py:{job}", *arguments)


class Lab:
    """What the workloads share."""

    def __init__(self, size: int, repeat: int, cleanup: ExitStack) -> None:
        self.size = size
        self.repeat = repeat
        self._cleanup = cleanup
        self._folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="streambird-bench-")))
        self._topics: dict[tuple[Events, bool, int], str] = {}
        self.output = self._folder / "answer.parquet"

    @functools.cached_property
    def kafka(self) -> Kafka:
        return self._cleanup.enter_context(kafka_server())

    @functools.cached_property
    def redis(self) -> RedisServer:
        return self._cleanup.enter_context(redis_server())

    def events(self, fraction: float = 1) -> Events:
        """The first part of the full-size input."""
        return Events(round(self.size * fraction))

    def file(self, events: Events, extension: str) -> Path:
        """The events as one `jsonl` or `parquet` file."""
        path = self._folder / f"{events.count}-{events.per_second}.{extension}"
        if not path.exists():
            write = {"jsonl": pl.DataFrame.write_ndjson, "parquet": pl.DataFrame.write_parquet}[extension]
            write(pl.concat(events.chunks()), path)
        return path

    def file_with_bad_records(self, events: Events) -> Path:
        path = self._folder / f"{events.count}-bad.jsonl"
        if not path.exists():
            with path.open("wb") as file:
                file.writelines(message + b"\n" for message in events.with_bad_records())
        return path

    def topic(self, events: Events, iso_times: bool = False, batch_bytes: int = 1_000_000) -> str:
        """A topic that holds the events, without keys."""
        key = (events, iso_times, batch_bytes)
        if key not in self._topics:
            self._topics[key] = self.kafka.create_topic(PARTITIONS)
            producer = self.producer(batch_bytes, linger_ms=100)
            send(producer, self._topics[key], events.messages(iso_times))
            if producer.flush(TIME_LIMIT):
                raise TimeoutError("the broker did not take all the events")
        return self._topics[key]

    def producer(self, batch_bytes: int = 1_000_000, linger_ms: int = 5) -> Producer:
        return Producer(
            {
                "bootstrap.servers": self.kafka.address,
                "compression.type": "lz4",
                "batch.size": batch_bytes,
                "linger.ms": linger_ms,
                "enable.idempotence": True,
                "log_level": 3,
            }
        )

    def check_store(self, job: str, events: Events) -> None:
        """Check the answer that streambird has stored."""
        by = "1d" if answers.bucket_hours(job) == 24 else "1h"
        with streambird("query", job, "totals", "--by", by, "--store", self.redis.url, "--out", self.output) as query:
            query.wait()
        self.check_output(job, events)

    def check_output(self, job: str, events: Events) -> None:
        """Check the answer that streambird has written to `output`, and remove it so that it cannot pass twice."""
        answers.check_streambird(job, events, self.output)
        self.output.unlink()

    def alternate(self, *trials: Callable[[], float]) -> list[float]:
        """Run the trials in turn, `repeat` times over, and return the median of each."""
        rounds = [[trial() for trial in trials] for _ in range(self.repeat)]
        return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def send(producer: Producer, topic: str, messages: Iterable[bytes]) -> None:
    """Queue the messages, waiting whenever the producer is full."""
    for message in messages:
        try:
            producer.produce(topic, message)
        except BufferError:
            producer.flush(TIME_LIMIT)
            producer.produce(topic, message)
