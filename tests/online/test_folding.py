"""A daemon whose micro-batches are folded in a helper process stores what one process would."""

import threading

import pytest

from streambird import pools
from streambird.job.helpers.on_demand import Helpers
from streambird.job.helpers.process import Helper
from streambird.online.folding import Folding
from streambird.protocol.description import fingerprint_of
from tests.cli.support import click, write_lines

TABLES = """
import json, os

@dataclass
class Visit:
    ts: datetime
    url: str | None
    user: str

@dataclass
class Seen:
    url: str
    process: int

job = sb.Job(job.name)
visits = job.source("clicks", Visit, time="ts", id="user", format={format})
seen = visits.map(lambda visit: Seen(visit.url.upper(), os.getpid()), returns=Seen)
seen.sum_by_key("pages", key="url", every="1h", values={{"n": sb.Count(), "process": sb.Max("process")}})
"""


@pytest.mark.parametrize(
    ("format", "source"), [("sb.Json()", "topic"), ("json.loads", "topic"), ("json.loads", "file")]
)
def test_a_helper_folds_events_copies_and_rejects(app, kafka, topic, tmp_path, monkeypatch, format, source):
    app.define(TABLES.format(format=format))
    records = [click(url="/a", user=str(n % 90)) for n in range(100)] + [click(url=None, user="bad"), b"{"]
    if source == "topic":
        kafka.produce(topic, records)
    given = kafka.url(topic) if source == "topic" else write_lines(tmp_path / "clicks.jsonl", records)
    helper = Helper()
    try:
        helper.load(app.job, fingerprint_of, fingerprint_of(app.job))
        monkeypatch.setattr(pools, "cores", lambda: 2)
        monkeypatch.setattr(Helpers, "call", lambda _, function, job, *rest: calls(function, job, rest))
        calls = one_at_a_time(helper.call)
        assert "2 rejected, 10 dropped as copies" in app.catch_up(given).err
    finally:
        helper.close()
    (row,) = app.command("query", "pages", "--format", "jsonl").rows
    assert (row["url"], row["n"], row["process"]) == ("/A", 90, helper.process.pid)
    assert {reject["kind"] for reject in app.rejects()} > {"step"}


def one_at_a_time(function):
    lock = threading.Lock()

    def locked(*arguments):
        with lock:
            return function(*arguments)

    return locked


@pytest.mark.parametrize(("workers", "threads"), [(None, 8), (1, 4), (32, 2)])
def test_only_a_worker_on_its_own_has_helpers(app, monkeypatch, workers, threads):
    app.define(TABLES.format(format="sb.Json()"))
    monkeypatch.setattr(pools, "cores", lambda: 64)
    with Folding(app.job, workers) as folding:
        assert (folding.threads, folding._helpers is not None) == (threads, workers is None)
