"""Spoiled states, which stand for the sums on which a user's code has raised.

No one event is to blame when `plus` raises, so none can be rejected. The sum becomes a spoiled state instead, which
holds the cause and absorbs whatever is added to it. Adding therefore never fails: only reading that state does, as with
a value that has passed its cell limit.
"""

import logging
from collections.abc import Callable
from functools import cache

import numpy as np
import polars as pl

from streambird.columns.blobs import Array
from streambird.columns.groups import Groups
from streambird.errors import SpoiledValue

log = logging.getLogger(__name__)

SPOILED = b"\xff\xff\xff\xffspoiled:"
"""A spoiled state begins with these bytes. Its cause follows in UTF-8."""

FAILURES = (Exception, pl.exceptions.PanicException)
_MAX_CAUSE_LENGTH = 300

Take = Callable[[pl.Series], pl.Series]


def describe(error: BaseException) -> str:
    """Return an error's type and the first line of its message. A MemoryError is raised again instead."""
    if isinstance(error, MemoryError):  # It is no fault of the code, and another try may succeed.
        raise error
    return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}".removesuffix(": ")


def spoil(method: str, cause: str) -> bytes:
    """Return the state that stands for a failed sum, as in `spoil("Gcd.plus", "raised ValueError")`."""
    _warn_once(method)
    return SPOILED + f"{method} {cause}"[:_MAX_CAUSE_LENGTH].encode(errors="backslashreplace")


@cache
def _warn_once(method: str) -> None:
    log.warning("%s has failed, which spoils that value of one key or more. Reading it gives the cause", method)


def check(state: bytes) -> None:
    """Raise SpoiledValue if the state is spoiled."""
    if state.startswith(SPOILED):
        cause = state.removeprefix(SPOILED).decode(errors="replace")
        raise SpoiledValue(
            f"{cause}. Mend the code, and backfill if the value is stored. "
            "To read on meanwhile, ask for other keys or for the other values"
        )


def check_all(states: pl.Series) -> None:
    for state in states.filter(states.bin.starts_with(SPOILED)):
        check(state)


def by_group(method: str, groups: Groups, compute: Callable[[Groups, Take], pl.Series]) -> pl.Series:
    """Compute a state for each group, and spoil those on which `compute` fails. Bisection finds them.

    `compute` is given some of the groups, and a function that takes their rows from a column.
    """

    def attempt(some: Groups, rows: Array | None) -> list[pl.Series]:
        try:
            states = compute(some, lambda column: column if rows is None else column.gather(rows))
            if isinstance(states, pl.Series) and len(states) == some.size and states.dtype in (pl.Binary, pl.Null):
                return [states.cast(pl.Binary)]
            cause = "did not give a Series of bytes with one state for each group"
        except FAILURES as error:
            cause = f"raised {describe(error)}"
        if some.size <= 1 or not len(some.ids):
            state = spoil(method, cause) if len(some.ids) else b""
            return [pl.Series([state] * some.size, dtype=pl.Binary)]
        half, rows = some.size // 2, np.arange(len(some.ids)) if rows is None else rows
        low = some.ids < half
        return [
            *attempt(Groups(some.ids[low], half), rows[low]),
            *attempt(Groups(some.ids[~low] - half, some.size - half), rows[~low]),
        ]

    return pl.concat(attempt(groups, None), rechunk=True)


def absorbing(groups: Groups, states: pl.Series, plus: Callable[[Groups, pl.Series], pl.Series]) -> pl.Series:
    """Add each group's states with `plus`, which is never shown a spoiled state.

    A group that holds spoiled states sums to the one that sorts first, so the order of adding does not matter.
    """
    spoiled = states.bin.starts_with(SPOILED).fill_null(False).to_numpy()
    if not spoiled.any():
        return plus(groups, states)
    causes = zip(states.filter(spoiled), groups.ids[spoiled].tolist(), strict=True)
    first_cause = {group: state for state, group in sorted(causes, reverse=True)}
    unspoiled = ~np.isin(groups.ids, list(first_cause))
    sums = plus(groups.take(unspoiled), states.filter(unspoiled))
    return pl.Series([first_cause.get(group, state) for group, state in enumerate(sums)], dtype=pl.Binary)
