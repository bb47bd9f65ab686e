"""Columns of bytes, moved to and from NumPy without a Python object for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

_NULL = 0xFFFFFFFF  # The length that a frame gives for a null.


def cut(data: Array, sizes: Array) -> pl.Series:
    """Cut the bytes of `data` into consecutive pieces of `sizes` bytes."""
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(data).reshape(-1).view(np.uint8))]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(sizes), buffers))


def ranges(data: bytes, starts: Array, ends: Array) -> pl.Series:
    """The bytes from each start to its end, without copying them. The ranges are in order, and do not overlap."""
    # Arrow's values touch each other, so what lies between ours is made into values too, and then left out.
    edges = np.full(2 * len(starts) + 1, len(data), np.int64)
    edges[:-1:2], edges[1::2] = starts, ends
    pieces = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(data)])
    return pl.Series(pieces).gather(np.arange(0, len(pieces), 2, dtype=np.uint32))


def join(blobs: pl.Series) -> tuple[Array, Array]:
    """All the bytes end to end, and the size of each piece: the reverse of `cut`. A null is empty."""
    array = fill(blobs, b"").to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets, data = array.buffers()
    edges = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]], np.diff(edges)


def lengths(blobs: pl.Series) -> Array:
    """The size of each piece, read straight from its view. That of a null is not defined."""
    array = blobs.to_arrow(compat_level=pl.CompatLevel.newest())
    return np.frombuffer(array.buffers()[1] or b"", "<i4", 4 * len(array), 16 * array.offset)[::4].astype(np.int64)


def from_rows(rows: Array) -> pl.Series:
    """The bytes of each row of an array."""
    return cut(rows, np.full(len(rows), rows[:1].nbytes))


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
    lengths = fill(blobs.bin.size(), _NULL).to_numpy().astype("<u4")
    return from_rows(lengths) + fill(blobs, b"")


def unframe(blobs: pl.Series) -> tuple[Array, pl.Series]:
    """Split runs of frames. Returns the row that each frame came from, and its content, in order."""
    data, sizes = join(blobs)
    length_at = np.ndarray(max(len(data) - 3, 0), "<u4", data, strides=1)
    ends = np.cumsum(sizes)
    at, end = (ends - sizes)[sizes > 0], ends[sizes > 0]
    found = [at]
    while len(at):  # Once for each frame of the longest run.
        length = length_at[at]
        at = at + 4 + np.where(length == _NULL, 0, length)
        at, end = at[at < end], end[at < end]
        found.append(at)
    starts = np.sort(np.concatenate(found))
    frames = cut(data, np.diff(starts, append=len(data)))
    return np.searchsorted(ends, starts, side="right"), nullify(frames.bin.slice(4), length_at[starts] == _NULL)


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
    return np.asarray(np.diff(np.concatenate([[0], np.cumsum(sizes)])[np.cumsum(counts)], prepend=0))
