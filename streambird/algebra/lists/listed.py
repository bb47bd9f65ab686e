"""The base class of the values that keep whole items, and the limits on those that could grow without bound."""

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

MAX_ITEMS = 1_000_000
MAX_BYTES = 64 * 2**20
OVERFLOWED = b"\xff\xff\xff\xff"
"""This is the state of a list that has passed either limit.

It absorbs whatever is added to it, so adding never fails: only reading it does.
"""


class Listed(Value):
    """A value whose state is a list of entries. An entry's column `x` holds the item."""

    alternative: ClassVar[str] = ""
    """The error for a list that has passed a limit suggests this instead."""

    bounded = False
    """This is True if the value bounds its own length, so that MAX_ITEMS and MAX_BYTES do not apply."""

    @property
    def schema(self) -> pl.Schema:
        """An entry has these columns."""
        return pl.Schema(zip(("x", "by"), self.dtypes, strict=False))

    @abstractmethod
    def reduce(self, entries: pl.DataFrame) -> pl.DataFrame:
        """Return the entries that each group keeps, sorted by GROUP and then in an order that ignores how they came."""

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
        """Decode states into their entries, or raise SpoiledValue if one has passed a limit."""
        if states.bin.starts_with(OVERFLOWED).any():
            raise SpoiledValue(
                f"a {type(self).__name__} has passed its limit of {MAX_ITEMS:,} items or {MAX_BYTES // 2**20} MiB "
                f"for one key: use {self.alternative}. To read on, ask for a shorter range or for the other values"
            )
        return listing.decode(states, self.schema)

    def encode(self, entries: pl.DataFrame, overflowed: Array) -> pl.Series:
        """Return each group's state. It is OVERFLOWED if `overflowed` says so, or if its entries pass a limit."""
        size = len(overflowed)
        states = listing.encode(entries, size)
        if not self.bounded:
            owners = entries[GROUP].to_numpy()
            overflowed = overflowed | (np.bincount(owners, minlength=size) > MAX_ITEMS)
            if (states.bin.size() > MAX_BYTES).any():
                overflowed |= np.bincount(owners, items.encode(entries["x"]).bin.size().to_numpy(), size) > MAX_BYTES
        return blobs.fill(blobs.nullify(states, overflowed), OVERFLOWED)
