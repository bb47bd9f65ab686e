"""The value that keeps the few largest items."""

from typing import Any

from streambird.algebra.lists.listed import MAX_ITEMS
from streambird.algebra.lists.ranked import Ranked
from streambird.algebra.value import Column, whole_number


class Largest(Ranked):
    """The `k` largest items, or those with the largest `by`. They are listed largest first, and repeats are kept.

    >>> sb.Largest("x", 2).of(x=[3, 1, 4, 4])
    [4, 4]
    >>> sb.Largest("url", 2, by="ms").of(url=["/a", "/b", "/c"], ms=[20, 90, 5])
    ['/b', '/a']
    """

    descending = True

    def __init__(self, x: Column, k: int, by: Column | None = None, *, where: Column | None = None) -> None:
        super().__init__(x, *([] if by is None else [by]), where=where)
        self.limit = whole_number("Largest's k", k, 1, MAX_ITEMS)

    def parameters(self) -> dict[str, Any]:
        return {"k": self.limit}
