"""The value that counts numbers in fixed bins."""

import math
from collections.abc import Iterable
from decimal import Context, Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from streambird.algebra.sketches.sketch import Sketch
from streambird.algebra.value import Column
from streambird.columns.blobs import Array
from streambird.errors import JobError

MAX_EDGES = 10_000


class Histogram(Sketch):
    """A dict of exact counts: below the first edge, between each pair of edges, and from the last edge up.

    >>> sb.Histogram("x", [10, 100]).of(x=[3, 10, 99, 250])
    {'<10': 1, '[10, 100)': 2, '>=100': 1}
    """

    combine = np.add
    item_type, item_bound = "<u2", 2**16
    takes = "numbers"

    def __init__(self, x: Column, edges: Iterable[float | Decimal], *, where: Column | None = None) -> None:
        super().__init__(x, where=where)
        self.edges = _edges(edges)

    def accepts(self, *dtypes: pl.DataType) -> bool:
        return dtypes[0].is_numeric()

    def parameters(self) -> dict[str, Any]:
        return {"edges": self.edges}

    def entries(self, *columns: pl.Series) -> tuple[Array, Array]:
        (column,) = columns
        if column.dtype.is_float():
            bins = np.searchsorted(list(map(float, self.edges)), column.to_numpy(), side="right")
        else:  # Compare integers in units of the last place, since floats cannot tell large ones apart.
            unit, bound = 10 ** getattr(column.dtype, "scale", 0), 2**127 - 1
            edges = [max(-bound, min(math.ceil(Fraction(edge) * unit), bound)) for edge in self.edges]
            numbers = column.to_physical().cast(pl.Int128)
            bins = pl.Series(edges, dtype=pl.Int128).search_sorted(numbers, side="right").to_numpy()
        return bins, np.ones(len(column), np.uint8)

    def present(self, states: pl.Series) -> pl.Series:
        labels = [f"<{self.edges[0]}", *(f"[{a}, {b})" for a, b in pairwise(self.edges)), f">={self.edges[-1]}"]
        (rows, bins, weights), _, _ = self.decode(states)
        counts = np.zeros((len(labels), len(states)), np.int64)
        counts[bins, rows] = weights
        return pl.DataFrame(dict(zip(labels, counts, strict=True))).to_struct()


def _edges(given: Iterable[float | Decimal]) -> list[str]:
    """Check the edges, and return them as decimal text, so that 0.1 is the same edge for floats and for decimals."""
    try:
        edges = [Decimal(str(edge)) for edge in given]
    except (TypeError, ArithmeticError):
        edges = []
    if not (0 < len(edges) <= MAX_EDGES and all(map(Decimal.is_finite, edges)) and edges == sorted(set(edges))):
        raise JobError(f"Histogram's edges are 1 to {MAX_EDGES:,} rising finite numbers, as in [10, 100]: {given!r}")
    return [f"{edge.normalize(Context(80)):zf}" for edge in edges]
