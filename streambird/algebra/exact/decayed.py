"""A decayed sum that comes out the same however its events are grouped.

An event counts as x * 2^(time / half_life), and a read divides the sum by 2^(time of reading / half_life). Such numbers
are far out of a float's range, so each is cut into digits at fixed places. A state has a sum for each of the four
highest places that its events reached. Nothing is carried between places, so what is dropped does not depend on the
order of adding.
"""

import copy
import re
from datetime import timedelta
from typing import Any, Self

import numpy as np
import polars as pl

from streambird.algebra.exact import arithmetic
from streambird.algebra.exact.numeric import Numeric
from streambird.algebra.value import TIME, Column
from streambird.columns import blobs
from streambird.columns.blobs import Array
from streambird.columns.groups import Groups
from streambird.errors import JobError

_BITS, _PLACES = 24, 4
_STATE = np.dtype([("last", "<i8"), ("top", "<i8"), ("sums", "<i8", _PLACES), ("flags", "u1")])
_NO_PLACE = -(2**56)  # This is the top place of zero, which has no digits.
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_SERIES = np.cumprod([1.0, *(0.6931471805599453 / np.arange(1, 18))])[::-1]


class Decayed(Numeric):
    """The sum of `x`, or the count of events, in which each event's share halves every `half_life` of event time.

    It is read as of the end of the range, or as of its last event if the range has no end. The clock plays no part, so
    a rerun gives the same answer.

    >>> sb.Decayed("x", half_life="1h").of(x=[8, 1], __time=[0, 7200 * 10**6])
    3.0
    """

    ends: Array | None = None

    def __init__(self, x: Column | None = None, *, half_life: str | timedelta, where: Column | None = None) -> None:
        super().__init__(pl.lit(1) if x is None else x, TIME, where=where)
        self.half_life = _microseconds(half_life)

    def parameters(self) -> dict[str, Any]:
        return {"half_life": self.half_life / 10**6}

    def as_of(self, ends: Array | None) -> Self:
        value = copy.copy(self)
        value.ends = ends
        return value

    def prepare(self, groups: Groups, *columns: pl.Series) -> pl.Series:
        numbers, times = columns[0].cast(pl.Float64).to_numpy(), columns[1].to_numpy()
        events = np.zeros(len(times), _STATE)
        events["flags"] = (numbers == np.inf) * arithmetic.PLUS_INFINITY + (
            numbers == -np.inf
        ) * arithmetic.MINUS_INFINITY
        halvings, growth = self._growth(times)
        fractions, exponents = np.frexp(np.where(np.isinf(numbers), 0, numbers))
        fractions, more = np.frexp(fractions * growth)
        tops, shifts = np.divmod(halvings + exponents + more - 1, _BITS)
        events["last"], events["top"] = times, np.where(fractions == 0, _NO_PLACE, tops)
        rest = fractions * (2 << shifts)
        for place in range(_PLACES):
            events["sums"][:, place] = digits = np.trunc(rest)
            rest = (rest - digits) * 2**_BITS
        return _add(groups, events)

    def plus(self, groups: Groups, states: pl.Series) -> pl.Series:
        filled = ~blobs.is_empty(states)
        return _add(groups.take(filled), blobs.to_rows(states.filter(filled), _STATE))

    def present(self, states: pl.Series) -> pl.Series:
        found = blobs.to_rows(states, _STATE)
        halvings, growth = self._growth(found["last"] if self.ends is None else self.ends)
        sums = (found["sums"] * 0.5 ** (_BITS * np.arange(_PLACES))).sum(axis=1)
        with np.errstate(over="ignore"):
            numbers = np.ldexp(sums / growth, np.clip(found["top"] * _BITS - halvings, -2000, 2000))
        return pl.Series(arithmetic.with_infinities(numbers, found["flags"]))

    def _growth(self, times: Array) -> tuple[Array, Array]:
        """Return 2^(time / half_life) as a whole exponent and a factor from 1 to 2.

        The factor comes from a power series, which unlike exp2 gives the same bits on every machine.
        """
        halvings, rest = np.divmod(times, self.half_life)
        return halvings, np.polyval(_SERIES, rest / self.half_life)


def _add(groups: Groups, parts: Array) -> pl.Series:
    totals, filled = np.zeros(groups.size, _STATE), groups.counts > 0
    for name in ("last", "top"):
        highest = np.full(groups.size, np.iinfo(np.int64).min)
        np.maximum.at(highest, groups.ids, parts[name].copy())  # A field is not aligned, which is slow.
        totals[name] = highest
    flagged = parts["flags"] != 0
    np.bitwise_or.at(totals["flags"], groups.ids[flagged], parts["flags"][flagged])
    below = np.minimum(totals["top"][groups.ids] - parts["top"], _PLACES)
    sums = np.zeros((groups.size, 2 * _PLACES), np.int64)
    for place in range(_PLACES):
        np.add.at(sums.reshape(-1), groups.ids * 2 * _PLACES + below + place, parts["sums"][:, place].copy())
    totals["sums"] = sums[:, :_PLACES]
    return blobs.cut(totals[filled], filled * _STATE.itemsize)


def _microseconds(half_life: str | timedelta) -> int:
    if isinstance(half_life, str) and (match := re.fullmatch(r"([1-9][0-9]{0,5})([smhdw])", half_life)):
        half_life = timedelta(**{_UNITS[match[2]]: int(match[1])})
    if not isinstance(half_life, timedelta) or not 0.001 <= half_life.total_seconds() < 10**12:
        raise JobError(f"Decayed's half_life is a timedelta, or a number and s, m, h, d or w as in '1h': {half_life!r}")
    return half_life // timedelta(microseconds=1)
