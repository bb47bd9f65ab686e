"""Starts the daemon from what a user gives: a job, the inputs of its sources and lookups, and the URL of a store.

`BoundJob` runs a job in the caller's event loop, and neither prints nor handles signals. `stream_in_workers` runs one
in several processes. The modules for Kafka, files, metrics and workers are imported only when they are needed.
"""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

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


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """Everything that a stream needs besides its job. Unlike a job, it can be pickled and sent to a worker."""

    inputs: Sequence[str]
    """Each input is a topic's URL or a path, written `name=INPUT` if it is for a lookup or one of several sources."""
    store: str | None = None
    start: str = "earliest"
    """On its first start, the job reads a topic from "earliest", from "latest", or from a time in ISO 8601."""
    group: str | None = None
    kafka_config: Path | None = None
    registry: str | None = None
    registry_ca: Path | None = None
    metrics: str | None = None
    """Metrics and health checks are served at this HOST:PORT."""
    settings: daemon.DaemonSettings = field(default_factory=daemon.DaemonSettings)


class BoundJob:
    """A job whose lookup tables have been read, and whose sources have been given their inputs."""

    def __init__(self, job: Job, options: StreamOptions) -> None:
        # The daemon retries by itself.
        registry = open_registry(options.registry, options.registry_ca, retry_seconds=0)
        self.job, inputs = with_lookups(job.using(registry), options.inputs)
        self.options, self.inputs = options, by_source(self.job, inputs)

    @classmethod
    def load(cls, address: str, options: StreamOptions) -> Self:
        """Load the job from its file or module, and bind it."""
        return cls(load(address), options)

    async def stream(self, stop: asyncio.Event | None = None) -> daemon.Totals:
        """Be the job's one worker in this process, until `stop` is set or, if so asked, until it has caught up."""
        if self.options.metrics:
            expose(self.options.metrics)
        await self.check()
        return await self.run_daemon(stop)

    async def check(self) -> None:
        """Check the store and the topics before joining the group, so that a mistake disturbs no running worker."""
        topics = {source: self._topic(source).name for source, given in self.inputs.items() if _is_topic(given)}
        async with open_shards(self.job, self.options.store) as shards:
            await check_topics(shards, topics)

    async def run_daemon(self, stop: asyncio.Event | None) -> daemon.Totals:
        """Make a log for each source and run the daemon on them. The caller has run `check`, and serves the metrics."""
        logs = {
            source: self._kafka_log(source) if _is_topic(given) else self._file_log(source)
            for source, given in self.inputs.items()
        }
        async with open_shards(self.job, self.options.store) as shards:
            with self._monitoring(logs) if self.options.metrics else nullcontext():
                return await daemon.stream(shards, logs, self.options.settings, stop)

    def _monitoring(self, logs: Mapping[str, Log]) -> AbstractContextManager[None]:
        from streambird.online.kafka.log import KafkaLog
        from streambird.online.monitoring.monitor import monitoring

        topics = {source: log.topic for source, log in logs.items() if isinstance(log, KafkaLog)}
        return monitoring(self.job, self.options.store, topics)

    def _file_log(self, source: str) -> Log:
        from streambird.online.files import FileLog

        inputs = self.inputs[source]
        for given in inputs:  # A file that is not there yet is waited for, so this mistake would hang.
            if _BROKER.match(given) and not Path(given.partition("/")[0]).exists():
                raise UsageError(f"there is no file {given}; a topic is written kafka://HOST:PORT/TOPIC")
        if self.options.start != "earliest":
            raise UsageError("files are read from their start; --start is for a topic")
        return FileLog(inputs, self.job.sources[source].decoder, follow=not self.options.settings.until_caught_up)

    def _kafka_log(self, source: str) -> Log:
        from streambird.online.kafka.log import KafkaLog

        job, start = self.job, self.options.start
        try:
            origin = start if start in ("earliest", "latest") else periods.to_instant(start, job.zone)
        except UsageError:
            raise UsageError(
                f"--start takes earliest, latest or a time such as 2026-01-31T14:00, not {start!r}"
            ) from None
        suffix = f".{source}" if len(job.sources) > 1 else ""  # Two sources on one topic must not share its partitions.
        return KafkaLog(self._topic(source), (self.options.group or job.name) + suffix, origin)

    def _topic(self, source: str) -> "Topic":
        from streambird.online.kafka.topic import Topic

        if len(self.inputs[source]) > 1:
            raise UsageError(
                f"source {source} takes one topic, or files; for two topics, declare two sources and merge them"
            )
        return Topic.parse(self.inputs[source][0], self.options.kafka_config)


def stream_in_workers(address: str, options: StreamOptions, set_up: Callable[[int], None]) -> daemon.Totals:
    """Run `options.settings.workers` members of the group, each in a process, until a signal or until one ends.

    A job cannot be pickled, so each worker loads it from `address`. Before that, the worker calls `set_up` with its
    number, for example to configure logging. That function must be one that can be pickled.
    """
    from streambird.online.workers import Workers

    if any(given.endswith("=-") for given in options.inputs):
        raise UsageError("--workers cannot share standard input: give a file")
    bound = BoundJob.load(address, options)
    if not all(map(_is_topic, bound.inputs.values())):
        raise UsageError("--workers shares out a topic's partitions; files are streamed by one worker")
    asyncio.run(bound.check())
    workers = Workers()
    if options.metrics:
        expose(options.metrics, workers.registry, workers.check)
    return workers.run(partial(_run_worker, address, options, set_up), options.settings.workers)


async def _run_worker(
    address: str, options: StreamOptions, set_up: Callable[[int], None], number: int, stop: asyncio.Event
) -> daemon.Totals:
    set_up(number)
    return await BoundJob.load(address, options).run_daemon(stop)


def _is_topic(inputs: Sequence[str]) -> bool:
    return any("://" in given and not given.startswith("s3://") for given in inputs)
