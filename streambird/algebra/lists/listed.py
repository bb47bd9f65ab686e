"""What the values that keep whole items share, and the limit on those that can grow without bound."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import polars as pl

from streambird.algebra.lists import listing
from streambird.algebra.lists.listing import GROUP
from streambird.algebra.value import Value
from streambird.columns import blobs, items
from streambird.columns.blobs import Array
from streambird.columns.groups import Groups
from streambird.errors import SpoiledValue

MOST_ITEMS = 1_000_000
MOST_BYTES = 64 * 2**20
OVERFLOWED = b"\xff\xff\xff\xff"
"""The state past either limit. It absorbs whatever is added to it, so adding never fails: only reading it does."""


class Listed(Value):
    """The state lists entries. Their column `x` is the item."""

    instead: ClassVar[str] = ""
    """What to use when the limit is passed."""

    bounded = False

    @property
    def schema(self) -> pl.Schema:
        """The columns of an entry."""
        return pl.Schema(zip(("x", "by"), self.dtypes, strict=False))

    @abstractmethod
    def reduce(self, entries: pl.DataFrame) -> pl.DataFrame:
        """The entries that each GROUP keeps, sorted by GROUP and then in their one order."""

    def prepare(self, groups: Groups, *columns: pl.Series) -> pl.Series:
        entries = pl.DataFrame({GROUP: groups.ids, **dict(zip(self.schema, columns, strict=True))})
        return self.encode(self.reduce(entries), np.zeros(groups.size, np.bool_))

    def plus(self, groups: Groups, states: pl.Series) -> pl.Series:
        overflowed = np.zeros(groups.size, np.bool_)
        overflowed[groups.ids[states.bin.starts_with(OVERFLOWED).to_numpy()]] = True
        if (lost := overflowed[groups.ids]).any():
            groups, states = groups.take(~lost), states.filter(~lost)
        entries = listing.decode(states, self.schema)
        entries = entries.with_columns(pl.Series(GROUP, groups.ids[entries[GROUP].to_numpy()]))
        return self.encode(self.reduce(entries), overflowed)

    def present(self, states: pl.Series) -> pl.Series:
        entries = self.entries(states)
        return listing.lists(entries, entries["x"], len(states))

    def entries(self, states: pl.Series) -> pl.DataFrame:
        if states.bin.starts_with(OVERFLOWED).any():
            raise SpoiledValue(
                f"a {type(self).__name__} has passed its limit of {MOST_ITEMS:,} items or {MOST_BYTES // 2**20} MiB "
                f"for one key: use {self.instead}. To read on, ask for a shorter range or for the other values"
            )
        return listing.decode(states, self.schema)

    def encode(self, entries: pl.DataFrame, overflowed: Array) -> pl.Series:
        size = len(overflowed)
        states = listing.encode(entries, size)
        if not self.bounded:
            owners = entries[GROUP].to_numpy()
            overflowed = overflowed | (np.bincount(owners, minlength=size) > MOST_ITEMS)
            if (states.bin.size() > MOST_BYTES).any():
                overflowed |= np.bincount(owners, items.encode(entries["x"]).bin.size().to_numpy(), size) > MOST_BYTES
        return blobs.fill(blobs.nullify(states, overflowed), OVERFLOWED)
