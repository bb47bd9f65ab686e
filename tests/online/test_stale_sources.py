"""A quiet source is told from one whose daemon has stopped or lags. The tests move the clocks, and do not wait."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

import streambird as sb
from streambird.job import periods
from streambird.online import reporter
from streambird.online.log import Ends
from streambird.protocol.opening import open_shards
from streambird.protocol.streaming import caught_up
from streambird.protocol.streaming.positions import Position
from streambird.store.contract import Change
from streambird.store.redis.store import RedisStore
from tests.cli.support import COUNTS, click, clicks, lines, write_lines
from tests.metrics.test_daemon import HANGS
from tests.online.support import PATIENCE, Deployment, frozen
from tests.services.process import wait_until

MINUTE_MS = 60_000
STOPPED, LAGS = "the stream of clicks has stopped", "the stream of clicks lags"


class Clocks:
    """This machine's clock and Redis', each some milliseconds ahead of the true time."""

    def __init__(self):
        self.here = self.store = self.asked = 0

    def advance(self, minutes=1):
        self.store += minutes * MINUTE_MS
        self.here += minutes * MINUTE_MS

    def now(self):
        return datetime.now(UTC) + timedelta(milliseconds=self.store)


@pytest.fixture(autouse=True)
def clocks(monkeypatch, usual_patience):
    async def clock(_):
        moved.asked += 1
        return round(1000 * time.time()) + moved.store

    moved = Clocks()
    monkeypatch.setattr(periods, "now", lambda: round(1000 * time.time()) + moved.here)
    monkeypatch.setattr(RedisStore, "clock", clock)
    monkeypatch.setattr(reporter, "REPORT_SECONDS", 0.2)
    return moved


@pytest.fixture
def local(tmp_path, job_name):
    return Deployment(tmp_path, job_name, f"sqlite:///{tmp_path / 'store.db'}")


@pytest.fixture
def log(tmp_path):
    return write_lines(tmp_path / "clicks.jsonl", clicks(3))


def state(app):
    with sb.connect(app.job, app.store, timeout=PATIENCE) as client:
        try:
            return client.status()["sources"][0]["state"]
        except sb.JobNotInStore:
            return None


def wait_for(app, wanted):
    wait_until(lambda: state(app) == wanted, f"a source that is {wanted}", PATIENCE)


def marks(app, **options):
    """The marks of a key's answer, which must be those of a scan too."""
    with sb.connect(app.job, app.store, timeout=PATIENCE) as client:
        answer, rows = client.get("pages", "/", **options), client.scan("pages", **options)
    assert (answer.extent.doubts, answer.complete) == (rows.extent.doubts, rows.complete)
    return answer.extent.doubts


def test_quiet_files_stay_live_and_a_stopped_daemon_marks_what_came_after(local, log, clocks):
    with local.worker(log):
        wait_for(local, "live")
        clocks.advance(180)
        wait_for(local, "live")
        assert marks(local, last="24h") == marks(local) == []
    stopped = clocks.now()
    clocks.advance(180)
    assert (state(local), marks(local, last="24h"), marks(local)) == ("stopped", [STOPPED], [STOPPED])
    assert marks(local, end="2026-01-02") == []
    answer = local.query("--last", "24h")
    caught_up_at = datetime.fromisoformat(answer["caught_up_at"])
    assert abs(caught_up_at - stopped) < timedelta(minutes=1)
    before, after = answer["coverage"]
    assert (before["partial"], after["partial"], after["to"]) == (None, STOPPED, answer["to"])
    assert datetime.fromisoformat(after["from"]) == caught_up_at.replace(minute=0, second=0, microsecond=0)
    assert "stale: stopped" in local.command("status").out
    assert f"incomplete: {STOPPED}" in local.command("query", "pages").err
    with local.worker(log):
        wait_for(local, "live")
        assert marks(local) == []


def test_an_open_client_notices_though_nothing_in_the_store_changes(local, log, clocks):
    with local.worker(log):
        wait_for(local, "live")
    with sb.connect(local.job, local.store, timeout=PATIENCE) as client:
        assert client.get("pages", "/").complete
        clocks.advance()
        assert not client.get("pages", "/").complete
        assert not client.features("pages", "/", windows=["24h"]).complete


