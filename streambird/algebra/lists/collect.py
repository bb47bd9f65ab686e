"""The value that keeps items in event-time order."""

from typing import Any

from streambird.algebra.lists.listed import MAX_ITEMS
from streambird.algebra.lists.ranked import Ranked
from streambird.algebra.value import TIME, Column, whole_number


class Collect(Ranked):
    """The list of items in event-time order, with ties smallest first. `limit` keeps only that many of the earliest.

    `Collect(x).then(fn)` is the classic reducer, and the way to fold something that does not commute.

    >>> sb.Collect("x").then("".join).of(x="stream")
    'stream'
    >>> sb.Collect("x", limit=2).of(x=[3, 1, 2])
    [3, 1]
    """

    alternative = "limit=, or a sketch: TopK for the commonest items, Quantiles for numbers"

    def __init__(self, x: Column, limit: int | None = None, *, where: Column | None = None) -> None:
        super().__init__(x, TIME, where=where)
        self.limit = None if limit is None else whole_number("Collect's limit", limit, 1, MAX_ITEMS)
        self.bounded = limit is not None

    def parameters(self) -> dict[str, Any]:
        return {"limit": self.limit}
