"""The base class of the values that sort their items and keep the first few."""

from typing import ClassVar

import polars as pl

from streambird.algebra.lists import listing
from streambird.algebra.lists.listed import Listed
from streambird.algebra.lists.listing import GROUP


class Ranked(Listed):
    """A list that is sorted by the second input, if there is one, and then by the item. It keeps `limit` entries."""

    descending: ClassVar[bool] = False

    bounded = True
    limit: int | None = None

    def reduce(self, entries: pl.DataFrame) -> pl.DataFrame:
        order = list(reversed(self.schema.names()))
        if self.limit == 1 and not self.schema[order[0]].is_nested():  # This leaves only ties to sort.
            first = pl.col(order[0])
            entries = entries.filter(first == (first.max() if self.descending else first.min()).over(GROUP))
        entries = entries.sort(GROUP, *order, descending=[False, *(self.descending for _ in order)])
        return entries if self.limit is None else entries.filter(listing.ranks(entries) < self.limit)
