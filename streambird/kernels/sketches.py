"""Adds up lists of (item, weight) pairs, in the bytes that `algebra/sketches/sketch.py` describes."""

from streambird.kernels.native import Bytes, Ints, kernel
from streambird.kernels.words import load, piece, prefetch, store, trailing_zeros

_SIGN = -(2**63)


@kernel
def deal(ids: Ints, count: int, items: Bytes, size: int, weights: Bytes, width: int, places: Ints, out: Bytes) -> int:
    """Write each row's item and weight at its group's place, which moves on. Each group needs 8 bytes to spare."""
    for row in range(count):
        at = places[ids[row]]
        store(out, at, _number(items, row * size, size, count * size))
        store(out, at + size, _number(weights, row * width, width, count * width))
        prefetch(out, at + 64)
        places[ids[row]] = at + size + width
    return count


@kernel
def add(
    views: Bytes, buffers: Ints, order: Ints, edges: Ints, groups: int, bare_width: int, item_size: int, adds: int,
    span: int, table: Ints, marks: Ints, pairs: Ints, out: Bytes, sizes: Ints, counts: Ints,
) -> int:  # fmt: skip
    """One sorted list for each group, whose lists are the views at `order[edges[group] : edges[group + 1]]`.

    Lists have no first byte if `bare_width` gives it, and then need not be sorted. Arrays are passed over. Two weights
    of one item are added if `adds`, and else the larger stays. Returns the bytes written, or -1 for a wrong list.

    Items below `span`, a power of two, are gathered in `table`. `marks`, which starts zeroed, has a bit for each of
    them, and after those a bit for each word of those. With no `span` they are sorted, and `pairs` has room for twice
    the pairs. `out` has room for eight bytes more than is written.
    """
    size = 0
    for group in range(groups):
        count = 0
        for n in range(edges[group], edges[group + 1]):
            data, at, end = piece(views, buffers, order[n])
            width = bare_width
            if not width and at < end:
                width, at = data[at] & 0xFF, at + 1
            if not width:
                continue
            if width > 8 or (end - at) % (item_size + width):
                return -1
            while at < end:
                item, weight = _number(data, at, item_size, end), _number(data, at + item_size, width, end)
                if span:
                    _gather(table, marks, span, item & (span - 1), weight, adds)
                else:
                    pairs[2 * count], pairs[2 * count + 1] = item, weight
                at, count = at + item_size + width, count + 1
        if count:
            count = _collect(table, marks, span, pairs) if span else _merge(pairs, _sort(pairs, count), count, adds)
        sizes[group], counts[group] = _write(pairs, count, item_size, out, size), count
        size += sizes[group]
    return int(size)


def _number(data: Bytes, at: int, size: int, end: int) -> int:
    if at + 8 <= end:
        return load(data, at) & (-1 if size == 8 else (1 << 8 * size) - 1)
    number = 0
    for n in range(size):
        number |= (data[at + n] & 0xFF) << 8 * n
    return number


def _combine(one: int, other: int, adds: int) -> int:
    return one + other if adds else max(one, other)


def _gather(table: Ints, marks: Ints, span: int, item: int, weight: int, adds: int) -> None:
    word = item >> 6
    table[item] = _combine(table[item] & -(marks[word] >> (item & 63) & 1), weight, adds)
    marks[word] |= 1 << (item & 63)
    marks[(span >> 6) + (word >> 6)] |= 1 << (word & 63)


def _collect(table: Ints, marks: Ints, span: int, pairs: Ints) -> int:
    """List what was gathered, and clear the marks."""
    count = 0
    for top in range(span >> 12):
        while marks[(span >> 6) + top]:
            low = trailing_zeros(marks[(span >> 6) + top])
            marks[(span >> 6) + top] ^= 1 << low
            word = 64 * top + low
            while marks[word]:
                low = trailing_zeros(marks[word])
                marks[word] ^= 1 << low
                pairs[2 * count], pairs[2 * count + 1] = 64 * word + low, table[64 * word + low]
                count += 1
    return count


def _sort(pairs: Ints, count: int) -> int:
    """A merge sort by unsigned item, back and forth between two halves. Returns where the result starts."""
    here, there, run, size = 0, 2 * count, 2, 2 * count
    while run < size:
        left = 0
        while left < size:
            first, middle, end = left, min(left + run, size), min(left + 2 * run, size)
            right = middle
            for to in range(first >> 1, end >> 1):
                ahead = right < end and (left == middle or pairs[here + right] ^ _SIGN < pairs[here + left] ^ _SIGN)
                taken = here + (right if ahead else left)
                pairs[there + 2 * to], pairs[there + 2 * to + 1] = pairs[taken], pairs[taken + 1]
                left, right = left + 2 * (not ahead), right + 2 * ahead
            left = end
        here, there, run = there, here, 2 * run
    return here


def _merge(pairs: Ints, start: int, count: int, adds: int) -> int:
    """Move sorted pairs to the front, with each item once."""
    size = 0
    for n in range(count):
        item, weight = pairs[start + 2 * n], pairs[start + 2 * n + 1]
        if size and pairs[2 * size - 2] == item:
            pairs[2 * size - 1] = _combine(pairs[2 * size - 1], weight, adds)
        else:
            pairs[2 * size], pairs[2 * size + 1] = item, weight
            size += 1
    return size


def _write(pairs: Ints, count: int, item_size: int, out: Bytes, at: int) -> int:
    bits = 0
    for n in range(count):
        bits |= pairs[2 * n + 1]
    width = 8 if bits >> 32 else 4 if bits >> 16 else 2 if bits >> 8 else 1
    out[at] = width
    for n in range(count):
        store(out, at + 1 + n * (item_size + width), pairs[2 * n])
        store(out, at + 1 + n * (item_size + width) + item_size, pairs[2 * n + 1])
    return count and 1 + count * (item_size + width)
