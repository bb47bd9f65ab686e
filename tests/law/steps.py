"""Each step twice: as a job writes it, and as a function from one dict to a list of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from tests.law.plain import Unlucky


@dataclass
class Row:
    k: str | None
    n: int | None
    x: float | None
    tags: list[str] | None


class Step(NamedTuple):
    add_to: Callable
    plain: Callable


def swap_case(row) -> Row | None:
    if row.n == 3:
        raise ValueError("three")
    return None if row.n == -1 else Row(row.k and row.k.swapcase(), row.n, row.x, row.tags)


def plain_swap_case(row):
    if row["n"] == 3:
        raise Unlucky
    return [] if row["n"] == -1 else [row | {"k": row["k"] and row["k"].swapcase()}]


def repeat(row) -> Iterator[Row]:
    for n in range((row.n or 1) % 3):
        yield Row(row.k, n, row.x, row.tags)


STEPS = {
    "filter": Step(
        lambda stream: stream.filter(pl.col("n") != 2),
        lambda row: [row] if row["n"] not in (None, 2) else [],
    ),
    "filter by function": Step(
        lambda stream: stream.filter(lambda row: row.k != "b"),
        lambda row: [row] if row["k"] != "b" else [],
    ),
    "with_columns": Step(
        lambda stream: stream.with_columns(n=pl.col("n") % 5, x=-pl.col("x")),
        lambda row: [row | {"n": row["n"] and row["n"] % 5, "x": row["x"] and -row["x"]}],
    ),
    "failing expression": Step(
        lambda stream: stream.with_columns(n=pl.col("n").cast(pl.Int32).cast(pl.Int64)),
        lambda row: [row] if -(2**31) <= (row["n"] or 0) < 2**31 else _fail(),
    ),
    "explode": Step(
        lambda stream: stream.with_columns(k="tags").explode("k"),
        lambda row: [row | {"k": tag} for tag in row["tags"] or ()],
    ),
    "map": Step(lambda stream: stream.map(swap_case), plain_swap_case),
    "flat_map": Step(
        lambda stream: stream.flat_map(repeat),
        lambda row: [row | {"n": n} for n in range((row["n"] or 1) % 3)],
    ),
}


def _fail():
    raise Unlucky
