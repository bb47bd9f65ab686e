"""The options that `run` and `query` share."""

from dataclasses import dataclass
from datetime import date, datetime

import polars as pl
import pytest

import streambird as sb


@dataclass
class Sale:
    ts: datetime
    shop: str | None
    till: int
    price: float


SALES = [
    Sale(datetime(2026, 1, 31, 23, 30), "b", 1, 1.0),
    Sale(datetime(2026, 2, 1, 0, 30), "b", 2, 2.0),
    Sale(datetime(2026, 2, 1, 9), "a", 1, 30.0),
    Sale(datetime(2026, 2, 2, 9), None, 1, 4.0),
]


def ask(more=None, **options):
    job = sb.Job("shops", tz="Asia/Kolkata")
    values = {"tills": sb.Bloom("till"), "n": sb.Count(), "total": sb.Sum("price"), "q": sb.Quantiles("price", [0.5])}
    job.source("sales", Sale, time="ts").sum_by_key(
        "sales",
        ["shop", "till"],
        every="1h",
        values=values | (more or {}),
        derive={"mean": pl.col("total") / pl.col("n")},
    )
    return sb.run(job, SALES, **{"values": ["n"]} | options)["sales"]


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({}, [("a", 1, 1), ("b", 1, 1), ("b", 2, 1), (None, 1, 1)]),
        ({"group": "till"}, [(1, 3), (2, 1)]),
        ({"group": ["till", "shop"], "top": 2}, [(1, "a", 1), (1, "b", 1)]),
        ({"group": "none", "values": ["mean"]}, [(9.25,)]),
        ({"group": []}, [(4,)]),
        ({"group": "none", "start": date(2027, 1, 1)}, [(0,)]),
        ({"group": "none", "start": "2026-02-01", "end": "2026-02-01T09:00"}, [(1,)]),
        ({"group": "none", "end": "2026-02-01T08:10", "last": "8h"}, [(1,)]),
        ({"group": "shop", "where": {"till": "2"}}, [("b", 1)]),
        ({"where": {"shop": None}}, [(None, 1, 1)]),
        ({"group": "shop", "top": 1}, [("b", 2)]),
        ({"group": "shop", "top": 1, "values": ["tills", "n"], "item": 2}, [("b", True, 2)]),
        ({"group": "shop", "sort": "mean"}, [("a", 1), (None, 1), ("b", 2)]),
        ({"group": "shop", "sort": "q.p50", "top": 1}, [("a", 1)]),
    ],
)
def test_options(options, rows):
    assert ask(**options).rows() == rows


def test_periods_follow_the_jobs_zone():
    rows = ask(group="none", by="1mo").rows()
    assert [(at.isoformat(), n) for at, n in rows] == [
        ("2026-01-01T00:00:00+05:30", 1),
        ("2026-02-01T00:00:00+05:30", 3),
    ]


def test_top_can_go_by_a_value_with_then():
    more = {"loss": sb.Sum("price").then(lambda total: -total)}
    assert ask(more, group="shop", values=["loss"], top=1).rows() == [("b", -3.0)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 1}, "no option is named 'limit'"),
        ({"values": ["totl"]}, "did you mean 'total'"),
        ({"group": "price"}, "choose from shop, till"),
        ({"where": {"till": "x"}}, "till"),
        ({"top": 0}, "1 or more"),
        ({"sort": "q"}, r"try q\.p50"),
        ({"sort": "n.x"}, r"cannot sort by n\.x"),
        ({"by": "30m"}, "do not add up to 30m"),
        ({"start": "2026-02-01T00:30"}, r"use 2026-02-01T00:00:00\+05:30 or 2026-02-01T01:00:00\+05:30"),
        ({"start": "2026-02-02", "end": "2026-02-01"}, "must start before it ends"),
        ({"start": "2026-02-01", "last": "1h"}, "not both"),
        ({"last": "999999y"}, "too long"),
    ],
)
def test_a_wrong_option(options, message):
    with pytest.raises(sb.UsageError, match=message):
        ask(**options)
