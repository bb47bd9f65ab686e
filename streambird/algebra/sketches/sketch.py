"""What the sketches share: a state that is a short list of entries, until an array would be smaller.

A state's first byte is the width of its weights (1, 2, 4 or 8), followed by (item, weight) pairs in the order of their
items; or it is 0, followed by the array. Which one it is depends on the number of entries alone, so the same events
give the same bytes however they were grouped.
"""

from abc import abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from streambird.algebra.value import Value
from streambird.columns import blobs
from streambird.columns.blobs import Array
from streambird.columns.groups import Groups
from streambird.columns.views import Views
from streambird.errors import StreambirdError
from streambird.kernels import sketches

_SPREAD_AT_ONCE = 2**17
_READ_AT_ONCE = 2**19  # Bytes. Decoded, they are many times larger, and this many stay near the processor.


class Entries(NamedTuple):
    """Three arrays of one length. Weights are unsigned, and never zero."""

    rows: Array
    items: Array
    weights: Array

    def take(self, chosen: Array | slice) -> "Entries":
        return Entries(self.rows[chosen], self.items[chosen], self.weights[chosen])


Decoded = tuple[Entries, Array, Array]


class Sketch(Value):
    combine: ClassVar[np.ufunc]
    """How two weights of one item, or two cells of the array, become one. Unless it adds, an item keeps its larger."""

    item_type: ClassVar[str]
    cell_type: ClassVar[str] = "u1"

    span: ClassVar[int] = 0
    """A power of two above all items, from 2^12 to 2^20, if there is one. Items are then tallied, and not sorted."""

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
        items, weights = self.entries(*columns)
        if not weights.all():
            groups, items, weights = groups.take(weights > 0), items[weights > 0], weights[weights > 0]
        items, width = items.astype(self.item_type, copy=False), weights.itemsize
        sizes = groups.counts * (items.itemsize + width)
        # The bytes that `deal` needs to spare become the odd pieces, which are passed over.
        spaced = np.column_stack([sizes, np.full_like(sizes, 8)]).reshape(-1)
        pairs, ids = np.empty(spaced.sum(), np.uint8), np.ascontiguousarray(groups.ids, np.int64)
        parts = items.view(np.uint8), items.itemsize, weights.view(np.uint8), width
        sketches.deal(ids, len(ids), *parts, blobs.edges(sizes + 8), pairs)
        sums = self._add(Views.of(blobs.cut(pairs, spaced)), 2 * np.arange(groups.size), np.ones_like(sizes), width)
        return self._settle(*sums, groups.ids[:0], pl.Series(dtype=pl.Binary))

    def plus(self, groups: Groups, states: pl.Series) -> pl.Series:
        if len(states) != len(groups.ids):
            raise ValueError(f"{len(states)} states for {len(groups.ids)} rows")
        lists = Views.of(blobs.fill(states, b""))
        arrays = ((lists.sizes > 0) & (lists.first_bytes == 0)).nonzero()[0]
        return self._settle(
            *self._add(lists, groups.order, groups.counts), groups.ids[arrays], blobs.take(states, arrays)
        )

    def decode(self, states: pl.Series) -> Decoded:
        """The entries of the states that are lists; then the rows of the other states, and their arrays."""
        if len(states) == 1:
            return self.decode_one(states.item())
        data, sizes = blobs.join(states)
        rows = sizes.nonzero()[0]
        sizes = sizes[rows]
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
        self._spread_into(array, entries)
        return array

    def pair(self, width: int) -> np.dtype[np.void]:
        return np.dtype([("item", self.item_type), ("weight", f"<u{width}")])

    def _add(self, lists: Views, order: Array, counts: Array, bare_width: int = 0) -> tuple[pl.Series, Array]:
        """The sum of each run of `counts` lists in `order`, and its number of entries."""
        item_size, span = np.dtype(self.item_type).itemsize, self.span
        most = int(lists.sizes.sum(where=bool(bare_width) | (lists.first_bytes > 0))) // (item_size + 1)
        table, marks = np.empty(span, np.int64), np.zeros((span >> 6) + (span >> 12), np.int64)
        pairs = np.empty(2 * min(span, most) if span else 4 * most, np.int64)
        out = np.empty((most + 1) * (1 + item_size + 8), np.uint8)  # At worst a list of each pair, with a wide weight.
        sizes, entries = np.empty((2, len(counts)), np.int64)
        rules, edges = (bare_width, item_size, self.combine is np.add, span), blobs.edges(counts)
        size = sketches.add(*lists, order, edges, len(counts), *rules, table, marks, pairs, out, sizes, entries)
        if size < 0:
            raise StreambirdError(f"a state of a {type(self).__name__} is damaged")
        out.resize(size, refcheck=False)
        return blobs.cut(out, sizes), entries

    def _settle(self, lists: pl.Series, counts: Array, rows: Array, arrays: pl.Series) -> pl.Series:
        """Make an array of each list that is too long, or to which `arrays` are added at `rows`."""
        dense = counts > self.most_entries
        dense[rows] = True
        if not dense.any():
            return lists
        number = np.cumsum(dense) - 1
        matrix = np.zeros((number[-1] + 1, self.cells), self.cell_type)
        for row, state in zip(number[rows].tolist(), arrays, strict=True):
            self.combine(matrix[row], np.frombuffer(state, self.cell_type, offset=1), out=matrix[row])
        self._spread_into(matrix, self.decode(blobs.take(lists, dense.nonzero()[0]))[0])
        states = np.zeros((len(matrix), 1 + matrix[0].nbytes), np.uint8)
        states[:, 1:] = matrix.view(np.uint8)
        pool = pl.concat([lists, blobs.from_rows(states)])
        chosen = blobs.take(pool, np.where(dense, len(lists) + number, np.arange(len(lists))))
        return blobs.cut(*blobs.join(chosen))  # A copy, which lets go of the long lists.

    def _spread_into(self, arrays: Array, entries: Entries) -> None:
        step = _SPREAD_AT_ONCE // self.fan_out
        for start in range(0, len(entries.rows), step):
            rows, positions, weights = self.spread(entries.take(slice(start, start + step)))
            slots = rows * self.cells + positions.astype(np.int64)
            self.combine.at(arrays.reshape(-1), slots, weights.astype(self.cell_type))


def in_slices(present: Callable[[pl.Series], pl.Series], states: pl.Series) -> pl.Series:
    """`present`, on a few states at a time."""
    if len(states) < 2:
        return present(states)
    firsts = np.flatnonzero(np.diff(blobs.edges(blobs.lengths(states))[:-1] // _READ_AT_ONCE)) + 1
    edges = pairwise([0, *firsts.tolist(), len(states)])
    return pl.concat([present(states[start:end]) for start, end in edges], rechunk=True)
