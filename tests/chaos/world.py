"""All that runs during a chaos run: the servers, three workers, the producer, backfills, a follower and a reader."""

import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

from redis import BusyLoadingError

import streambird as sb
from streambird.errors import JobNotInStore, StoreUnavailable
from streambird.job import periods
from streambird.protocol.ids.proof import STILL_ADDING
from tests.chaos import checks, exports, job, job_with_ids
from tests.chaos.cluster import replicated_cluster
from tests.chaos.events import HOUR
from tests.chaos.processes import Broken, Command, repeating, require
from tests.chaos.producer import Producer
from tests.chaos.topic import Topic
from tests.online.proxy import Proxy
from tests.protocol.offloading import place_of
from tests.services import kafka_server
from tests.services.postgres_server import postgres_server
from tests.services.process import HOST, free_ports

WORKERS = 3
PATIENCE = 240
BROKER = "broker.session.timeout.ms=6000\nbroker.heartbeat.interval.ms=500\n"  # So that it is soon back from a crash.
FAULTS = "is unavailable", "lost what this backfill", "no longer knows this", "Kafka at", "Kafka has sent nothing"
FLUSH = "--flush-seconds", 5
CONSUMER = "session.timeout.ms=2000\nheartbeat.interval.ms=300\n"


@contextmanager
def proxied_broker():
    """A broker that sends its clients to a proxy."""
    with Proxy() as proxy:
        (port,) = free_ports(1)
        with kafka_server(more_properties=f"{BROKER}advertised.listeners=PLAINTEXT://{HOST}:{port}\n") as broker:
            proxy.forward(broker.port, port)
            broker.command.insert(1, "-XX:TieredStopAtLevel=1")  # Java restarts sooner.
            yield broker, proxy


