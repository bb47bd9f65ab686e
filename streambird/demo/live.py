"""Generates a day of a made-up site's traffic, and then live traffic, with some bad records and one late event."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl

import streambird as sb
from streambird.job import periods
from streambird.job.periods import DAY_MS
from streambird.online.files import FileLog
from streambird.online.log import MAX_RECORDS, Delivery

HOUR_MS = DAY_MS // 24
PAGES = ["/", "/docs", "/pricing", "/blog/launch", "/signup", "/changelog", "/search", "/login"]
COUNTRIES = ["US", "DE", "IN", "BR", "JP", "GB"]
BAD_RECORDS = [
    b'{"ts": "yesterday", "url": "/docs", "user": "7", "country": "DE", "status": 200, "ms": 18.2}\n',
    b'{"ts": %d, "url": "/signup", "user": "12", "country": "US", "status": "OK", "ms": 40.1}\n',
    b'{"ts": %d, "url": "/pri\n',
]


@dataclass
class SiteView:
    ts: datetime
    url: str
    user: str
    country: str
    status: int
    ms: float


job = sb.Job("website", batch="1h")
views = job.source("views", SiteView, time="ts")
views.sum_by_key(
    "pages",
    key="url",
    every=["1m", "15m", "1h"],
    values={
        "views": sb.Count(),
        "visitors": sb.HyperLogLog("user"),
        "errors": sb.Count(where=pl.col("status") >= 500),
        "latency": sb.Quantiles("ms", [0.5, 0.99]),
    },
    derive={"error_rate": pl.col("errors") / pl.col("views")},
)
views.sum_by_key(
    "countries",
    key="country",
    every=["1m", "15m", "1h"],
    values={"views": sb.Count(), "statuses": sb.CountBy("status"), "last_page": sb.Last("url")},
)


class Site:
    """A made-up site. A Parquet file holds its older events, and a growing log holds those of the last hours."""

    def __init__(self, folder: Path) -> None:
        self.past, self.log = folder / "past.parquet", folder / "views.jsonl"
        self._random, self._began = np.random.default_rng(1), periods.now()
        self._written, self.lines = self._began, 0

    def write_history(self) -> None:
        hour = self._began - self._began % HOUR_MS
        cutoff, late = hour - 7 * HOUR_MS - HOUR_MS // 2, hour - 15 * HOUR_MS + HOUR_MS // 2
        self._events(hour - 25 * HOUR_MS, cutoff).write_parquet(self.past)
        self._append(self._events(cutoff, self._began), b"".join(map(self._bad, range(len(BAD_RECORDS)))))
        self._append(self._events(late, late + 60_000).head(1))  # The files lack it, so its hour reads as partial.

    async def flow(self, stop: asyncio.Event) -> None:
        """Append new events to the log each second, and a bad record every 30 seconds, until `stop` is set."""
        while not stop.is_set():
            before, self._written = self._written, max(self._written, periods.now())
            bad = self._bad(self._written // 30_000) if before // 30_000 < self._written // 30_000 else b""
            self._append(self._events(before, self._written), bad)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await stop.wait()

    def _append(self, events: pl.DataFrame, more: bytes = b"") -> None:
        data = events.write_ndjson().encode() + more
        self.lines += data.count(b"\n")
        with self.log.open("ab") as file:
            file.write(data)

    def _bad(self, number: int) -> bytes:
        return BAD_RECORDS[number % len(BAD_RECORDS)].replace(b"%d", b"%d" % self._written)

    def _events(self, start: int, end: int) -> pl.DataFrame:
        """Generate about five events a second, in a daily wave.

        A blog post took off five hours ago, and slowed the site.
        """
        random = self._random
        count = random.poisson((end - start) / 1000 * 16)
        times, page = np.sort(random.integers(start, end + 1, count)), random.integers(0, len(PAGES), count)
        hours = (times - self._began) / HOUR_MS
        wave = 0.66 + 0.26 * np.cos((hours + 2 - page) * np.pi / 12) + 0.05 * np.sin(hours * 1.3 + page * 2)
        burst = np.exp(-(((hours + 5) / np.where(hours < -5, 0.5, 2.2)) ** 2))
        chance = np.where(page == PAGES.index("/blog/launch"), 0.2 * wave + 0.85 * burst, wave / (1 + page) ** 0.8)
        weights = 1 / np.arange(1, len(COUNTRIES) + 1)
        draw = random.random(count)
        events = {
            "ts": times,
            "url": pl.Series(PAGES).gather(page),
            "user": pl.Series((random.random(count) ** 2 * 90_000).astype(int)).cast(pl.String),
            "country": random.choice(COUNTRIES, count, p=weights / weights.sum()),
            "status": np.select([draw < 0.002 + 0.015 * burst**3, draw < 0.05, draw < 0.2], [500, 404, 304], 200),
            "ms": (random.lognormal(3.2 + page % 4 / 4, 0.6) * (1 + burst**3)).round(1),
        }
        return pl.DataFrame(events).filter(random.random(count) < chance)


class SiteLog(FileLog):
    """The site's log, which reports its lag. A file has no lag of its own, but the site counts the lines it writes."""

    def __init__(self, site: Site) -> None:
        super().__init__([str(site.log)], job.sources["views"].decoder, follow=True)
        self.site = site

    async def read(self, interval: float, max_records: int = MAX_RECORDS) -> Delivery | None:
        if delivery := await super().read(interval, max_records):
            return delivery._replace(
                offset_ranges=[one._replace(lag=self.site.lines + 1 - one.end) for one in delivery.offset_ranges]
            )
        return None
