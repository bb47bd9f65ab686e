"""A shortfall records that a backfill has seen more events of a batch than it published, so that answers can say so."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from typing import NamedTuple

from streambird.protocol import layout
from streambird.protocol.ledgers import EMPTY, Ledgers
from streambird.protocol.seam_records import Backfilled
from streambird.protocol.shards import Shards, together
from streambird.store.contract import Change, Map

LookedUp = Mapping[str, Sequence[int]]
"""For each source with ids, how many events of a batch its files have had, and a checksum of the lost files, or 0."""

_BATCHES_AT_ONCE = 500


class Shortfall(NamedTuple):
    """What a backfill knows of a batch that it has not published. The next swap of the batch removes it."""

    events: Mapping[str, int] = {}
    """The number of events that each source is known to have. The batch is marked while the store holds fewer."""

    doubled: bool = False
    """Whether some events may be stored twice, because a file that is gone shared events with other files."""

    times: Mapping[str, Sequence[int]] = {}
    """The first and last known event time of each source. The batch is marked until the store's events reach both."""

    orphaned: bool = False
    """Whether it may have dropped an event as the copy of one that a neighbouring batch has since given up."""

    unconfirmed: bool = False
    """Whether the backfill has yet to check that the stream counted no copy of its events during the swap."""

    withdrawn: bool = False
    """Whether the batch still counts rows that were deleted from a Delta table, and not merely pruned."""

    lacks_ids: LookedUp = {}  # noqa: RUF012 (it is a read-only mapping)
    """The files in which a backfill found ids that the store lacked. Only another can tell that they have come."""

    @classmethod
    def of(cls, known: Ledgers, doubled: bool = False) -> "Shortfall":
        events = {source: ledger.events for source, ledger in known.items()}
        return cls(events, doubled, {source: [one.first or 0, one.last or 0] for source, one in known.items()})

    def union(self, other: "Shortfall") -> "Shortfall":
        """Return a shortfall with all that either of the two knows."""
        times = {
            source: [*self.times.get(source, ()), *other.times.get(source, ())]
            for source in {*self.times, *other.times}
        }
        return Shortfall(
            dict(Counter(self.events) | Counter(other.events)),
            self.doubled or other.doubled,
            {source: [min(some), max(some)] for source, some in times.items()},
            self.orphaned or other.orphaned,
            self.unconfirmed or other.unconfirmed,
            self.withdrawn or other.withdrawn,
            _most_files(self.lacks_ids, other.lacks_ids),
        )

    @classmethod
    def load(cls, data: bytes | None) -> "Shortfall":
        return layout.build(cls, layout.load(data))

    def dump(self) -> bytes:
        return layout.dump(self._asdict())

    def exceeds(self, held: Ledgers) -> bool:
        """Return whether these ledgers lack known events. One source's extra events do not make up for another's."""
        for source, events in self.events.items():
            _, _, first, last = ledger = held.get(source, EMPTY)
            if events > ledger.events or any(
                not (first or 0) <= at <= (last or 0) for at in self.times.get(source, ())
            ):
                return True
        return self.orphaned or bool(self.lacks_ids)

    def concerning(self, sources: Container[str]) -> "Shortfall":
        """Return the same shortfall without the other sources, which feed other tables."""
        return self._replace(
            events={source: events for source, events in self.events.items() if source in sources},
            lacks_ids={source: files for source, files in self.lacks_ids.items() if source in sources},
        )


def includes(now: LookedUp, before: LookedUp) -> bool:
    """Return whether a backfill has all the files that an earlier one had, so that it looks up each of those ids."""
    return _most_files(now, before) == now


def _most_files(one: LookedUp, other: LookedUp) -> LookedUp:
    """Return what a lookup must rest on to stand for both of these. Unless they lack the same files, it lacks none."""
    most = {**one, **other}
    for source in one.keys() & other.keys():
        (events, lost), (other_events, other_lost) = one[source], other[source]
        most[source] = [max(events, other_events), lost if lost == other_lost else 0]
    return most


