"""Encodes cells for a store, and merges the cells that are read from one.

A stored cell is a run of frames, each of which holds one state. A commit appends a frame without reading the cell, a
read adds up all the frames, and a cell that has doubled in size is compacted to one frame. So writers never contend for
a key, and one mechanism serves every kind of value.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from streambird.algebra.totals import totals
from streambird.algebra.value import Value
from streambird.columns import blobs, items
from streambird.columns.blobs import Array
from streambird.columns.groups import Groups
from streambird.columns.views import Views
from streambird.job.job import Job
from streambird.job.periods import Period
from streambird.job.table import START, Table
from streambird.kernels import cells as kernels
from streambird.protocol.layout import CellMap
from streambird.protocol.shards import Shards, together
from streambird.store.contract import Change, Map, Place, Shortening
from streambird.store.frames import frames_in


class Packet(NamedTuple):
    """The cells for one map of one shard, in the form that `Change.append` takes."""

    shard: int
    batch: int
    map: CellMap
    data: bytes


def encode_keys(table: Table, rows: pl.DataFrame) -> pl.Series:
    """Return each row's key in its stored form."""
    return items.encode_rows(pl.DataFrame([rows[name] for name in table.key] or None, height=rows.height))


def homes_of(keys: pl.Series | Sequence[bytes], shards: int) -> Array:
    """Return each stored key's shard: the key's XXH3 hash, modulo the number of shards.

    Pass a few keys as a list, which is hashed in a small part of the time that a query on a column takes.
    """
    hashes = items.hashes(keys) if isinstance(keys, pl.Series) else np.fromiter(map(xxh3_64_intdigest, keys), np.uint64)
    return (hashes % shards).astype(np.uint16)


def by_shard(keys: Sequence[bytes], shards: int) -> dict[int, list[bytes]]:
    """Group stored keys by their shard."""
    found = defaultdict(list)
    for key, shard in zip(keys, homes_of(keys, shards).tolist(), strict=True):
        found[shard].append(key)
    return found


def pack(
    table: Table, grain: Period, cells: pl.DataFrame, shards: int, max_cells: int | None = None
) -> Iterator[Packet]:
    """Sort cells into packets by shard, bucket and value. No packet has more than `max_cells`, if it is given."""
    if cells.is_empty():
        return
    keys, starts = encode_keys(table, cells), cells[START].to_numpy()
    homes = homes_of(keys, shards)
    order = np.lexsort([homes, starts])
    homes, starts, fields, ends = homes[order], starts[order], Views.of(keys), np.empty(len(order), np.int64)
    new = np.append(True, (homes[1:] != homes[:-1]) | (starts[1:] != starts[:-1]))
    new[:: max_cells or len(new)] = True
    firsts = np.flatnonzero(new)
    labels = list(
        zip(*(a.tolist() for a in (homes[firsts], table.batch.floors(starts[firsts]), starts[firsts])), strict=True)
    )
    for value in table.values:
        states = Views.of(blobs.fill(cells[value], b""))
        data = np.empty(fields.sizes.sum() + states.sizes.sum() + kernels.FRAMING * len(order), np.uint8)
        kernels.pack(*fields, *states, order, len(order), data, ends)
        for (shard, batch, start), piece in zip(labels, np.split(data, ends[firsts[1:] - 1]), strict=True):
            yield Packet(shard, batch, CellMap(table.name, str(grain), start, value), piece.tobytes())


def unpack(table: Table, values: Sequence[str], maps: Sequence[tuple[CellMap, Map]]) -> pl.DataFrame:
    """Merge the cells of stored maps into a frame that has one row for each bucket and key."""
    starts = np.repeat([name.start for name, _ in maps], [len(entries) for _, entries in maps]).astype(np.int64)
    keys = pl.Series([key for _, entries in maps for key in entries], dtype=pl.Binary)
    groups = Groups.of([pl.Series(starts), keys], len(keys))
    key_columns = items.decode_rows(blobs.take(keys, groups.examples), table.key).get_columns()
    return pl.DataFrame([pl.Series(START, starts[groups.examples]), *key_columns, *merge(table, values, maps, groups)])


def merge(table: Table, values: Sequence[str], maps: Sequence[tuple[CellMap, Map]], groups: Groups) -> list[pl.Series]:
    """Add up the cells of stored maps, and return a column of states for each value. Every read merges through this.

    `groups` gives each cell's row in the result. It lists the cells map by map, in the order of `maps`.
    """
    columns = []
    for label in values:
        value = table.values[label]
        stored = [cell for name, entries in maps if name.value == label for cell in entries.values()]
        if groups.size == 1:  # Work on columns has a fixed cost, which would be most of the time that one row takes.
            # A built-in value's shortcut would misread the spoiled state of a user's subclass.
            total = Value.total if value.user_defined else type(value).total
            columns.append(pl.Series(label, [total(value, [state for cell in stored for state in frames_in(cell)])]))
        else:
            is_ours = np.array([name.value == label for name, _ in maps], np.bool_)
            ours = groups.take(is_ours.repeat([len(entries) for _, entries in maps]))
            columns.append(add_up(value, ours, stored).alias(label))
    return columns


def add_up(value: Value, groups: Groups, stored: Sequence[bytes]) -> pl.Series:
    """Add up the frames of stored cells, and return one state for each group of cells."""
    rows, states = blobs.unframe(pl.Series(stored, dtype=pl.Binary))
    return totals(value, groups.take(rows), states)


async def compact(shards: Shards, overgrown: Mapping[int, Mapping[Place, bytes]]) -> None:
    """Replace each overgrown cell's frames by their sum.

    Frames that were appended meanwhile stay. If a compaction is not applied, that costs only space.
    """
    if any(overgrown.values()):
        changes = await asyncio.to_thread(_compactions, shards.job, overgrown)
        await together(shards.store.apply(shard, change) for shard, change in changes.items())


def _compactions(job: Job, overgrown: Mapping[int, Mapping[Place, bytes]]) -> dict[int, Change]:
    by_value: dict[Value, list[tuple[int, Place, bytes]]] = defaultdict(list)
    for shard, cells in overgrown.items():
        for place, cell in cells.items():
            name = CellMap.parse(place[0])
            by_value[job.tables[name.table].values[name.value]].append((shard, place, cell))
    changes: dict[int, Change] = defaultdict(Change)
    for value, found in by_value.items():
        sums = blobs.frame(add_up(value, Groups.each(len(found)), [cell for _, _, cell in found]))
        for (shard, place, cell), total in zip(found, sums.to_list(), strict=True):
            changes[shard].shorten.append(Shortening(place, cell, total))
    return changes
