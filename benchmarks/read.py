"""A busy key's count and visitors over 24 hourly buckets, against plain Redis commands on the loop's keys."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

import streambird as sb
from benchmarks import jobs
from benchmarks.events import START_MS, Events
from benchmarks.lab import Lab, streambird
from benchmarks.report import Row
from benchmarks.stream import consumer, stored_events

URL = "/articles/0"
DAY = datetime.fromtimestamp(START_MS / 1000, UTC).replace(minute=0)
HOURS_MS = [int((DAY + timedelta(hours=hour)).timestamp()) * 1000 for hour in range(24)]
READS = 1_000


def read(lab: Lab) -> Iterator[Row]:
    count, url = lab.size // 20, lab.redis.url
    events = Events(count, per_second=count / timedelta(hours=23.9).total_seconds())
    users = pl.concat(events.chunks()).filter(pl.col("url") == URL)["user"]
    exact = (users.len(), users.n_unique())
    busy_topic = lab.kafka.url(lab.topic(lab.events()))
    filler = consumer(lab, "dashboard", events)
    filler.loop()
    with streambird("stream", "dashboard", lab.kafka.url(filler.topic), "--store", url, "--until-caught-up") as command:
        command.wait()

    with sb.connect(jobs.dashboard, url) as client, sb.connect(jobs.count, url) as ingest:
        yield from _rows("read", [_read_both(lab, client, exact) for _ in range(READS)])
        with streambird("stream", "count", busy_topic, "--store", url, "--until-caught-up") as command:
            pairs = [_read_both(lab, client, exact) for _ in command.polls() if stored_events(ingest) for _ in range(9)]
        yield from _rows("read during ingest", pairs)


def _read_both(lab: Lab, client, exact: tuple[int, int]) -> tuple[float, float]:
    """Milliseconds for one read by streambird, and for one by hand."""
    started = time.perf_counter()
    answer = client.get("totals", URL, start=DAY, end=DAY + timedelta(days=1), values=["views", "visitors"])
    ours = (answer["views"], answer["visitors"])

    between = time.perf_counter()
    pipe = lab.redis.client.pipeline(transaction=False)
    for hour in HOURS_MS:
        pipe.hget(f"views:{hour}", URL)
    *counts, distinct = pipe.pfcount(*(f"visitors:{hour}:{URL}" for hour in HOURS_MS)).execute()
    theirs = (sum(map(int, counts)), distinct)
    ended = time.perf_counter()

    for views, visitors in (ours, theirs):
        if views != exact[0] or abs(visitors - exact[1]) > 0.05 * exact[1]:
            raise AssertionError(f"read {(views, visitors)}, and not {exact}")
    return 1000 * (between - started), 1000 * (ended - between)


def _rows(name: str, pairs: list[tuple[float, float]]) -> Iterator[Row]:
    for percent in (50, 99):
        figures = np.percentile(pairs, percent, axis=0)
        yield Row(f"{name}, p{percent}", *figures, "ms", goal=1, note="24 HGET and a PFCOUNT")
