"""The value that keeps the exact set of items."""

import polars as pl

from streambird.algebra.lists.listed import Listed
from streambird.algebra.lists.listing import GROUP
from streambird.algebra.value import Column


class Distinct(Listed):
    """The sorted list of distinct items. It grows with their number, up to a million for one key.

    >>> sb.Distinct("x").of(x=["bo", "ann", "bo"])
    ['ann', 'bo']
    """

    alternative = "HyperLogLog to count the items, or Bloom to look one up"

    def __init__(self, x: Column, *, where: Column | None = None) -> None:
        super().__init__(x, where=where)

    def reduce(self, entries: pl.DataFrame) -> pl.DataFrame:
        return entries.unique().sort(GROUP, "x")
