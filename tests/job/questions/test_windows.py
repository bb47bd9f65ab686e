"""Rolling windows at their edges: now, expiry, odd calendars, and their cost."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import streambird as sb
from streambird.job import periods
from streambird.job.loading import load
from streambird.job.questions.question import Question
from tests.algebra import every_value
from tests.cli.support import click, streambird, write_job, write_lines
from tests.job.questions.test_question import Sale


def shop(tz="UTC", every="1h", **values):
    job = sb.Job("shop", tz=tz)
    job.source("sales", Sale, time="ts").sum_by_key("sales", every=every, values=values or {"n": sb.Count()})
    return job


def rolled(job, times, **options):
    events = pl.DataFrame({"ts": times}).with_columns(shop=pl.lit("a"), till=1, price=1.0)
    return sb.run(job, events, **options)["sales"]


def test_an_open_range_has_no_rows_after_now_unless_events_are_later(monkeypatch):
    monkeypatch.setattr(periods, "now", lambda: periods.to_instant("2026-01-02T09:00", UTC))
    assert rolled(shop(), ["2026-01-01T10:00"], by="1d", window="7d")["n"].to_list() == [1, 1]
    assert rolled(shop(), ["2026-01-01T10:00", "2026-01-04T10:00"], by="1d", window="7d")["n"].to_list() == [1, 1, 1, 2]


def test_events_that_lie_far_apart_cost_nothing_for_the_time_between():
    rows = rolled(shop(every="1s"), ["1990-01-01T00:00", "2020-01-01T00:00"], by="1s", window="3s")
    assert rows["n"].to_list() == [1] * 6


def test_a_later_window_may_start_earlier():
    """Both 30 and 31 March count back to 28 February, so the window that ends at midnight has all of that day."""
    rows = rolled(shop(), ["2025-02-28T05:00"], by="1h", window="1mo", start="2025-03-30T21:00", end="2025-03-31")
    assert rows.rows() == [(datetime(2025, 3, 30, 23, tzinfo=UTC), 1)]


def test_every_kind_of_value_rolls():
    sales = [
        every_value.Sale(datetime(2025, 1, 1 + n % 6, n % 5), "a", "xy"[n % 2], n + 1, Decimal(n) / 4)
        for n in range(17)
    ]
    rolling = sb.run(every_value.job, sales, by="1d", window="4d", end="2025-01-08", item="x")["shops"].to_dicts()
    assert len(rolling) == 7
    for row in rolling:
        (whole,) = sb.run(every_value.job, sales, last="4d", end=row.pop("start") + timedelta(1), item="x")[
            "shops"
        ].to_dicts()
        assert row == whole | {"Decayed": pytest.approx(whole["Decayed"])}


def test_a_decayed_value_is_read_at_the_end_of_its_period():
    job = shop(heat=sb.Decayed(half_life="7d"))
    rows = rolled(job, ["2024-01-01T00:00"], by="1w", window="20d")
    assert rows["heat"].to_list() == pytest.approx([0.5, 0.25])


@pytest.mark.parametrize("hours", [3, 50, 1000])
def test_a_row_takes_a_few_merges_however_long_its_window(monkeypatch, hours):
    merges, plus = [], sb.Count.plus
    monkeypatch.setattr(sb.Count, "plus", lambda self, *given: merges.append(given[0].size) or plus(self, *given))
    start = datetime(2020, 1, 1)
    times = [start + timedelta(hours=n) for n in range(3000)]
    rows = rolled(shop(), times, by="1h", window=f"{hours}h", end=start + timedelta(hours=3000))
    assert rows["n"].to_list() == np.minimum(np.arange(3000) + 1, hours).tolist()
    assert sum(merges) <= 5 * 3000
    assert len(merges) <= 2 * hours.bit_length() + 1


def test_coverage_is_of_all_that_the_windows_reach(tmp_path):
    tables = 'clicks.sum_by_key("site", every="1d", keep="5d", values={"n": sb.Count()})'
    path, store = write_job(tmp_path / "job.py", tables=tables), f"sqlite:///{tmp_path / 'store.db'}"
    events = [click((datetime.now(UTC) - timedelta(days)).isoformat()) for days in range(9)]
    streambird("backfill", path, write_lines(tmp_path / "events.jsonl", events), "--accept-files", "--store", store)
    with sb.connect(load(str(path)), store) as client:
        short, long = (client.scan("site", last="1d", by="1d", window=window) for window in ("3d", "7d"))
    assert (short["n"].to_list(), short.complete) == ([3, 3], True)
    assert short.start == short["start"][0] - timedelta(2) == short.coverage[0]["from"]
    assert not long.complete


@pytest.mark.parametrize(
    ("by", "window", "step"),
    [("1d", "7d", "1d"), ("1w", "4w", "1w"), ("1w", "30d", "1d"), ("1mo", "1y", "1mo"), ("1d", "36h", "1h")],
)
def test_the_largest_cells_that_fit_are_read(by, window, step):
    assert str(Question.of(shop("Europe/Paris", "1m").table("sales"), by=by, window=window).by) == step


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        ({}, {"window": "7d"}, "give by too"),
        ({}, {"by": "1w", "window": "1d"}, "shorter than the periods"),
        ({}, {"by": "1h", "window": "90m"}, "do not add up to a window of 90m"),
        ({}, {"by": "1h", "window": "99y"}, "over 100,000 periods"),
        ({"tz": "Europe/Paris", "every": "1d"}, {"by": "1d", "window": "48h"}, "do not add up to a window of 48h"),
    ],
)
def test_a_wrong_window(job, options, message):
    with pytest.raises(sb.UsageError, match=message):
        Question.of(shop(**job).table("sales"), **options)
