"""States at the very sizes where their form changes."""

import numpy as np
import pytest

import streambird as sb
from streambird.algebra.lists import listed
from tests.algebra.support import Bound


@pytest.mark.parametrize(
    ("value", "most"),
    [
        (sb.HyperLogLog("x", 4), 5),
        (sb.CountMin("x", 0.3, 0.8), 10),
        (sb.Bloom("x", 80), 10),
        (sb.MinHash("x", 16), 12),
    ],
    ids=["HyperLogLog", "CountMin", "Bloom", "MinHash"],
)
def test_a_list_becomes_an_array_only_past_its_most_pairs(value, most):
    bound = Bound(value, x=range(30))
    singles = bound.states(range(30), 30)
    for count in range(1, 21):
        state, some = bound.state(slice(count)), singles[:count]
        pairs = len({single[1:-1] for single in some})
        assert (state[0] == 0) == (pairs > most)
        assert bound.plus(*some) == bound.value.total(some) == state
    assert state[0] == 0


@pytest.mark.parametrize(("weight", "width"), [(2**8, 2), (2**16, 4), (2**32, 8)])
def test_a_weight_takes_the_fewest_bytes_that_hold_it(weight, width):
    bound = Bound(sb.CountMin("x", weight="w"), x=["a", "a"], w=[weight - 1, 1])
    below, one = bound.states([0, 1], 2)
    assert (below[0], bound.state()[0], bound.plus(below, one)) == (width // 2, width, bound.state())
    assert (bound.read(below)["a"], bound.inspect()["a"]) == (weight - 1, weight)


def test_a_quantile_has_the_rank_that_its_decimal_names():
    found = sb.Quantiles("x", [n / 100 for n in range(101)]).of(x=np.arange(101))
    assert list(found.values()) == list(range(101))


def test_a_list_may_hold_just_as_many_items_as_the_limit(monkeypatch):
    monkeypatch.setattr(listed, "MAX_ITEMS", 3)
    bound = Bound(sb.Distinct("x"), x=range(4))
    assert (bound.read(bound.state(slice(3))), bound.state()) == ([0, 1, 2], listed.OVERFLOWED)
