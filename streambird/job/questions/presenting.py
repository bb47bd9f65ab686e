"""Reads a value's states for an answer. If one cannot be read, the error names the value, the key and the cause."""

from collections.abc import Callable

import polars as pl

from streambird.algebra import spoiling
from streambird.algebra.value import Value
from streambird.columns.blobs import Array
from streambird.errors import JobError, SpoiledValue, StreambirdError, UsageError
from streambird.job import periods
from streambird.job.table import START, Table

_MAX_KEY_CHARS = 200


def read(
    table: Table, name: str, cells: pl.DataFrame, ends: Array | None, how: Callable[[Value, pl.Series], pl.Series]
) -> pl.Series:
    """Return `how(value, states)` for one value's column of the cells. `ends` says when each cell's range ends."""
    value, states = table.values[name], cells[name]

    def attempt(first: int, count: int) -> pl.Series:
        some = states.slice(first, count)
        if value.user_defined:
            spoiling.check_all(some)
        return how(value.as_of(None if ends is None else ends[first : first + count]), some)

    try:
        return attempt(0, len(states))
    except (MemoryError, UsageError):
        raise
    except spoiling.FAILURES as error:
        if not (isinstance(error, StreambirdError) or value.user_defined or value.runs_python or value.functions):
            raise
        row, cause = _first_failure(attempt, len(states)) or (None, error)
    where = f"value {name} of table {table.name} cannot be read{'' if row is None else _place(table, cells, row)}"
    if isinstance(cause, StreambirdError):
        raise SpoiledValue(f"{where}: {cause}") from None
    culprit = _culprit(value, states if row is None else states.slice(row, 1))
    raise JobError(f"{where}: {culprit} raised {spoiling.describe(cause)}") from cause


def _first_failure(attempt: Callable[[int, int], object], count: int) -> tuple[int, BaseException] | None:
    """Find by bisection a row that fails by itself. Return it with its error, or None if there is none."""
    first = 0
    while count:
        half = (count + 1) // 2
        try:
            attempt(first, half)
            first, count = first + half, count - half
        except spoiling.FAILURES as error:
            if half == 1:
                return first, error
            count = half
    return None


def _culprit(value: Value, states: pl.Series) -> str:
    """Return a phrase for the user's function that fails on these states."""
    if value.functions:
        try:
            value.objects(states)
            return "its then() function"
        except spoiling.FAILURES:
            pass
    return "its present()"


def _place(table: Table, cells: pl.DataFrame, row: int) -> str:
    """Return a phrase that gives the row's key, as far as the answer keeps it, and its period if there are several."""
    parts = [(name, cells[name][row]) for name in table.key if name in cells]
    key = ", ".join(
        f"{name}={'null' if part is None else repr(part) if isinstance(part, str) else part}"[:_MAX_KEY_CHARS]
        for name, part in parts
    )
    start = cells[START][row] if START in cells else 0
    period = f" in the period from {periods.to_datetime(start, table.batch.zone).isoformat()}" if start else ""
    return (f" for {key}" if key else " for all keys together" if table.key else "") + period
