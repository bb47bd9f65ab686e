"""`streambird backfill`."""

import asyncio
from typing import Annotated

import typer
from typer import Option

from streambird.batch import backfill as backfills
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.messages import say
from streambird.job import periods
from streambird.job.loading import load
from streambird.job.question import edges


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
