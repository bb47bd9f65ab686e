"""Columns of bytes, moved to and from NumPy without a Python object for each row.

Most methods of a Series plan and run a query, which takes 50 microseconds however few the rows. These do not.
"""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike

from streambird.columns.views import Array as Array
from streambird.columns.views import Views

_NULL = 0xFFFFFFFF  # The length that a frame gives for a null.
_OFFSETS = pl.CompatLevel.oldest()
_FEW_RUNS = 40  # A step of NumPy takes as long as this many of Python.


def edges(sizes: Array) -> Array:
    """Where each of consecutive pieces starts, and then where the last one ends."""
    found = np.zeros(len(sizes) + 1, np.int64)
    sizes.cumsum(dtype=np.int64, out=found[1:])
    return found


def cut(data: Array, sizes: Array) -> pl.Series:
    """Cut the bytes of `data` into consecutive pieces of `sizes` bytes."""
    buffers = [None, pa.py_buffer(edges(sizes)), pa.py_buffer(np.ascontiguousarray(data).reshape(-1).view(np.uint8))]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers))


def join(blobs: pl.Series) -> tuple[Array, Array]:
    """All the bytes end to end, and the size of each piece: the reverse of `cut`. A null is empty."""
    array = fill(blobs, b"").to_arrow(compat_level=_OFFSETS)
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds[1:] - bounds[:-1]


def take(column: pl.Series, rows: Array) -> pl.Series:
    """`gather`."""
    return column[pl.Series(rows.astype(np.uint32))]


def behead(data: Array, sizes: Array, head: int) -> pl.Series:
    """`cut`, without the first bytes of each piece."""
    parts = np.empty(2 * len(sizes), np.int64)
    parts[::2], parts[1::2] = head, sizes - head
    return take(cut(data, parts), np.arange(1, len(parts), 2))


def lengths(blobs: pl.Series) -> Array:
    """The size of each piece, read straight from its view. That of a null is not defined."""
    return Views.of(blobs).sizes.astype(np.int64)


def from_rows(rows: Array) -> pl.Series:
    """The bytes of each row of an array."""
    width, data = rows.itemsize * math.prod(rows.shape[1:]), np.ascontiguousarray(rows).reshape(-1).view(np.uint8)
    return pl.Series(pa.Array.from_buffers(pa.binary(width), len(rows), [None, pa.py_buffer(data)]))


def to_rows(blobs: pl.Series, dtype: DTypeLike) -> Array:
    """The reverse of `from_rows`. Shorter pieces are padded with zeros."""
    data, sizes = join(blobs)
    width = np.dtype(dtype).itemsize
    if len(data) == width * len(sizes):
        return np.frombuffer(data, dtype)
    rows = np.zeros((len(sizes), width), np.uint8)
    rows[np.arange(width) < sizes[:, None]] = data
    return np.frombuffer(rows, dtype)


def frame(blobs: pl.Series) -> pl.Series:
    """Put each piece's length before it, in four bytes, so that pieces can be told apart when joined."""
    sizes = lengths(blobs).astype("<u4")
    if blobs.has_nulls():
        sizes[blobs.is_null().to_numpy()] = _NULL
    return from_rows(sizes) + fill(blobs, b"")


def unframe(blobs: pl.Series) -> tuple[Array, pl.Series]:
    """Split runs of frames. Returns the row that each frame came from, and its content, in order."""
    data, sizes = join(blobs)
    length_at = np.ndarray(max(len(data) - 3, 0), "<u4", data, strides=1)
    ends = np.cumsum(sizes)
    at, end = (ends - sizes)[sizes > 0], ends[sizes > 0]
    found = [at]
    while len(at) > _FEW_RUNS:  # Once for each frame, of all runs together.
        length = length_at[at]
        at = at + 4 + np.where(length == _NULL, 0, length)
        at, end = at[at < end], end[at < end]
        found.append(at)
    later = []
    for start, stop in zip(at.tolist(), end.tolist(), strict=True):
        while (start := start + 4 + length_at.item(start) % _NULL) < stop:
            later.append(start)
    starts = np.sort(np.concatenate([*found, np.array([*later, len(data)])]))
    frames = behead(data, starts[1:] - starts[:-1], 4)
    return ends.searchsorted(starts[:-1], side="right"), nullify(frames, length_at[starts[:-1]] == _NULL)


def concat(columns: Sequence[pl.Series]) -> pl.Series:
    """Each row's pieces, one after another."""
    return sum(columns[1:], columns[0])


def fill(column: pl.Series, filler: object) -> pl.Series:
    """`fill_null`, which plans and runs a query even if there is no null."""
    return column.fill_null(filler) if column.has_nulls() else column


def nullify(column: pl.Series, where: Array | pl.Series) -> pl.Series:
    """The column with nulls in the rows that `where` marks."""
    return column.set(pl.Series(where), None) if where.any() else column


def is_empty(blobs: pl.Series) -> Array:
    """Polars reads the bytes in `blobs == b""` as a list of numbers."""
    return (blobs.bin.size() == 0).to_numpy()


def totals(sizes: Array, counts: Array) -> Array:
    """The sum of each run of `counts` sizes."""
    return np.asarray(np.diff(edges(sizes)[edges(counts)]))
