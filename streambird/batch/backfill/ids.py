"""Settles which copy of each id a backfill counts, given what the store counts in the batches that stay as they are.

Among the batches that are replaced, the earliest copy counts, as in `run`. A neighbour that is not replaced keeps what
it has counted, so the files' copy *yields* to it. If the copy that yields is the earlier one, the neighbour is replaced
too where it can be. One that is sealed, held back or out of range cannot, and the id still counts once.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from functools import partial

import polars as pl

from streambird.batch.backfill import id_reducers
from streambird.batch.backfill.id_holdings import Holdings
from streambird.batch.backfill.id_reducers import Survey
from streambird.batch.backfill.id_staging import StagedIds
from streambird.batch.backfill.plan import Plan
from streambird.batch.engines.contract import Work
from streambird.batch.engines.identified import BATCH, IdRules
from streambird.job import periods
from streambird.protocol import layout
from streambird.protocol.ids import proof, retiring, sets
from streambird.protocol.ids.proof import STILL_ADDING, IdProof, Sizes
from streambird.protocol.publishing import shortfalls
from streambird.protocol.publishing.cuts import OffsetCut
from streambird.protocol.publishing.shortfalls import Shortfall
from streambird.protocol.publishing.swap import Offer, Publisher
from streambird.protocol.shards import Shards, together
from streambird.protocol.streaming import positions

log = logging.getLogger(__name__)

_WAIT_SECONDS, _STILL_SECONDS = 60.0, 2.0

RETRIES = 3
"""The ids are compared again this often, before staging and after it, if the stream was adding events meanwhile."""


class Settlement:
    """The steps that a backfill takes for a job with ids: `decide`, `stage`, the swaps, and then `confirm`.

    If the stream has got in the way of some swaps, `compare_again` says which to try once more.
    """

    def __init__(self, shards: Shards, plan: Plan, cut: OffsetCut | None) -> None:
        self.shards, self.plan, self.cut, self.period = shards, plan, cut, shards.job.batch
        self.held: dict[int, str] = {}
        """The batches that are due and will not be replaced, each with the reason."""
        self._holdings, self._survey, self._staged = Holdings.unread(shards.job), Survey(), StagedIds()
        self._lags = False
        self._first_live: Sequence[Mapping[int, Sequence[str]]] = []
        """The generations against which the copies that count were chosen."""

    async def decide(self, work: Work, objection: Callable[[Offer], Awaitable[str | None]]) -> None:
        """Find the batches that can be replaced together, and give the work its rules."""
        plan, asked, retries = self.plan, set[int](), RETRIES
        if_replaced: list[pl.DataFrame] = []  # A dry run also shows what the batches that are held would count.
        self._lags = self.cut is not None and not await _stream_reaches_cut(self.shards, self.cut)
        await self._compare_staying(work)
        while batches := [batch for batch in plan.due if batch not in self.held]:
            self._holdings = await Holdings.read(self.shards, batches, batches, self.cut)
            context = [one for one in map(self._before, batches) if one not in batches and not self._has_ids(one)]
            await asyncio.to_thread(plan.read_also, work, context)
            work.id_rules, self._first_live = IdRules(batches, context), self._holdings.stored.live
            self._survey = await self._compare(work, work.id_rules)
            for batch in filter(self._holdings.can_check, batches):
                self._note(batch, self._survey)
            wanted = self._survey.wanted | self._near_shrinking(batches) | self._unchecked(batches)
            if wanted := wanted - asked - plan.due.keys():
                asked |= wanted
                await asyncio.to_thread(plan.repeat, work, plan.repeated | wanted)
                if wanted & plan.due.keys():
                    continue
            reasons = {batch: await objection(self.offer(batch)) for batch in batches}
            if retries and STILL_ADDING in reasons.values():
                retries -= 1
                continue
            objected = {batch: reason for batch, reason in reasons.items() if reason}
            if unchanged := plan.repeated & objected.keys():
                await asyncio.to_thread(plan.repeat, work, plan.repeated - unchanged)
            self.held |= {batch: reason for batch, reason in objected.items() if batch not in unchanged}
            if plan.policy.dry_run and (newly_held := list(objected.keys() & self.held.keys())):
                if_replaced += [some.filter(pl.col(BATCH).is_in(newly_held)) for some in self._survey.yielded]
            if self._survey.touching.isdisjoint(objected):
                break
        counted = [batch for batch in plan.due if batch not in self.held or plan.policy.dry_run]
        yielded, rules = [*self._survey.yielded, *if_replaced], work.id_rules
        previewed = [batch for batch in counted if batch in self.held and batch not in rules.context]
        work.id_rules = IdRules(counted, rules.context, pl.concat(yielded) if yielded else None, previewed)

    async def stage(self, work: Work, run: Publisher) -> None:
        """Add the ids to the staged cells, and mark the batches that are wrong while only some are replaced."""
        if batches := list(work.id_rules.batches or ()):
            await self._staged.stage(self.shards, work, run, batches)
            await self._mark(self._survey.linked.intersection(batches) | self._unchecked(batches))
            if orphaned := self._orphaned(batches):
                await shortfalls.record(self.shards, dict.fromkeys(orphaned, Shortfall(orphaned=True)))

    def offer(self, batch: int) -> Offer:
        offer, everywhere = self.plan.offer(batch, self.cut), range(self.shards.count)
        if batch in self.held:
            return offer
        progress = [proof.progress(self.shards.job, snapshot, batch) for snapshot in self._holdings.snapshots]
        staged = [self._staged.sizes(shard, [batch]) for shard in everywhere]
        watched = [self._watched(shard, batch) for shard in everywhere]
        neighbours = [self._neighbours(shard, batch) for shard in everywhere]
        ids = IdProof(batch, self._lacking(batch), progress, staged, watched, neighbours, self.plan.policy.allow_shrink)
        # With another digest the batch stays due, until its neighbour can be replaced with it.
        waits = batch in self._survey.deferring and not self.plan.history.seal.covers(self.period.after(batch))
        return offer._replace(ids=ids, inputs=offer.inputs + "+" * waits)

    async def compare_again(self, work: Work, reasons: Mapping[int, str | None]) -> list[int]:
        """Renew the offers of the batches that the stream was adding to, and return those whose cells still hold.

        `reasons` says of each batch why its swap was held back, if it was.
        """
        if not (busy := [batch for batch, why in reasons.items() if why == STILL_ADDING and batch not in self.held]):
            return []
        rules, deferring = work.id_rules, self._survey.deferring
        staged = list(rules.batches or ())
        waiting = [batch for batch in staged if reasons[batch]]
        self._holdings = await Holdings.read(self.shards, waiting, waiting, self.cut)
        self._survey = await self._compare(work, rules._replace(batches=waiting, context=[*rules.context, *staged]))
        self._survey.deferring |= deferring
        await self._mark(self._survey.linked.intersection(waiting))
        return sorted(set(busy) - self._survey.yielding)

    async def confirm(self, work: Work, published: Sequence[int]) -> None:
        """Look again at the batches that their swaps have marked, and clear the marks that prove to be needless."""
        unsure = {batch for batch in published if self._is_blind(batch)}
        scans = await together(self.shards.store.scan(n, [layout.SHORTFALLS]) for n in range(self.shards.count))
        if marked := {int(field) for (stored,) in scans for field in stored}.intersection(published):
            self._holdings = await Holdings.read(self.shards, work.id_rules.batches or (), (), self.cut)
            unsure |= (await self._compare(work, work.id_rules)).yielding & marked
            await shortfalls.confirm(self.shards, marked - unsure)
        await self._mark(unsure)
        for batch in sorted(unsure):
            start = periods.to_datetime(batch, self.period.zone).isoformat()
            why = (
                "the batch before it has neither ids nor files: if they share none, pass --accept-files"
                if self._is_blind(batch)
                else "the stream counted a copy while it was replaced: the next backfill mends that"
            )
            log.warning("the batch from %s may count an id twice, since %s", start, why)
        await retiring.retire(self.shards)

    async def _compare(self, work: Work, rules: IdRules) -> Survey:
        total, reducer = Survey(), partial(id_reducers.survey, rules, self._holdings.stored)
        for some in await work.reduce_events_with(self.shards, reducer):
            total.add(some)
        return total

    async def _compare_staying(self, work: Work) -> None:
        """Find whether the batches that are not due lack ids. Only if that may have changed are their files read."""
        plan = self.plan
        staying = [batch for batch in plan.shortfalls() if batch not in plan.due and not plan.has_expired(batch)]
        if plan.policy.dry_run or not staying:
            return
        holdings = self._holdings = await Holdings.read(self.shards, staying, (), self.cut)
        batches = []
        for batch in filter(holdings.can_check, staying):
            self._note(batch, None)
            if plan.has_new_files(batch) or (holdings.lacked_ids(batch) and any(holdings.events(batch).values())):
                batches.append(batch)
        if batches:
            await asyncio.to_thread(plan.read_also, work, batches)
            context = [one for one in map(self._before, batches) if one in plan.due]
            survey = await self._compare(work, IdRules(batches, context))
            for batch in batches:
                self._note(batch, survey)
        self._holdings = Holdings.unread(self.shards.job)

    def _note(self, batch: int, survey: Survey | None) -> None:
        """Tell the plan what a batch's ids show. With no survey, what an earlier backfill found still holds."""
        plan, policy = self.plan, self.plan.policy
        if plan.is_forgotten(batch):
            return
        # An id that a neighbour has now is not the store's for good, if this run may take it from there.
        near = sets.around(self.period, batch)
        may_lose = policy.allow_shrink and batch not in plan.due and any(map(policy.covers, near))
        files, lacks = plan.looked_up(batch), self._holdings.lacked_ids(batch)
        if survey and survey.unknown[batch]:
            lacks = files
        elif survey and shortfalls.includes(files, lacks) and not may_lose:
            lacks = {}
        plan.by_ids[batch] = Shortfall({} if may_lose else self._holdings.events(batch), lacks_ids=lacks)

    async def _mark(self, batches: Collection[int]) -> None:
        if batches:
            await shortfalls.record(self.shards, dict.fromkeys(batches, Shortfall(doubled=True)))

    def _before(self, batch: int) -> int:
        return sets.around(self.period, batch)[0]

    def _has_ids(self, batch: int) -> bool:
        """Return whether the store's ids tell what a batch holds. Otherwise its files must."""
        holdings = self._holdings
        return holdings.is_whole(batch) and not (self.plan.has_expired(batch) or holdings.predates_ids(batch))

    def _is_blind(self, batch: int) -> bool:
        """Return whether neither ids nor files tell what the batch before this one holds."""
        before, plan = self._before(batch), self.plan
        is_known = plan.has_files(before) or plan.has_expired(before) or plan.policy.accept_files
        return not is_known and (self._holdings.has_lost_ids(before) or self._holdings.predates_ids(before))

    def _unchecked(self, batches: Collection[int]) -> set[int]:
        """Return the batches that have lost their ids and follow one with new files, which may have earlier copies."""
        plan = self.plan
        changed = (batch for batch in batches if not plan.history.was_swapped_from(batch, plan.digest(batch)))
        following = map(self.period.after, changed)
        return set() if plan.policy.accept_files else set(filter(self._holdings.has_lost_ids, following))

    def _near_shrinking(self, batches: Collection[int]) -> set[int]:
        """Return the batches from which the operator lets ids be taken, and their neighbours."""
        shrinking = (batch for batch in batches if self.plan.policy.allow_shrink and self._lacking(batch))
        return {other for batch in shrinking for other in sets.around(self.period, batch)}

    def _orphaned(self, batches: Collection[int]) -> set[int]:
        """Return the batches that stay as they are, and may have dropped a copy for an id that is about to be lost."""
        staying = self._near_shrinking(batches).difference(batches)
        return {one for one in staying if not self.plan.history.seal.covers(one) and self._holdings.has_copies(one)}

    def _lacking(self, batch: int) -> int:
        return self._holdings.lacking(batch, self._survey.found)

    def _neighbours(self, shard: int, batch: int) -> list[str]:
        before, _, after = sets.around(self.period, batch)
        live = self._first_live[shard]
        return [*live[before], *live[after], *self._staged.generations(shard, (before, after))]

    def _watched(self, shard: int, batch: int) -> Sizes:
        if batch not in self._survey.fresh and not self._lags:
            return {}
        before, _, after = sets.around(self.period, batch)
        return self._holdings.claims_around(shard, batch) | self._staged.sizes(shard, (before, after))


async def _stream_reaches_cut(shards: Shards, cut: OffsetCut) -> bool:
    """Wait while the stream is on its way to the cut, and return whether it is there.

    It then knows every id that the files have from the topic, so it counts no copy of them during the backfill.
    """
    ends = {(source, name): end for source, topic in cut.topics.items() for name, end in topic.ends.items()}
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        lowest = positions.lowest(await positions.scan(shards))
        if all(not end or (at in lowest and lowest[at].offset >= end) for at, end in ends.items()):
            return True
        moved = max((position.updated or 0 for position in lowest.values()), default=0)
        if time.monotonic() >= deadline or periods.now() > moved + 1000 * _STILL_SECONDS:
            return False
        await asyncio.sleep(0.1)
