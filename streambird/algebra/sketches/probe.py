"""The base class of the sketches that answer questions about one item: Bloom and CountMin."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import polars as pl

from streambird.algebra.sketches.sketch import DecodedStates, Sketch
from streambird.columns import items
from streambird.columns.blobs import Array


class Probed(Sketch):
    """A sketch that can be asked about one item.

    While it is small it lists the items' hashes, so its answers are exact. As an array it has collisions.
    """

    item_type = "<u8"
    answer_type: ClassVar[pl.DataType]

    @abstractmethod
    def look_up(self, states: DecodedStates, size: int, hashed: Array) -> Array:
        """Return the answer of each of `size` states for the one hash in `hashed`."""

    def ask(self, states: DecodedStates, size: int, item: object) -> pl.Series:
        """Return the answer of each of `size` states for an item as a user gave it."""
        column = items.parse([item], self.dtypes[0], "the item")
        if column.has_nulls():  # Nulls are never added.
            return pl.Series(np.zeros(size)).cast(self.answer_type)
        return pl.Series(self.look_up(states, size, items.hashes(column))).cast(self.answer_type)

    def present(self, states: pl.Series) -> pl.Series:
        return pl.Series([self.inspect(state) for state in states], dtype=pl.Object)

    def report(self, states: pl.Series, item: object | None) -> pl.Series:
        if item is not None:
            return self.ask(self.decode(states), len(states), item)
        return pl.Series([self.inspect(state).summary() for state in states], dtype=self.summary_type())

    @abstractmethod
    def inspect(self, state: bytes) -> Any: ...

    @abstractmethod
    def summary_type(self) -> pl.Struct: ...


def positions(hashes: Array, count: int, size: int) -> Array:
    """Return `count` independent positions in `range(size)` for each hash, from SplitMix64 seeded with that hash."""
    mixed = hashes.astype(np.uint64)[:, None] + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    return np.asarray((mixed ^ mixed >> 31) % np.uint64(size), np.int64)
