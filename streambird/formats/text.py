"""Bytes to lines and text, a column at a time."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from streambird.algebra import blobs
from streambird.formats.rejects import Faults, Mask, shown

MAX_RECORD = 16 * 2**20
BOM = b"\xef\xbb\xbf"

_UTF8 = (
    r"^(?:[\x00-\x7f]|[\xc2-\xdf][\x80-\xbf]"
    r"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f])[\x80-\xbf]"
    r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2})*$"
)


def line_starts(data: bytes) -> np.ndarray:
    """Where each line starts, and then where the last one ends. `data` is empty or ends with a line end."""
    return np.concatenate([[0], *(np.flatnonzero(ends) + (start + 1) for start, ends in _line_ends(data))])


def count_lines(data: bytes) -> int:
    return sum(int(np.count_nonzero(ends)) for _, ends in _line_ends(data))


def _line_ends(data: bytes) -> Iterator[tuple[int, Mask]]:
    """A piece at a time, so that the mask stays in the processor's cache."""
    array, step = np.frombuffer(data, np.uint8), 2**18
    return ((start, array[start : start + step] == ord("\n")) for start in range(0, len(array), step))


def cut(data: bytes, starts: np.ndarray) -> pl.Series:
    """The records from each start to the next, without their line end or a byte-order mark. No bytes are copied."""
    array = np.frombuffer(data, np.uint8)
    begins, ends = starts[:-1].copy(), starts[1:] - 1
    ends -= (array[ends - 1] == ord("\r")) & (ends > begins)
    marked = np.flatnonzero(array[begins] == BOM[0])
    for offset in (1, 2):
        marked = marked[array[begins[marked] + offset] == BOM[offset]]
    begins[marked] += len(BOM)
    return blobs.ranges(data, begins, ends).alias("value")


def matches(values: pl.Series, pattern: str) -> Mask:
    """Which Binary values match a regular expression over bytes. Null does not."""
    import pyarrow.compute as pc

    return np.asarray(pc.match_substring_regex(values.to_arrow(), pattern).fill_null(False))


def screen(values: pl.Series, rows: pl.Series, *, binary: bool = False) -> tuple[pl.Series, pl.Series, Mask, Faults]:
    """Drop null records, and blank ones unless `binary`. Null those that are too large. Also gives which were kept."""
    value = pl.col("value")
    sizes, first = values.to_frame("value").select(
        size=value.bin.size().fill_null(0), first=value.bin.get(0, null_on_oob=True).fill_null(0)
    )
    kept = values.is_not_null().to_numpy() if binary else sizes.to_numpy() > 0
    doubtful = np.flatnonzero(kept & (first.to_numpy() <= ord(" ")) & (sizes.to_numpy() <= MAX_RECORD))
    if len(doubtful) and not binary:
        kept[doubtful] = ~matches(values.gather(doubtful), r"^\s*$")
    if not kept.all():
        values, rows, sizes = (column.filter(pl.Series(kept)) for column in (values, rows, sizes))
    faults = Faults()
    large = sizes.to_numpy() > MAX_RECORD
    if large.any():
        faults.add_where(large, "size", values, lambda data: f"the record is over 16 MiB: {shown(data[:60])}")
        values = without(values, large)
    return values, rows, kept, faults


def to_text(values: pl.Series, faults: Faults, prefix: str = "") -> pl.Series:
    """Binary to String. A value that is not UTF-8 becomes null, with a fault."""
    try:
        return values.cast(pl.String)
    except pl.exceptions.ComputeError:
        wrong = _not_utf8(values)
        faults.add_where(wrong, "decode", values, lambda data: f"{prefix}{shown(data)} is not UTF-8; save it as UTF-8")
        return without(values, wrong).cast(pl.String)


def _not_utf8(values: pl.Series) -> Mask:
    """The pattern is slow, so it sees only the values that are not ASCII."""
    import pyarrow.compute as pc

    wrong = ~np.asarray(pc.string_is_ascii(values.to_arrow().view(pa.large_string())).fill_null(True))
    wrong[wrong] = ~matches(values.filter(wrong), _UTF8)
    return wrong


def without(values: pl.Series, unwanted: pl.Series | Mask) -> pl.Series:
    """A column with nulls in place of some values."""
    return pl.select(pl.when(~pl.Series(unwanted)).then(values)).to_series()
