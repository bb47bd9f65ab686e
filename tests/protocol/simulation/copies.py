"""The simulation of a job with ids. Copies differ in their keys, batches and partitions, and in their weights."""

import asyncio
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import streambird as sb
from streambird.batch.backfill.backfill import backfill
from streambird.batch.backfill.plan import Policy
from streambird.batch.backfill.up_to_now import backfill_up_to_now
from streambird.batch.engines.mapreduce import File, Settings
from streambird.client.client import Client
from streambird.errors import StoreError, StoreUnavailable
from streambird.protocol import layout, seals
from streambird.protocol.cells import generations
from streambird.protocol.ids import retiring
from streambird.protocol.streaming.commit import commit
from streambird.protocol.streaming.positions import Position, Positions
from streambird.store import open_store
from tests.protocol.archiving import TOPIC_ID, ListFeed
from tests.protocol.feeding import micro_batch, write_lines
from tests.protocol.recording import maps_touched
from tests.protocol.simulation.guards import Without
from tests.protocol.simulation.invariants import require
from tests.protocol.simulation.loop import Inline, Loop
from tests.protocol.simulation.schedule import FAULTS
from tests.protocol.simulation.scheduler import Crash, Process, Scheduler
from tests.protocol.simulation.script import FIRST_DAY, KEYS, PARTITIONS
from tests.protocol.simulation.sealing import END, START

STEPS, MOST_PROCESSES = 500, 4
HAPPENINGS = {"produce": 0.02, "stream": 0.05, "backfill": 0.015}
UPHEAVALS = {"roll back": 0.01, "seal": 0.003}
DAYS = [FIRST_DAY, FIRST_DAY + timedelta(days=1)]


@dataclass
class Event:
    ts: datetime
    id: int
    key: str
    weight: int


@cache
def make_job(tables):
    job = sb.Job("simulated")
    events = job.source("events", Event, time="ts", id="id")
    for name in ["key", "id"][:tables]:
        events.sum_by_key(f"by_{name}", key=name, values={"weights": sb.Sum("weight")})
    return job


def make_records(random):
    """Copies come close together, so that they race. Half of them keep their key."""
    ids = sorted(random.choices(range(10), k=24), key=lambda id: id + 4 * random.random())
    for number, (id, minute) in enumerate(zip(ids, random.sample(range(20 * 60, 27 * 60), len(ids)), strict=True)):
        key = random.choice([KEYS[id % len(KEYS)], random.choice(KEYS)])
        event = {"ts": FIRST_DAY + timedelta(minutes=minute), "id": id, "key": key, "weight": 4**number}
        yield random.choice(PARTITIONS), event


class PlainScheduler(Scheduler):
    """It keeps each shard's history for rollbacks, and leaves the checks to the end."""

    async def _perform(self, call):
        if call.method != "apply":
            return await getattr(self.store, call.method)(call.shard, call.argument)
        if (result := await self.store.apply(call.shard, call.argument)) is not None:
            self.names[call.shard] |= (touched := maps_touched(call.argument))
            if touched:
                maps = self.history[call.shard][-1] | await self.store.read(call.shard, dict.fromkeys(touched))
                self.history[call.shard].append({name: entries for name, entries in maps.items() if entries})
        return result


def simulate(url, name, seed):
    """Raises Broken if a promise fails. Returns the number of ids that were found counted exactly once."""
    with ExitStack() as stack:
        tokens = SimpleNamespace(token_hex=lambda size, names=count(): f"{next(names):016}")  # noqa: B008
        replacements = {
            "job.periods.now": lambda: world.now,
            "batch.backfill.ids._WAIT_SECONDS": 0,
            "protocol.ids.screening._MAX_PAUSE_SECONDS": 0,
            "protocol.publishing.runs._HEARTBEAT_SECONDS": 3600,
            **{f"protocol.{module}.secrets": tokens for module in ("publishing.runs", "seals")},
            **{f"{module}.ThreadPoolExecutor": Inline for module in ("pools", "store.sqlite")},
            "batch.engines.mapreduce.JobThreads": Inline,
        }
        for target, value in replacements.items():
            stack.enter_context(patch(f"streambird.{target}", value))
        world = World(Random(seed), Path(stack.enter_context(TemporaryDirectory())), open_store(url, name))
        runner = stack.enter_context(asyncio.Runner(loop_factory=Loop))
        try:
            return runner.run(world.run())
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        finally:
            runner.run(world.store.clear())
            runner.run(world.store.close())


