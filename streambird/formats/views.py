"""Columns of bytes as the kernels read and write them, with no copy: Arrow's views, of 16 bytes each, into buffers."""

import numpy as np
import polars as pl
import pyarrow as pa

from streambird.algebra.blobs import Array
from streambird.kernels.words import VIEW


def blank(count: int) -> Array:
    return np.zeros((count, VIEW), np.uint8)


def to_column(views: Array, data: Array, present: Array | None = None, *, text: bool = False) -> pl.Series:
    """From what `put_view` wrote. If it is `text`, it must be UTF-8."""
    bits = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = (np.ascontiguousarray(views), *(data[start:] for start in range(0, len(data), 2**30)))
    dtype = pa.string_view() if text else pa.binary_view()
    return pl.Series(pa.Array.from_buffers(dtype, len(views), [bits, *map(pa.py_buffer, buffers)]))


def of_column(column: pl.Series) -> tuple[Array, list[Array]]:
    """The views and the buffers of a column that has no nulls."""
    array = column.to_arrow(compat_level=pl.CompatLevel.newest())
    views, *buffers = (np.frombuffer(buffer or b"", np.uint8) for buffer in array.buffers()[1:])
    return views.reshape(-1, VIEW)[array.offset :][: len(array)], buffers


def sizes(views: Array) -> Array:
    return views.view("<i4")[:, 0]


def homes(views: Array) -> Array:
    """The number of each value's buffer. It means nothing for a value that lies in its view."""
    return views.view("<i4")[:, 2]


def first_bytes(views: Array) -> Array:
    """Zero for an empty value."""
    return views[:, 4]
