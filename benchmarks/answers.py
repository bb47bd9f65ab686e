"""The right answers, computed by Polars alone. No figure is reported for a wrong answer."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal
from redis import Redis

from benchmarks.events import Events

HOUR_MS = 3_600_000
KEYS = {
    "count": pl.col("url"),
    "dashboard": pl.col("url"),
    "nested": pl.col("url"),
    "users": pl.col("user"),
    "function": pl.col("url").str.strip_prefix("/articles/").str.head(2),
}
QUANTILES = {"p50": 0.5, "p99": 0.99}


def bucket_hours(job: str) -> int:
    return 24 if job == "users" else 1


@functools.cache
def expected(job: str, events: Events) -> pl.DataFrame:
    """Return the right answer, with a sorted row for each key and bucket."""
    values = {"views": pl.len()}
    if job == "dashboard":
        values |= {"bytes": pl.col("bytes").sum(), "visitors": pl.col("user").n_unique()}
        for name, q in QUANTILES.items():
            values |= {f"{name}_{side}": pl.col("ms").quantile(q, side) for side in ("lower", "higher")}
    return _totals(job, events.frame(), **values)


def cells(job: str, rows: int) -> int:
    """Return how many cells an answer with so many rows has. A cell is one value of one key in one bucket."""
    return rows * (4 if job == "dashboard" else 1)


def check_streambird(job: str, events: Events, output: Path) -> None:
    """Counts and sums must be exact, and sketches within their bounds."""
    found, right = _read(output), expected(job, events)
    _check_exact(found, right)
    if job != "dashboard":
        return
    within = {"visitors": (found["visitors"] - right["visitors"]).abs() <= 2 + 0.05 * right["visitors"]}
    for name in QUANTILES:
        low, high = 0.9899 * right[f"{name}_lower"], 1.0101 * right[f"{name}_higher"]
        within[name] = found["latency"].struct.field(name).is_between(low, high)
    for name, good in within.items():
        wrong = found.filter(~good.fill_null(False))
        if wrong.height:
            raise AssertionError(f"{name} is outside its error bound:\n{wrong}")


def check_sql(job: str, events: Events, output: Path) -> None:
    """DuckDB's sketches promise no bound, so only its counts and sums are checked."""
    _check_exact(_read(output), expected(job, events))


def check_hashes(job: str, events: Events, redis: Redis, read: np.ndarray | None = None) -> int:
    """Check the counts that the hand-written consumer or a peer left in Redis, and return how many there are.

    `read` has the numbers of the events that were read, in order, if that was not all of them.
    """
    rows = [
        (key.decode(), int(name.removeprefix(b"views:")), int(views))
        for name in redis.keys("views:*")
        for key, views in redis.hgetall(name).items()
    ]
    found = pl.DataFrame(rows, schema=["key", "start", "views"], orient="row").sort("key", "start")
    if read is None:
        right = expected(job, events)
    else:
        first_part = replace(events, count=int(read[-1]) + 1).frame().select("ts", "url", "user")
        right = _totals(job, first_part.select(pl.all().gather(pl.Series(read))), views=pl.len())
    _check_exact(found, right.select(found.columns))
    return found.height


def _totals(job: str, frame: pl.LazyFrame, **values: pl.Expr) -> pl.DataFrame:
    start = pl.col("ts") - pl.col("ts") % (bucket_hours(job) * HOUR_MS)
    return frame.group_by(key=KEYS[job], start=start).agg(**values).sort("key", "start").collect()


def _read(output: Path) -> pl.DataFrame:
    frame = pl.read_parquet(output)
    if frame.schema["start"].is_temporal():
        frame = frame.with_columns(pl.col("start").dt.epoch("ms"))
    return frame.rename({frame.columns[0]: "key"}).sort("key", "start")


def _check_exact(found: pl.DataFrame, right: pl.DataFrame) -> None:
    columns = [name for name in ("key", "start", "views", "bytes") if name in right.columns]
    assert_frame_equal(found.select(columns), right.select(columns), check_dtypes=False, check_exact=True)
