"""What the sketches share: a state that is a short list of entries, until an array would be smaller.

A state's first byte is the width of its weights (1, 2, 4 or 8), followed by (item, weight) pairs in the order of their
items; or it is 0, followed by the array. Which one it is depends on the number of entries alone, so the same events
give the same bytes however they were grouped.
"""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from streambird.algebra import blobs
from streambird.algebra.blobs import Array
from streambird.algebra.groups import Groups
from streambird.algebra.value import Value

_WIDTHS = np.array([1, 2, 4, 8])
_SPREAD_AT_ONCE = 2**17


class Entries(NamedTuple):
    """Three arrays of one length. Weights are unsigned, and never zero."""

    rows: Array
    items: Array
    weights: Array

    def take(self, chosen: Array) -> "Entries":
        return Entries(self.rows[chosen], self.items[chosen], self.weights[chosen])


Decoded = tuple[Entries, Array, Array]


class Sketch(Value):
    combine: ClassVar[np.ufunc]
    """How two weights of one item, or two cells of the array, become one. Unless it adds, an item keeps its larger."""

    item_type: ClassVar[str]
    cell_type: ClassVar[str] = "u1"

    cells = 0
    """The length of the array."""

    fan_out = 1
    """The cells of the array that one entry goes to."""

    most_entries: float = np.inf
    """With more entries than this, the state is the array."""

    @abstractmethod
    def entries(self, *columns: pl.Series) -> tuple[Array, Array]:
        """The item and the weight of each event."""

    def spread(self, entries: Entries) -> Entries:
        """What the entries put in the array: the items become positions."""
        return entries

    def prepare(self, groups: Groups, *columns: pl.Series) -> pl.Series:
        entries = Entries(groups.ids, *self.entries(*columns))
        return self._encode(groups.size, entries if entries.weights.all() else entries.take(entries.weights > 0))

    def plus(self, groups: Groups, states: pl.Series) -> pl.Series:
        return self._encode(groups.size, *self.decode(states, groups.ids))

    def decode(self, states: pl.Series, rows: Array | None = None) -> Decoded:
        """The entries of the states that are lists; then the `rows` of the other states, and their arrays."""
        if len(states) == 1 and rows is None:
            return self.decode_one(states.item())
        data, sizes = blobs.join(states)
        filled = sizes.nonzero()[0]
        rows, sizes = filled if rows is None else rows[filled], sizes[filled]
        widths, bodies = data[sizes.cumsum() - sizes], blobs.behead(data, sizes, 1)

        def of_width(width: int, dtype: DTypeLike) -> tuple[Array, Array]:
            chosen = (widths == width).nonzero()[0]
            return chosen, np.frombuffer(blobs.join(blobs.take(bodies, chosen))[0] if len(chosen) else b"", dtype)

        parts = []
        for width in set(widths.tobytes()) - {0} or [1]:
            chosen, pairs = of_width(width, self.pair(width))
            parts.append((rows[chosen].repeat((sizes[chosen] - 1) // pairs.itemsize), pairs["item"], pairs["weight"]))
        chosen, arrays = of_width(0, self.cell_type)
        entries = Entries(*map(np.concatenate, zip(*parts, strict=True)))
        return entries, rows[chosen], arrays.reshape(len(chosen), self.cells)

    def decode_one(self, state: bytes) -> Decoded:
        """`decode` for one state, without copying it."""
        width, body = state[0] if state else 1, memoryview(state)[1:]
        pairs = np.frombuffer(body if width else b"", self.pair(width or 1))
        rows = np.zeros(0 if width else 1, np.int64)
        arrays = np.frombuffer(b"" if width else body, self.cell_type).reshape(len(rows), self.cells)
        return Entries(np.zeros(len(pairs), np.int64), pairs["item"], pairs["weight"]), rows, arrays

    def array(self, state: bytes) -> Array:
        """One state as the array, whichever way it is stored."""
        entries, _, arrays = self.decode_one(state)
        array = arrays[0].copy() if len(arrays) else np.zeros(self.cells, self.cell_type)
        _, positions, weights = self.spread(entries)
        self.combine.at(array, positions.astype(np.int64), weights.astype(self.cell_type))
        return array

    def pair(self, width: int) -> np.dtype[np.void]:
        return np.dtype([("item", self.item_type), ("weight", f"<u{width}")])

    def _encode(self, size: int, entries: Entries, rows: Array | None = None, arrays: Array | None = None) -> pl.Series:
        entries = _collapse(entries, size, self.combine)
        counts = np.diff(np.searchsorted(entries.rows, np.arange(size + 1)))
        dense = counts > self.most_entries
        if rows is not None:
            dense[rows] = True
        heaviest = np.zeros(size, np.uint64)
        heaviest[counts > 0] = np.maximum.reduceat(entries.weights, (np.cumsum(counts) - counts)[counts > 0])
        widths = _WIDTHS[np.searchsorted(np.array([2**8, 2**16, 2**32], np.uint64), heaviest, side="right")]
        widths[dense] = 0

        filled = dense | (counts > 0)
        parts = [blobs.cut(widths[filled].astype(np.uint8), filled)]
        for width in set(widths[filled & ~dense].astype(np.uint8).tobytes()):
            chosen = widths == width
            listed = slice(None) if chosen[filled].all() else chosen.repeat(counts)
            pairs = np.empty(counts[chosen].sum(), self.pair(width))
            pairs["item"], pairs["weight"] = entries.items[listed], entries.weights[listed]
            parts.append(blobs.cut(pairs, counts * chosen * pairs.itemsize))
        if dense.any():
            number = np.cumsum(dense) - 1
            matrix = np.zeros((dense.sum(), self.cells), self.cell_type)
            if rows is not None and arrays is not None:
                for row, array in zip(number[rows], arrays, strict=True):
                    self.combine(matrix[row], array, out=matrix[row])
            spreading, step = np.flatnonzero(dense.repeat(counts)), _SPREAD_AT_ONCE // self.fan_out
            for start in range(0, len(spreading), step):
                owners, positions, weights = self.spread(entries.take(spreading[start : start + step]))
                slots = number[owners] * self.cells + positions.astype(np.int64)
                self.combine.at(matrix.reshape(-1), slots, weights.astype(self.cell_type))
            parts.append(blobs.cut(matrix, dense * matrix[0].nbytes))
        return blobs.concat(parts)


def _collapse(entries: Entries, size: int, combine: np.ufunc) -> Entries:
    """One entry for each row and item, in that order."""
    rows, items, weights = entries
    if not len(rows):
        return entries
    lowest = items.min()
    span = int(items.max() - lowest) + 1
    if size * span <= len(rows):  # A table of them all is smaller than the list.
        table = np.zeros(size * span, np.uint64 if combine is np.add else weights.dtype)
        slots = (items - lowest).astype(np.int64)
        combine.at(table, slots if size == 1 else slots + rows * span, weights.astype(table.dtype, copy=False))
        slots = (table != 0).nonzero()[0]
        rows = slots // span
        return Entries(rows, (slots - rows * span).astype(items.dtype) + lowest, table[slots])

    item_bits, weight_bits = (span - 1).bit_length(), int(weights.max()).bit_length()
    if (bits := (size - 1).bit_length() + item_bits + weight_bits) >= 64:
        order = np.argsort(items)
        order = order[np.argsort(rows[order].astype(np.min_scalar_type(size)), kind="stable")]
        rows, items, weights = entries.take(order)
        starts = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]) | (items[1:] != items[:-1])))
        return Entries(rows[starts], items[starts], combine.reduceat(weights.astype(np.uint64), starts))

    packed: Array = rows.astype(np.uint32 if bits < 32 else np.uint64)  # Sorting one array is many times faster.
    for part, width in ((items - lowest, item_bits), (weights, weight_bits)):
        packed <<= width
        np.bitwise_or(packed, part, out=packed, dtype=packed.dtype, casting="unsafe")
    packed.sort()
    keys, weights = packed >> weight_bits, packed & (1 << weight_bits) - 1
    lasts = np.flatnonzero(np.append(keys[1:] != keys[:-1], True))
    if combine is np.add:
        weights = np.diff(np.cumsum(weights, dtype=np.uint64).take(lasts), prepend=np.uint64(0))
    else:
        weights = weights.take(lasts)  # The largest.
    keys = keys.take(lasts)
    return Entries(
        (keys >> item_bits).astype(np.int64), (keys & (1 << item_bits) - 1).astype(items.dtype) + lowest, weights
    )
