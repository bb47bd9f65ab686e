"""What an earlier release stored can still be read, and added to."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from redis import Redis

import streambird as sb
from streambird.protocol.streaming.commit import commit
from tests.protocol.feeding import micro_batch
from tests.store.format_1.job import LOG, make_job, order

DUMP = Path(__file__).parents[1] / "store" / "format_1" / "store.sql"
BUSY, OTHER = {"shop": "busy", "till": 1}, {"shop": None, "till": 1}


@pytest.fixture
async def client(store_url, job_name):
    """The tables of SQLite and the keys of Redis are spelt out here, since they are part of the format."""
    on_sqlite = store_url.startswith("sqlite")
    with closing(sqlite3.connect(store_url.removeprefix("sqlite:///") if on_sqlite else ":memory:")) as database:
        database.executescript(DUMP.read_text())
        with database:
            database.execute("UPDATE maps SET job = ?", [job_name])
        entries = database.execute("SELECT shard, name, field, value FROM maps JOIN entries ON map = id").fetchall()
    if not on_sqlite:
        with Redis.from_url(store_url) as redis:
            for shard, name, field, value in entries:
                redis.hset(f"streambird:{{{job_name}:{shard}}}:{name}", field, value)
    async with sb.connect(make_job(job_name), store_url, timeout=60) as client:
        yield client


def plain(answer):
    sketches = {"visits": answer["visits"]["c2"], "came": ("c2" in answer["came"], "nobody" in answer["came"])}
    return dict(answer) | sketches | {"first": answer["first"].isoformat()}


async def test_every_value_reads_as_it_did(client):
    busy, other = await client.get_many("sales", [BUSY, OTHER])
    assert plain(busy) == {
        "orders": 20,
        "revenue": Decimal("192"),
        "items": 190,
        "seconds": 200.0,
        "first": "2024-03-01T09:00:00+01:00",
        "last_name": "c9",
        "mean": 10.0,
        "customers": 16,
        "visits": 2,
        "came": (True, False),
        "waits": {"p50": 9.5, "p100": 19.5},
    }
    assert plain(other) == {
        "orders": 3,
        "revenue": Decimal("5.3"),
        "items": 5,
        "seconds": 6.5,
        "first": "2024-03-01T09:30:00+01:00",
        "last_name": "c2",
        "mean": 6.5 / 3,
        "customers": 2,
        "visits": 2,
        "came": (True, False),
        "waits": {"p50": 2.5, "p100": 2.5},
    }
    assert (await client.scan("sales", values=["orders"])).rows() == [("busy", 1, 20), (None, 1, 3)]


async def test_coverage_offsets_and_rejects_read_as_they_did(client):
    coverage = (await client.scan("sales")).coverage
    assert [(span["from"].isoformat(), span["layer"], span["partial"]) for span in coverage] == [
        ("2024-03-01T00:00:00+01:00", "batch+stream", None),
        ("2024-03-02T00:00:00+01:00", "stream", None),
    ]
    assert await client.offsets() == {"orders": {"0": 24}}
    assert [(reject.place, reject.payload) for reject in await client.rejects()] == [("0@21", b"not an order")]


async def test_the_stream_goes_on_where_it_stopped(client):
    before = plain(await client.get("sales", BUSY))
    log = [*LOG, order("2024-03-01T09:00", "busy", 2), order("2024-03-01T09:00", None, 2)]
    assert (await client.shards.register()).version == 1
    await commit(client.shards, micro_batch(client.shards, "orders", {"0": log}, {"0": range(20, len(log))}))
    busy, other = map(plain, await client.get_many("sales", [BUSY, OTHER]))
    assert (busy["orders"], busy["revenue"], busy["seconds"]) == (21, Decimal("194.1"), 202.5)
    assert (busy["customers"], busy["visits"]) == (before["customers"], before["visits"] + 1)
    assert (other["orders"], other["customers"], other["visits"]) == (4, 2, 3)
