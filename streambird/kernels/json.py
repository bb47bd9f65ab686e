"""Checks a column of JSON, and copies out as text the values that lie directly inside each object.

A kernel gives each row one of `verdicts`, and each value one of `kinds` and a view into `out`. That is a byte longer
than all rows together, so beyond what it holds it has room for any one row. It returns the bytes that `out` holds.
"""

from streambird.kernels.json_syntax import (
    CLOSING,
    LOWER,
    OBJECT,
    QUOTE,
    colon,
    comma,
    enter,
    has_escape,
    leave,
    string,
    unescape,
    value,
)
from streambird.kernels.native import Bytes, Ints, kernel
from streambird.kernels.words import INLINE, copy, first_flagged, load, look_ahead, piece, put_view, store

ABSENT, NULL, TEXT, PLAIN, NESTED = range(5)
"""The kinds. A string is TEXT, and gives its content. PLAIN is a number, true, false, NaN or Infinity."""

_N, _U, _MINUS, _ZERO = b"nu-0"
_GAP = 64
GAPS = 256 * _GAP


@kernel
def members(
    rows: Bytes, buffers: Ints, count: int, verdicts: Ints, out: Bytes, views: Bytes, kinds: Bytes,
    names: Bytes, edges: Ints, wanted: int, gaps: Bytes,
) -> int:  # fmt: skip
    """The last value of each name, at `count * name + row`. `kinds` and `gaps` start zeroed.

    What lies between two values, such as `,"url":`, is nearly always as it was in the row before. `gaps` keeps it.
    """
    size = 0
    for row in range(count):
        data, at, end = piece(rows, buffers, row)
        look_ahead(data, at)
        gap = 0
        while at >= 0:
            start, name = _recall(gaps, gap, data, at, end)
            if start < 0:
                first = comma(data, at, end, OBJECT) if gap else enter(data, at, end, OBJECT)
                if first < 0 or data[first] == OBJECT + CLOSING:
                    at = first
                    break
                stop = string(data, first, end)
                name = _find(out, size, unescape(data, first + 1, stop - 1, out, size), names, edges, wanted)
                start = colon(data, stop, end)
                _remember(gaps, gap, data, at, start, name)
            at = value(data, start, end, out, size)
            if name >= 0 and at >= 0:
                size = take(data, start, at, out, size, views, kinds, count * name + row)
            gap = min(gap + _GAP, GAPS - _GAP)
        verdicts[row] = leave(data, at, end)
        for name in range(wanted):
            if verdicts[row] < 0 or kinds[count * name + row] == ABSENT:
                kinds[count * name + row] = ABSENT
                put_view(views, count * name + row, out, 0, 0)
    return size


def _remember(gaps: Bytes, gap: int, data: Bytes, at: int, end: int, name: int) -> None:
    """Its size, the number of the name in it, and its bytes."""
    if 0 < end - at <= _GAP - 16:
        store(gaps, gap, end - at)
        store(gaps, gap + 8, name)
        copy(data, at, end - at, gaps, gap + 16)


def _recall(gaps: Bytes, gap: int, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Where the value starts and the number of its name, if the gap is the same as before; else -1."""
    size, same = load(gaps, gap), 0
    while same < size and at + same + 8 <= end:
        differences = load(data, at + same) ^ load(gaps, gap + 16 + same)
        if differences and same + first_flagged(differences) < size:
            return -1, -1
        same += 8
    found = 0 < size <= same and at + size < end and data[at + size] > 32
    return at + size if found else -1, load(gaps, gap + 8)


def _find(data: Bytes, start: int, end: int, names: Bytes, edges: Ints, count: int) -> int:
    """The number of the name that these bytes spell, or -1."""
    for n in range(count):
        if edges[n + 1] - edges[n] == end - start:
            at = start
            while at < end and data[at] == names[edges[n] + at - start]:
                at += 1
            if at == end:
                return n
    return -1


def take(data: Bytes, start: int, end: int, out: Bytes, size: int, views: Bytes, kinds: Bytes, slot: int) -> int:
    """Copy a sound value, and return the new size of `out`."""
    quoted = data[start] == QUOTE
    null = data[start] == _N and data[start + 1] == _U
    kind = TEXT if quoted else NULL if null else NESTED if data[start] | LOWER == OBJECT else PLAIN
    signed_zero = data[start] == _MINUS and data[start + 1] == _ZERO and end - start == 2
    start, end = start + (quoted or signed_zero), end - quoted
    if quoted and has_escape(data, start, end):
        stop = unescape(data, start, end, out, size)
    else:
        stop = size + end - start
        copy(data, start, end - start, out, size)
    kinds[slot] = kind
    put_view(views, slot, out, size, stop - size)
    return stop if stop - size > INLINE else size
