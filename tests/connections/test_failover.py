"""A failover behind one host name, which leaves the old connections open to the former primary."""

import math
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

import streambird as sb
from streambird.job.loading import load
from streambird.metrics import health
from streambird.store import open_store
from streambird.store.contract import Change
from streambird.store.redis import failover as redis_failover
from tests.cli.support import click, clicks, streambird, write_lines
from tests.connections.manual import QUOTED, add_users
from tests.online.support import PATIENCE, Deployment
from tests.serve.support import Shop, ok, refused
from tests.services import RedisServer, redis_server
from tests.services.forwarder import Forwarder, forwarder
from tests.services.process import HOST, free_ports, wait_until
from tests.services.redis_server import follow

pytestmark = pytest.mark.services


class Pair(NamedTuple):
    old: RedisServer
    new: RedisServer
    name: Forwarder

    def url(self, user, server=None):
        return f"redis://{user}:{QUOTED}@{HOST}:{(server or self.name).port}"

    def wait_for_replica(self):
        offset = self.old.client.info("replication")["master_repl_offset"]
        wait_until(lambda: self.new.client.info("replication")["master_repl_offset"] >= offset, "the replica")

    def promote(self):
        self.wait_for_replica()
        self.new.client.replicaof("NO", "ONE")

    def demote(self, *, cut_off=True):
        self.promote()
        if cut_off:
            self.old.client.replicaof(HOST, *free_ports(1))
        else:
            follow(self.old, self.new)

    def move_name(self):
        self.name.target = self.new.port


@pytest.fixture
def pair(monkeypatch):
    monkeypatch.setattr(redis_failover, "RENEW_SECONDS", 3600)  # Or that alone would mend each case, but slowly.
    with redis_server() as old, redis_server() as new, forwarder(old.port) as name:
        follow(new, old)
        add_users(old)
        add_users(new)
        yield Pair(old, new, name)


@pytest.fixture
def always_check(monkeypatch):
    monkeypatch.setattr(redis_failover, "CHECK_SECONDS", 0)


def backfill(count, url, status=0, more=()):
    write_lines(path := Path("events.jsonl"), [*clicks(count), *more])
    return streambird("backfill", "job.py", path, "--store", url, status=status)


@contextmanager
def reader(url):
    with sb.connect(load("job.py"), url, timeout=PATIENCE) as client:
        yield lambda: (client.get("pages", "/")["n"], client.scan("pages")["n"].sum())


def is_ready():
    return not health.check().unready


@pytest.mark.parametrize("cut_off", [False, True], ids=["following", "cut off"])
def test_a_daemon_commits_to_the_new_primary(pair, kafka, tmp_path, job_name, cut_off):
    topic, app = kafka.create_topic(), Deployment(tmp_path, job_name, pair.url("writer"))
    with app.worker(kafka.url(topic)):
        kafka.produce(topic, clicks(10))
        wait_until(is_ready, "the daemon", PATIENCE)
        app.wait_for(10)
        pair.move_name()
        pair.demote(cut_off=cut_off)
        kafka.produce(topic, clicks(5, 10))
        app.wait_for(15)


def test_an_idle_daemon_is_not_ready_until_the_name_has_moved(pair, kafka, tmp_path, job_name):
    topic, app = kafka.create_topic(), Deployment(tmp_path, job_name, pair.url("writer"))
    with app.worker(kafka.url(topic)):
        kafka.produce(topic, clicks(10))
        wait_until(is_ready, "the daemon", PATIENCE)
        app.wait_for(10)
        pair.demote(cut_off=False)
        waiting = health.Health(stuck=[], unready=["the committer of clicks waits for the store"])
        wait_until(lambda: health.check() == waiting, "the daemon to notice", PATIENCE)
        pair.move_name()
        wait_until(is_ready, "the daemon to reconnect", PATIENCE)
        kafka.produce(topic, clicks(5, 10))
        app.wait_for(15)


