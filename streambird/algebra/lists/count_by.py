"""The value that counts each item exactly."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import polars as pl

from streambird.algebra.exact.count import Count
from streambird.algebra.exact.sum import Sum
from streambird.algebra.lists import listing
from streambird.algebra.lists.listed import Listed
from streambird.algebra.lists.listing import GROUP
from streambird.algebra.value import Column, Value
from streambird.columns.groups import Groups


class CountBy(Listed):
    """A dict of each item's count, or of the exact sum of its weights. It holds up to a million items for one key.

    >>> sb.CountBy("x").of(x=["b", "a", "b"])
    {'a': 1, 'b': 2}
    >>> sb.CountBy("x", weight="w").of(x=[404, 200, 404], w=[0.5, 2.0, -1.0])
    {200: 2.0, 404: -0.5}
    """

    alternative = "TopK for the commonest items, or CountMin to look one up"
    takes = "items that are not lists or structs, and weights that are numbers"

    def __init__(self, x: Column, weight: Column | None = None, *, where: Column | None = None) -> None:
        super().__init__(x, *([] if weight is None else [weight]), where=where)
        self.tally: Value = Count() if weight is None else Sum(weight)

    @property
    def schema(self) -> pl.Schema:
        return pl.Schema({"x": self.dtypes[0], "tally": pl.Binary()})

    def accepts(self, *dtypes: pl.DataType) -> bool:
        return not dtypes[0].is_nested() and self.tally.accepts(*dtypes[1:])

    def bind(self, dtypes: Sequence[pl.DataType]) -> Self:
        value = super().bind(dtypes)
        value.tally = self.tally.bind(dtypes[1:])
        return value

    def prepare(self, groups: Groups, *columns: pl.Series) -> pl.Series:
        events = pl.DataFrame({GROUP: groups.ids, "x": columns[0]})
        entries = _by_item(events, lambda same: self.tally.prepare(same, *columns[1:]))
        return self.encode(entries, np.zeros(groups.size, np.bool_))

    def reduce(self, entries: pl.DataFrame) -> pl.DataFrame:
        return _by_item(entries.drop("tally"), lambda same: self.tally.plus(same, entries["tally"]))

    def present(self, states: pl.Series) -> pl.Series:
        entries = self.entries(states)
        pairs = pl.DataFrame({"key": entries["x"], "value": self.tally.present(entries["tally"])})
        return listing.lists(entries, pairs.to_struct(), len(states)).list.to_map()


def _by_item(rows: pl.DataFrame, tally: Callable[[Groups], pl.Series]) -> pl.DataFrame:
    same = Groups.of(rows, rows.height)
    return rows[same.examples].with_columns(tally=tally(same)).sort(GROUP, "x")
