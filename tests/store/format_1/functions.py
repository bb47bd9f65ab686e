"""A job with Python functions, which wrote `functions.sql`. Any edit but to comments makes it another job."""

import math
from dataclasses import dataclass
from datetime import datetime

import polars as pl

import streambird as sb

LIMIT = 100
AREAS = {"/api": "api", "/": "site"}
DATABASE = None


@dataclass
class Click:
    ts: datetime
    url: str
    ms: int


@dataclass
class Visit:
    area: str


class Gcd(sb.Monoid[int]):
    def zero(self):
        return 0

    def prepare(self, ms):
        return abs(ms)

    def plus(self, a, b):
        return math.gcd(a, b)


def is_slow(click):
    return click.ms > LIMIT or DATABASE is False


def visit(click) -> Visit:
    return Visit(next(area for start, area in AREAS.items() if click.url.startswith(start)))


def depth(url):
    return len([part for part in url.split("/") if part])


job = sb.Job("functions")
clicks = job.source("clicks", Click, time="ts")
clicks.filter(is_slow).sum_by_key("slow", values={"n": sb.Count()})
clicks.map(visit).sum_by_key("areas", "area", values={"n": sb.Count()})
clicks.sum_by_key("depths", values={"n": sb.Sum(pl.col("url").map_elements(depth, pl.Int64))})
clicks.filter(pl.col("url").is_in({"/", "/api/a"})).sum_by_key("times", values={"n": sb.Fold("ms", Gcd())})
