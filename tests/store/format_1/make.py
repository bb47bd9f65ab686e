"""How store.sql was made: `python -m tests.store.format_1.make`."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import streambird as sb
from streambird.batch.backfill import backfill
from streambird.batch.mapreduce import File, Settings
from streambird.store.commit import commit
from streambird.store.positions import Position, Positions
from tests.store.feeding import micro_batch, write_lines
from tests.store.format_1.job import FILES, LOG, make_job


async def fill(folder):
    async with sb.connect(make_job("orders"), f"sqlite:///{folder / 'store.db'}") as client:
        shards = client.shards
        await shards.register(shards=2)
        await backfill(shards, [File("orders", write_lines(folder / "orders.jsonl", FILES))], Settings())
        await Positions(shards, "orders").begin({"0": Position(0, 0)})
        await commit(shards, micro_batch(shards, "orders", {"0": LOG}, {"0": range(len(LOG))}))


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        asyncio.run(fill(Path(name)))
        with closing(sqlite3.connect(Path(name, "store.db"))) as database:
            Path(__file__).with_name("store.sql").write_text("\n".join(database.iterdump()) + "\n")
