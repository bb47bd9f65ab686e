"""`streambird stream`."""

import asyncio
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streambird.cli import options as o
from streambird.cli.logs import LogFormat
from streambird.cli.messages import say
from streambird.errors import UsageError
from streambird.job import periods
from streambird.job.job import Job
from streambird.job.loading import load
from streambird.metrics import expose
from streambird.stream import daemon
from streambird.stream.log import Log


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
    until_caught_up: Annotated[
        bool, Option("--until-caught-up", help="Stop once all that is there now is stored.")
    ] = False,
    start: Annotated[
        str, Option(metavar="earliest|latest|TIME", help="Where to begin in a topic, on the job's first start.")
    ] = "earliest",
    interval: Annotated[
        int, Option(min=1, max=60_000, metavar="MS", help="The longest that a micro-batch stays open.")
    ] = 250,
    group: Annotated[
        str | None,
        Option(metavar="NAME", envvar="STREAMBIRD_GROUP", help="The Kafka consumer group. Default: the job's name."),
    ] = None,
    kafka_config: o.KafkaConfig = None,
    metrics: Annotated[
        str | None, Option(metavar="HOST:PORT", envvar="STREAMBIRD_METRICS", help="Serve Prometheus metrics.")
    ] = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on past deleted offsets or a replaced topic.")
    ] = False,
    accept_rejects: Annotated[bool, Option("--accept-rejects", help="Go on past 1,000 rejects in a row.")] = False,
    shards: o.ShardCount = None,
    revert: o.Revert = False,
    registry: o.RegistryUrl = None,
    registry_ca: o.RegistryCa = None,
    log_format: LogFormat = "plain",
) -> None:
    """SIGTERM and Ctrl-C commit what has been read, and exit."""
    job = load(address).using(o.registry(registry, registry_ca, patience=0))  # The daemon retries by itself.
    job, inputs = o.with_lookups(job, inputs)
    settings = daemon.Settings(interval / 1000, until_caught_up, accept_loss, accept_rejects, shards, revert)

    async def work() -> daemon.Totals:
        logs = {
            source: _log(job, source, given, start, group, until_caught_up, kafka_config)
            for source, given in o.by_source(job, inputs).items()
        }
        if metrics:
            expose(metrics)
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def stop_once(number: int) -> None:
            stop.set()
            loop.remove_signal_handler(number)  # A second signal ends it at once, which is as safe.

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop_once, number)
        async with o.opened(job, store) as opened:
            return await daemon.stream(opened, logs, settings, stop)

    totals = asyncio.run(work())
    say(f"{totals.events:,} events committed, {totals.rejects:,} rejected")


def _log(
    job: Job, source: str, inputs: list[str], start: str, group: str | None, until_caught_up: bool, config: Path | None
) -> Log:
    if not any("://" in given and not given.startswith("s3://") for given in inputs):
        from streambird.stream.files import FileLog

        if start != "earliest":
            raise UsageError("files are read from their start; --start is for a topic")
        return FileLog(inputs, job.sources[source].decoder, follow=not until_caught_up)

    from streambird.stream.kafka import KafkaLog
    from streambird.stream.topic import Topic

    if len(inputs) > 1:
        raise UsageError(
            f"source {source} takes one topic, or files; for two topics, declare two sources and merge them"
        )
    try:
        origin = start if start in ("earliest", "latest") else periods.to_instant(start, job.zone)
    except UsageError:
        raise UsageError(f"--start takes earliest, latest or a time such as 2026-01-31T14:00, not {start!r}") from None
    suffix = f".{source}" if len(job.sources) > 1 else ""  # Two sources on one topic must not share its partitions.
    return KafkaLog(Topic.parse(inputs[0], config), (group or job.name) + suffix, origin)
