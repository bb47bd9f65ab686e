"""Encodes lists of entries as states, column by column. Entries have no nulls."""

import numpy as np
import polars as pl

from streambird.columns import blobs, items
from streambird.columns.blobs import Array

GROUP = "group"
"""This column says which state an entry belongs to."""


def encode(entries: pl.DataFrame, size: int) -> pl.Series:
    """Return `size` states, made from entries that are sorted by GROUP."""
    owners = entries[GROUP].to_numpy()
    counts = np.bincount(owners, minlength=size)
    parts = [blobs.cut(counts[counts > 0].astype("<u4"), (counts > 0) * 4)]
    for column in entries.drop(GROUP):
        data, lengths = blobs.join(items.encode(column))
        if items.width(column.dtype) is None:
            parts.append(blobs.cut(lengths.astype("<u4"), counts * 4))
        parts.append(blobs.cut(data, blobs.totals(lengths, counts)))
    return blobs.concat(parts)


def decode(states: pl.Series, schema: pl.Schema) -> pl.DataFrame:
    """Return the entries of some states. An entry's GROUP is the row of its state. This is the inverse of `encode`."""
    counts = blobs.to_rows(states.bin.head(4), "<u4").astype(np.int64)
    columns, rest = {GROUP: pl.Series(np.repeat(np.arange(len(states)), counts))}, states.bin.slice(4)
    for name, dtype in schema.items():
        if width := items.width(dtype):
            lengths = np.full(counts.sum(), width)
        else:
            data, rest = _take(rest, counts * 4)
            lengths = np.frombuffer(data, "<u4").astype(np.int64)
        data, rest = _take(rest, blobs.totals(lengths, counts))
        columns[name] = items.decode(blobs.cut(data, lengths), dtype)
    return pl.DataFrame(columns)


def ranks(entries: pl.DataFrame) -> Array:
    """Return each entry's position in its group, from 0. The entries must be sorted by GROUP."""
    owners = entries[GROUP].to_numpy()
    counts = np.bincount(owners)
    return np.asarray(np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners])


def lists(entries: pl.DataFrame, column: pl.Series, size: int) -> pl.Series:
    """Cut a column of the entries into one list for each state."""
    return items.to_lists(column, np.bincount(entries[GROUP].to_numpy(), minlength=size))


def _take(states: pl.Series, sizes: Array) -> tuple[Array, pl.Series]:
    """Return the first `sizes` bytes of each state, joined end to end, and what is left of each state."""
    whole, size = pl.lit(states), pl.lit(pl.Series(sizes, dtype=pl.Int64))
    head, tail = pl.select(head=whole.bin.head(size), tail=whole.bin.slice(size))
    return blobs.join(head)[0], tail
