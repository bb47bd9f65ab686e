"""Reads which ids the store holds of some batches and their neighbours, for a backfill to compare with its files."""

from collections.abc import Collection, Sequence
from functools import reduce
from typing import NamedTuple

from streambird.batch.backfill.id_reducers import Counts, Stored
from streambird.job.job import Job
from streambird.protocol import layout
from streambird.protocol.cells import generations
from streambird.protocol.ids import proof, retiring, sets
from streambird.protocol.ids.proof import Sizes
from streambird.protocol.ledgers import EMPTY
from streambird.protocol.publishing.cuts import OffsetCut
from streambird.protocol.publishing.shortfalls import LookedUp, Shortfall
from streambird.protocol.seam import Seam
from streambird.protocol.shards import Shards, together
from streambird.protocol.snapshot import Snapshot
from streambird.store.contract import SET_SIZE

_BATCHES_AT_ONCE = 200


class Holdings(NamedTuple):
    """What the store held of some batches' ids when it was last looked at."""

    job: Job
    snapshots: Sequence[Snapshot]
    stored: Stored

    @classmethod
    def unread(cls, job: Job) -> "Holdings":
        return cls(job, [], Stored([], [], (), {}))

    @classmethod
    async def read(
        cls, shards: Shards, batches: Collection[int], replaced: Collection[int], cut: OffsetCut | None
    ) -> "Holdings":
        """Read what the store holds of some batches and their neighbours. `replaced` is as in `Stored`."""
        near = sorted({other for batch in batches for other in sets.around(shards.job.batch, batch)})
        tails = {batch: cut.tail(batch) for batch in batches} if cut else {}
        names = [layout.SEAMS, layout.LEDGERS, layout.GENERATIONS, layout.IDS, layout.SHORTFALLS]
        scans = await together(shards.store.scan(shard, names) for shard in range(shards.count))
        snapshots = [Snapshot(zip(names, maps, strict=True)) for maps in scans]
        live = [{at: generations.named_in(one[layout.GENERATIONS], at) for at in near} for one in snapshots]

        async def sizes_in(shard: int) -> Sizes:
            found = [*(name for some in live[shard].values() for name in some), *tails.values()]
            sizes: dict[str, int] = {}
            for at in range(0, len(found), _BATCHES_AT_ONCE):
                some = [kind(name) for name in found[at : at + _BATCHES_AT_ONCE] for kind in (sets.claims, sets.copies)]
                snapshot = await shards.read(shard, dict.fromkeys(some, (SET_SIZE,)))
                sizes |= {name: proof.size_in(snapshot, name) for name in some}
            return sizes

        sizes = await together(map(sizes_in, range(shards.count)))
        return cls(shards.job, snapshots, Stored(live, sizes, replaced, tails))

    def events(self, batch: int) -> dict[str, int]:
        """Return, for each source with ids, how many events of a batch the shard with the fewest holds."""
        held = [Seam.load(snapshot, batch).held for snapshot in self.snapshots]
        return {source: min(ledgers.get(source, EMPTY).events for ledgers in held) for source in sets.digests(self.job)}

    def is_whole(self, batch: int) -> bool:
        """Return whether every shard says that it has all of a batch's ids."""
        return all(snapshot.at(retiring.place(batch)) == retiring.WHOLE for snapshot in self.snapshots)

    def has_lost_ids(self, batch: int) -> bool:
        return any(retiring.has_lost_ids(snapshot, batch) for snapshot in self.snapshots)

    def predates_ids(self, batch: int) -> bool:
        seams, digests = (Seam.load(snapshot, batch) for snapshot in self.snapshots), sets.digests(self.job)
        return any(seam.predates_ids(source, digest) for seam in seams for source, digest in digests.items())

    def can_check(self, batch: int) -> bool:
        """Return whether a batch has the ids to tell if it lacks an event."""
        return not (self.has_lost_ids(batch) or self.predates_ids(batch))

    def lacked_ids(self, batch: int) -> LookedUp:
        """Return the files in which earlier backfills found ids that a batch lacked."""
        stored = (snapshot.at((layout.SHORTFALLS, layout.batch_field(batch))) for snapshot in self.snapshots)
        return reduce(Shortfall.union, map(Shortfall.load, stored)).lacks_ids

    def has_copies(self, batch: int) -> bool:
        """Return whether a batch has dropped some event as a copy."""
        shards = zip(self.stored.live, self.stored.sizes, strict=True)
        return any(sizes[sets.copies(name)] for live, sizes in shards for name in live[batch])

    def lacking(self, batch: int, found: Counts) -> int:
        """Return how many of a batch's claimed ids the files lack, given how many of each set they have."""
        names = ((shard, sets.claims(name)) for shard, live in enumerate(self.stored.live) for name in live[batch])
        return sum(max(self.stored.sizes[shard][name] - found[shard, name], 0) for shard, name in names)

    def claims_around(self, shard: int, batch: int) -> dict[str, int]:
        """Return the size of each set of claims in a batch's neighbours, and in the tails of all three."""
        stored, (before, _, after) = self.stored, sets.around(self.job.batch, batch)
        tails = [stored.tails[other] for other in (before, batch, after) if other in stored.tails]
        names = map(sets.claims, [*stored.live[shard][before], *stored.live[shard][after], *tails])
        return {name: stored.sizes[shard][name] for name in names}
