"""Finds the copies in a micro-batch before it is committed, and adds the other events' ids to each shard's commit.

1. Each id is claimed at its owner. An event that the claim does not admit is a copy.
2. An id that the owner already knew is looked up in the event's homes. If a home has it, the event is a copy there.
3. Each home's commit adds the ids of its events, on the condition that it has none of them. If that fails, as when
   another worker was quicker, the screening starts again.

A failover can make an owner forget claims whose events the homes have kept. Those records are read again, and an event
that was dropped the first time may not claim its id. If a copy with other homes or in another batch has taken the claim
meanwhile, both may have been counted, and their batches are marked.

A record that is read again may not fit its own claim: newer code or newer rows of a lookup can give it other homes, and
a line with no time of its own can fall into the next batch. So an event that may be such a record goes on to its homes
in spite of the claim. It may be a copy after all, so its batch is marked.
"""

import asyncio
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from streambird.columns.blobs import Array
from streambird.protocol import layout
from streambird.protocol.cells import generations
from streambird.protocol.ids import looking, retiring, sets
from streambird.protocol.ids.claiming import Claims, Owner, OwnerChanged
from streambird.protocol.ids.sets import Lookup
from streambird.protocol.ledgers import Ledger, Ledgers, plus
from streambird.protocol.publishing import shortfalls
from streambird.protocol.publishing.cuts import cuts_in
from streambird.protocol.publishing.shortfalls import Shortfall
from streambird.protocol.publishing.stage import TAIL
from streambird.protocol.seam import Seam
from streambird.protocol.shards import Shards, together
from streambird.protocol.snapshot import Snapshot
from streambird.protocol.streaming import intake, positions
from streambird.protocol.streaming.microbatch import Copies, MicroBatch, Share
from streambird.store.contract import Change

_MAX_PAUSE_SECONDS = 10.0


class Screening:
    """The screening of one attempt to commit a micro-batch whose source has ids."""

    def __init__(self, shards: Shards, micro: MicroBatch) -> None:
        assert micro.identified
        self.shards, self.micro, self.events = shards, micro, micro.identified
        near = sorted({other for batch in micro.batches for other in sets.around(shards.job.batch, batch)})
        partitions = [positions.place(micro.source, one.partition) for one in micro.offset_ranges]
        self.token = layout.CLAIMING, partitions[0][1]
        premises = [layout.SEAL, layout.CUTS, *map(generations.pointer, near)]
        self._basis, self.guarded = [*premises, *partitions], [*premises, *map(retiring.place, near)]
        self.wanted: dict[str, list[bytes] | None] = {
            **{
                name: list(map(layout.batch_field, near))
                for name in (layout.GENERATIONS, layout.IDS, layout.SHORTFALLS)
            },
            layout.POSITIONS: [field for _, field in partitions],
            layout.CLAIMING: [self.token[1]],
        }
        befores = [layout.batch_field(sets.around(shards.job.batch, batch)[0]) for batch in micro.batches]
        self._wanted_of_owners = self.wanted | {layout.SEAMS: befores, layout.LEDGERS: befores}
        self._digest = sets.digests(shards.job)[micro.source]
        self._lock = asyncio.Lock()
        self._latest: _Round | None = None
        self._used: dict[int, _Round] = {}
        self._first_lost_at: float | None = None
        self._admitted, self._refused = np.zeros((2, len(self.events.ids)), np.bool_)
        """The events that the claims of some earlier round have admitted, and those that they have not."""

    async def copies(self, shard: int, snapshot: Snapshot) -> Copies | None:
        """Return what a shard must leave out, or None if the shard has changed since `snapshot`.

        A shard that asks again has failed to commit, so it gets a newer screening.
        """
        async with self._lock:
            latest = self._latest
            if has_failed := latest is not None and latest is self._used.get(shard):
                await self._back_off()
            if not latest or has_failed or not self._fits(latest, shard, snapshot):
                latest = self._latest = await self._screen()
        if not self._fits(latest, shard, snapshot):
            return None
        self._used[shard] = latest
        return latest.copies(shard)

    def add_to(self, change: Change, shard: int, snapshot: Snapshot, share: Share) -> None:
        """Add to a shard's commit the ids of the events whose home it is, and the conditions of the screening."""
        owner, period = self._used[shard].owners[shard], self.shards.job.batch
        change.expect |= owner.guard
        change.put[self.token] = None
        for batch, ids in self._counted(shard, share):
            near = sets.around(period, batch)
            lookup = Lookup(ids, list(map(sets.counted, owner.live(*near))), sets.counted(owner.live(batch)[0]))
            change.probe += [lookup.probe(self.shards.count, required=True)] * bool(len(ids))
            change.put[retiring.place(batch)] = retiring.state_after_adding(owner.snapshot, batch)
            is_open = period.after(batch) > retiring.closed_before(self.shards.job, snapshot)
            if is_open and share.added[batch].events and self._is_blind(owner.snapshot, near):
                change.expect |= snapshot.guard(place := (layout.SHORTFALLS, layout.batch_field(batch)))
                change.put[place] = Shortfall.load(snapshot.at(place))._replace(doubled=True).dump()

    def add_to_tails(self, change: Change, shard: int, share: Share, tails: Mapping[int, str]) -> None:
        for batch, ids in self._counted(shard, share):
            if batch in tails and len(ids):
                name = sets.counted(tails[batch])
                change.probe.append(Lookup(ids, [name], name).probe(self.shards.count))

    def at_home(self, shard: int, share: Share, batch: int) -> Ledgers:
        """Return the ledger of a batch's events that a shard counts in its own cells."""
        rows = self.micro.batches[batch]
        ours = (self.events.at_home_in(shard) & share.counted)[rows]
        return plus({self.micro.source: Ledger.of(self.micro.instants[rows][ours])})

    def _is_blind(self, snapshot: Snapshot, near: tuple[int, int, int]) -> bool:
        """Return whether a batch's event may be a copy of one whose id the shard lacks.

        If the batch itself or the next one predates the ids, it is marked as counted by older code.
        """
        is_lost = any(retiring.has_lost_ids(snapshot, batch) for batch in near)
        return is_lost or Seam.load(snapshot, near[0]).predates_ids(self.micro.source, self._digest)

    def _counted(self, shard: int, share: Share) -> Iterator[tuple[int, Array]]:
        ours = self.events.at_home_in(shard) & share.counted
        return ((batch, self.events.ids[rows][ours[rows]]) for batch, rows in self.micro.batches.items())

    def _fits(self, screened: "_Round", shard: int, snapshot: Snapshot) -> bool:
        return snapshot.guard(*self._basis) == screened.owners[shard].snapshot.guard(*self._basis)

    async def _screen(self) -> "_Round":
        while True:
            snapshots = await self.shards.read_all_to_write(self._wanted_of_owners)
            owners = [Owner(self.shards, shard, one, self.token, self.guarded) for shard, one in enumerate(snapshots)]
            with suppress(OwnerChanged):
                screened = _Round(self.shards, self.micro, owners)
                await screened.run(self._admitted, self._refused)
                self._admitted |= screened.claims.admitted
                self._refused |= screened.eligible & ~screened.claims.admitted
                return screened
            await self._back_off()

    async def _back_off(self) -> None:
        """Wait after a lost round, for a random part of the time since the first such loss.

        After a rebalance, two workers can hold the same partition's records. Each of their claims ends the other's
        round, so if both began again at once, neither might ever commit.
        """
        self._first_lost_at = self._first_lost_at or time.monotonic()
        await asyncio.sleep(random.uniform(0, min(time.monotonic() - self._first_lost_at, _MAX_PAUSE_SECONDS)))


