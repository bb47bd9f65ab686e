"""What the kernels share: eight bytes at a time, and Arrow's views."""

from streambird.kernels.native import Bytes

ONES = 0x0101010101010101
LOW = 0x7F * ONES
"""Without their high bits, the bytes of a word can be subtracted from with no overflow."""

VIEW, INLINE = 16, 12
"""A view's bytes, and the longest value that lies in the view itself."""


# The compiler puts one instruction in the place of each of these three.
def load(data: Bytes, at: int) -> int:
    return int.from_bytes(bytes(data[at + n] for n in range(8)), "little", signed=True)


def store(data: Bytes, at: int, word: int) -> None:
    for n in range(8):
        data[at + n] = word >> 8 * n & 0xFF


def trailing_zeros(word: int) -> int:
    return (word & -word).bit_length() - 1


def first_flagged(flags: int) -> int:
    """How many bytes of a word come before the first that has a bit set. One must have."""
    return trailing_zeros(flags) >> 3


def has_mark(data: Bytes, at: int, end: int) -> bool:
    """Whether a byte-order mark is here."""
    return bool(at + 3 <= end and data[at] == 0xEF and data[at + 1] == 0xBB and data[at + 2] == 0xBF)


def copy(data: Bytes, start: int, size: int, out: Bytes, at: int) -> None:
    """The last word may overlap the one before it."""
    if size < 8:
        for n in range(size):
            out[at + n] = data[start + n]
    else:
        n = 0
        while n < size - 8:
            store(out, at + n, load(data, start + n))
            n += 8
        store(out, at + size - 8, load(data, start + size - 8))


def put_view(views: Bytes, row: int, data: Bytes, start: int, size: int) -> None:
    """A view's offset has 31 bits, so `data` counts as a buffer for each 2^30 of its bytes."""
    at = VIEW * row
    if size > INLINE:
        store(views, at, size | load(data, start) << 32)
        store(views, at + 8, start >> 30 | (start & 2**30 - 1) << 32)
    else:
        store(views, at, size)
        store(views, at + 8, 0)
        copy(data, start, size, views, at + 4)
