"""Prints the table of Redis bytes a cell in docs/operations.md: `python -m tests.deploy.sizing`."""

import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

import streambird as sb
from tests.cli.support import streambird
from tests.services import redis_server

HOUR, COMMITS = 3_600_000, 10
SHAPES = [(1000, 1), (300, 100), (16, 10_000)]
"""Keys, and events for each. Each shape has an hour of its own."""
VALUES = {
    "Count()": sb.Count(),
    "Sum(ms)": sb.Sum("ms"),
    "Mean(ms)": sb.Mean("ms"),
    "Variance(ms)": sb.Variance("ms"),
    "Max(ms)": sb.Max("ms"),
    "MaxBy(user, ms)": sb.MaxBy("user", "ms"),
    "Last(user)": sb.Last("user"),
    "Decayed()": sb.Decayed(half_life="1h"),
    "CountBy(status)": sb.CountBy("status"),
    "Histogram(ms, 7 edges)": sb.Histogram("ms", [5, 10, 25, 50, 100, 250, 500]),
    "Largest(ms, 10)": sb.Largest("ms", 10),
    "MinHash(user)": sb.MinHash("user"),
    "Quantiles(ms)": sb.Quantiles("ms", [0.5]),
    "HyperLogLog(user)": sb.HyperLogLog("user"),
    "TopK(user, 10)": sb.TopK("user", 10),
    "Bloom(user)": sb.Bloom("user"),
    "CountMin(user)": sb.CountMin("user"),
    "Distinct(user)": sb.Distinct("user"),
    "Collect(user)": sb.Collect("user"),
}


@dataclass
class View:
    ts: datetime
    url: str
    user: str
    status: int
    ms: float


job = sb.Job("sizing")
job.source("views", View, time="ts").sum_by_key(
    "pages", key="url", every="1h", values={f"v{number}": value for number, value in enumerate(VALUES.values())}
)


def events(start: int, keys: int, each: int) -> pl.DataFrame:
    random, count = np.random.default_rng(1), keys * each
    return pl.DataFrame(
        {
            "ts": start + random.integers(0, HOUR, count),
            "url": [f"/pages/{number % keys:013}" for number in range(count)],
            "user": [f"u{number:07}" for number in range(count)],
            "status": random.choice([200, 304, 404, 500], count),
            "ms": random.lognormal(3.5, 0.8, count).round(1),
        }
    )


def main() -> None:
    starts = [1_767_225_600_000 + HOUR * number for number in range(len(SHAPES))]
    rows = pl.concat(events(start, *shape) for start, shape in zip(starts, SHAPES, strict=True))
    with redis_server(hash_max_listpack_entries=0) as redis, tempfile.TemporaryDirectory() as folder:
        for number, part in enumerate(rows.sample(fraction=1, shuffle=True, seed=1).iter_slices(len(rows) // COMMITS)):
            part.write_ndjson(Path(folder) / f"{number}.jsonl")
        streambird("stream", __file__, folder, "--store", redis.url, "--shards", 1, "--until-caught-up")
        for number, name in enumerate(VALUES):
            maps = (f"streambird:{{sizing:0}}:cells:pages:1h:{start}:v{number}" for start in starts)
            sizes = (redis.client.memory_usage(key, 0) / keys for key, (keys, _) in zip(maps, SHAPES, strict=True))
            print(f"| `{name}` | " + " | ".join(f"{float(f'{size:.2g}'):,.0f}" for size in sizes) + " |")


if __name__ == "__main__":
    main()
