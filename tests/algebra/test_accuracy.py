"""Each sketch's promise, where it is strained."""

import math
import sys
from collections import Counter

import numpy as np
import polars as pl
import pytest

import streambird as sb
from streambird.algebra.sketches.probe import positions
from streambird.columns import items
from tests.algebra.support import Bound

ERROR = 0.0081


@pytest.mark.slow
def test_hyperloglog_from_nothing_to_ten_million():
    bound, state, done = Bound(sb.HyperLogLog("x"), x=np.arange(10**7)), b"", 0
    assert bound.read(state) == 0
    for size in np.unique(np.geomspace(1, 10**7, 50).round().astype(int)).tolist():
        state, done = bound.plus(state, bound.state(slice(done, size))), size
        assert abs(bound.read(state) - size) <= 3.5 * ERROR * size + (size > 20)


@pytest.mark.slow
@pytest.mark.parametrize("size", [300, 5461, 6700, 16_384, 41_000, 50_000, 82_000])
def test_hyperloglog_has_no_bump(size):
    """The list becomes an array near 6,600 items, and other estimators change formula at 2.5 and 5 x 16,384."""
    trials = 30
    bound = Bound(sb.HyperLogLog("x"), x=np.arange(size * trials) + size * 10**6)
    errors = bound.value.present(pl.Series(bound.states(np.arange(trials).repeat(size), trials))) / size - 1
    assert abs(errors.mean()) < 3 * ERROR / math.sqrt(trials)
    assert errors.std() < 1.2 * ERROR


def test_count_min_with_far_more_items_than_columns():
    xs = np.concatenate([np.arange(200_000), np.random.default_rng(0).zipf(1.2, 200_000)])
    sketch, truth = Bound(sb.CountMin("x"), x=xs).inspect(), Counter(xs.tolist())
    over = np.array([sketch[x] - truth[x] for x in [*range(-30, 30), *range(100, 200_000, 1000)]])
    assert (sketch.total, sketch.error_bound) == (400_000, 400)
    assert over.min() >= 0
    assert (over > sketch.error_bound).mean() <= 0.01


@pytest.mark.slow
def test_bloom_at_capacity():
    bloom = Bound(sb.Bloom("x"), x=np.arange(10**6)).inspect()
    bits = np.unpackbits(bloom.value.array(bloom.data), bitorder="little")

    def found(xs):
        return bits[positions(items.hashes(pl.Series(xs)), bloom.value.probes, len(bits))].all(axis=1)

    assert found(np.arange(0, 10**6, 10)).all()
    assert found(np.arange(-300_000, 0)).mean() < 0.0105
    assert [x in bloom for x in range(-10, 10)] == found(np.arange(-10, 10)).tolist()
    assert bloom.items == pytest.approx(10**6, rel=0.005)
    assert bloom.error_bound == pytest.approx(0.01, rel=0.02)


@pytest.mark.parametrize(("count", "over"), [(9_500, False), (10_500, True), (500_000, True)])
def test_bloom_says_when_it_is_over_capacity(count, over):
    assert Bound(sb.Bloom("x", 10_000), x=np.arange(count)).inspect().over_capacity == over


@pytest.mark.parametrize("exponents", [(-323, -300), (-3, 3), (300, 308), (-323, 308)])
def test_quantiles_of_any_sign_and_range(exponents):
    chance, qs = np.random.default_rng(0), [n / 100 for n in range(101)]
    xs = chance.choice([-1, 0, 1], 2001, p=[0.45, 0.1, 0.45]) * 10 ** chance.uniform(*exponents, 2001)
    assert list(sb.Quantiles("x", qs).of(x=xs).values()) == pytest.approx(np.sort(xs)[::20], rel=0.008, abs=0)


def test_quantiles_at_the_ends_of_the_floats():
    xs = [-math.inf, -sys.float_info.max, -5e-324, sys.float_info.max, math.inf]
    assert list(sb.Quantiles("x", [0, 0.25, 0.5, 0.75, 1]).of(x=xs).values()) == xs


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_top_k_keeps_its_bound_under_any_merge_tree(seed):
    chance = np.random.default_rng(seed)
    xs = chance.zipf(1.3, 5000) if seed % 3 else chance.integers(300, size=5000)
    weights = chance.integers(100, size=5000) * (1 if seed % 2 else 0.25)
    truth = Counter()
    for x, weight in zip(xs.tolist(), weights.tolist(), strict=True):
        truth[x] += weight
    bound = Bound(sb.TopK("x", 5, weight="w", capacity=30), x=xs, w=weights)
    state = bound.merged(10 * seed + 2, seed)
    summary = bound.value.inspect(state)
    counts = dict(summary.counts)
    assert 0 < summary.error_bound <= weights.sum() / 31
    assert all(0 <= true - counts.get(x, 0) <= summary.error_bound for x, true in truth.items())
    assert bound.read(state) == [list(pair) for pair in summary.counts[:5]]


@pytest.mark.slow
@pytest.mark.parametrize("size", [60, 3000])
def test_min_hash_estimates_jaccard(size):
    sketches = [sb.MinHash("x").of(x=range(n * size // 3, (n + 3) * size // 3)) for n in range(31)]
    errors = np.array([sketches[n].jaccard(sketches[n + 1]) - 0.5 for n in range(30)])
    assert np.sqrt(np.mean(errors**2)) < 1.3 * 0.5 / math.sqrt(128)


@pytest.mark.parametrize("value", [sb.HyperLogLog("x"), sb.CountMin("x"), sb.Bloom("x"), sb.MinHash("x")])
def test_ten_items_take_under_200_bytes(value):
    assert len(Bound(value, x=np.arange(10).repeat(1000)).state()) < 200


@pytest.mark.parametrize("count", [0, 10, 20_000])
@pytest.mark.parametrize(("value", "cells"), [(sb.HyperLogLog("x"), "reg"), (sb.MinHash("x"), "hashvalues")])
def test_datasketch_goes_on_where_we_stop(value, cells, count):
    words = [f"w{n}" for n in range(count + 200)]
    bound = Bound(value, x=words)
    ours, more, whole = (
        bound.value.inspect(bound.state(rows)).to_datasketch()
        for rows in (slice(count), slice(count + 100, None), slice(None))
    )
    for word in words[count : count + 100]:
        ours.update(word.encode())
    ours.merge(more)
    assert (getattr(ours, cells) == getattr(whole, cells)).all()
    assert ours.count() == pytest.approx(len(words), rel=0.3)


def test_min_hashes_go_in_an_index():
    from datasketch import MinHashLSH

    index = MinHashLSH(threshold=0.6)
    index.insert("near", sb.MinHash("x").of(x=range(1000)))
    index.insert("far", sb.MinHash("x").of(x=range(900, 2000)))
    assert index.query(sb.MinHash("x").of(x=range(50, 1000))) == ["near"]


def test_states_give_their_bounds():
    low, high = Bound(sb.HyperLogLog("x"), x=np.arange(50_000)).inspect().bounds()
    assert 48_000 < low < 50_000 < high < 52_000
    assert Bound(sb.MinHash("x"), x=np.arange(50_000)).inspect().items == pytest.approx(50_000, rel=0.25)
