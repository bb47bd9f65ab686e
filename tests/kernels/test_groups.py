"""Groups against a dict."""

import random
from collections import Counter

import polars as pl
import pytest

from streambird.columns.groups import Groups
from streambird.kernels import groups as kernels

pytestmark = pytest.mark.usefixtures("both_ways")


def near_twins(rng):
    """Of every length around the sizes at which the kernel changes its ways, and unlike in one byte."""
    size, odd = rng.choice([0, 1, 4, 5, 11, 12, 13, 16, 17, 24, 25, 32, 33, 50]), rng.randrange(50)
    return bytes(n == odd for n in range(size))


def check(*columns):
    rows = list(zip(*columns, strict=True))
    groups, numbers = Groups.of(columns, len(rows)), {row: n for n, row in enumerate(dict.fromkeys(rows))}
    assert (groups.ids.tolist(), groups.size) == ([numbers[row] for row in rows], len(numbers))
    assert [rows[row] for row in groups.examples] == list(numbers)
    assert groups.counts.tolist() == list(Counter(rows).values())
    assert groups.order.tolist() == sorted(range(len(rows)), key=lambda row: numbers[rows[row]])


@pytest.mark.parametrize("count", [0, 1, 3000])
def test_rows_share_a_group_just_when_they_are_equal(count):
    rng = random.Random(count)
    ints = pl.Series([rng.choice([0, -1, 2**63 - 1, -(2**63), 7, 2**32]) for _ in range(count)], dtype=pl.Int64)
    keys = pl.Series([near_twins(rng) for _ in range(count)], dtype=pl.Binary)
    nullable = pl.Series([rng.choice([None, "", "\xff" * 4, "a" * 20]) for _ in range(count)], dtype=pl.String)
    check(ints)
    check(keys)
    check(ints, keys)
    check(nullable, ints, keys)


def test_values_may_lie_in_any_buffers():
    parts = [pl.Series([f"long enough to lie apart {n % 3}", "short"]) for n in range(9)]
    check(pl.concat(parts).gather([17, 0, 6, 2, 12, 8, 1, 4, 10])[1:])


def test_rows_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(kernels, "mix", lambda *_: 0)  # Only the interpreted kernel sees this.
    rng = random.Random(1)
    check(pl.Series([rng.randrange(2) for _ in range(400)]), pl.Series([near_twins(rng) for _ in range(400)]))
