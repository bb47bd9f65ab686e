"""`backfill` runs the same MapReduce as `run`, and publishes the cells to the store batch by batch."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar

import polars as pl

from streambird.batch.backfill import lookups, mending
from streambird.batch.backfill.differences import Counts, Difference, compare, differences
from streambird.batch.backfill.history import History, Kept
from streambird.batch.backfill.ids import RETRIES, Settlement
from streambird.batch.backfill.plan import Plan, Policy
from streambird.batch.engines.contract import Engine, Work, local
from streambird.batch.engines.mapreduce import File, Parts, Settings, Tally
from streambird.errors import JobError, StoreError, UsageError
from streambird.job import periods
from streambird.job.fold import Cut
from streambird.job.job import Job
from streambird.job.table import START, Table
from streambird.protocol import seals
from streambird.protocol.cells import packets
from streambird.protocol.cells.packets import Packet, Weights
from streambird.protocol.expiry import Expiry, check_keep
from streambird.protocol.format_1 import gaps as format_1
from streambird.protocol.layout import Horizons
from streambird.protocol.lookups import review
from streambird.protocol.lookups.latest import Latest
from streambird.protocol.offload import staging
from streambird.protocol.offload.staging import Destination, FileStage
from streambird.protocol.publishing import backfill_rejects, backfills, shortfalls, swap
from streambird.protocol.publishing.backfills import BackfillRun, BatchOutcome
from streambird.protocol.publishing.cuts import OffsetCut
from streambird.protocol.publishing.stage import Receipts, Stage, Ticket
from streambird.protocol.publishing.swap import Offer, Publisher
from streambird.protocol.shards import Shards
from streambird.protocol.streaming import caught_up

T = TypeVar("T")

_BYTES_AT_ONCE = 16 * 2**20  # The more cells are staged together, the more of them share each write to a page.

DEFAULT_POLICY = Policy()


class Result(NamedTuple):
    """A result says what became of one batch.

    The outcome `behind` is for a batch that has not ended yet, where the stream is expected to be ahead of the files.
    """

    batch: int
    outcome: BatchOutcome
    events: int | None = None
    reason: str | None = None
    stored_events: int | None = None
    """Only a dry run fills in `stored_events` and `differences`."""
    differences: tuple[Difference, ...] = ()


def check(job: Job, files: Sequence[File]) -> None:
    """Raise a `UsageError` unless every source has event times and at least one file."""
    for name, source in job.sources.items():
        if not source.decoder.time:
            raise UsageError(f"source {name} has no time=, so its events belong to no batch and cannot be backfilled")
        if all(file.source != name for file in files):
            raise UsageError(f"a backfill replaces all sources together: add {name}=INPUT")


async def backfill(
    shards: Shards,
    files: Sequence[File],
    settings: Settings,
    policy: Policy = DEFAULT_POLICY,
    engine: Engine = local,
    cut: OffsetCut | None = None,
) -> list[Result]:
    """Recompute the batches whose files or code have changed. A run that fails on its input changes no answer.

    If the files reach up to a `cut` that is registered, each batch keeps what the stream has counted from there on.
    """
    job, began, clock = shards.job, periods.now(), time.monotonic()
    async with failure_recorded(shards, settings.tally, policy):
        check(job, files)
        planned = await shards.register(shards=policy.shards, revert=policy.revert, dry_run=True)
        try:
            await check_keep(shards)
        except JobError:
            if not policy.allow_shrink:
                raise
            policy = policy._replace(allow_shrink=policy.replaces_pruned)  # With no range, it confirms only the keep.
        newer = await lookups.newer(shards, revert=policy.revert)
        plan = await asyncio.to_thread(Plan, job, files, await History.read(shards), planned.version, settings, policy)
        plan.outdated = await review.outdated_batches(shards, planned)
        plan.trust = plan.trust._replace(latest=newer if policy.dry_run else ())
        cuts = [Cut.stored(table, policy.start, policy.end) for table in job.tables.values()]
        steps = None
        while not steps:
            with engine(job, cuts, settings, shards=shards.count) as work:
                if await asyncio.to_thread(plan.read_new, work):
                    expiry = Expiry(shards)
                    if (newest := plan.newest_event(work)) is not None:
                        expiry.clocks.witness(newest)
                    await asyncio.to_thread(plan.read_due, work, await expiry.preview(planned, began))
                    steps = _StoreSteps(shards, plan, began, cut)
                    await (steps.preview(work) if policy.dry_run else steps.publish(work, expiry, newer))
        if not policy.dry_run:
            await steps.record(_ended(clock, settings.tally, steps.results))
    return sorted(steps.results)


@asynccontextmanager
async def failure_recorded(shards: Shards, tally: Tally, policy: Policy) -> AsyncIterator[None]:
    """Record an error as a failed backfill, if the job is in the store and the store answers, and raise it again."""
    clock = time.monotonic()
    try:
        yield
    except Exception:
        with suppress(StoreError):
            if not policy.dry_run and (await shards.read(0, {})).definition:
                await backfills.record(shards, ended := _ended(clock, tally, None))
                await backfill_rejects.record(shards, ended, tally.rejects)
        raise


def _ended(clock: float, tally: Tally, results: Sequence[Result] | None) -> BackfillRun:
    outcomes, seconds = Counter(result.outcome for result in results or ()), round(time.monotonic() - clock, 3)
    return BackfillRun(periods.now(), results is None, seconds, outcomes, tally.records, tally.rejected)


class _StoreSteps:
    """A backfill takes these steps in the store once its files are read. Each step adds to the results."""

    def __init__(self, shards: Shards, plan: Plan, began: int, cut: OffsetCut | None) -> None:
        self.shards, self.plan, self.policy, self.began, self.cut = shards, plan, plan.policy, began, cut
        self.ids = Settlement(shards, plan, cut) if shards.job.has_ids else None
        self.results: list[Result] = []

    async def publish(self, work: Work, expiry: Expiry, newer: Mapping[str, Latest]) -> None:
        """Stage the cells of the batches that are due, swap in each batch that may be replaced, and mend the gaps."""
        shards, plan, policy = self.shards, self.plan, self.policy
        await shards.register(shards=policy.shards, revert=policy.revert)
        await seals.settle(shards)
        await expiry.advance(self.began)
        await format_1.upgrade(shards)
        await lookups.announce(shards, newer)
        async with Publisher(shards, self.began, plan.horizons) as run:
            await self._decide(work)
            files = Destination()
            if due := plan.due.keys() - (self.ids.held if self.ids else ()):
                files = await self._destination(due)
                await files.write_catalog(shards)  # This refuses a folder that another store has taken.
                staged = await work.reduce_with(shards, partial(_stage, run.ticket, due, files))
                run.accept(await staging.complete(shards, run.ticket, files, staged))
            if self.ids:
                await self.ids.stage(work, run)
            # The marks come first, so that a run which is killed leaves no batch short and unmarked.
            have_ids = {batch for batch, told in plan.by_ids.items() if not told.lacks_ids}
            await shortfalls.record(shards, plan.shortfalls(), plan.is_forgotten, have_ids)
            if plan.archives.extents:
                until = {source: plan.history.last_of_format_1(source) for source in plan.archives.extents}
                await mending.mend(shards, mending.Inputs(plan.archives.extents, plan.events(), unrecorded_until=until))
            reasons = {batch: await self._swap(run, batch) for batch in plan.due}
            if self.ids:
                for _ in range(RETRIES):
                    reasons |= {at: await self._swap(run, at) for at in await self.ids.compare_again(work, reasons)}
                await self.ids.confirm(work, [batch for batch, reason in reasons.items() if not reason])
            self.results += [await self._result(batch, reason) for batch, reason in reasons.items()]
            await files.write_catalog(shards)
            await review.review(shards, shards.job.lookup_rows)
            gaps = await mending.mend(shards, mending.Inputs(plan.archives.extents, plan.events(), policy.accepted))
        if policy.accept_files and policy.end is None:
            await caught_up.stop_expecting(shards)
        mending.say_gaps(gaps, shards.job.batch)

    async def preview(self, work: Work) -> None:
        """Work out what `publish` would change, and write nothing."""
        shards, plan, counts = self.shards, self.plan, Counts()
        await self._decide(work)
        for some in await work.reduce_with(shards, partial(_compare, set(plan.due), plan.horizons)) if plan.due else ():
            counts.update(some)
        for batch in plan.due:
            seams = await swap.seams(shards, batch)
            result = await self._result(batch, await self._objection(self._offer(batch)))
            found = await differences(shards, batch, counts, plan.horizons)
            self.results.append(result._replace(stored_events=max(one.events for one in seams), differences=found))

    async def record(self, ended: BackfillRun) -> None:
        """Save what was learned of the files, and how the run ended.

        A batch stays on record as held back until a run deals with it, or it can no longer be backfilled.
        """
        plan, policy, kept = self.plan, self.policy, self.plan.history.kept
        outcomes = {result.batch: result.outcome for result in self.results}
        for batch, outcome in outcomes.items():
            if outcome == "kept":
                kept[batch] = Kept(plan.digest(batch), self._is_always_kept(batch))
            elif outcome not in ("behind", "sealed"):
                kept.pop(batch, None)
        listed = await plan.save()
        earlier = await backfills.last(self.shards)
        settled = [
            batch
            for batch in (earlier.held_back if earlier else ())
            if batch in outcomes
            or batch not in listed
            or plan.has_expired(batch)
            or (policy.keep_stored and policy.covers(batch))
        ]
        held = [batch for batch, outcome in outcomes.items() if outcome == "held back"]
        await backfills.record(self.shards, ended, held, settled)
        await backfill_rejects.record(self.shards, ended, plan.settings.tally.rejects)

    async def _decide(self, work: Work) -> None:
        """Settle which batches are due, and give the others their results."""
        if self.ids:
            await self.ids.decide(work, self._objection)
        self.results += [Result(batch, outcome) for batch, outcome in self.plan.skipped.items()]

    def _offer(self, batch: int) -> Offer:
        return self.ids.offer(batch) if self.ids else self.plan.offer(batch, self.cut)

    async def _swap(self, run: Publisher, batch: int) -> str | None:
        """Publish a batch that is due. If it is held back, return the reason."""
        # Asking all shards first means that only a race can leave some swapped and some not.
        offer = self._offer(batch)
        reason = await self._objection(offer) or await run.publish(offer, allow_shrink=self.policy.allow_shrink)
        if not reason:
            self.plan.note_published(batch)
        return reason

    async def _destination(self, due: set[int]) -> Destination:
        """Return the batches that go straight to offloaded files. One that would be held back gets no file."""
        folder, old = staging.old_batches(self.shards, due, self.began)
        offers = {offer.batch: offer for offer in map(self._offer, old) if not await self._objection(offer)}
        return Destination(folder, offers, self.began, self.plan.horizons)

    async def _objection(self, offer: Offer) -> str | None:
        """Return the reason why the files must not replace a batch, or None if they may."""
        if self.plan.history.seal.covers(offer.batch):
            return swap.SEALED
        if self.ids and offer.batch in self.ids.held:
            return self.ids.held[offer.batch]
        if offer.ids and await swap.is_proven_by_ids(self.shards, offer):
            return None
        if self.policy.replaces_pruned or (self.policy.allow_shrink and not await self._is_pruned(offer.batch)):
            return None
        return self.plan.objection(offer.batch) or await swap.objection(self.shards, offer)

    async def _result(self, batch: int, reason: str | None) -> Result:
        files, outcome = self.plan.due[batch], await self._unpublished_outcome(batch, reason) if reason else "published"
        return Result(batch, outcome, sum(ledger.events for ledger in files.values()), reason)

    async def _unpublished_outcome(self, batch: int, reason: str) -> BatchOutcome:
        if reason == swap.SEALED:
            return "sealed"
        if self.shards.job.batch.after(batch) > self.began:
            return "behind"
        return "kept" if self._is_always_kept(batch) or await self._is_pruned(batch) else "held back"

    async def _is_pruned(self, batch: int) -> bool:
        """Return whether the batch has lost files, and the store has as many events as all its files ever had."""
        if not self.plan.comparisons[batch].is_only_pruned:
            return False
        return not any(self.plan.shortfall(batch).exceeds(seam.held) for seam in await swap.seams(self.shards, batch))

    def _is_always_kept(self, batch: int) -> bool:
        earlier = self.plan.history.kept.get(batch)
        return self.policy.keep_stored or bool(earlier and earlier.always)


async def _stage(
    ticket: Ticket, due: set[int], files: Destination, shards: Shards, parts: Parts, attempt: str
) -> Receipts:
    with FileStage(shards, Stage(shards.store, ticket, attempt), files) as stage:
        async for some in _in_thread(_packets(_cells(shards.job, parts, due), shards.count, files.horizons)):
            await stage.add(some)
        return await stage.finish()


async def _compare(due: set[int], horizons: Horizons, shards: Shards, parts: Parts, attempt: str) -> Counts:
    counts = Counts()
    async for table, cells in _in_thread(_cells(shards.job, parts, due)):
        counts.update(await compare(shards, table, cells, horizons))
    return counts


async def _in_thread(items: Iterator[T]) -> AsyncIterator[T]:
    while (item := await asyncio.to_thread(next, items, None)) is not None:
        yield item


def _cells(job: Job, parts: Parts, due: Collection[int]) -> Iterator[tuple[Table, pl.DataFrame]]:
    """Yield the cells of the batches that are due, with small parts of one table put together."""
    for name, run in groupby(parts, lambda part: part[0]):
        table, held = job.tables[name], []
        for _, part in run:
            held.append(part.filter(pl.Series(table.batch.floors(part[START].to_numpy())).is_in(due)))
            if sum(some.estimated_size() for some in held) >= _BYTES_AT_ONCE:
                yield table, pl.concat(held, rechunk=True)
                held = []
        if held:
            yield table, pl.concat(held, rechunk=True)


def _packets(
    found: Iterator[tuple[Table, pl.DataFrame]], shards: int, horizons: Horizons
) -> Iterator[dict[int, list[Packet]]]:
    earlier = Weights()
    for table, cells in found:
        by_shard = defaultdict(list)
        for packet in packets.of_cells(table, cells, shards, horizons, earlier):
            by_shard[packet.shard].append(packet)
        yield by_shard