async def record(
    shards: Shards,
    found: Mapping[int, Shortfall],
    forget: Callable[[int], bool] = lambda batch: False,
    have_ids: Container[int] = (),
) -> None:
    """Add shortfalls to the shards that have published less, and remove those of the batches to `forget`.

    The batches in `have_ids` have been found to lack no id any more.

    If one shard has published a batch and another has not, as after a failover, the latter gets a shortfall too.
    """
    while not await _try_to_record(shards, found, forget, have_ids):
        pass


async def _try_to_record(
    shards: Shards, found: Mapping[int, Shortfall], forget: Callable[[int], bool], have_ids: Container[int]
) -> bool:
    names = [layout.SHORTFALLS, layout.SEAMS]
    scanned = await together(shards.store.scan(shard, names) for shard in range(shards.count))
    swaps = [{int(at): swap for at, data in seams.items() if (swap := Backfilled.load(data))} for _, seams in scanned]
    latest = dict(sorted((entry for some in swaps for entry in some.items()), key=lambda entry: entry[1].time))

    async def record_in(shard: int) -> bool:
        stored = scanned[shard][0]
        puts: dict[bytes, bytes | None] = {}
        for batch in sorted(found.keys() | latest.keys()):
            old, new = Shortfall.load(stored.get(field := layout.batch_field(batch))), found.get(batch, Shortfall())
            both = old.union(new).union(Shortfall.of(_published(latest.get(batch))))
            if old.lacks_ids and batch in have_ids:
                puts[field] = both._replace(lacks_ids={}).dump()
            elif both != old and (both.doubled or both.withdrawn or both.exceeds(_published(swaps[shard].get(batch)))):
                puts[field] = both.dump()
        puts |= {field: None for field in stored if forget(int(field))}
        return await _replace(shards, shard, stored, puts)

    return all(await together(map(record_in, range(shards.count))))


async def confirm(shards: Shards, batches: Collection[int]) -> None:
    """Remove the marks that the swaps of some batches have left. One that a commit has added to since then stays."""

    async def confirm_in(shard: int) -> bool:
        (stored,) = await shards.store.scan(shard, [layout.SHORTFALLS])
        needless = [at for at, data in stored.items() if int(at) in batches and not Shortfall.load(data).doubled]
        return await _replace(shards, shard, stored, dict.fromkeys(needless))

    while not all(await together(map(confirm_in, range(shards.count)))):
        pass


async def _replace(shards: Shards, shard: int, stored: Map, puts: Mapping[bytes, bytes | None]) -> bool:
    """Write some shortfalls. Return False if a commit or a swap has changed one of them since it was read."""
    fields = list(puts)
    for at in range(0, len(fields), _BATCHES_AT_ONCE):
        some = fields[at : at + _BATCHES_AT_ONCE]
        change = Change({(layout.SHORTFALLS, field): stored.get(field) for field in some})
        change.put = {(layout.SHORTFALLS, field): puts[field] for field in some}
        if await shards.store.apply(shard, change) is None:
            return False
    return True


async def compare_shards(shards: Shards) -> None:
    """Record a shortfall for each swap that some shard has lost.

    A read of one key asks only that key's shard, so it could not notice the loss by itself. Each shard names its last
    swap, so while they agree this costs one small read of each.
    """
    snapshots = await shards.read_all({})
    if len({snapshot.at(layout.LAST_SWAP) for snapshot in snapshots}) > 1:
        await record(shards, {})
        agreed = max(snapshot.at(layout.LAST_SWAP) or b"" for snapshot in snapshots)
        changes = (Change(one.guard(layout.LAST_SWAP), put={layout.LAST_SWAP: agreed}) for one in snapshots)
        await together(shards.store.apply(shard, change) for shard, change in enumerate(changes))


def _published(swap: Backfilled | None) -> Ledgers:
    return swap.files if swap else {}
