"""The job that docker-compose.yml runs."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

import streambird as sb


@dataclass
class PageView:
    ts: datetime
    url: str
    user: str
    status: int
    ms: float


job = sb.Job("website", batch="1h")
job.source("views", PageView, time="ts").sum_by_key(
    "pages",
    key="url",
    every=["1m", "1h"],
    keep={"1m": "2d", "1h": "90d"},
    values={
        "views": sb.Count(),
        "errors": sb.Count(where=pl.col("status") >= 500),
        "visitors": sb.HyperLogLog("user"),
        "latency": sb.Quantiles("ms", [0.5, 0.99]),
    },
)
