"""`sb.Job(week=)` moves the start of weeks, and belongs to the stored job only where it changes buckets."""

from datetime import UTC, datetime, timedelta

import pytest

import streambird as sb
from tests.cli.support import click, streambird, write_job, write_lines

TABLES = 'clicks.sum_by_key("site", values={"n": sb.Count()})'


@pytest.fixture
def command(tmp_path):
    """Run a command on a job with these settings; None reads by name. The events are a Saturday's and Sunday's."""
    events = write_lines(tmp_path / "events.jsonl", [click("2026-01-03T10:00Z"), click("2026-01-04T10:00Z")])

    def run(name, settings, status=0):
        store = f"sqlite:///{tmp_path / 'store.db'}"
        if settings is None:
            with sb.connect("clicks", store) as client:
                return [(str(start.date()), n) for start, n in client.scan("site", by="1w").rows()]
        path = write_job(tmp_path / f"job_{len(list(tmp_path.iterdir()))}.py", tables=TABLES)
        path.write_text(path.read_text().replace("tz='UTC'", settings))
        arguments = [events] if name == "backfill" else ["site", "--by", "1w", "--format", "jsonl"]
        result = streambird(name, path, *arguments, "--store", store, status=status)
        if status:
            return result.error
        assert "incomplete" not in result.err
        return name == "query" and [(row["start"][:10], row["n"]) for row in result.rows]

    return run


def test_daily_buckets_can_be_read_in_other_weeks_at_any_time(command):
    command("backfill", "")
    assert command("query", "") == command("query", None) == [("2025-12-29", 2)]
    assert command("query", "week='sunday'") == [("2025-12-28", 1), ("2026-01-04", 1)]
    command("backfill", "week='sunday'")
    assert command("query", None) == [("2025-12-28", 1), ("2026-01-04", 1)]


def test_weekly_buckets_keep_their_first_day(command):
    command("backfill", "batch='1w', week='sunday'")
    assert command("query", None) == [("2025-12-28", 1), ("2026-01-04", 1)]
    assert "is sunday there and monday here" in command("query", "batch='1w'", status=2)
    assert "is sunday there and monday here" in command("backfill", "batch='1w'", status=2)


def test_weekly_buckets_expire_whole(tmp_path):
    tables = 'clicks.sum_by_key("site", keep="2w", values={"n": sb.Count()})'
    path, store = write_job(tmp_path / "job.py", tables=tables), f"sqlite:///{tmp_path / 'store.db'}"
    path.write_text(path.read_text().replace("tz='UTC'", "batch='1w', week='sunday'"))
    events = [click((datetime.now(UTC) - timedelta(days)).isoformat()) for days in range(30)]
    streambird("backfill", path, write_lines(tmp_path / "events.jsonl", events), "--accept-files", "--store", store)
    with sb.connect("clicks", store) as client:
        rows = client.scan("site", last="2w", by="1w")
    assert (rows["n"][:2].to_list(), rows.complete, {at.weekday() for at in rows["start"]}) == ([7, 7], True, {6})


def test_a_wrong_day():
    with pytest.raises(sb.JobError, match="monday, tuesday"):
        sb.Job("site", week="sun")
