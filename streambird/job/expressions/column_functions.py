"""Tests that a Python function of whole columns gives each row the same result, whichever rows come with it."""

import math
import warnings
from typing import Any

import polars as pl

_NUMBERS = [3, 1, 4, 1, 60, 0, 27, 9, None]
_TEXTS = ["3", "1", "b a", "1", "https://example.com/a?b=1", "2024-03-01", "192.0.2.1", '{"a": 1}', None]


def difference(call: pl.Expr, schema: pl.Schema) -> str | None:
    """Call a function on sample rows, alone and together. Return how a result differs, or None if none does.

    Rows on which the function raises are left out, so this can show a fault but not its absence.
    """
    rows = pl.DataFrame(
        [_sample_column(dtype, shift).alias(name) for shift, (name, dtype) in enumerate(schema.items())]
    )
    alone = {index: result for index in range(rows.height) if (result := _results(call, rows[index])) is not None}
    without_null = [index for index in alone if None not in rows.row(index)]
    for indexes in (list(alone), without_null[::-1]):
        together = _results(call, rows[indexes]) if len(indexes) > 1 else None
        if together is None:
            continue
        if len(together) != len(indexes):
            return f"it gave {len(together)} results for {len(indexes)} rows"
        for index, result in zip(indexes, together, strict=True):
            if not _same(alone[index], [result]):
                given, first = ", ".join(map(repr, rows.row(index))), ", ".join(map(repr, alone[index]))
                return f"for {given} it gave {first or 'nothing'} alone, and {result!r} among other rows"
    return None


def _results(call: pl.Expr, rows: pl.DataFrame) -> list[Any] | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return rows.select(call).to_series().to_list()
    except (Exception, pl.exceptions.PanicException):
        return None


def _same(a: Any, b: Any) -> bool:
    """Compare two results. Floats may differ in their last digits, since vector instructions round differently."""
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    if isinstance(a, dict) and isinstance(b, dict):
        return _same(list(a.values()), list(b.values()))
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)


def _sample_column(dtype: Any, shift: int) -> pl.Series:
    """Return a column with repeats and a null, in no order. `shift` makes it differ from other columns."""
    order = [(index + shift) % len(_NUMBERS) for index in range(len(_NUMBERS))]
    numbers = pl.Series(_NUMBERS)[order]
    match dtype:
        case pl.Struct():
            fields = [_sample_column(field.dtype, shift + n).alias(field.name) for n, field in enumerate(dtype.fields)]
            return pl.DataFrame(fields).to_struct()
        case pl.List() | pl.Array():
            items = _sample_column(dtype.inner, shift)
            sizes = [dtype.size if isinstance(dtype, pl.Array) else index % 3 + 1 for index in order]
            lists = [items[[(at + n) % len(items) for n in range(size)]].implode() for at, size in enumerate(sizes)]
            return pl.concat(lists).cast(dtype)
        case pl.Enum():
            return dtype.categories.gather(numbers % len(dtype.categories)).cast(dtype)
        case pl.String() | pl.Binary() | pl.Categorical():
            return pl.Series(_TEXTS)[order].cast(dtype)
        case pl.Boolean():
            return numbers % 2 == 1
        case pl.Datetime() | pl.Date():
            return (numbers * 100_000_000_000 + 1_700_000_000_000_000).cast(pl.Datetime("us")).cast(dtype)
    if dtype.is_numeric() or dtype.is_temporal():
        return numbers.cast(dtype, strict=False)
    return pl.Series([None] * len(numbers), dtype=dtype)
