from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from streambird.job.table import Table, unknown
from streambird.store.coverage import Span


class Answer(Mapping[str, Any]):
    """One key's values over a range of time, by name. A key that was never seen reads as zero."""

    def __init__(
        self, table: Table, values: dict[str, Any], states: dict[str, bytes], found: bool, coverage: list[Span]
    ) -> None:
        self._table, self._values, self._states = table, values, states
        self.found = found
        """Whether the key has any event in the range."""
        self.coverage = coverage
        """For each span of the range, the layer that counted it and why it may be short."""

    def state(self, name: str) -> Any:
        """The sketch behind a value, with its error bounds."""
        if name not in self._states:
            raise unknown("stored value in this answer", name, self._states)
        return self._table.values[name].inspect(self._states[name])

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Answer({self._values}, found={self.found})"


class Rows(pl.DataFrame):
    """What `scan` returns: a DataFrame, with the coverage of its range."""

    coverage: list[Span]
