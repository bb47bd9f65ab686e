"""Which buckets stand for a `last`."""

import random
from datetime import timedelta

import pytest

import streambird as sb
from streambird.job import periods
from streambird.job.questions import ranges
from tests.protocol.clicks import make_job


def counted_back(last, end, now="2026-12-01T10:30", *, tz="UTC", batch="1d", **table):
    table = make_job("ranges", tz=tz, batch=batch, **table).table("pages")
    end, now = (moment and periods.to_instant(moment, table.batch.zone) for moment in (end, now))
    edges = ranges.counted_back(table, table.period(last), end, now, expiring=True)
    return tuple(f"{periods.to_datetime(edge, table.batch.zone):%m-%dT%H:%M}" for edge in edges)


FINE = {"every": ["1m", "1h"], "keep": {"1m": "2d"}}


@pytest.mark.parametrize(
    ("last", "end", "table", "expected"),
    [
        ("1h", None, {}, ("12-01T09:00", "12-01T11:00")),
        ("1h", "2026-12-01T10:05", {}, ("12-01T09:00", "12-01T10:00")),
        ("10m", "2026-12-01T10:05:30", FINE, ("12-01T09:55", "12-01T10:05")),
        ("7d", "2026-12-01T10:05", FINE, ("11-24T10:00", "12-01T10:05")),
        ("7d", "2026-11-20T10:05", FINE, ("11-13T10:00", "11-20T10:00")),
        # The minutes of that hour are kept only from 10:30 on.
        ("7d", "2026-11-29T10:45", FINE, ("11-22T10:00", "11-29T10:00")),
        ("1h", "2026-01-01T10:05", {"every": ["1h", "1d"], "keep": "2d"}, ("01-01T09:00", "01-01T10:00")),
        ("24h", "2026-10-25T23:30", {"every": "1d", "tz": "Europe/Paris"}, ("10-24T00:00", "10-25T00:00")),
        ("30d", "2026-10-31T12:00", {"every": "1mo", "batch": "1mo"}, ("09-01T00:00", "10-01T00:00")),
    ],
)
def test_a_range_is_whole_buckets_that_are_kept(last, end, table, expected):
    assert counted_back(last, end, **table) == expected


def test_a_last_that_is_shorter_than_the_buckets_is_refused():
    with pytest.raises(sb.UsageError, match="finest buckets are of 1h: ask for the last 1h or more"):
        counted_back("10m", None)


def test_a_range_is_never_empty_and_never_passes_its_end():
    chance, now = random.Random(1), 1_793_000_000_000  # A day after the clocks went back in Paris.
    keep = {"1m": "3h", "1h": "2d", "1d": "5d"}
    table = make_job("ranges", tz="Europe/Paris", every=list(keep), keep=keep).table("pages")
    for _ in range(2000):
        end = now - chance.randrange(timedelta(days=7) // timedelta(milliseconds=1))
        low, high = ranges.counted_back(
            table, table.period(chance.choice(["24h", "1d", "3d"])), end, now, expiring=True
        )
        assert low < high <= end
