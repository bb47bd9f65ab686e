"""Generates examples of a type, simplest first."""

import random
import typing
from collections import Counter
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any

import polars as pl

from streambird.algebra.codec import build, fields_of
from streambird.errors import UsageError

_EXAMPLE_COUNT = 60
_SCALARS: dict[object, Callable[[int], object]] = {
    int: int,
    float: lambda n: n / 4 if abs(n) > 4 else float(n),
    bool: lambda n: n % 2 == 1,
    str: lambda n: f"{abs(n):b}"[1:].replace("0", "a").replace("1", "b"),
    bytes: lambda n: b"%d" % n,
    Decimal: lambda n: Decimal(n) / 4,
    datetime: lambda n: datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=n),
    date: lambda n: date(2026, 1, 1) + timedelta(days=n),
    time: lambda n: time(n % 24),
    timedelta: lambda n: timedelta(seconds=n),
}


def generate_examples(hint: Any, seed: int) -> list[Any]:
    """Return examples of `hint`, which is an annotation or a Polars type."""
    rng = random.Random(seed)
    if hint in _SCALARS:
        sizes = [0, 1, 2, 3, 4, -1, -2, *(rng.randint(-n * n, n * n) for n in range(7, _EXAMPLE_COUNT))]
        return list(map(_SCALARS[hint], sizes))
    if isinstance(hint, pl.DataType) and not hint.is_nested():
        return generate_examples(hint.to_python(), seed)
    return [_example(hint, rng, n) for n in range(_EXAMPLE_COUNT)]


def _example(hint: Any, rng: random.Random, size: int) -> Any:
    def one(inner: Any) -> Any:
        return _example(inner, rng, size)

    def some(inner: Any) -> list[Any]:
        return [one(inner) for _ in range(rng.randint(0, min(size, 4)))]

    match hint:
        case pl.Struct():
            return {field.name: one(field.dtype) for field in hint.fields}
        case pl.List():
            return some(hint.inner)
        case pl.DataType():
            return one(hint.to_python())
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint in _SCALARS:
        return _SCALARS[hint](rng.randint(-(size // 4), size))
    if fields := fields_of(hint):
        return build(hint, {name: one(field) for name, field in fields.items()})
    if hint is NoneType:
        return None
    if origin in (typing.Union, UnionType):
        return one(rng.choice(arguments))
    if origin is Counter:
        return Counter(some(arguments[0]))
    if origin is dict:
        return {key: one(arguments[1]) for key in some(arguments[0])}
    if origin in (list, set, frozenset) or (origin is tuple and ... in arguments):
        return origin(some(arguments[0]))
    if origin is tuple:
        return tuple(map(one, arguments))
    raise UsageError("cannot make up inputs for prepare(): give examples, as in check_laws(monoid, [1, 2, 3])")