class _Round:
    """One screening, against one snapshot of each shard."""

    def __init__(self, shards: Shards, micro: MicroBatch, owners: Sequence[Owner]) -> None:
        assert micro.identified
        self.shards, self.micro, self.owners, self.events = shards, micro, owners, micro.identified
        self.claims = Claims(count := len(self.events.ids))
        self.lacks = [micro.mask(intake.lacked(micro, owner.snapshot)) for owner in owners]
        self.passed = np.array([micro.mask(intake.passed(micro, owner.snapshot)) for owner in owners])
        """For each shard, the events whose records it has taken before."""
        self.eligible = np.logical_or.reduce(self.lacks)
        """An event that is rejected, by a step or by a seal, leaves its id to a later copy."""
        self.eligible[micro.prepared.failed] = False
        for batch, rows in micro.batches.items():
            self.eligible[rows] &= ~micro.mask(intake.too_late(micro, batch, shards.sealing.steps))[rows]
        self.held_at: list[Array] = []
        """For each shard, the events that are copies there although their owner admits them."""
        self.held = np.zeros(count, np.bool_)

    async def run(self, admitted_before: Array, refused_before: Array) -> None:
        everywhere, (counted, dropped) = range(self.shards.count), await self._recall()
        await together(self._claim(owner, dropped) for owner in self.owners)
        reread = await self._find_reread() & ~refused_before
        may_count = counted & ~refused_before | admitted_before
        overruled = self.eligible & may_count & ~self.claims.admitted & ~self.claims.from_files
        await self._mark(overruled & ~reread, reread)
        self.claims.admitted |= reread
        self.held_at = await together(map(self._find_held, everywhere))
        self.held = np.logical_or.reduce(self.held_at)
        await together(map(self._claim_in_tails, self.owners))

    def copies(self, shard: int) -> Copies:
        """Where a shard is no home, it goes by the other shards, so that usually all can share one fold."""
        held = np.where(self.events.at_home_in(shard), self.held_at[shard], self.held)
        dropped = self.eligible & (held | ~self.claims.admitted)
        return Copies(np.packbits(dropped).tobytes(), np.packbits(dropped & self.claims.from_files).tobytes())

    def _by_batch(self, mask: Array) -> Iterator[tuple[int, Array]]:
        """Yield the positions of the events in a mask, batch by batch in the order of time."""
        for batch, rows in sorted(self.micro.batches.items()) if mask.any() else ():
            if len(events := np.arange(len(mask))[rows][mask[rows]]):
                yield batch, events

    async def _recall(self) -> tuple[Array, Array]:
        """Of the events that other shards have read and their owner has not, return those counted and those dropped.

        An event was dropped if its homes lack its id, and one of them has read it or the id is counted elsewhere.
        """
        passed = self.passed
        doubtful = self.eligible & passed.any(axis=0) & ~passed[self.events.owners, np.arange(len(self.eligible))]
        counted, dropped = np.zeros((2, len(doubtful)), np.bool_)

        async def recall_in(shard: Owner, batch: int, events: Array) -> None:
            ids, numbers = np.unique(self.events.ids[events], return_inverse=True)
            own = list(map(sets.counted, shard.live(batch)))
            near = list(map(sets.counted, shard.live(*sets.around(self.shards.job.batch, batch))))
            found = await looking.look(self.shards, shard.shard, Lookup(ids, near))
            here, anywhere = (sets.in_any(found, names, len(ids))[numbers] for names in (own, near))
            is_home = self.events.at_home_in(shard.shard)[events]
            would_have = is_home & passed[shard.shard, events] & (not retiring.has_lost_ids(shard.snapshot, batch))
            counted[events] |= is_home & here
            dropped[events] |= anywhere | would_have

        await together(recall_in(shard, *some) for some in self._by_batch(doubtful) for shard in self.owners)
        return counted, dropped & ~counted

    async def _claim(self, owner: Owner, dropped_before: Array) -> None:
        ours = self.eligible & (self.events.owners == owner.shard)
        for add in (True, False):
            for batch, events in self._by_batch(ours & (dropped_before != add)):
                await owner.claim(batch, events, self.events.ids, self.events.signatures, self.claims, add=add)

    async def _find_reread(self) -> Array:
        """Return the events that do not fit their id's claim, although it may have been made for their own record.

        That is so if no shard has counted the id, or if some shard has taken the record before.
        """
        job, micro, claims, ids = self.shards.job, self.micro, self.claims, self.events.ids
        may_move = job.lookups or any((one := owner.snapshot.definition) and one.version > 1 for owner in self.owners)
        may_be_later = not job.sources[micro.source].decoder.time and any(one.file for one in micro.offset_ranges)
        reread = claims.other_homes & bool(may_move) | claims.batch_before & ~claims.admitted & may_be_later
        if reread.any():
            reread &= ~np.isin(ids, ids[claims.admitted])
        for batch, events in self._by_batch(reread & ~self.passed.any(axis=0)):
            distinct, numbers = np.unique(ids[events], return_inverse=True)
            found = await together(self._are_counted(shard, batch, distinct) for shard in range(self.shards.count))
            reread[events] = ~np.logical_or.reduce(found)[numbers]
        return np.asarray(reread)

    async def _mark(self, overruled: Array, reread: Array) -> None:
        """Mark the batches that may count an id twice. The rival of an overruled event may lie in a neighbour."""
        batches = [batch for batch, _ in self._by_batch(overruled | reread)]
        near = (other for batch, _ in self._by_batch(overruled) for other in sets.around(self.shards.job.batch, batch))
        batches += [other for other in near if any(owner.guard[retiring.place(other)] for owner in self.owners)]
        if batches:
            await shortfalls.record(self.shards, dict.fromkeys(batches, Shortfall(doubled=True)))

    async def _are_counted(self, shard: int, batch: int, ids: Array) -> Array:
        """Return which of some distinct and sorted ids a home has counted, in a batch or a neighbour."""
        live = self.owners[shard].live(*sets.around(self.shards.job.batch, batch))
        return await looking.are_in(self.shards, shard, ids, list(map(sets.counted, live)))

    async def _find_held(self, shard: int) -> Array:
        """Return the admitted events whose ids this home has, or is about to get from an earlier event."""
        ours = self.claims.admitted & self.lacks[shard] & self.events.at_home_in(shard)
        held = ours.copy()
        for batch, events in self._by_batch(ours):
            ids, firsts = np.unique(self.events.ids[events], return_index=True)
            known = self.claims.known[events[firsts]]
            held[events[firsts]] = False
            held[events[firsts[known]]] = await self._are_counted(shard, batch, ids[known])
        return held

    async def _claim_in_tails(self, owner: Owner) -> None:
        """Repeat in a cut's tails the claims of the events past that cut, since a swap keeps only those."""
        ours = self.claims.admitted & ~self.held & (self.events.owners == owner.shard)
        for cut in cuts_in(owner.snapshot):
            past = intake.past(cut, self.micro.source, [(one, one.start) for one in self.micro.offset_ranges])
            for batch, events in self._by_batch(ours & self.micro.mask(intake.rows_from(past))):
                if (tail := cut.tail(batch)) not in owner.live(batch):
                    ids, firsts = np.unique(self.events.ids[events], return_index=True)
                    lookup = Lookup(ids, [name := sets.claims(tail)], name, self.events.signatures[events[firsts]])
                    await owner.send(lookup, {cut.entry(batch): TAIL})
