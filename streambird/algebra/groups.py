"""Which group each row belongs to. Found once for a table, and shared by all of its values."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from streambird.algebra import items
from streambird.algebra.blobs import Array


@dataclass(frozen=True)
class Groups:
    """`ids[row]` is in `range(size)`. A group may have no rows."""

    ids: Array
    size: int

    @classmethod
    def of(cls, columns: Iterable[pl.Series], height: int) -> "Groups":
        """Group rows that are equal in all `columns`. Null is a value like any other."""
        ids, size = np.zeros(height, np.int64), min(height, 1)
        for codes, count in map(_codes, columns):
            if count > 1:
                ids, size = (codes, count) if size == 1 else _renumber(ids * count + codes, size * count)
        return cls(ids, size)

    @classmethod
    def each(cls, height: int) -> "Groups":
        """Each row on its own."""
        return cls(np.arange(height), height)

    @cached_property
    def counts(self) -> Array:
        """The number of rows in each group."""
        return np.bincount(self.ids, minlength=self.size)

    @cached_property
    def examples(self) -> Array:
        """One row of each group."""
        rows = np.zeros(self.size, np.int64)
        rows[self.ids] = np.arange(len(self.ids))
        return rows

    def take(self, rows: Array) -> "Groups":
        """The groups of the rows that a mask or an index picks."""
        return Groups(self.ids[rows], self.size)

    def aggregate(self, columns: pl.DataFrame, how: pl.Expr) -> pl.Series:
        """A Polars aggregation for each group, in order; null for a group with no rows."""
        found = columns.group_by(pl.Series("__group", self.ids)).agg(how.alias("result"))
        rows = np.full(self.size, found.height)
        rows[found["__group"].to_numpy()] = np.arange(found.height)
        return found["result"].extend_constant(None, 1).gather(rows)


def _codes(column: pl.Series) -> tuple[Array, int]:
    if column.dtype == pl.Int64 and not column.has_nulls():
        if len(column) and column.min() == column.max():
            return np.zeros(len(column), np.int64), 1
        return _dictionary(column.to_arrow())
    return _dictionary(items.encode(column).to_arrow(compat_level=pl.CompatLevel.newest()))


def _dictionary(array: pa.Array) -> tuple[Array, int]:
    encoded = array.dictionary_encode(null_encoding="encode")
    codes = np.frombuffer(encoded.indices.buffers()[1] or b"", np.int32, len(array))  # to_numpy would import pandas.
    return codes.astype(np.int64), len(encoded.dictionary)


def _renumber(codes: Array, span: int) -> tuple[Array, int]:
    """Close the gaps among `codes`, which lie in `range(span)`."""
    if span > 8 * len(codes):
        return _dictionary(pl.Series(codes).to_arrow())
    used = np.zeros(span, np.bool_)
    used[codes] = True
    numbers = np.cumsum(used) - 1
    return numbers[codes], int(numbers[-1]) + 1
