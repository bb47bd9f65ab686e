"""Finds records: the lines of a text, and the keys and values in Kafka's batches."""

from streambird.kernels.native import Bytes, Ints, kernel
from streambird.kernels.words import LOW, ONES, first_flagged, has_mark, load, put_view

_LF, _CR = b"\n\r"


@kernel
def line_starts(data: Bytes, size: int, starts: Ints) -> int:
    """List the position after each line end, and return how many there are."""
    at = count = 0
    while at < size:
        if at + 8 <= size:
            word = load(data, at)
            flags = (word & LOW ^ _LF * ONES) - ONES & ~LOW
            if not flags:
                at += 8
                continue
            at += first_flagged(flags)
        at += 1
        if data[at - 1] == _LF:
            starts[count] = at
            count += 1
    return count


@kernel
def lines(data: Bytes, starts: Ints, count: int, views: Bytes) -> int:
    """A view from each start to the next, without the line end or a byte-order mark."""
    for row in range(count):
        start, end = starts[row], starts[row + 1] - 1
        if end > start and data[end - 1] == _CR:
            end -= 1
        if has_mark(data, start, end):
            start += 3
        put_view(views, row, data, start, end - start)
    return count


@kernel
def kafka(data: Bytes, batches: Ints, count: int, of_keys: int, numbers: Ints, views: Bytes, present: Bytes) -> int:
    """A view of each record's value or key, and its offset and timestamp. Returns whether all are well formed.

    Each of `batches` is five numbers: its bytes, its records, its offset, its timestamp, and whether its records have
    timestamps of their own. A record is a row of zigzag varints and bytes: its length, one byte of attributes, its
    timestamp and offset counted from the batch's, its key's length and key, its value's length and value, and its
    headers. A length of -1 stands for null.
    """
    row = end = 0
    for batch in range(0, 5 * count, 5):
        last = end + batches[batch]
        for _ in range(batches[batch + 1]):
            length, at = _varint(data, end, last)
            if not 0 <= length <= last - at:
                return False
            end = at + length
            later, at = _varint(data, at + 1, end)
            further, at = _varint(data, at, end)
            key_size, key = _varint(data, at, end)
            size, at = _varint(data, key + min(max(key_size, 0), length), end)
            if max(size, 0) > end - at:
                return False
            if of_keys:
                size, at = key_size, key
            numbers[2 * row] = batches[batch + 2] + further
            numbers[2 * row + 1] = batches[batch + 3] + later * batches[batch + 4]
            present[row] = size >= 0
            put_view(views, row, data, at, max(size, 0))
            row += 1
        if end != last:
            return False
    return True


def _varint(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """The number, and the position after it, which is past `end` if the number is."""
    if at < end and data[at] < 0x80:
        return (data[at] & 0x7F) >> 1 ^ -(data[at] & 1), at + 1
    half = 0
    for n in range(min(end - at, 10)):
        digit = data[at + n] & (0x7F if n < 9 else 1)
        half |= digit << 7 * n - 1 if n else digit >> 1
        if data[at + n] < 0x80:
            return half ^ -(data[at] & 1), at + n + 1
    return 0, end + 1
