"""Columns of bytes as the kernels read and write them, with no copy: Arrow's views, of 16 bytes each, into buffers."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from streambird.kernels.words import VIEW

Array = NDArray[Any]

_VIEWS = pl.CompatLevel.newest()


class Views(NamedTuple):
    """The two arguments by which a kernel takes a column. A null's view is not defined."""

    rows: Array
    """It keeps the buffers alive."""

    buffers: Array
    """The address and the size of each."""

    @classmethod
    def of(cls, column: pl.Series) -> "Views":
        array = column.to_arrow(compat_level=_VIEWS)
        _, views, *buffers = array.buffers()
        rows = np.frombuffer(views or b"", np.uint8).reshape(-1, VIEW)[array.offset :][: len(array)]
        return cls(rows, np.array([(one.address, one.size) if one else (0, 0) for one in buffers], np.int64))

    @property
    def sizes(self) -> Array:
        return self.rows.view("<i4")[:, 0]

    @property
    def first_bytes(self) -> Array:
        """Zero for an empty value."""
        return self.rows[:, 4]


def blank(count: int) -> Array:
    return np.empty((count, VIEW), np.uint8)


def to_column(views: Array, data: Array, present: Array | None = None, *, text: bool = False) -> pl.Series:
    """From what `put_view` wrote. If it is `text`, it must be UTF-8."""
    bits = None if present is None or present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
    buffers = (np.ascontiguousarray(views), *(data[start:] for start in range(0, len(data), 2**30)))
    dtype = pa.string_view() if text else pa.binary_view()
    return pl.Series(pa.Array.from_buffers(dtype, len(views), [bits, *map(pa.py_buffer, buffers)]))
