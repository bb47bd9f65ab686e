"""`streambird stream`."""

import asyncio
import re
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streambird.cli import logs
from streambird.cli import options as o
from streambird.cli.logs import LogFormat
from streambird.cli.messages import say
from streambird.cli.signals import stop_on_signal
from streambird.errors import UsageError
from streambird.job import periods
from streambird.job.inputs import by_source, open_registry, with_lookups
from streambird.job.job import Job
from streambird.job.loading import load
from streambird.metrics import expose
from streambird.online import daemon
from streambird.online.bindings import check_topics
from streambird.online.log import Log
from streambird.protocol.opening import open_shards

if TYPE_CHECKING:
    from streambird.online.kafka.topic import Topic

_BROKER = re.compile(r"[\w.-]+:\d{2,5}(?:[,/]|$)")


def stream(
    address: o.JobAddress,
    inputs: Annotated[
        list[str],
        Argument(
            metavar="INPUT",
            help="kafka://HOST:PORT/TOPIC, or append-only files. With several sources: source=INPUT.",
        ),
    ],
    store: o.StoreUrl = None,
    until_caught_up: o.UntilCaughtUp = False,
    start: Annotated[
        str, Option(metavar="earliest|latest|TIME", help="Where to begin in a topic, on the job's first start.")
    ] = "earliest",
    interval: Annotated[
        int, Option(min=1, max=60_000, metavar="MS", help="The longest that a micro-batch stays open.")
    ] = 250,
    workers: Annotated[
        int,
        Option(
            min=1, max=256, metavar="N", envvar="STREAMBIRD_WORKERS", help="Run N members of the group, each a process."
        ),
    ] = 1,
    group: Annotated[
        str | None,
        Option(metavar="NAME", envvar="STREAMBIRD_GROUP", help="The Kafka consumer group. Default: the job's name."),
    ] = None,
    kafka_config: o.KafkaConfig = None,
    metrics: o.Metrics = None,
    accept_loss: o.AcceptLoss = False,
    accept_rejects: Annotated[bool, Option("--accept-rejects", help="Go on past 1,000 rejects in a row.")] = False,
    allow_shrink: Annotated[
        bool, Option("--allow-shrink", help="Let a new or shorter keep delete buckets that are stored.")
    ] = False,
    shards: o.ShardCount = None,
    revert: o.Revert = False,
    registry: o.RegistryUrl = None,
    registry_ca: o.RegistryCa = None,
    log_format: LogFormat = "plain",
) -> None:
    """SIGTERM and Ctrl-C commit what has been read, and exit."""
    settings = daemon.Settings(
        interval / 1000, until_caught_up, accept_loss, accept_rejects, shards, revert, workers, allow_shrink
    )
    order = _Order(
        address, inputs, store, start, group, kafka_config, registry, registry_ca, metrics, log_format, settings
    )
    totals = asyncio.run(order.alone()) if workers == 1 else order.together()
    say(f"{totals.events:,} events committed, {totals.rejects:,} rejected")


@dataclass(frozen=True)
class _Order:
    """The command's arguments. Each worker loads the job by itself, since a job does not pickle."""

    address: str
    inputs: list[str]
    store: str | None
    start: str
    group: str | None
    kafka_config: Path | None
    registry: str | None
    registry_ca: Path | None
    metrics: str | None
    log_format: str
    settings: daemon.Settings

    async def alone(self) -> daemon.Totals:
        job, sources = self._load()
        if self.metrics:
            expose(self.metrics)
        stop = stop_on_signal()
        await self._check(job, sources)
        return await self._stream(job, sources, stop)

    def together(self) -> daemon.Totals:
        from streambird.online.workers import Workers

        if any(given.endswith("=-") for given in self.inputs):
            raise UsageError("--workers cannot share standard input: give a file")
        job, sources = self._load()
        if not all(map(_is_topic, sources.values())):
            raise UsageError("--workers shares out a topic's partitions; files are streamed by one worker")
        asyncio.run(self._check(job, sources))
        workers = Workers()
        if self.metrics:
            expose(self.metrics, workers.registry, workers.check)
        return workers.run(self._worker, self.settings.workers)

    async def _worker(self, number: int, stop: asyncio.Event) -> daemon.Totals:
        logs.set_up(f"worker {number}: ")
        if self.log_format == "json":
            logs.use_json(worker=number)
        return await self._stream(*self._load(), stop)

    def _load(self) -> tuple[Job, dict[str, list[str]]]:
        registry = open_registry(self.registry, self.registry_ca, patience=0)  # The daemon retries by itself.
        job, inputs = with_lookups(load(self.address).using(registry), self.inputs)
        return job, by_source(job, inputs)

    async def _check(self, job: Job, sources: dict[str, list[str]]) -> None:
        """Before it joins the group, so that a wrong store or topic does not disturb the workers that are there."""
        topics = {source: self._topic(source, given).name for source, given in sources.items() if _is_topic(given)}
        async with open_shards(job, self.store) as opened:
            await check_topics(opened, topics)

    async def _stream(self, job: Job, sources: dict[str, list[str]], stop: asyncio.Event) -> daemon.Totals:
        by_source = {
            source: (self._kafka if _is_topic(given) else self._files)(job, source, given)
            for source, given in sources.items()
        }
        async with open_shards(job, self.store) as opened:
            with self._monitoring(job, by_source) if self.metrics else nullcontext():
                return await daemon.stream(opened, by_source, self.settings, stop)

    def _monitoring(self, job: Job, by_source: dict[str, Log]) -> AbstractContextManager[None]:
        from streambird.online.kafka.log import KafkaLog
        from streambird.online.monitoring.monitor import monitoring

        topics = {source: log.topic for source, log in by_source.items() if isinstance(log, KafkaLog)}
        return monitoring(job, self.store, topics)

    def _files(self, job: Job, source: str, inputs: list[str]) -> Log:
        from streambird.online.files import FileLog

        for given in inputs:  # A file that is not there yet is waited for, so this mistake would hang.
            if _BROKER.match(given) and not Path(given.partition("/")[0]).exists():
                raise UsageError(f"there is no file {given}; a topic is written kafka://HOST:PORT/TOPIC")
        if self.start != "earliest":
            raise UsageError("files are read from their start; --start is for a topic")
        return FileLog(inputs, job.sources[source].decoder, follow=not self.settings.until_caught_up)

    def _topic(self, source: str, inputs: list[str]) -> "Topic":
        from streambird.online.kafka.topic import Topic

        if len(inputs) > 1:
            raise UsageError(
                f"source {source} takes one topic, or files; for two topics, declare two sources and merge them"
            )
        return Topic.parse(inputs[0], self.kafka_config)

    def _kafka(self, job: Job, source: str, inputs: list[str]) -> Log:
        from streambird.online.kafka.log import KafkaLog

        try:
            origin = self.start if self.start in ("earliest", "latest") else periods.to_instant(self.start, job.zone)
        except UsageError:
            raise UsageError(
                f"--start takes earliest, latest or a time such as 2026-01-31T14:00, not {self.start!r}"
            ) from None
        suffix = f".{source}" if len(job.sources) > 1 else ""  # Two sources on one topic must not share its partitions.
        return KafkaLog(self._topic(source, inputs), (self.group or job.name) + suffix, origin)


def _is_topic(inputs: list[str]) -> bool:
    return any("://" in given and not given.startswith("s3://") for given in inputs)
