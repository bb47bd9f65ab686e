"""`streambird demo`."""

import asyncio
import tempfile
from pathlib import Path

import polars as pl

from streambird.batch.backfill import backfill
from streambird.batch.mapreduce import File, Settings
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.messages import say
from streambird.cli.printing import emit
from streambird.errors import StreambirdError
from streambird.job import periods
from streambird.serve.client import Client


def demo() -> None:
    """It backfills a few days of made-up page views, streams today's, and shows the merged answer."""
    with tempfile.TemporaryDirectory(prefix="streambird-demo-") as folder:
        asyncio.run(_tour(Path(folder)))


async def _tour(folder: Path) -> None:
    from streambird import demo as tour
    from streambird.stream import daemon
    from streambird.stream.files import FileLog

    past, today, exact = tour.write_events(folder, periods.now())
    async with o.opened(tour.job, f"sqlite:///{folder / 'store.sqlite'}") as shards:
        results = await backfill(shards, [File("views", past)], Settings())
        events = sum(result.events or 0 for result in results)
        say(f"1. Backfilled {events:,} page views of the last {len(results)} days from Parquet.")
        log = FileLog([str(today)], tour.job.sources["views"].decoder, follow=False)
        totals = await daemon.stream(shards, {"views": log}, daemon.Settings(until_caught_up=True))
        say(f"2. Streamed {totals.events:,} page views of today from a log.")
        rows = await Client(tour.job, shards.store).scan("pages", sort="views")
    say("3. One read merges both. Views are exact; visitors and p99 come from sketches.")
    both = rows.join(exact, on="url", how="full", coalesce=True, maintain_order="left").with_columns(
        p99=pl.col("latency").struct["p99"]
    )
    print()
    emit(both.select("url", "views", "exact views", "visitors", "exact visitors", "p99", "exact p99"), "table")
    reports.show(rows.coverage, title="\ncoverage")
    if not both["views"].eq_missing(both["exact views"]).all():
        raise StreambirdError("the merged counts differ from the exact ones")
    say(f"The job is {tour.__file__}")