async def test_a_write_that_is_refused_goes_to_the_new_primary_without_an_error(pair, monkeypatch):
    monkeypatch.setattr(redis_failover, "CHECK_SECONDS", math.inf)
    store = open_store(pair.url("writer"), "clicks", PATIENCE)
    await store.apply(0, Change(put={("map", b"a"): b"1"}))
    pair.demote()
    pair.move_name()
    await store.apply(0, Change(put={("map", b"b"): b"2"}))
    await store.close()
    assert pair.new.client.hgetall("streambird:{clicks:0}:map") == {b"a": b"1", b"b": b"2"}


@pytest.mark.usefixtures("always_check")
@pytest.mark.parametrize("options", ["", "?protocol=2", "?health_check_interval=1"])
def test_a_reader_leaves_a_demoted_primary(pair, options):
    backfill(5, pair.url("writer"))
    with reader(pair.url("reader") + options) as read:
        assert read() == (5, 5)
        pair.demote()
        pair.move_name()
        backfill(7, pair.url("writer"), more=[click("2026-01-02T10:00Z")])  # The old one does not list that batch.
        assert read() == (8, 8)


def test_a_reader_leaves_a_former_primary_that_nobody_has_demoted(pair, monkeypatch):
    monkeypatch.setattr(redis_failover, "RENEW_SECONDS", 0.5)
    backfill(5, pair.url("writer"))
    with reader(pair.url("reader")) as read:
        assert read() == (5, 5)
        pair.promote()
        pair.move_name()
        backfill(8, pair.url("writer"))
        wait_until(lambda: read() == (8, 8), "the new count", PATIENCE)


@pytest.mark.usefixtures("always_check")
@pytest.mark.parametrize(("user", "reason"), [("reader", "is now a replica"), ("writer", "cut off from its primary")])
def test_a_server_is_not_ready_while_the_name_leads_to_a_stale_replica(pair, tmp_path, user, reason):
    shop = Shop.make(tmp_path, store=pair.url("writer")).fill(tmp_path)
    with shop._replace(store=pair.url(user)).served() as http:
        before = ok(http.get(rows := "/api/tables/items/rows"))
        assert http.get("/readyz").status_code == 200
        pair.demote()
        assert reason in refused(http.get(rows), 503)
        assert (http.get("/healthz").status_code, http.get("/readyz").status_code) == (200, 503)
        pair.move_name()
        assert (ok(http.get(rows)), http.get("/readyz").status_code) == (before, 200)


@pytest.mark.usefixtures("always_check")
@pytest.mark.parametrize("user", ["reader", "writer"])
def test_a_replica_can_be_read_on_purpose(pair, user):
    backfill(5, pair.url("writer"))
    with reader(pair.url(user, pair.new)) as read:
        pair.wait_for_replica()
        assert read() == (5, 5)
        backfill(8, pair.url("writer"))
        pair.wait_for_replica()
        assert read() == (8, 8)


@pytest.mark.usefixtures("always_check")
def test_a_replica_is_not_read_while_it_is_cut_off(pair):
    backfill(5, pair.url("writer"))
    pair.wait_for_replica()
    pair.new.client.execute_command("ACL", "SETUSER", "reader", "+info")
    with reader(pair.url("reader", pair.new)) as read:
        assert read() == (5, 5)
        pair.new.client.replicaof(HOST, *free_ports(1))
        with pytest.raises(sb.StoreUnavailable, match="cut off from its primary"):
            read()
        follow(pair.new, pair.old)
        assert read() == (5, 5)


def test_a_writer_that_is_given_a_replica_says_so(pair):
    error = backfill(5, pair.url("writer", pair.new), status=1).error
    assert "read-only replica. Use the primary's address" in error
    assert "the store is up" not in error


@pytest.mark.usefixtures("always_check")
async def test_the_check_of_the_role_costs_no_round_trip_and_no_right(pair):
    store = open_store(pair.url("reader"), "clicks", PATIENCE)
    await store.read(0, {"map": None})
    pair.name.requests.clear()
    pair.old.client.acl_log_reset()
    for _ in range(10):
        await store.read(0, {"map": None})
    await store.close()
    assert [(b"EVALSHA" in request, b"HELLO" in request) for request in pair.name.requests] == [(True, True)] * 10
    assert (pair.name.connections, pair.old.client.acl_log()) == (1, [])
