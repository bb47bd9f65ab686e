"""How `nights.json` was made: `python make_nights.py`, with streambird 0.3.0 and its tests on the path.

Each story is what an operator did under that version. A test tells it again with no store, to get the same files.
"""

import asyncio
import json
import sqlite3
from contextlib import chdir, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq

import streambird as sb
from streambird.batch.backfill import manifest
from streambird.batch.backfill.backfill import Policy, backfill
from streambird.batch.engines.mapreduce import File, Settings
from streambird.formats.files.archive_files import SCHEMA
from streambird.job import periods
from streambird.protocol.streaming.commit import commit
from streambird.protocol.streaming.positions import Position, Positions
from tests.protocol.feeding import encode, micro_batch, write_lines

DUMP = Path(__file__).with_name("nights.json")
DAYS = 8
STORIES = {}


@dataclass
class Click:
    ts: datetime
    page: str


def make_job(name):
    job = sb.Job(name)
    keep = "3d" if name == "expired" else None
    values = {"n": sb.Count()}
    job.source("clicks", Click, time="ts").sum_by_key("pages", key="page", every="1d", keep=keep, values=values)
    return job


def at(hour):
    return datetime(2024, 3, 1, tzinfo=UTC) + timedelta(hours=hour)


def instant(hour):
    return round(at(hour).timestamp() * 1000)


def stamp_of(path):
    """A file's times cannot be made again, so its name stands for them."""
    return f"1 {path.name}"


class Relative(type(Path())):
    """A path that is stored as it is, so that the store knows it again in another folder."""

    def resolve(self):
        return self


class Operator:
    """The topic gets an event every hour, so offsets are hours. A file holds 12 hours. Without a client, only files."""

    def __init__(self, client=None):
        self.client, self.hour, self.archive = client, 0, False
        self.log = [{"ts": at(hour), "page": "/"} for hour in range(24 * DAYS)]

    def wait(self, until):
        for first in range(self.hour, until, 12):
            if self.archive:
                rows = [(0, n, instant(n), None, encode(self.log[n])) for n in range(first, first + 12)]
                table = pa.table(list(zip(*rows, strict=True)), SCHEMA)
                table = table.replace_schema_metadata({"streambird.archive.topic": "t"})
                pq.write_table(table, f"{first:03}.clicks.parquet")
            else:
                write_lines(Path(f"{first:03}.clicks.jsonl"), self.log[first : first + 12])
        self.hour = until

    def delete(self, *hours):
        for hour in hours:
            next(Path().glob(f"{hour:03}.clicks.*")).unlink()

    async def begin(self, offset):
        if self.client:
            await self.client.shards.register(shards=2)
            origin = Position(offset, offset, instant(offset) if offset else None)
            await Positions(self.client.shards, "clicks").begin({"t/0": origin})

    async def stream(self):
        """Commit what the store lacks, if a stream has begun."""
        if self.client and (position := (await Positions(self.client.shards, "clicks").read()).get("t/0")):
            shards, offsets = self.client.shards, range(position.offset, self.hour)
            await commit(shards, micro_batch(shards, "clicks", {"t/0": self.log}, {"t/0": offsets}))

    async def skip(self, offset):
        if self.client:
            positions = Positions(self.client.shards, "clicks")
            await positions.skip("t/0", (await positions.read())["t/0"], offset, instant(offset), replaced=False)

    async def backfill(self, **policy):
        if not self.client:
            return None
        files = [File("clicks", Relative(path)) for path in sorted(Path().glob("*.clicks.*"))]
        results = await backfill(self.client.shards, files, Settings(), Policy(shards=2, **policy))
        return {(result.batch - instant(0)) // 86_400_000: result.outcome for result in results}

    async def days(self):
        """The count, the layer and the mark of each day so far, and of the day before the first."""
        found = []
        for hour in range(-24, self.hour, 24):
            answer = await self.client.get("pages", "/", start=at(hour), end=at(hour + 24), values=["n"])
            (span,) = answer.coverage
            found.append([answer["n"], span["layer"], span["partial"]])
        return found


def story(tell):
    """Tell the story once with plain files, and once with an archive."""

    async def with_archive(operator):
        operator.archive = True
        await tell(operator)

    STORIES[tell.__name__], STORIES[f"{tell.__name__}_archive"] = tell, with_archive
    return tell


@story
async def late_start(operator):
    operator.wait(96)
    await operator.begin(30)
    await operator.stream()


@story
async def late_start_mended(operator):
    operator.wait(48)
    await operator.begin(30)
    await operator.stream()
    await operator.backfill()
    operator.wait(96)
    await operator.stream()
    operator.delete(0, 12)
    await operator.backfill()


@story
async def skipped(operator):
    operator.wait(24)
    await operator.begin(0)
    await operator.stream()
    operator.wait(96)
    await operator.skip(48)
    await operator.stream()


@story
async def skipped_mended(operator):
    operator.wait(24)
    await operator.begin(0)
    await operator.stream()
    operator.wait(96)
    await operator.skip(48)
    await operator.stream()
    await operator.backfill()


@story
async def pruned(operator):
    """There is no stream. The first day is pruned wholly."""
    operator.wait(96)
    await operator.backfill()
    operator.delete(0, 12)
    await operator.backfill()


@story
async def half_pruned(operator):
    await pruned(operator)
    operator.delete(24)
    await operator.backfill()


@story
async def kept_by_hand(operator):
    """One file of the first day was lost before any backfill."""
    operator.wait(96)
    await operator.begin(0)
    await operator.stream()
    operator.delete(12)
    await operator.backfill(keep_stored=True)


async def expired(operator):
    operator.wait(48)
    await operator.backfill()
    operator.wait(144)
    await operator.backfill()


STORIES["expired"] = expired


async def record(name):
    async with sb.connect(make_job(name), "sqlite:///store.db") as client:
        operator = Operator(client)
        with patch.object(periods, "now", lambda: instant(operator.hour)), patch.object(manifest, "stamp_of", stamp_of):
            await STORIES[name](operator)
            days = await operator.days()
    with closing(sqlite3.connect("store.db")) as database:
        rows = database.execute("SELECT shard, name, field, value FROM maps JOIN entries ON map = id").fetchall()
    return {"days": days, "entries": [[*row[:2], *(data.decode("latin-1") for data in row[2:])] for row in rows]}


if __name__ == "__main__":
    lines = []
    for name in STORIES:
        with TemporaryDirectory() as folder, chdir(folder):
            lines.append(f'"{name}": {json.dumps(asyncio.run(record(name)), separators=(",", ":"))}')
    DUMP.write_text("{\n" + ",\n".join(lines) + "\n}\n")
