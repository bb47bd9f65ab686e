"""This kernel adds up lists of (item, weight) pairs, in the bytes that `algebra/sketches/sketch.py` describes."""

from streambird.kernels.native import Bytes, Ints, kernel
from streambird.kernels.words import load, locate, store, trailing_zeros

_SIGN = -(2**63)


@kernel
def add(
    views: Bytes, buffers: Ints, order: Ints, edges: Ints, groups: int, bare_width: int, item_size: int, adds: int,
    limit: int, table: Ints, bitmap: Ints, pairs: Ints, out: Bytes, sizes: Ints, counts: Ints,
) -> int:  # fmt: skip
    """Add up each group's lists into one sorted list. Return the bytes written, or -1 if a list is damaged.

    A group's lists are the views at `order[edges[group] : edges[group + 1]]`. A list starts with a byte that gives the
    width of its weights. If `bare_width` is not zero, it gives that width, and the lists lack the byte and need not be
    sorted. States that are arrays are skipped. Two weights of one item are added if `adds`, and otherwise the larger
    stays.

    If `limit` is not zero, it is a power of two above all items, and the weights are tallied in `table`. `bitmap`,
    which must start zeroed, has a bit for each item, and after those a bit for each word of those bits. If `limit` is
    zero, the pairs are sorted, and `pairs` must have room for twice their number. `out` must have room for eight bytes
    more than are written.
    """
    size = 0
    for group in range(groups):
        count = 0
        for n in range(edges[group], edges[group + 1]):
            data, at, end = locate(views, buffers, order[n])
            width = bare_width
            if not width and at < end:
                width, at = data[at] & 0xFF, at + 1
            if not width:
                continue
            if width > 8 or (end - at) % (item_size + width):
                return -1
            while at < end:
                item, weight = _number(data, at, item_size, end), _number(data, at + item_size, width, end)
                if limit:
                    _tally(table, bitmap, limit, item & (limit - 1), weight, adds)
                else:
                    pairs[2 * count], pairs[2 * count + 1] = item, weight
                at, count = at + item_size + width, count + 1
        if count:
            count = _collect(table, bitmap, limit, pairs) if limit else _merge(pairs, _sort(pairs, count), count, adds)
        sizes[group], counts[group] = _write(pairs, count, item_size, out, size), count
        size += sizes[group]
    return int(size)


def _number(data: Bytes, at: int, size: int, end: int) -> int:
    """Read a little-endian integer of `size` bytes, without reading past `end`."""
    if at + 8 <= end:
        return load(data, at) & (-1 if size == 8 else (1 << 8 * size) - 1)
    number = 0
    for n in range(size):
        number |= (data[at + n] & 0xFF) << 8 * n
    return number


def _combine(one: int, other: int, adds: int) -> int:
    return one + other if adds else max(one, other)


def _tally(table: Ints, bitmap: Ints, limit: int, item: int, weight: int, adds: int) -> None:
    """Combine a weight with its item's entry in the table, and set the item's bits in the bitmap."""
    word = item >> 6
    table[item] = _combine(table[item] & -(bitmap[word] >> (item & 63) & 1), weight, adds)
    bitmap[word] |= 1 << (item & 63)
    bitmap[(limit >> 6) + (word >> 6)] |= 1 << (word & 63)


def _collect(table: Ints, bitmap: Ints, limit: int, pairs: Ints) -> int:
    """List the table's pairs in the order of their items, clear the bitmap, and return the number of pairs."""
    count = 0
    for top in range(limit >> 12):
        while bitmap[(limit >> 6) + top]:
            low = trailing_zeros(bitmap[(limit >> 6) + top])
            bitmap[(limit >> 6) + top] ^= 1 << low
            word = 64 * top + low
            while bitmap[word]:
                low = trailing_zeros(bitmap[word])
                bitmap[word] ^= 1 << low
                pairs[2 * count], pairs[2 * count + 1] = 64 * word + low, table[64 * word + low]
                count += 1
    return count


def _sort(pairs: Ints, count: int) -> int:
    """Merge sort the pairs by unsigned item, between two halves of the array, and return where the result starts."""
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
    """Move sorted pairs to the front, combining those of one item, and return how many are left."""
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
    """Write a list with the narrowest weights that fit, and return its size in bytes. An empty list has none."""
    bits = 0
    for n in range(count):
        bits |= pairs[2 * n + 1]
    width = 8 if bits >> 32 else 4 if bits >> 16 else 2 if bits >> 8 else 1
    out[at] = width
    for n in range(count):
        store(out, at + 1 + n * (item_size + width), pairs[2 * n])
        store(out, at + 1 + n * (item_size + width) + item_size, pairs[2 * n + 1])
    return count and 1 + count * (item_size + width)
