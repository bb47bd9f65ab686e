"""Decoding makes each record either one event or one reject. This module collects the faults that decide which."""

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
    """The events and the rejects that some records were decoded into.

    `events` has a column for each field of the event, and `ROW` and `TIME`. `rejects` has the schema `REJECTS`.
    """

    events: pl.DataFrame
    rejects: pl.DataFrame


class Faults:
    """A collection of the first fault found in each record, keyed by the record's position.

    While decoding goes on, a faulty record stays in place with nulls, so that all columns stay aligned until the end.
    """

    def __init__(self) -> None:
        self._found: dict[int, tuple[Kind, str] | None] = {}
        self._records: Positions | None = None

    def among(self, positions: Positions) -> Faults:
        """Return a view of these faults for a column whose value `i` comes from the record at `positions[i]`."""
        view = Faults()
        view._found = self._found
        view._records = positions if self._records is None else self._records[positions]
        return view

    def add(self, position: int, kind: Kind, reason: str) -> None:
        self._found.setdefault(self._record(position), (kind, reason))

    def add_where(self, wrong: pl.Series | Mask, kind: Kind, values: pl.Series, reason: Callable[[Any], str]) -> None:
        """Add a fault at each position where `wrong` is true. `reason` words it from the value at that position."""
        positions = wrong.arg_true().to_numpy() if isinstance(wrong, pl.Series) else np.flatnonzero(wrong)
        if len(positions):
            for position, value in zip(positions.tolist(), blobs.take(values, positions).to_list(), strict=True):
                if self._record(position) not in self._found:
                    self.add(position, kind, reason(value))

    def skip(self, position: int) -> None:
        """Make a record neither an event nor a reject."""
        self._found.setdefault(self._record(position), None)

    def separate(self, events: pl.DataFrame) -> Decoded:
        """Split decoded rows into the events, which have no fault, and the rejects."""
        if not self._found:
            return Decoded(events, pl.DataFrame(schema=REJECTS))
        valid = np.ones(events.height, dtype=bool)
        valid[list(self._found)] = False
        rows = events[ROW].to_numpy()
        rejects = [(int(rows[position]), *fault) for position, fault in sorted(self._found.items()) if fault]
        return Decoded(events.filter(valid), pl.DataFrame(rejects, schema=REJECTS, orient="row"))

    def _record(self, position: int) -> int:
        return position if self._records is None else int(self._records[position])


def short_repr(value: object) -> str:
    """Return a value as a reject's reason quotes it: shortened, and with control characters escaped."""
    return _REPR.repr(value)
