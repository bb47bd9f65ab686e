"""A job with each value."""

import math
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import polars as pl

import streambird as sb


@dataclass
class Sale:
    ts: datetime
    shop: str
    item: str | None
    count: int
    price: Annotated[Decimal, sb.Field(scale=2)]


class Lcm(sb.Monoid[int]):
    def zero(self):
        return 1

    def plus(self, a, b):
        return math.lcm(a, b)


job = sb.Job("sales")
job.source("sales", Sale, time="ts").sum_by_key(
    "shops",
    key="shop",
    every=["1h", "1d"],
    values={
        "Count": sb.Count(where=pl.col("count") > 2),
        "Sum": sb.Sum("price"),
        "Min": sb.Min("item"),
        "Max": sb.Max("price"),
        "Mean": sb.Mean("count"),
        "Variance": sb.Variance("count"),
        "MinBy": sb.MinBy("item", "price"),
        "MaxBy": sb.MaxBy("count", "price"),
        "First": sb.First("count"),
        "Last": sb.Last("item"),
        "CountBy": sb.CountBy("item", weight="price"),
        "Histogram": sb.Histogram("price", [2.5]),
        "Distinct": sb.Distinct("item"),
        "Collect": sb.Collect("count"),
        "Largest": sb.Largest("count", 2),
        "HyperLogLog": sb.HyperLogLog("item"),
        "CountMin": sb.CountMin("item", weight="count"),
        "Bloom": sb.Bloom("item"),
        "Quantiles": sb.Quantiles("count", [0.5]),
        "TopK": sb.TopK("item", 2, weight="count"),
        "MinHash": sb.MinHash("item"),
        "Decayed": sb.Decayed(half_life="1h"),
        "Fold": sb.Fold("count", Lcm()),
        "then": sb.Collect("count").then(lambda counts: (len(counts), "sales")),
    },
)
