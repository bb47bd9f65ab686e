"""This kernel writes cells in the form that a store takes."""

from streambird.kernels.native import Bytes, Ints, kernel
from streambird.kernels.words import copy, locate, store

FRAMING = 12
"""The three lengths add this many bytes to each cell."""


@kernel
def pack(
    keys: Bytes, key_buffers: Ints, states: Bytes, state_buffers: Ints, order: Ints, count: int, out: Bytes, ends: Ints
) -> int:
    """Write the cells of the rows in `order` to `out`, list where each ends in `ends`, and return the bytes written.

    A frame is a length in four bytes, followed by that many bytes. Each cell is written as a frame of its key, and then
    a frame that holds a frame of its state.
    """
    at = 0
    for n in range(count):
        data, start, end = locate(keys, key_buffers, order[n])
        store(out, at, end - start)
        copy(data, start, end - start, out, at + 4)
        at += 4 + end - start
        data, start, end = locate(states, state_buffers, order[n])
        store(out, at, (end - start + 4) | (end - start) << 32)
        copy(data, start, end - start, out, at + 8)
        ends[n] = at = at + 8 + end - start
    return at
