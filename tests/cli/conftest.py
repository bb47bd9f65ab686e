import pytest

from tests.cli.support import click, write_job, write_lines

TABLES = """\
values = {"n": sb.Count(), "users": sb.HyperLogLog("user"), "ms": sb.Quantiles("ms", [0.5])}
clicks.sum_by_key("pages", key="url", every="1h", values=values)
clicks.sum_by_key("site", values={"urls": sb.CountMin("url"), "seen": sb.Bloom("user")})
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Work in a folder that holds job.py and events.jsonl, and will hold the default store."""
    monkeypatch.chdir(tmp_path)
    write_job(tmp_path / "job.py", tables=TABLES, tz="Europe/Paris")
    events = [
        click("2026-01-01T10:05", "/a", user="ann"),
        click("2026-01-01T11:05", "/b", user="ann", ms=0),
        click("2026-01-02T10:05", "/b", user="bob"),
    ]
    write_lines(tmp_path / "events.jsonl", events)
    return tmp_path