def test_a_daemon_that_is_held_up_lags_and_one_that_never_caught_up_marks_everything(local, log, tmp_path, clocks):
    (gate := tmp_path / "gate").touch()
    local.define(HANGS.format(path=str(gate)) + "job.version = 1\n" + COUNTS)
    with local.worker(log):
        try:
            wait_for(local, "lagging")
            clocks.advance()
            wait_for(local, "lagging")
            assert marks(local, start="2026-01-01", end="2026-01-02") == marks(local) == [LAGS]
            assert local.query()["caught_up_at"] is None
            gate.unlink()
            wait_for(local, "live")
            gate.touch()
            with log.open("ab") as file:
                file.write(lines(clicks(1, 3)))
            wait_until(lambda: clocks.advance() or state(local) == "lagging", "the lag", PATIENCE)
            assert marks(local, start="2026-01-01", end="2026-01-02") == []
        finally:
            gate.unlink(missing_ok=True)
        wait_for(local, "live")
        assert local.count() == 4


def test_a_store_with_no_daemon_to_expect_raises_no_alarm(local, log, clocks):
    local.command("backfill", log)
    assert (state(local), marks(local), local.query()["caught_up_at"]) == ("not streamed", [], None)
    for _ in range(2):
        local.catch_up(log)
        clocks.advance(600)
        assert (state(local), marks(local), marks(local, last="1h")) == ("finished", [], [])
    assert "last seen caught up at" in local.command("query", "pages").err
    assert "caught up" not in local.command("query", "pages", "--to", "2026-01-02").err

    async def forget():  # An earlier release leaves positions, and no such record.
        async with open_shards(local.job, local.store) as shards:
            for shard in range(shards.count):
                await shards.store.apply(shard, Change(put={caught_up.place("clicks"): None}))

    asyncio.run(forget())
    assert (state(local), marks(local)) == ("unknown", [])


def test_a_backfill_clears_the_mark_of_the_batches_that_have_ended(local, tmp_path, clocks):
    clocks.advance(-3 * 1440)
    log = write_lines(tmp_path / "old.jsonl", [click("2025-01-01T10:00:00Z")])
    with local.worker(log):
        wait_for(local, "live")
    day = clocks.now().date() + timedelta(1)
    clocks.advance(3 * 1440)
    later = write_lines(tmp_path / "later.jsonl", [click(f"{day}T10:00:00Z")])
    assert marks(local, start=day, end=day + timedelta(1)) == [STOPPED]
    local.command("backfill", log, later)
    assert (marks(local, start=day, end=day + timedelta(1)), marks(local, start=day)) == ([], [STOPPED])
    local.command("backfill", log, later, "--accept-files")
    assert (state(local), marks(local)) == ("finished", [])


def test_one_source_of_two_marks_only_its_own_tables(local, log, clocks):
    local.define(COUNTS + '\njob.source("more", Click, time="ts").sum_by_key("others", values={"n": sb.Count()})')
    local.catch_up(f"more={log}")
    with local.worker(log):
        wait_for(local, "live")
    clocks.advance()
    with sb.connect(local.job, local.store) as client:
        assert [one["state"] for one in client.status()["sources"]] == ["stopped", "finished"]
        assert (client.get("pages", "/").complete, client.get("others").complete) == (False, True)


@pytest.mark.parametrize("wrong", [-90, 90])
def test_the_clock_of_a_worker_or_a_reader_does_not_matter(app, log, clocks, wrong):
    clocks.here = wrong * MINUTE_MS
    with app.worker(log):
        wait_for(app, "live")
        assert marks(app) == []
        clocks.here = 0
        assert (state(app), marks(app)) == ("live", [])
    clocks.store = MINUTE_MS
    clocks.here = wrong * MINUTE_MS
    assert (state(app), marks(app)) == ("stopped", [STOPPED])


def test_only_a_source_that_looks_stale_costs_a_request_and_then_only_one(app, log, clocks):
    app.catch_up(log)
    with app.worker(log):
        wait_for(app, "live")
    clocks.asked = 0
    with sb.connect(app.job, app.store, timeout=PATIENCE) as client:
        assert (client.get("pages", "/").complete, clocks.asked) == (True, 0)
        clocks.advance()
        assert ([client.get("pages", "/").complete for _ in range(3)], clocks.asked) == ([False] * 3, 1)


def test_a_topic_is_caught_up_only_when_the_partitions_of_every_worker_are(app, kafka, clocks):
    topic = kafka.create_topic(2)
    with app.worker(kafka.url(topic)) as first:
        with app.worker(kafka.url(topic)) as second:
            first.wait_for_partitions(topic, 1)
            second.wait_for_partitions(topic, 1)
            with frozen(second.loop):
                clocks.advance()
                wait_for(app, "live")  # The frozen worker's partition is quiet, so nothing is missing.
                kafka.produce(topic, clicks(2))
                wait_until(lambda: clocks.advance() or state(app) == "lagging" or app.count() == 2, "lag", PATIENCE)
                assert state(app) in ("lagging", "stopped") or app.count() == 2  # The group may have dropped it.
        app.wait_for(2)
        kafka.add_partitions(topic, 3)
        kafka.produce(topic, clicks(1, 2), partition=2)
        app.wait_for(3)
        clocks.advance()
        wait_for(app, "live")
    clocks.advance()
    assert marks(app) == [STOPPED]
    app.catch_up(kafka.url(topic))
    clocks.advance()
    assert (state(app), marks(app)) == ("finished", [])


