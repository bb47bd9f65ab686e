"""Keeps one bad event from harming its neighbours when a step fails on it."""

from collections.abc import Callable

import polars as pl

from streambird.formats import REJECTS, ROW
from streambird.job.expressions import first_line

_ERRORS = (Exception, pl.exceptions.PanicException)


class Failures:
    """The records on which steps have failed."""

    def __init__(self) -> None:
        self._reasons: dict[int, str] = {}

    def add(self, row: int, reason: str) -> None:
        self._reasons.setdefault(row, reason[:500])

    def raised(self, row: int, step: str, error: BaseException) -> None:
        if isinstance(error, MemoryError):  # No fault of the event's.
            raise error
        self.add(row, f"{step} raised {type(error).__name__}: {first_line(error)}")

    def guard(self, step: str, apply: Callable[[pl.DataFrame], pl.DataFrame], rows: pl.DataFrame) -> pl.DataFrame:
        """`apply(rows)`, less the rows on which it raises. Polars fails a whole column, so find them by halving."""
        try:
            return apply(rows)
        except _ERRORS as error:
            if rows.is_empty() or isinstance(error, MemoryError):
                raise
            if rows.height == 1:
                self.raised(rows[ROW].item(), step, error)
                return apply(rows.clear())
        size = 1 if rows.height <= 8 else (rows.height + 1) // 2
        return pl.concat([self.guard(step, apply, part) for part in rows.iter_slices(size)], rechunk=True)

    def rejects(self) -> pl.DataFrame:
        return pl.DataFrame([(row, "step", reason) for row, reason in self._reasons.items()], REJECTS, orient="row")
