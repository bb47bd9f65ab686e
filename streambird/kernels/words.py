"""These helpers, which the kernels share, handle many bytes at a time, and read and write Arrow's views.

A word is eight bytes, read as a signed little-endian integer. A view is the 16 bytes by which Arrow describes one value
of a column: its size, and then either the value itself or its first four bytes, its buffer and its offset.
"""

import ctypes
from typing import cast

from streambird.kernels.native import Bytes, Ints

WINDOW = 16
"""This many bytes are compared at once."""

VIEW, INLINE = 16, 12
"""A view takes VIEW bytes, and a value of up to INLINE bytes lies in the view itself."""

_LOW_32 = 2**32 - 1


# The compiler replaces each of the next seven functions with a few machine instructions.
def load(data: Bytes, at: int) -> int:
    return int.from_bytes(bytes(data[at + n] for n in range(8)), "little", signed=True)


def store(data: Bytes, at: int, word: int) -> None:
    for n in range(8):
        data[at + n] = word >> 8 * n & 0xFF


def trailing_zeros(word: int) -> int:
    return (word & -word).bit_length() - 1


def between(data: Bytes, at: int, low: int, high: int) -> int:
    """Return a bit for each of the WINDOW bytes from `at`, which is set if the byte is from `low` to `high`."""
    return sum(int(low <= data[at + n] <= high) << n for n in range(WINDOW))


def mix(one: int, other: int) -> int:
    """Hash two words into one: multiply them to 128 bits, and XOR the two halves of the product."""
    product = (one % 2**64) * (other % 2**64)
    return ((product >> 64 ^ product) + 2**63) % 2**64 - 2**63


def memory(address: int, size: int) -> Bytes:
    """Return the bytes at an address, without copying them."""
    return cast(Bytes, (ctypes.c_uint8 * size).from_address(address))


def prefetch(data: Bytes, at: int) -> None:
    """Ask the processor for the cache line of a byte. The byte may lie outside the array."""


def look_ahead(data: Bytes, at: int) -> None:
    """Prefetch the bytes 2 KiB ahead, so that a walk from record to record does not wait for memory at each step."""
    prefetch(data, at + 2048)
    prefetch(data, at + 2048 + 64)


def between_until(data: Bytes, at: int, end: int, low: int, high: int) -> int:
    """Return what `between` does, but with no bits for the bytes from `end` on.

    It may read bytes before `at`, but never reads one at or after `end`.
    """
    if at + WINDOW <= end:
        return between(data, at, low, high)
    if end >= WINDOW:
        return between(data, end - WINDOW, low, high) >> (at + WINDOW - end)
    bits = 0
    for n in range(at, end):
        bits |= int(low <= data[n] <= high) << (n - at)
    return bits


def locate(views: Bytes, buffers: Ints, row: int) -> tuple[Bytes, int, int]:
    """Return the array in which a row's value lies, and the value's start and end in that array."""
    size, place = load(views, VIEW * row) & _LOW_32, load(views, VIEW * row + 8)
    if size <= INLINE:
        return views, VIEW * row + 4, VIEW * row + 4 + size
    which, start = place & _LOW_32, place >> 32 & _LOW_32
    return memory(buffers[2 * which], buffers[2 * which + 1]), start, start + size


def first_nonzero_byte(flags: int) -> int:
    """Return the index of the first byte of a word that is not zero. The word must not be zero."""
    return trailing_zeros(flags) >> 3


def has_bom(data: Bytes, at: int, end: int) -> bool:
    """Return whether a UTF-8 byte-order mark starts at this position."""
    return bool(at + 3 <= end and data[at] == 0xEF and data[at + 1] == 0xBB and data[at + 2] == 0xBF)


def copy(data: Bytes, start: int, size: int, out: Bytes, at: int) -> None:
    """Copy bytes a word at a time. The last word may overlap the one before it, so nothing past the end is touched."""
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
    """Write a row's view of some bytes of `data`.

    A view's offset has only 31 bits, so each 2^30 bytes of `data` start a buffer of their own.
    """
    at = VIEW * row
    if size > INLINE:
        store(views, at, size | load(data, start) << 32)
        store(views, at + 8, start >> 30 | (start & 2**30 - 1) << 32)
    else:
        store(views, at, size)
        store(views, at + 8, 0)
        copy(data, start, size, views, at + 4)