class World:
    def __init__(self, random, folder, store):
        self.random, self.folder, self.store = random, folder, store
        self.scheduler, self.tasks = PlainScheduler(store, random, Without()), []
        self.job, self.shards, self.now = make_job(random.choice([1, 1, 2])), random.choice([2, 3]), END + 5 * 3_600_000
        self.log, self.events, self.coming = {name: [] for name in PARTITIONS}, [], list(make_records(random))
        self.by_offsets, self.was_sealed = random.random() < 0.5, False
        self.faults = {fault: chance for fault, chance in FAULTS.items() if random.random() < 0.6}
        self.happenings = HAPPENINGS | {name: chance for name, chance in UPHEAVALS.items() if random.random() < 0.4}
        self.happenings["backfill"] *= random.choice([0, 1, 1])

    async def run(self):
        try:
            await self.storm()
        finally:
            self.scheduler.stopped = True
            for task in self.tasks:
                task.cancel()
            await asyncio.gather(*self.tasks, return_exceptions=True)
        client = self.client(self.store)
        await client.shards.register(shards=self.shards)
        while await client.offsets() != {"events": {name: len(log) for name, log in self.log.items()}}:
            await self.stream(client.shards, PARTITIONS, 4)
        exact = await self.check_each_id(client)
        await self.mend(client)
        return exact

    def client(self, store):
        client = Client(self.job, store)
        client.shards.count = self.shards
        return client

    def produce(self, count):
        for partition, event in self.coming[len(self.events) :][:count]:
            self.log[partition].append(event)
            self.events.append(event)

    async def storm(self):
        random = self.random
        self.produce(6)
        for _ in range(STEPS):
            for happening in (name for name, chance in self.happenings.items() if random.random() < chance):
                await asyncio.get_running_loop().settle()
                if happening == "produce":
                    self.produce(3)
                elif happening == "roll back":
                    await self.scheduler.roll_back(random.randrange(self.shards), random.choice([1, 2, 5, 20, 1000]))
                elif sum(not task.done() for task in self.tasks) < MOST_PROCESSES:
                    self.tasks.append(asyncio.create_task(self.process(happening)))
            await self.scheduler.advance(self.faults)
        while await self.scheduler.advance({}):
            pass
        await asyncio.gather(*self.tasks)

    async def process(self, kind):
        shards, random = self.client(Process(self.scheduler)).shards, self.random
        with suppress(Crash, StoreError):
            await shards.register(shards=self.shards)
            if kind == "stream":
                await self.stream(shards, random.sample(PARTITIONS, random.choice([1, 1, 2])), random.randint(2, 6))
            elif kind == "backfill":
                await self.backfill(shards, random.choice([{}, {}, {"end": END}, {"start": END}]))
            else:
                self.was_sealed = True
                await seals.extend(shards, END)
                await seals.record(shards)
                await retiring.retire(shards)

    async def stream(self, shards, partitions, commits):
        positions = Positions(shards, "events")
        for _ in range(commits):
            with suppress(StoreUnavailable):
                stored = await positions.begin(dict.fromkeys(PARTITIONS, Position(0, 0, topic_id=TOPIC_ID)))
                lacking = {name: range(stored[name].offset, len(self.log[name])) for name in partitions}
                if ranges := {name: rest[: self.random.randint(1, 3)] for name, rest in lacking.items() if rest}:
                    await commit(shards, micro_batch(shards, "events", self.log, ranges, topic_id=TOPIC_ID))

    async def backfill(self, shards, limits):
        options = Settings(workers=1), Policy(shards=self.shards, **limits)
        if self.by_offsets:
            return await backfill_up_to_now(shards, [], {"events": ListFeed(self.log, self.now)}, *options)
        path = self.folder / f"{len(self.events)}.jsonl"
        return await backfill(
            shards, [File("events", path if path.exists() else write_lines(path, self.events))], *options
        )

    async def check_each_id(self, client):
        """An id counts once, unless an answer that could show one of its copies is marked. Each is of one key."""
        exact = 0
        for table in self.job.tables.values():
            (column,), answers = table.key, {}
            for day in DAYS:
                keys = list({event[column] for event in self.events})
                for key in keys:
                    answers[day.day, key] = await client.get(table.name, key, start=day, end=day + timedelta(days=1))
            for id in {event["id"] for event in self.events}:
                copies = [(one, answers[one["ts"].day, one[column]]) for one in self.events if one["id"] == id]
                counts = [answer["weights"] // one["weight"] % 4 for one, answer in copies]
                require(max(counts) <= 1, "no record counts twice")
                if all(answer.complete for _, answer in copies):
                    may_be_late = self.was_sealed and any(one["ts"] < DAYS[1] for one, _ in copies)
                    require(sum(counts) == 1 or (may_be_late and not any(counts)), f"id {id} counts once, not {counts}")
                    exact += 1
        return exact

    async def mend(self, client):
        """Days later a backfill has complete files, and then the store agrees with `run`."""
        self.now += 3 * 86_400_000
        await seals.withdraw(client.shards, START)
        results = await self.backfill(client.shards, {})
        require(all(result.reason is None for result in results), f"complete files are never held back: {results}")
        for name, expected in sb.run(self.job, self.events, by="1d").items():
            rows = await client.scan(name, by="1d")
            require(rows.complete, f"after a complete backfill nothing is partial: {rows.coverage}")
            require(rows.rows() == expected.rows(), "a backfill settles on the earliest copies")
        for shard, names in self.scheduler.names.items():
            maps = await self.store.read(shard, dict.fromkeys([*names, layout.GENERATIONS]))
            live = [name for batch in (START, END) for name in generations.named_in(maps[layout.GENERATIONS], batch)]
            kept = {name for name, entries in maps.items() if entries and name.count(":") == 2 and name[:4] == "ids:"}
            require(kept <= {name for one in live for name in layout.id_sets(one)}, "no set of ids is left over")