class World(ExitStack):
    """If it is `archived`, an archiver runs too, and the backfills take every day from its files and from the topic.

    Every other backfill is followed by an offload of the days that have ended: to S3 if it is `archived`, and
    otherwise to a folder.
    """

    def __init__(self, events, folder, archived=False):
        super().__init__()
        self.archived, self.module = archived, job_with_ids if events.with_copies else job
        self.events, self.folder, self.figures, self.watched = events, folder, Counter(), []
        self._backfilling, self._nights = threading.Lock(), count()
        self._wipes, self._must_repeat = 0, False

    def start(self):
        self.place = self.enter_context(place_of("s3" if self.archived else "folder", self.folder))
        self.cluster = self.enter_context(replicated_cluster())
        self.broker, self.kafka_proxy = self.enter_context(proxied_broker())
        self.topic = Topic(self.broker)
        self.callback(self.topic.close)
        self.producer = Producer(self.events, self.topic, self.folder)
        self.client = self.enter_context(sb.connect(self.module.job, self.cluster.url))
        (config := self.folder / "kafka.properties").write_text(CONSUMER)
        self.workers = {
            name: self._command(name, "stream", self.topic.url, "--kafka-config", config)
            for name in (f"worker-{number}" for number in range(WORKERS))
        }
        self.files = self.folder / "kafka" if self.archived else self.producer.archive
        inputs = [self.files, self.topic.url] if self.archived else [self.files]
        self.backfill = self._command("backfill", "backfill", *inputs, "--workers", 1)
        if self.archived:
            archiver = Command(self.folder / "archiver.log", "archive", self.topic.url, self.files, *FLUSH)
            self.callback(archiver.kill)
            archiver.start()
            self.watched.append(archiver.check_alive)
        for worker in self.workers.values():
            worker.start()
            self.watched.append(worker.check_alive)
        self.until(lambda: all(worker.has_joined() for worker in self.workers.values()), "the workers")
        self.postgres = self.enter_context(postgres_server())
        self.follower = self._command("follower", "export", "pages", self.postgres.url("pages"), *exports.ARGUMENTS)
        exports.start_follower(self)
        self.traffic = self.enter_context(ExitStack())
        for step, pause in ((self.producer.tick, 0.1), (self._read, 0.5), (self._backfill, 1)):
            self.watched.append(self.traffic.enter_context(repeating(step, pause)))

    def until(self, condition, what):
        """Wait for a true value, also while the store is away. Fail as soon as a worker or a thread has ended."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for check in self.watched:
                check()
            with suppress(StoreUnavailable, JobNotInStore, BusyLoadingError):
                if value := condition():
                    return value
            time.sleep(0.1)
        raise Broken(f"waited {PATIENCE} s for {what}")

    def catch_up(self):
        """Wait until every shard has all that has been sent by now."""
        ends = list(self.topic.ends)
        self.until(lambda: all(map(int.__ge__, self.topic.reached(self.client.offsets()), ends)), "the stream")

    @contextmanager
    def between_backfills(self):
        """The stream has then matched the last one's files, so that what comes next is added to a swapped batch.

        With an archive, that last one has met no fault, and has run under load.
        """
        with self._backfilling:
            if self.archived:
                self.until(lambda: self._run_backfill() == "ended well", "a backfill to publish every batch")
            self.catch_up()
            yield

    def backfill_without_a_fault(self):
        """Between backfills and with the producer paused, run one more. The open file is closed for it."""
        self.producer.close_file(even_if_paused=True)
        self.until(lambda: self._run_backfill() == "ended well", "a backfill to publish every batch")

    @contextmanager
    def offloading(self):
        """Gives a function that runs an offload, while no backfill does."""
        with self._backfilling:
            yield self._run_offload

    def _command(self, name, verb, *arguments):
        store = f"{self.cluster.url}?client_name={name}"
        command = Command(self.folder / f"{name}.log", verb, self.module.__file__, *arguments, "--store", store)
        self.callback(command.kill)
        return command

    def _read(self):
        try:
            checks.never_too_much(self)
            self.figures["reads, none too high"] += 1
        except (StoreUnavailable, JobNotInStore):  # After a wipe of every master, until a worker has healed it.
            self.figures["reads that found the store unavailable"] += 1

    def _backfill(self):
        with self._backfilling:
            self._run_backfill()
            if next(self._nights) % 2 == 0:
                self._run_offload()

    def _run_offload(self, meanwhile=lambda offload: None, *, with_today=False):
        hours = (periods.now() - self.events.now()) // HOUR - 24 * with_today
        offload = self._command("offload", "offload", f"{self.place.url}/{self._wipes}", "--older-than", f"{hours}h")
        offload.start()
        meanwhile(offload)
        status, said = offload.process.wait(PATIENCE), offload.said()
        if offload.killed:
            outcome = "were killed"
        elif status == 2 and "that this store does not know" in said:
            outcome = "refused the files of a wiped store"
            self._wipes += 1
        elif status == 1 and any(cause in said for cause in FAULTS):
            outcome = "a fault made fail"
        else:
            require(status == 0, f"an offload failed:\n{said}")
            outcome = "ended well"
        self.figures[f"offloads that {outcome}"] += 1
        return status

    def _run_backfill(self):
        """With ids, one that the stream kept from its swap is run again on the same files, as its message asks."""
        if not self._must_repeat:
            self.producer.close_file()
        if not any(self.files.glob("[!.]*")):
            return None
        self.backfill.start()
        status, said = self.backfill.process.wait(PATIENCE), self.backfill.said()
        self.producer.send_closed()
        self._must_repeat = STILL_ADDING in said
        if self.backfill.killed:
            outcome = "were killed"
        elif status == 1 and any(cause in said for cause in FAULTS):
            outcome = "a fault made fail"
        else:
            require(status in (0, 3), f"a backfill failed:\n{said}")
            outcome = "held a batch back" if status else "ended well"
        self.figures[f"backfills that {outcome}"] += 1
        return outcome
