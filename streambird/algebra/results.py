"""Turns the objects that users' functions return into a column."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import polars as pl
from polars.exceptions import PanicException, PolarsError

_CONVERSION_ERRORS = (TypeError, ValueError, AttributeError, OverflowError, PolarsError, PanicException)


def column(results: Sequence[Any]) -> pl.Series:
    """Return the results as a typed column if that loses nothing, and else as a column of objects.

    Dataclasses become dicts.

    >>> column([1, 2.5]).dtype, column([{"a": 1}, {"b": 2}]).dtype, column([1, "a"]).dtype
    (Float64, Map(String, Int64), Object)
    """
    results = [dataclasses.asdict(result) if _is_record(result) else result for result in results]
    for build in (_inferred, _maps):
        try:
            typed = build(results)
            if _same(typed.to_list(), results):  # Polars would make text of [1, "a"], and pad dicts with nulls.
                return typed
        except _CONVERSION_ERRORS:
            continue
    return pl.Series(results, dtype=pl.Object)


def storable(objects: pl.Series) -> pl.Series:
    """Convert a column of objects to a typed one, if that is possible once each object has gone through `plain`."""
    return column(list(map(plain, objects.to_list()))).alias(objects.name)


def _is_record(result: object) -> bool:
    """Return whether the result is a user's dataclass. Sketch states are dataclasses too, but print differently."""
    return dataclasses.is_dataclass(type(result)) and not type(result).__module__.startswith("streambird.")


def _inferred(results: Sequence[Any]) -> pl.Series:
    return pl.Series(results, strict=False)


def _maps(results: Sequence[Any]) -> pl.Series:
    pairs = [None if result is None else [{"key": k, "value": v} for k, v in result.items()] for result in results]
    return pl.DataFrame({"pairs": pairs}, strict=False)["pairs"].list.to_map()


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, list) and isinstance(b, list):
        return a == b or (len(a) == len(b) and all(map(_same, a, b)))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    return bool(a == b or (a != a and b != b))


def plain(result: Any) -> Any:
    """Return the result with dataclasses and named tuples turned into dicts, and tuples and sets into lists."""
    if _is_record(result):
        result = dataclasses.asdict(result)
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, dict):
        return {key: plain(item) for key, item in result.items()}
    if isinstance(result, set | frozenset):
        result = sorted(result, key=repr)
    return list(map(plain, result)) if isinstance(result, list | tuple) else result
