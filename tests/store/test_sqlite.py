import sqlite3
import threading
from contextlib import closing, nullcontext

import pytest

from streambird.errors import StoreError
from streambird.store import sqlite
from streambird.store.contract import Change
from streambird.store.sqlite import SqliteStore
from tests.cli.support import click, streambird, write_job, write_lines


async def test_a_worker_waits_for_another_that_is_making_the_file(tmp_path):
    store = SqliteStore(tmp_path / "store.db", "clicks", 60)
    with closing(sqlite3.connect(store.path, check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.3, other.rollback).start()
        assert await store.apply(0, Change(put={("map", b"field"): b"value"})) is not None
    await store.close()


async def test_a_path_that_cannot_be_looked_at_is_an_error_and_no_empty_store(tmp_path):
    (tmp_path / "file").touch()
    for name in ("absent", "file"):
        store = SqliteStore(tmp_path / name / "store.db", "clicks", 60)
        with pytest.raises(StoreError, match=r"store\.db") if name == "file" else nullcontext():
            assert await store.read(0, {"map": None}) == {"map": {}}
        await store.close()


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "script",
    [
        None,
        "",
        "CREATE TABLE notes (text)",
        "PRAGMA journal_mode = WAL; CREATE TABLE maps (id); CREATE TABLE entries (id)",
    ],
    ids=["no folder", "an empty file", "another database", "tables with our names"],
)
async def test_a_reader_finds_nothing_and_changes_nothing_where_there_is_no_store(tmp_path, script):
    path = tmp_path / "folder" / "store?#%20.db"
    if script is not None:
        path.parent.mkdir()
        with closing(sqlite3.connect(path)) as other:
            other.executescript(script)
    before, store = files_in(tmp_path), SqliteStore(path, "clicks", 60)
    assert await store.read(0, {"map": None}) == {"map": {}}
    assert await store.scan(0, ["map"]) == [{}]
    await store.clear()
    await store.close()
    assert files_in(tmp_path) == before


async def test_a_reader_sees_the_store_that_is_at_the_path_now(tmp_path):
    (path := tmp_path / "store?#%20.db").touch()
    reader = SqliteStore(path, "clicks", 60)
    for value in (b"first", b"second"):
        assert await reader.scan(0, ["map"]) == [{}]
        for _ in range(2):
            writer = SqliteStore(path, "clicks", 60)
            await writer.apply(0, Change(put={("map", b"field"): (value := value + b"!")}))
            await writer.close()
            assert await reader.scan(0, ["map"]) == [{b"field": value}]
            for file in list(tmp_path.iterdir()):
                file.unlink()
    await reader.close()


async def test_a_file_that_replaces_the_store_does_not_get_the_old_ones_writes(tmp_path):
    running, other = (SqliteStore(tmp_path / name, "clicks", 60) for name in ("store.db", "backup.db"))
    await running.apply(0, Change(put={("map", b"field"): b"old"}))
    await other.apply(0, Change(put={("map", b"field"): b"new"}))
    await other.close()
    other.path.rename(running.path)
    for _ in range(2):
        with pytest.raises(StoreError, match=r"replaced.*Delete store\.db-wal and store\.db-shm"):
            await running.scan(0, ["map"])
    for file in tmp_path.glob("store.db-*"):
        file.unlink()
    assert await running.scan(0, ["map"]) == [{b"field": b"new"}]
    await running.close()


@pytest.mark.parametrize(
    ("pragma", "said"), [("max_page_count = 8", "its disk is full"), ("query_only = true", "is read-only")]
)
def test_a_store_that_takes_no_writes_is_not_said_to_be_down(tmp_path, monkeypatch, pragma, said):
    """Under these pragmas SQLite raises what it raises for a full disk and for a file that it may not write."""
    monkeypatch.setattr(sqlite, "_SETUP", f"{sqlite._SETUP} PRAGMA {pragma};")
    events = write_lines(tmp_path / "events.jsonl", [click(url=f"/{number}") for number in range(2000)])
    command = "backfill", write_job(tmp_path / "job.py"), events, "--store", f"sqlite:///{tmp_path / 'store.db'}"
    error = streambird(*command, status=1).error
    assert said in error
    assert "the store is up" not in error
