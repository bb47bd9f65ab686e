"""The job and the events of the demo's tour, which runs both layers and checks the answer against a plain count."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

from streambird.algebra.exact.count import Count
from streambird.algebra.sketches.hyperloglog import HyperLogLog
from streambird.algebra.sketches.quantiles import Quantiles
from streambird.job.job import Job
from streambird.job.periods import DAY_MS

DAYS = 3
PAGES = ["/", "/pricing", "/docs", "/blog", "/signup", "/health"]


@dataclass
class PageView:
    ts: datetime
    url: str
    user: str
    ms: float


job = Job("demo")
job.source("views", PageView, time="ts").filter(pl.col("url") != "/health").sum_by_key(
    "pages",
    key="url",
    every="1h",
    values={"views": Count(), "visitors": HyperLogLog("user"), "latency": Quantiles("ms", [0.99])},
)


def write_events(folder: Path, now: int) -> tuple[Path, Path, pl.DataFrame]:
    """Write a Parquet file of the past days and a log of today. Return both paths, and each page's exact answer."""
    random, midnight = np.random.default_rng(1), now - now % DAY_MS
    times = np.append(
        random.integers(midnight - DAYS * DAY_MS, midnight, DAYS * 100_000), random.integers(midnight, now + 1, 50_000)
    )
    weights = 1 / np.arange(1, len(PAGES) + 1)
    events = pl.DataFrame(
        {
            "ts": np.sort(times),
            "url": random.choice(PAGES, len(times), p=weights / weights.sum()),
            "user": pl.Series(random.integers(0, 40_000, len(times))).cast(pl.String),
            "ms": random.lognormal(3.5, 0.8, len(times)).round(1),
        }
    )
    past, today = folder / "past.parquet", folder / "today.jsonl"
    events.filter(pl.col("ts") < midnight).write_parquet(past)
    events.filter(pl.col("ts") >= midnight).write_ndjson(today)
    exact = {
        "exact views": pl.len(),
        "exact visitors": pl.col("user").n_unique(),
        "exact p99": pl.col("ms").quantile(0.99, "lower"),
    }
    return past, today, events.filter(pl.col("url") != "/health").group_by("url").agg(**exact)
