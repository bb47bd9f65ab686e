"""What decoding gives: each record is one event, or one reject."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streambird.algebra.value import TIME as TIME
from streambird.columns import blobs

ROW = "__row"
REJECTS = pl.Schema({ROW: pl.Int64, "kind": pl.String, "reason": pl.String})

Kind = Literal["decode", "type", "missing", "time", "size"]
Mask = NDArray[np.bool_]
Positions = NDArray[np.intp]

_REPR = reprlib.Repr()
_REPR.maxstring = _REPR.maxother = 80


@dataclass(frozen=True)
class Decoded:
    """`events` has the event's columns, `ROW` and `TIME`. `rejects` has the schema `REJECTS`."""

    events: pl.DataFrame
    rejects: pl.DataFrame


class Faults:
    """The first thing found wrong with each record of a batch, by the record's position.

    Decoding keeps a faulty record in place, with nulls, so that all columns stay aligned until the end.
    """

    def __init__(self) -> None:
        self._found: dict[int, tuple[Kind, str] | None] = {}
        self._records: Positions | None = None

    def among(self, positions: Positions) -> Faults:
        """The same faults, for a column whose value `i` comes from position `positions[i]`."""
        view = Faults()
        view._found = self._found
        view._records = positions if self._records is None else self._records[positions]
        return view

    def add(self, position: int, kind: Kind, reason: str) -> None:
        self._found.setdefault(self._record(position), (kind, reason))

    def add_where(self, wrong: pl.Series | Mask, kind: Kind, values: pl.Series, reason: Callable[[Any], str]) -> None:
        """Add a fault wherever `wrong` is true, worded from the value there."""
        positions = wrong.arg_true().to_numpy() if isinstance(wrong, pl.Series) else np.flatnonzero(wrong)
        if len(positions):
            for position, value in zip(positions.tolist(), blobs.take(values, positions).to_list(), strict=True):
                if self._record(position) not in self._found:
                    self.add(position, kind, reason(value))

    def skip(self, position: int) -> None:
        """Make a record neither an event nor a reject."""
        self._found.setdefault(self._record(position), None)

    def separate(self, events: pl.DataFrame) -> Decoded:
        """Part the sound records from the faulty ones."""
        if not self._found:
            return Decoded(events, pl.DataFrame(schema=REJECTS))
        sound = np.ones(events.height, dtype=bool)
        sound[list(self._found)] = False
        rows = events[ROW].to_numpy()
        rejects = [(int(rows[position]), *fault) for position, fault in sorted(self._found.items()) if fault]
        return Decoded(events.filter(sound), pl.DataFrame(rejects, schema=REJECTS, orient="row"))

    def _record(self, position: int) -> int:
        return position if self._records is None else int(self._records[position])


def shown(value: object) -> str:
    """A value as a reason quotes it: short, and with control characters escaped."""
    return _REPR.repr(value)
