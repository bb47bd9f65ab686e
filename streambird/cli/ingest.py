"""`backfill`, `stream` and `replay`: the commands that write."""

import asyncio
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from streambird.batch import backfill as backfills
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.printing import say
from streambird.errors import UsageError
from streambird.formats import find_files
from streambird.job import periods
from streambird.job.job import Job
from streambird.job.loading import load
from streambird.job.question import edges

if TYPE_CHECKING:
    from streambird.stream.log import Log


def backfill(
    address: o.JobAddress,
    inputs: o.Inputs,
    store: o.StoreUrl = None,
    start: o.Start = None,
    end: o.End = None,
    allow_shrink: Annotated[
        bool, Option("--allow-shrink", help="Publish a batch even if the files lack events that the store has.")
    ] = False,
    max_bad: o.MaxBad = "1%",
    workers: o.Workers = None,
    shards: o.ShardCount = None,
    revert: o.Revert = False,
    registry: o.RegistryUrl = None,
    registry_ca: o.RegistryCa = None,
) -> None:
    """Compute from files, and publish to the store batch by batch."""
    job, inputs = o.with_lookups(load(address).using(o.registry(registry, registry_ca)), inputs)
    files, (low, high), limit = o.files(job, inputs), edges(start, end, job.batch, "batches"), o.max_bad(max_bad)

    async def work() -> list[backfills.Result]:
        async with o.opened(job, store) as opened:
            with reports.reading(files, limit, workers) as settings:
                policy = backfills.Policy(low, high, allow_shrink, shards, revert)
                return await backfills.backfill(opened, files, settings, policy)

    results = asyncio.run(work())
    rows = [
        r._asdict() | {"batch": periods.to_datetime(r.batch, job.zone)} for r in results if r.outcome != "unchanged"
    ]
    reports.show(rows, stderr=True)
    outcomes = [result.outcome for result in results]
    say(
        ", ".join(f"{outcomes.count(outcome):,} {outcome}" for outcome in dict.fromkeys(outcomes))
        or "no events in the range"
    )
    horizons = (table.horizon(grain, periods.now()) for table in job.tables.values() for grain in table.grains)
    if results and any(horizon is not None and horizon > results[0].batch for horizon in horizons):
        say("buckets that are older than keep were skipped")
    if "held back" in outcomes:
        say("a batch that is held back stays as it was: complete its files, or pass --allow-shrink")
        raise typer.Exit(3)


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
) -> None:
    """Fold a topic or growing files into the store, exactly once.

    SIGTERM and Ctrl-C commit what has been read, and exit.
    """
    from streambird.metrics import expose
    from streambird.stream import daemon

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
) -> "Log":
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


def replay(
    inputs: Annotated[list[str], Argument(metavar="INPUT", help="Files, folders, globs, s3:// URLs or -.")],
    url: Annotated[str, Argument(metavar="TOPIC", help="kafka://HOST:PORT/TOPIC")],
    partitions: Annotated[
        int | None, Option(min=1, metavar="N", help="Create the topic with N partitions if it is missing.")
    ] = None,
    kafka_config: o.KafkaConfig = None,
) -> None:
    """Send files to a topic.

    Each line goes as it is, and each CSV or Parquet row as JSON.
    """
    from streambird.stream import replay as replays
    from streambird.stream.topic import Topic

    topic = Topic.parse(url, kafka_config)
    sent = asyncio.run(replays.replay(find_files(inputs), topic, partitions))
    say(f"{sent:,} messages sent to {topic.name}")