def test_ends_are_reached_only_in_every_partition_of_the_same_topic():
    ends, at = Ends(0, {"t/0": 5, "t/1": 2, "t/2": 0}, "new"), Position(5, 0, topic_id="new")
    assert ends.are_reached({"t/0": at, "t/1": at})
    assert not ends.are_reached({"t/0": at})
    assert not ends.are_reached({"t/0": Position(4, 0), "t/1": at})
    assert not ends.are_reached({"t/0": at, "t/1": Position(9, 0, topic_id="old")})


def test_a_late_report_moves_nothing_back_and_one_from_a_wrong_clock_does_not_stick():
    record = caught_up.following(None, now=100_000, at=99_000, patience=15_000)
    assert caught_up.following(record, now=101_000, at=50_000, patience=15_000).at == 99_000
    assert caught_up.following(record, now=10_000, at=9_000, patience=15_000).at == 9_000
    done = caught_up.finished(record, now=102_000, at=100_000, patience=15_000)
    assert caught_up.catching_up(done, now=103_000, began=101_000, patience=15_000) is None
    assert not caught_up.catching_up(done, now=900_000, began=899_000, patience=15_000).is_stale(901_000)


def test_a_new_stream_lags_at_once_and_is_stale_only_when_it_has_had_its_time():
    first = caught_up.following(None, now=100_000, at=None, patience=15_000)
    assert (first.state(100_000), first.is_stale(115_000)) == ("lagging", False)
    assert caught_up.following(first, now=114_000, at=None, patience=15_000).is_stale(115_001)


def test_a_source_with_no_stream_is_marked_from_its_last_backfill_on(local, log, clocks):
    unread = ["no stream or backfill has read clicks for this time"]
    local.command("backfill", log)
    assert (marks(local, last="1h"), marks(local, start="2026-01-01", end="2026-01-02")) == (unread, [])
    local.command("backfill", log, "--accept-files")
    assert marks(local, last="1h") == []
    local.command("backfill", log)
    assert marks(local, last="1h") == unread
    local.catch_up(log)
    assert marks(local, last="1h") == []


def test_a_batch_that_was_published_before_its_end_is_marked_from_the_hour_of_its_backfill(local, log, clocks):
    def at(hour, minute=0):
        return datetime(2026, 1, 1, hour, minute, tzinfo=UTC)

    clocks.here = clocks.store = round(1000 * (at(11, 30).timestamp() - time.time()))
    local.command("backfill", log)
    clocks.advance(600)
    spans = local.query("--from", "2026-01-01", "--to", "2026-01-02")["coverage"]
    assert [(span["from"], span["layer"], span["partial"]) for span in spans] == [
        (at(0).isoformat(), "batch", None),
        (at(11).isoformat(), "batch", "no stream or backfill has read clicks for this time"),
    ]


@pytest.mark.parametrize(
    ("options", "since"),
    [
        (["--to", "2026-01-01"], "01T11"),
        (["--from", "2026-01-02"], "01T11"),
        (["--to", "2026-01-02"], "02T00"),
        (["--from", "2026-01-01"], "03T00"),
    ],
)
def test_a_backfill_of_a_range_moves_the_mark_only_as_far_as_it_has_read(local, log, clocks, options, since):
    clocks.here = clocks.store = round(1000 * (datetime(2026, 1, 1, 11, 30, tzinfo=UTC).timestamp() - time.time()))
    local.command("backfill", log)
    clocks.advance(2 * 24 * 60)
    local.command("backfill", log, *options)
    spans = local.query("--from", "2026-01-01", "--to", "2026-01-04")["coverage"]
    assert next(span["from"] for span in spans if span["partial"]) == f"2026-01-{since}:00:00+00:00"


def test_a_source_whose_daemon_never_started_marks_its_tables_until_it_has(local, log):
    local.define(COUNTS + '\njob.source("more", Click, time="ts").sum_by_key("others", values={"n": sb.Count()})')
    local.catch_up(f"more={log}")
    assert marks(local) == marks(local, last="1h") == ["no stream or backfill has read clicks for this time"]
    with sb.connect(local.job, local.store, timeout=PATIENCE) as client:
        assert client.get("others").complete
    local.catch_up(f"clicks={log}")
    assert marks(local) == []
