"""Compares the cells that files give with the stored ones. It only reads, and holds a few maps at a time."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import polars as pl

from streambird.algebra import spoiling
from streambird.algebra.value import Value
from streambird.columns.groups import Groups
from streambird.protocol import cells, layout
from streambird.protocol.cells import Packet
from streambird.protocol.layout import CellMap, Horizons
from streambird.protocol.shards import Shards, together
from streambird.store.frames import frames_in

_KEYS_PER_READ = 5000
_FLOAT_TOLERANCE = 1e-9

Counts = Counter[tuple[int, str, str]]
"""The files' rows are counted by batch, by table, and by whether they are "same", "changed" or "added"."""


class Difference(NamedTuple):
    """Counts the rows of one table that differ in one batch. A row is all the cells of one key in one bucket."""

    table: str
    added: int
    removed: int
    changed: int


async def compare(shards: Shards, packets: AsyncIterable[list[Packet]]) -> Counts:
    """Count how the packets' rows compare with the stored ones. Each list must have all the cells of its rows."""
    counts: Counts = Counter()

    async def compare_in(shard: int, some: list[Packet]) -> None:
        by_bucket = defaultdict(list)
        for packet in some:
            by_bucket[packet.batch, _bucket(packet.map)].append(packet)
        for (batch, (table, *_)), bucket in by_bucket.items():
            given, found, changed = set[bytes](), set[bytes](), set[bytes]()
            for group in _groups(bucket):
                stored = await shards.store.read(shard, {str(name): list(new) for name, new in group.items()})
                for name, new in group.items():
                    old = stored[str(name)]
                    given.update(new)
                    found.update(old)
                    changed.update(new.keys() - old, _changed(shards.job.tables[table].values[name.value], old, new))
            counts[batch, table, "added"] += len(given - found)
            counts[batch, table, "changed"] += len(changed & found)
            counts[batch, table, "same"] += len(found - changed)

    async for some in packets:
        by_shard = groupby(sorted(some, key=lambda packet: packet.shard), lambda packet: packet.shard)
        await together([compare_in(shard, list(group)) for shard, group in by_shard])
    return counts


async def differences(shards: Shards, batch: int, counts: Counts, horizons: Horizons) -> tuple[Difference, ...]:
    """Return each table's difference in one batch.

    A stored row that the files do not give would be removed. Expired buckets count on neither side.
    """
    tables, stored = shards.job.tables, Counter[str]()
    for shard in range(shards.count):
        (index,) = await shards.store.scan(shard, [layout.index(batch)])
        maps = sorted(name for name in map(CellMap.parse, index) if name.table in tables and not name.expired(horizons))
        for (table, *_), names in groupby(maps, _bucket):
            ours = [str(name) for name in names if name.value in tables[table].values]
            stored[table] += len(set().union(*await shards.store.scan(shard, ours)))
    found = []
    for table in tables:
        added, changed, same = (counts[batch, table, kind] for kind in ("added", "changed", "same"))
        found.append(Difference(table, added, max(stored[table] - changed - same, 0), changed))
    return tuple(found)


def _bucket(name: CellMap) -> tuple[str, str, int]:
    return name.table, name.grain, name.start


def _groups(packets: Sequence[Packet]) -> Iterable[dict[CellMap, dict[bytes, bytes]]]:
    """Yield the packets' cells by map and key, in groups of as many as one short read can fetch."""
    group: dict[CellMap, dict[bytes, bytes]] = defaultdict(dict)
    for packet in packets:
        if sum(map(len, group.values())) >= _KEYS_PER_READ:
            yield group
            group = defaultdict(dict)
        frames = frames_in(packet.data)
        group[packet.map].update(zip(frames[::2], frames[1::2], strict=True))
    yield group


def _changed(value: Value, old: dict[bytes, bytes], new: dict[bytes, bytes]) -> list[bytes]:
    """Return the keys whose cells have changed.

    A stream leaves a cell in several frames, and adds floats in another order. Neither counts as a change.
    """
    if not (keys := [key for key, cell in old.items() if cell != new[key]]):
        return []
    before, after = (cells.add_up(value, Groups.each(len(keys)), [side[key] for key in keys]) for side in (old, new))
    same = before == after
    spoiled = value.user_defined and pl.concat([before, after]).bin.starts_with(spoiling.SPOILED).any()
    if value.present(before.clear()).dtype.is_float() and not spoiled:
        same |= value.present(before).is_close(value.present(after), rel_tol=_FLOAT_TOLERANCE).fill_null(False)
    return pl.Series(keys).filter(~same).to_list()
