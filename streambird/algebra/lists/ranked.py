"""What the values that put their items in order, and keep the first few, share."""

from typing import ClassVar

import polars as pl

from streambird.algebra.lists import listing
from streambird.algebra.lists.listed import Listed
from streambird.algebra.lists.listing import GROUP


class Ranked(Listed):
    """The order is that of the second input if there is one, and then that of the item."""

    descending: ClassVar[bool] = False

    bounded = True
    limit: int | None = None

    def reduce(self, entries: pl.DataFrame) -> pl.DataFrame:
        order = list(reversed(self.schema.names()))
        if self.limit == 1 and not self.schema[order[0]].is_nested():  # Leaves only ties to sort.
            first = pl.col(order[0])
            entries = entries.filter(first == (first.max() if self.descending else first.min()).over(GROUP))
        entries = entries.sort(GROUP, *order, descending=[False, *(self.descending for _ in order)])
        return entries if self.limit is None else entries.filter(listing.ranks(entries) < self.limit)
