"""Events go through Kafka into Redis. Each way of reading them is exact, or says that it is not."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import streambird as sb
from tests.cli.support import click, streambird, write_lines
from tests.online.support import Deployment
from tests.serve.support import Shop, ok, refused

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
OLD = TODAY - timedelta(days=5)
KEPT = """\
keep = {"1m": "2d", "1h": "20d"}
clicks.sum_by_key("pages", key="url", every=["1m", "1h"], keep=keep, values={"n": sb.Count()})
"""
PICKY = """\
class Picky(sb.Monoid[int]):
    def zero(self):
        return 0

    def prepare(self, ms):
        return int(ms)

    def plus(self, a, b):
        if min(a, b) < 0:
            return %s
        return a + b


clicks.sum_by_key("pages", key="url", every="1h", values={"n": sb.Count(), "own": sb.Fold("ms", Picky())})
"""


@pytest.fixture
def app(tmp_path, job_name, redis_url):
    return Deployment(tmp_path, job_name, redis_url)


@pytest.fixture
def send(app, kafka):
    """Streams events through a topic, and returns a file that holds all that were sent."""
    topic, sent = kafka.create_topic(), []

    def send(events):
        kafka.produce(topic, events)
        app.catch_up(kafka.url(topic))
        sent.extend(events)
        return write_lines(app.folder / "events.jsonl", sent)

    return send


def served(app, **options):
    return Shop(str(app.path), app.store).served(**options)


def at(clock):
    return datetime.fromisoformat(f"{OLD.date()}T{clock}Z")


def test_no_read_passes_a_given_end(app, send):
    app.define(KEPT)
    file, end = send([click(at(clock).isoformat()) for clock in ("09:30", "09:58", "10:02", "10:55")]), at("10:05")
    too_short = r"last 10m cannot be read .* \(those of 1m are kept for 2d\) are of 1h"
    with sb.connect(app.job, app.store, timeout=60) as client:
        answer, rows = client.get("pages", "/", last="1h", end=end), client.scan("pages", last="1h", end=end)
        assert (answer["n"], answer.start, answer.end, answer.complete) == (2, at("09:00"), at("10:00"), True)
        assert (rows.rows(), rows.start, rows.end) == ([("/", 2)], at("09:00"), at("10:00"))
        with pytest.raises(sb.UsageError, match=too_short):
            client.get("pages", "/", last="10m", end=end)
        assert not client.get("pages", "/", start=at("09:55"), end=end).complete

    printed = app.query("--last", "1h", "--to", end.isoformat())
    assert (printed["rows"], printed["to"]) == ([{"url": "/", "n": 2}], at("10:00").isoformat())
    assert "are of 1h" in app.command("query", "pages", "--last", "10m", "--to", end.isoformat(), status=2).error
    with served(app) as http:
        asked = {"key": "url=/", "to": end.isoformat()}
        for path in ("/api/tables/pages/key", "/api/tables/pages/rows"):
            assert ok(http.get(path, params=asked | {"last": "1h"}))["to"] == at("10:00").isoformat()
            assert "are of 1h" in refused(http.get(path, params=asked | {"last": "10m"}), 400)

    ran = json.loads(
        streambird("run", app.path, file, "--last", "10m", "--to", end.isoformat(), "--format", "json").out
    )
    assert (ran["rows"], ran["from"], ran["to"]) == ([{"url": "/", "n": 2}], at("09:55").isoformat(), end.isoformat())


def test_a_read_that_reaches_past_keep_is_incomplete(app, send):
    app.define(KEPT)
    send([click((TODAY - timedelta(days=days)).isoformat()) for days in (25, 10, 1)])
    with sb.connect(app.job, app.store, timeout=60) as client:
        month, fortnight = (client.get("pages", "/", last=last, end=TODAY) for last in ("30d", "14d"))
        assert (month["n"], month.complete, month.start, month.end) == (2, False, TODAY - timedelta(days=30), TODAY)
        assert (fortnight["n"], fortnight.complete) == (2, True)
        assert not client.scan("pages", last="30d").complete

    assert (app.query("--last", "30d")["complete"], app.query("--last", "14d")["complete"]) == (False, True)
    for options in [("--format", "csv"), ("--format", "jsonl"), (), ("--out", app.folder / "out.json")]:
        said = app.command("query", "pages", "--last", "30d", *options).err
        assert said.endswith("warning: the answer is incomplete: the buckets have expired\n")
        assert "incomplete" not in app.command("query", "pages", "--last", "14d", *options).err
    with served(app) as http:
        for last, complete in {"30d": False, "14d": True}.items():
            answers = [http.get(f"/api/tables/pages/{read}?key=url=/&last={last}") for read in ("key", "rows")]
            answers.append(http.post("/api/tables/pages/keys", json={"keys": ["/"], "last": last}))
            assert [ok(answer)["complete"] for answer in answers] == [complete] * 3


@pytest.mark.parametrize("wrong", ["database", "path", "file"])
def test_the_wrong_store_gives_no_answer(app, send, own_redis, wrong):
    app.store, other = own_redis.url, app.folder / "other.db"
    send([click()])
    with closing(sqlite3.connect(other)) as database:
        database.execute("CREATE TABLE customers (name)")
    app.store = {
        "database": f"{own_redis.url}/3",
        "path": f"sqlite:///{app.folder}/mistyped/store.db",
        "file": f"sqlite:///{other}",
    }[wrong]

    def files():
        return {path: path.is_file() and path.read_bytes() for path in app.folder.rglob("*") if ".py" not in path.name}

    before, words = files(), f"this store has never seen job {app.name}"
    with sb.connect(app.job, app.store, timeout=60) as client, pytest.raises(sb.StoreError, match=words):
        client.get("pages", "/", last="24h")
    for command in [("query", "pages"), ("status",), ("rejects",)]:
        assert words in app.command(*command, status=1).error
    with served(app, exports=["pages"]) as http:
        for path in ("/api/tables/pages/key?key=url=/", "/api/tables/pages/rows", "/api/status", "/api/rejects"):
            assert words in refused(http.get(path), 503)
        assert [http.get(path).status_code for path in ("/readyz", "/metrics", "/healthz")] == [503, 503, 200]
    assert files() == before
    assert own_redis.client.info("keyspace").keys() == {"db0"}


def test_a_command_says_when_it_guards_cells_of_csv(app, send):
    file = send([click(url="+4915112345678"), click(url="-"), click(url="plain"), b"=bad"])
    out = app.folder / "out.csv"
    commands = {
        "2 cells": ("query", app.path, "pages", "--store", app.store),
        "2 cells of": ("run", app.path, file, "--max-bad", 1),
        "1 cell of": ("rejects", app.path, "--store", app.store),
    }
    for changed, command in commands.items():
        guarded, raw = (streambird(*command, "--format", "csv", *more) for more in [(), ("--raw",)])
        assert (f"warning: {changed}" in guarded.err, "--raw" in guarded.err, "--raw" in raw.err) == (True, True, False)
        cells = [{cell for row in csv.reader(io.StringIO(result.out)) for cell in row} for result in (guarded, raw)]
        assert cells[1] - cells[0] == ({"=bad"} if command[0] == "rejects" else {"+4915112345678", "-"})
        assert cells[0] - cells[1] == {f"'{cell}" for cell in cells[1] - cells[0]}
        assert (changed in streambird(*command, "--out", out).err, out.read_text()) == (True, guarded.out)
        assert ("warning" in streambird(*command, "--out", out, "--raw").err, out.read_text()) == (False, raw.out)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("1 // 0", "Picky.plus raised ZeroDivisionError"), ("0.5", "Picky.plus gave a wrong state")],
)
def test_a_plus_that_fails_spoils_one_value_of_one_key_until_a_backfill(app, send, fault, cause):
    app.define(PICKY % fault)
    send([click(url="/bad", ms=5), click(url="/good", ms=1), click(url="/bad", ms=-2)])
    file = send([click(url="/good", ms=2), click("2026-01-02T10:00Z", url="/bad", ms=4)])
    words = f"value own of table pages cannot be read for url='/bad': {cause}"

    def check_spoiled():
        with sb.connect(app.job, app.store, timeout=60) as client:
            assert dict(client.get("pages", "/good")) == {"n": 2, "own": 3}
            assert dict(client.get("pages", "/bad", values=["n"])) == {"n": 3}
            assert client.get("pages", "/bad", start="2026-01-02")["own"] == 4
            with pytest.raises(sb.SpoiledValue, match=words):
                client.get_many("pages", ["/good", "/bad"])
        assert words in app.command("query", "pages", status=1).error

    check_spoiled()
    assert words in streambird("run", app.path, file, status=1).error
    with served(app) as http:
        assert words in refused(http.get("/api/tables/pages/rows"), 500)
    app.command("backfill", file)
    check_spoiled()

    app.define(PICKY % "b + a + 0 * a")
    app.command("backfill", file)
    healed = app.query()
    assert healed["rows"] == [{"url": "/bad", "n": 3, "own": 7}, {"url": "/good", "n": 2, "own": 3}]
    assert healed["complete"]
