import numpy as np
import polars as pl
import pytest

import streambird as sb
from streambird.algebra import totals
from streambird.columns.groups import Groups


@pytest.mark.parametrize("at_once", [1, 100, 500])
@pytest.mark.parametrize(
    "value",
    [sb.Sum("x"), sb.HyperLogLog("x", 4), sb.Distinct("x"), sb.Min("x")],
    ids=lambda value: type(value).__name__,
)
def test_adding_a_few_groups_at_a_time_gives_the_same_states(monkeypatch, value, at_once):
    monkeypatch.setattr(totals, "BYTES_AT_ONCE", at_once)
    rng, value = np.random.default_rng(1), value.bind([pl.Int64()])
    states = value.fold(Groups(rng.integers(0, 90, 300), 100), [pl.Series(rng.integers(-99, 99, 300))])
    for groups in (Groups(rng.integers(0, 80, 100), 90), Groups.each(100), Groups(np.zeros(100, np.int64), 1)):
        assert totals.totals(value, groups, states).to_list() == value.plus(groups, states).to_list()


@pytest.mark.parametrize(
    "value", [sb.Count(), sb.HyperLogLog("x", 6), sb.HyperLogLog("x"), sb.Quantiles("x"), sb.CountMin("x"), sb.Sum("x")]
)
def test_the_total_of_one_group_is_what_plus_gives(value):
    rng, value = np.random.default_rng(2), value.bind([pl.Int64()] * len(value.inputs))
    ids = np.repeat(np.arange(9), [0, 1, 1, 20, 255, 3000, 4000, 5000, 65_536])
    states = value.fold(Groups(ids, 9), [pl.Series(rng.integers(10**9, size=len(ids))) for _ in value.inputs])
    for rows in ([], [0], [1, 1], *(rng.choice(9, rng.integers(1, 6)).tolist() for _ in range(60))):
        some = states.gather(pl.Series(rows, dtype=pl.Int64))
        assert value.total(some.to_list()) == value.plus(Groups(np.zeros(len(rows), np.int64), 1), some).item()
