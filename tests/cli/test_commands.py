"""The commands that write to a store or look after it."""

import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.support import COUNTS, click, streambird, write_job, write_lines

pytestmark = pytest.mark.slow

COMMANDS = ["run", "backfill", "stream", "query", "status", "rejects", "check", "reset", "replay", "demo"]


def count(*options):
    return streambird("query", "job.py", "pages", "--group", "none", "--format", "jsonl", *options).rows[0]["n"]


def test_help_and_version():
    overview = streambird("--help").out
    assert "..." not in overview.partition("Commands:")[2]
    for command in COMMANDS:
        assert f"\n  {command} " in overview
        assert streambird(command, "--help").out.startswith(f"Usage: streambird {command}")
    assert streambird("--version").out.startswith("streambird 0.")


def test_a_backfill_redoes_only_what_changed(project):
    result = streambird("backfill", "job.py", "events.jsonl", "--from", "2026-01-02", "--to", "2026-01-03")
    assert (result.out, result.err.splitlines()[-1], count()) == ("", "1 published", 1)
    assert streambird("backfill", "job.py", "events.jsonl").err.endswith("1 published, 1 unchanged\n")
    assert streambird("backfill", "job.py", "events.jsonl").err == "read 0 of 1 files\n2 unchanged\n"
    write_lines(project / "more.jsonl", [click("2026-01-02T12:00")])
    assert streambird("backfill", "job.py", "*.jsonl").err.endswith("1 unchanged, 1 published\n")
    assert count() == 4


def test_the_present_batch_may_be_behind_the_stream(project):
    write_job(project / "job.py")
    soon = datetime.now(UTC) + timedelta(hours=1)
    events = [click(soon.isoformat(), user=user) for user in "ab"]
    streambird("stream", "job.py", write_lines(project / "live.jsonl", events), "--until-caught-up")
    assert "1 behind" in streambird("backfill", "job.py", write_lines(project / "old.jsonl", events[:1])).err
    assert count() == 2


def test_a_backfill_says_that_it_skips_expired_buckets(project):
    write_job(project / "job.py", tables=COUNTS.replace("every=", 'keep="1d", every='))
    assert "older than keep" in streambird("backfill", "job.py", "events.jsonl").err
    assert count() == 0


def test_the_store_comes_from_the_option_the_variable_or_the_default(project, monkeypatch):
    streambird("backfill", "job.py", "events.jsonl")
    assert (project / ".streambird").is_dir()
    monkeypatch.setenv("STREAMBIRD_STORE", "sqlite:///other.db")
    assert "never seen job clicks" in streambird("query", "job.py", "pages", status=1).error
    assert count("--store", "sqlite:///.streambird/store.sqlite") == 3


def test_status_rejects_and_reset(project, monkeypatch):
    streambird("stream", "job.py", "*.jsonl", "--until-caught-up", "--shards", 2)
    assert "no rejects" in streambird("rejects", "job.py").err
    write_lines(project / "bad.jsonl", [b"first", b"\x1b[2J\xff"])
    streambird("stream", "job.py", "*.jsonl", "--until-caught-up", "--shards", 2)

    assert streambird("status", "job.py").out.startswith("job clicks: version 1, 2 shards, 2 rejected\n")
    found = json.loads(streambird("status", "job.py", "--format", "json").out)
    assert sorted(partition["offset"] for partition in found["partitions"]) == [3, 4]
    assert [span["layer"] for span in found["coverage"]["pages"]] == ["stream", "none"]  # The rejects came today.

    shown = streambird("rejects", "job.py", "--limit", 1).out.splitlines()
    assert len(shown) == 2
    assert "bad.jsonl:2" in shown[1]
    assert shown[1].endswith(r"\x1b[2J\xff")

    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert "--yes" in streambird("reset", "job.py", status=2).error
    assert count() == 3
    streambird("reset", "job.py", "--yes")
    assert "never seen job clicks" in streambird("query", "job.py", "pages", status=1).error


def test_check_writes_nothing(project):
    assert "3 records read" in streambird("check", "job.py", "events.jsonl").err
    assert not (project / ".streambird").exists()


def test_a_job_that_disagrees_with_the_store_is_refused(project):
    streambird("backfill", "job.py", "events.jsonl")
    write_job(project / "job.py", tables=COUNTS.replace("1h", "1m"), tz="Europe/Paris")
    for command in (["check"], ["query", "pages"], ["backfill", "events.jsonl"], ["stream", "events.jsonl"]):
        assert "every of table pages" in streambird(command[0], "job.py", *command[1:], status=2).err


def test_the_demo():
    assert "exact views" in streambird("demo").out
