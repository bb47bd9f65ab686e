"""The value that estimates quantiles from counts in logarithmic bins."""

import sys
from collections.abc import Sequence

import numpy as np
import polars as pl

from streambird.algebra.sketches.sketch import Sketch, in_slices
from streambird.algebra.value import Column
from streambird.columns import blobs
from streambird.columns.blobs import Array
from streambird.errors import JobError

_STEPS = 64  # There are this many bins from one power of two to the next.
_LOWEST = -1074  # One below the exponent that frexp gives the smallest float.
_INFINITY = (1026 - _LOWEST) * _STEPS
_ZERO = 2**18


class Quantiles(Sketch):
    """A dict of quantiles. For each `q` it has the number at rank floor(q * (count - 1)), within 0.8%.

    A quantile of no numbers is null. Numbers are rounded to seven significant bits and counted, so whole numbers up to
    128 are exact. `qs` is used only on reading, and can be changed at any time.

    >>> sb.Quantiles("x", [0.5, 0.99]).of(x=range(101))
    {'p50': 50.0, 'p99': 99.0}
    """

    combine = np.add
    item_type, item_bound = "<u4", 2 * _ZERO
    takes = "numbers"

    def __init__(self, x: Column, qs: Sequence[float] = (0.5, 0.9, 0.99), *, where: Column | None = None) -> None:
        super().__init__(x, where=where)
        if not isinstance(qs, Sequence) or not qs or not all(0 <= q <= 1 for q in qs):
            raise JobError(f"Quantiles takes a list of numbers from 0 to 1, such as [0.5, 0.99], not {qs!r}")
        self.qs = {f"p{q * 100:.10g}": q for q in qs}

    def accepts(self, *dtypes: pl.DataType) -> bool:
        return dtypes[0].is_numeric()

    def entries(self, *columns: pl.Series) -> tuple[Array, Array]:
        numbers = columns[0].cast(pl.Float64).to_numpy()
        steps, exponents = np.frexp(numbers)  # In place from here on, which halves the time.
        np.rint(np.multiply(np.abs(steps, out=steps), 2 * _STEPS, out=steps), out=steps)
        bins = np.minimum(steps, _INFINITY, out=steps).astype(np.int32)
        bins += (exponents - _LOWEST - 1) * _STEPS
        np.minimum(bins, _INFINITY, out=bins)
        bins *= (numbers > 0).view(np.int8) - (numbers < 0).view(np.int8)
        return bins + _ZERO, np.ones(len(numbers), np.uint8)

    def present(self, states: pl.Series) -> pl.Series:
        return in_slices(self._present, states)

    def _present(self, states: pl.Series) -> pl.Series:
        entries, _, _ = self.decode(states)
        rows, bins, weights = entries.take(np.argsort(entries.rows, kind="stable"))
        running = blobs.edges(weights)
        before = running[np.searchsorted(rows, np.arange(len(states) + 1))]
        counts, bins = np.diff(before), np.append(bins.astype(np.int64), _ZERO)
        columns = {}
        for name, q in self.qs.items():
            ranks = np.floor(q * (counts - 1) * (1 + 1e-15)).astype(np.int64)  # 0.29 x 100 is just under 29 in floats.
            found = _numbers(bins[np.searchsorted(running, before[:-1] + ranks, side="right") - 1] - _ZERO)
            columns[name] = blobs.nullify(pl.Series(found), counts == 0)
        return pl.DataFrame(columns).to_struct()


def _numbers(bins: Array) -> Array:
    exponents, steps = np.divmod(np.abs(bins), _STEPS)
    with np.errstate(over="ignore"):
        sizes = np.minimum(np.ldexp((_STEPS + steps) / (2 * _STEPS), exponents + _LOWEST), sys.float_info.max)
    return np.sign(bins) * np.where(np.abs(bins) == _INFINITY, np.inf, sizes)
