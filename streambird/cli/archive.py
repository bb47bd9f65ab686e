"""The `archive` command, which copies a topic to Parquet files."""

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streambird.cli import options as o
from streambird.cli.logs import LogFormat
from streambird.cli.messages import say
from streambird.cli.signals import stop_on_signal
from streambird.errors import UsageError
from streambird.metrics import expose
from streambird.online.archive import archiver
from streambird.online.kafka.topic import Topic


def archive(
    url: o.TopicUrl,
    folder: Annotated[str, Argument(metavar="DIR", help="A folder on disk for this topic. It is made if missing.")],
    until_caught_up: o.UntilCaughtUp = False,
    flush_seconds: Annotated[
        int, Option(min=1, max=86_400, metavar="N", help="The longest that a record waits in memory.")
    ] = 600,
    flush_mib: Annotated[
        int, Option(min=1, max=4096, metavar="N", help="Flush sooner, once the records take this much memory.")
    ] = 128,
    accept_loss: o.AcceptLoss = False,
    kafka_config: o.KafkaConfig = None,
    metrics: o.Metrics = None,
    log_format: LogFormat = "plain",
) -> None:
    """Give DIR to `backfill` or `run` as an input. SIGTERM and Ctrl-C write what has been read, and exit."""
    if folder.startswith("kafka://"):
        raise UsageError("the topic comes first: streambird archive kafka://HOST:PORT/TOPIC DIR")
    topic = Topic.parse(url, kafka_config)
    if "://" in folder or folder in ("", "-"):
        raise UsageError(
            "DIR must be a folder on disk, since exactly once rests on its locks and renames. "
            "For S3, copy the files there with `aws s3 sync`; backfill reads them from s3://"
        )
    settings = archiver.ArchiveSettings(flush_seconds, flush_mib * 2**20, until_caught_up, accept_loss)
    if metrics:
        expose(metrics)

    async def work() -> archiver.ArchiveTotals:
        return await archiver.archive(topic, Path(folder).expanduser(), settings, stop_on_signal())

    totals = asyncio.run(work())
    say(f"{totals.records:,} records archived in {totals.files:,} files")
