"""The nine values, and what each promises about the rows that it has seen."""

import math
from collections import Counter

import polars as pl
from pytest import approx

import streambird as sb
from tests.law.plain import column

# The sketches are small, so that a few events take them from their sparse form to their dense one.
VALUES = {
    "events": sb.Count(),
    "positive": sb.Count(where=pl.col("n") > 0),
    "total": sb.Sum("n"),
    "weight": sb.Sum("x"),
    "least": sb.Min("x"),
    "last_key": sb.Max("k"),
    "mean": sb.Mean("n"),
    "distinct": sb.HyperLogLog("x", precision=5),
    "often": sb.CountMin("k", error=0.5, confidence=0.8),
    "seen": sb.Bloom("k", capacity=30),
    "spread": sb.Quantiles("x", [0.5, 1]),
}
DERIVE = {"share": pl.col("positive") / (pl.col("events") + 1)}


def check(answer, rows):
    ks, ns, xs = (column(rows, name) for name in "knx")
    positive = sum(n > 0 for n in ns)
    assert answer["events"] == len(rows)
    assert answer["positive"] == positive
    assert answer["share"] == approx(positive / (len(rows) + 1))
    assert answer["total"] == sum(ns)
    assert answer["weight"] == approx(math.fsum(xs), rel=1e-9)
    assert answer["least"] == min(xs, default=None)
    assert answer["last_key"] == max(ks, default=None)
    assert answer["mean"] == (approx(sum(ns) / len(ns), rel=1e-9) if ns else None)
    assert answer["distinct"] == approx(len(set(xs)), rel=4 * 1.04 / math.sqrt(32))
    assert answer["often"].total == len(ks)
    for item, count in Counter(ks).most_common(2):
        assert count <= answer["often"][item] <= len(ks)
        assert item in answer["seen"]
    for name, q in {"p50": 0.5, "p100": 1}.items():
        assert answer["spread"][name] == (approx(sorted(xs)[int(q * (len(xs) - 1))], rel=0.01) if xs else None)


def comparable(answer):
    """A sketch that reads as an object is compared by its bytes."""
    return {name: getattr(value, "data", value) for name, value in answer.items()}
