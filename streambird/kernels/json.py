"""Checks a column of JSON, and copies out as text the values that lie directly inside each object or array.

`rows` are the column's views. A kernel goes on from the row that `cursor` names, until one lies in another buffer than
`buffer`, which is number `which`. It gives each row one of `verdicts`, and each value one of `kinds` and a view into
`out`. That is a byte longer than all rows together, so beyond what it holds it has room for any one row.
"""

from streambird.kernels.json_syntax import (
    CLOSING,
    LOWER,
    OBJECT,
    QUOTE,
    colon,
    comma,
    enter,
    leave,
    plain,
    string,
    unescape,
    value,
)
from streambird.kernels.native import Bytes, Ints, kernel
from streambird.kernels.words import INLINE, VIEW, copy, first_flagged, load, put_view, store

ABSENT, NULL, TEXT, PLAIN, NESTED = range(5)
"""The kinds. A string is TEXT, and gives its content. PLAIN is a number, true, false, NaN or Infinity."""

ROW, SIZE, TOTAL = range(3)
"""In the cursor: the next row, the bytes in `out`, and the children so far."""

_N, _U, _MINUS, _ZERO = b"nu-0"
_GAP = 64
MEMORY = 256 * _GAP
_HALF = 2**32 - 1


@kernel
def members(
    rows: Bytes, count: int, buffer: Bytes, which: int, cursor: Ints, verdicts: Ints, out: Bytes, views: Bytes,
    kinds: Bytes, names: Bytes, edges: Ints, wanted: int, memory: Bytes,
) -> int:  # fmt: skip
    """The first value of each name, at `count * name + row`. `views`, `kinds` and `memory` start zeroed.

    What lies between two values, such as `,"url":`, is nearly always as it was in the row before. `memory` keeps it.
    """
    row, size = int(cursor[ROW]), cursor[SIZE]
    while row < count and _is_in(rows, row, which):
        data, at, end = _row(rows, row, buffer)
        gap = 0
        while at >= 0:
            start, name = _recall(memory, gap, data, at, end)
            if start < 0:
                first = comma(data, at, end, OBJECT) if gap else enter(data, at, end, OBJECT)
                if first < 0 or data[first] == OBJECT + CLOSING:
                    at = first
                    break
                stop = string(data, first, end)
                name = _find(out, size, unescape(data, first + 1, stop - 1, out, size), names, edges, wanted)
                start = colon(data, stop, end)
                _remember(memory, gap, data, at, start, name)
            at = value(data, start, end, out, size)
            if name >= 0 and at >= 0 and kinds[count * name + row] == ABSENT:
                size = _take(data, start, at, end, out, size, views, kinds, count * name + row)
            gap = min(gap + _GAP, MEMORY - _GAP)
        verdicts[row] = leave(data, at, end)
        for name in range(wanted if verdicts[row] < 0 else 0):
            kinds[count * name + row] = ABSENT
        row += 1
    cursor[ROW], cursor[SIZE] = row, size
    return row


@kernel
def children(
    rows: Bytes, count: int, buffer: Bytes, which: int, cursor: Ints, verdicts: Ints, out: Bytes, views: Bytes,
    kinds: Bytes, opening: int,
) -> int:  # fmt: skip
    """The items of each array, or each object's names and values in turn. A sound row's verdict is their number."""
    row, size, total = int(cursor[ROW]), cursor[SIZE], cursor[TOTAL]
    while row < count and _is_in(rows, row, which):
        data, at, end = _row(rows, row, buffer)
        at, found = enter(data, at, end, opening), 0
        named = opening != OBJECT
        while at >= 0 and (data[at] != opening + CLOSING or (named and opening == OBJECT)):
            stop = value(data, at, end, out, size) if named else string(data, at, end)
            if stop >= 0:
                size = _take(data, at, stop, end, out, size, views, kinds, total + found)
                found += 1
            at = comma(data, stop, end, opening) if named else colon(data, stop, end)
            named = opening != OBJECT or not named
        verdict = leave(data, at, end)
        verdicts[row] = verdict if verdict < 0 else found
        total += 0 if verdict < 0 else found
        row += 1
    cursor[ROW], cursor[SIZE], cursor[TOTAL] = row, size, total
    return row


def _is_in(rows: Bytes, row: int, which: int) -> bool:
    return load(rows, VIEW * row) & _HALF <= INLINE or load(rows, VIEW * row + 8) & _HALF == which


def _row(rows: Bytes, row: int, buffer: Bytes) -> tuple[Bytes, int, int]:
    size = load(rows, VIEW * row) & _HALF
    start = VIEW * row + 4 if size <= INLINE else load(rows, VIEW * row + 8) >> 32 & _HALF
    return rows if size <= INLINE else buffer, start, start + size


def _remember(memory: Bytes, gap: int, data: Bytes, at: int, end: int, name: int) -> None:
    """Its size, the number of the name in it, and its bytes."""
    if 0 < end - at <= _GAP - 16:
        store(memory, gap, end - at)
        store(memory, gap + 8, name)
        copy(data, at, end - at, memory, gap + 16)


def _recall(memory: Bytes, gap: int, data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Where the value starts and the number of its name, if the gap is the same as before; else -1."""
    size, same = load(memory, gap), 0
    while same < size and at + same + 8 <= end:
        differences = load(data, at + same) ^ load(memory, gap + 16 + same)
        if differences and same + first_flagged(differences) < size:
            return -1, -1
        same += 8
    found = 0 < size <= same and at + size < end and data[at + size] > 32
    return at + size if found else -1, load(memory, gap + 8)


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


def _take(
    data: Bytes, start: int, end: int, row_end: int, out: Bytes, size: int, views: Bytes, kinds: Bytes, slot: int
) -> int:
    """Copy a sound value, and return the new size of `out`."""
    quoted = data[start] == QUOTE
    null = data[start] == _N and data[start + 1] == _U
    kind = TEXT if quoted else NULL if null else NESTED if data[start] | LOWER == OBJECT else PLAIN
    signed_zero = data[start] == _MINUS and data[start + 1] == _ZERO and end - start == 2
    start, end = start + (quoted or signed_zero), end - quoted
    if quoted and plain(data, start, row_end) < end:
        stop = unescape(data, start, end, out, size)
    else:
        stop = size + end - start
        copy(data, start, end - start, out, size)
    kinds[slot] = kind
    put_view(views, slot, out, size, stop - size)
    return stop if stop - size > INLINE else size
