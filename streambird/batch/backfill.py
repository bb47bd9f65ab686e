"""`backfill`: the same MapReduce as `run`, published to the store batch by batch."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import polars as pl

from streambird.batch.manifest import Manifest
from streambird.batch.mapreduce import File, MapReduce, Settings
from streambird.errors import UsageError
from streambird.job import fold, periods
from streambird.job.fold import Cut
from streambird.job.job import Job
from streambird.job.table import START
from streambird.store import cells, seam
from streambird.store.cells import Packet
from streambird.store.expiry import Expiry
from streambird.store.seam import Ledger
from streambird.store.shards import Shards
from streambird.store.swap import Run

_CELLS_A_PACKET = 5000


Outcome = Literal["published", "unchanged", "expired", "held back", "behind"]


class Policy(NamedTuple):
    """What a backfill may change."""

    start: int | None = None
    end: int | None = None
    allow_shrink: bool = False
    shards: int | None = None
    revert: bool = False

    def covers(self, batch: int) -> bool:
        return (self.start is None or batch >= self.start) and (self.end is None or batch < self.end)


DEFAULT = Policy()


class Result(NamedTuple):
    """What became of one batch. One that is `behind` holds the present, so the stream is expected to be ahead."""

    batch: int
    outcome: Outcome
    events: int | None = None
    reason: str | None = None


def check(job: Job, files: Sequence[File]) -> None:
    for name, source in job.sources.items():
        if not source.decoder.time:
            raise UsageError(f"source {name} has no time=, so its events belong to no batch and cannot be backfilled")
        if all(file.source != name for file in files):
            raise UsageError(f"a backfill replaces all sources together: add {name}=INPUT")


async def backfill(shards: Shards, files: Sequence[File], settings: Settings, policy: Policy = DEFAULT) -> list[Result]:
    """Recompute the batches whose files or code have changed. A run that fails on its input changes nothing."""
    job, began = shards.job, periods.now()
    check(job, files)
    planned = await shards.register(shards=policy.shards, revert=policy.revert, dry_run=True)
    manifest = await Manifest.read(shards, files, planned.version)
    cuts = [Cut.stored(table, policy.start, policy.end) for table in job.tables.values()]
    with MapReduce(job, cuts, settings, for_store=True) as work:
        await asyncio.to_thread(work.read, manifest.unknown())
        manifest.learn(work.ledgers)
        batches = set(filter(policy.covers, manifest.files))
        expired = {batch for batch in batches if _expired(job, batch, began)}
        due = {batch for batch in batches - expired if not manifest.published(batch)}
        await asyncio.to_thread(work.read, [file for file in manifest.touching(due) if file not in work.ledgers])
        work.check_rejects()

        definition = await shards.register(shards=policy.shards, revert=policy.revert)
        await Expiry(shards).advance(began)
        results = [Result(batch, "expired" if batch in expired else "unchanged") for batch in batches - due]
        async with Run(shards, definition.version, began) as run:
            packets = _packets(work, due, shards.count, began)
            while (some := await asyncio.to_thread(next, packets, None)) is not None:
                await run.stage(some)
            ledgers = _by_batch(work.ledgers)
            for batch in sorted(due):
                reason = await run.publish(
                    batch, ledgers[batch], manifest.digest(batch), allow_shrink=policy.allow_shrink
                )
                refusal: Outcome = "behind" if job.batch.after(batch) > began else "held back"
                events = sum(ledger.events for ledger in ledgers[batch].values())
                results.append(Result(batch, refusal if reason else "published", events, reason))
    await manifest.save()
    return sorted(results)


def _expired(job: Job, batch: int, now: int) -> bool:
    horizons = [table.horizon(grain, now) for table in job.tables.values() for grain in table.grains]
    return all(horizon is not None and horizon >= job.batch.after(batch) for horizon in horizons)


def _packets(work: MapReduce, due: set[int], shards: int, now: int) -> Iterator[list[Packet]]:
    for name, shuffle in work.shuffles.items():
        table = work.job.tables[name]
        for part in shuffle.parts():
            wanted = part.filter(pl.Series(table.batch.floors(part[START].to_numpy())).is_in(due))
            for grain, sums in fold.coarsen(table, wanted).items():
                horizon = table.horizon(grain, now)
                kept = sums if horizon is None else sums.filter(pl.col(START) >= horizon)
                yield list(cells.pack(table, grain, kept, shards, _CELLS_A_PACKET))


def _by_batch(by_file: Mapping[File, Mapping[int, Ledger]]) -> dict[int, dict[str, Ledger]]:
    totals: dict[int, dict[str, Ledger]] = defaultdict(dict)
    for file, ledgers in by_file.items():
        for batch, ledger in ledgers.items():
            totals[batch] = seam.plus(totals[batch], {file.source: ledger})
    return totals
