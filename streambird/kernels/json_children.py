"""This kernel does for lists and dicts what `json.py` does for an event's fields, and takes the same outputs.

It has a module of its own so that only the jobs that have lists or dicts wait for it to compile.
"""

from streambird.kernels.json import take
from streambird.kernels.json_syntax import CLOSING, OBJECT, colon, comma, enter, leave, string, value
from streambird.kernels.native import Bytes, Ints, kernel
from streambird.kernels.words import locate


@kernel
def children(
    rows: Bytes, buffers: Ints, count: int, statuses: Ints, out: Bytes, views: Bytes, kinds: Bytes, opening: int
) -> int:
    """Copy out the items of each array, or the names and values of each object in turn.

    `opening` is the bracket that each row must start with. A valid row's status is the number of values that it gave.
    """
    size = total = 0
    for row in range(count):
        data, at, end = locate(rows, buffers, row)
        at, found = enter(data, at, end, opening), 0
        at_value = opening != OBJECT
        while at >= 0 and (data[at] != opening + CLOSING or (at_value and opening == OBJECT)):
            stop = value(data, at, end, out, size) if at_value else string(data, at, end)
            if stop >= 0:
                size = take(data, at, stop, out, size, views, kinds, total + found)
                found += 1
            at = comma(data, stop, end, opening) if at_value else colon(data, stop, end)
            at_value = opening != OBJECT or not at_value
        status = leave(data, at, end)
        statuses[row] = status if status < 0 else found
        total += 0 if status < 0 else found
    return size
