"""The asyncio client. Both layers add to the same cells, so a read merges them just as it merges buckets."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypedDict, Unpack

import numpy as np
import polars as pl

from streambird.algebra.totals import totals
from streambird.client.answer import Answer, ReadRange, Rows
from streambird.client.coverage import CoverageSpan
from streambird.client.reading import Found, Reading, ShardCountChanged
from streambird.columns import blobs, items
from streambird.columns.groups import Groups
from streambird.errors import JobNotInStore, StoreUnavailable, UsageError
from streambird.job import periods
from streambird.job.job import Job
from streambird.job.questions.question import Options, Question, RangeOptions
from streambird.job.records import Reject
from streambird.job.shuffle import Shuffle
from streambird.job.table import Table
from streambird.protocol import cells, layout
from streambird.protocol.definition import Definition
from streambird.protocol.layout import CellMap
from streambird.protocol.shards import Shards, Snapshot, Wanted
from streambird.protocol.streaming import positions, rejects
from streambird.store.contract import Store


class JobStatus(TypedDict):
    """The state of a job in a store, as `streambird status` prints it."""

    version: int
    current: bool
    """Whether the stored job counts as the client's job does."""
    shards: int
    rejects: int
    partitions: list[dict[str, Any]]
    coverage: dict[str, list[CoverageSpan]]


class Client:
    """Reads a job's answers from a store. `sb.connect` makes one::

        async with sb.connect(job, "redis://localhost") as client:
            answer = await client.get("pages", "/pricing", last="24h")

    A store that cannot be read raises StoreError. It never gives an empty answer instead.
    """

    def __init__(self, job: Job, store: Store, timeout: float | None = None) -> None:
        self.job, self.shards, self.timeout = job, Shards(job, store), timeout
        self._warm = False

    async def warm_up(self) -> None:
        """Load the kernels that add up the job's values. `async with sb.connect(...)` and `get` call this themselves.

        They load in a thread, so that compiling them neither blocks the event loop nor counts towards a timeout.
        """
        if not self._warm:
            values = [value for table in self.job.tables.values() for value in table.values.values()]
            await asyncio.to_thread(lambda: [totals(value, Groups.each(1), pl.Series([b""])) for value in values])
            self._warm = True

    async def get(self, table: str, key: object = ..., **options: Unpack[RangeOptions]) -> Answer:
        """Return one key's values. Choose the range with `start` and `end`, or with `last`.

        A compound key is a dict. Leave the key out if the table has none::

            answer = await client.get("pages", "/pricing", last="24h")
            answer = await client.get("sales", {"shop": "north", "till": 1}, start="2026-01-01")
        """
        if key is ... and (columns := self.job.table(table).key):
            raise UsageError(f"give a key of table {table}: {', '.join(columns)}. For a total, scan with group='none'")
        return (await self.get_many(table, [None if key is ... else key], **options))[0]

    async def get_many(self, table: str, keys: Iterable[object], **options: Unpack[RangeOptions]) -> list[Answer]:
        """Return an answer for each key, in order. The options are those of `get`::

        pricing, docs = await client.get_many("pages", ["/pricing", "/docs"], values=["views"])
        """
        if stray := options.keys() - RangeOptions.__annotations__.keys():
            raise UsageError(f"get takes start, end, last and values; for {stray.pop()}, use scan")
        question = Question.of_store(self.job.table(table), **options)
        wanted = _key_rows(question.table, keys)
        if not wanted.height:
            return []
        stored = items.encode_rows(wanted).to_list()
        rows, seen = {key: row for row, key in enumerate(dict.fromkeys(stored))}, set[bytes]()
        states: list[pl.Series] = []

        def add(found: Found) -> None:
            seen.update(*(entries for _, entries in found))
            maps = found + [  # A long read comes in several parts. The sums so far join the next part as cells.
                (CellMap(table, "", 0, column.name), dict(zip(rows, blobs.frame(column), strict=True)))
                for column in states
            ]
            groups = Groups(np.array([rows[key] for _, entries in maps for key in entries], np.int64), len(rows))
            states[:] = cells.merge(question.table, question.values, maps, groups)

        await self.warm_up()
        async with self._deadline():
            extent = ReadRange.of(question, await self._read(question, list(rows), add, quick=True))
        states = states or [pl.Series(name, [b""] * len(rows)) for name in question.values]
        if len(rows) < len(stored):
            states = [blobs.take(column, np.array([rows[key] for key in stored])) for column in states]
        shown = question.present(wanted.hstack(states), question.shown)
        values, sketches = _dicts([shown[name] for name in question.shown]), _dicts(states) or [{}] * len(stored)
        return [Answer(question.table, values[n], sketches[n], key in seen, extent) for n, key in enumerate(stored)]

    async def scan(self, table: str, **options: Unpack[Options]) -> Rows:
        """Return a DataFrame of all keys, or of those that `where` picks. The options are those of `streambird query`::

        rows = await client.scan("pages", last="7d", by="1d", top=10, sort="views")
        """
        return await self.answer(Question.of_store(self.job.table(table), **options))

    async def answer(self, question: Question, *, printable: bool = False) -> Rows:
        """Return the rows that answer a question. `scan` builds its question from options, and calls this.

        If `printable` is set, sketches become summaries.
        """
        table, by, keys = question.table, question.by, None
        if table.key and question.where.keys() == table.key.keys():
            keys = cells.encode_keys(table, pl.DataFrame(question.where)).to_list()

        def add(found: Found) -> None:
            relabelled = [(name._replace(start=by.floor(name.start) if by else 0), entries) for name, entries in found]
            shuffle.add(question.regroup(cells.unpack(table, question.values, relabelled)))

        with Shuffle(table) as shuffle:
            coverage = await self._read(question, keys, add)
            rows = await asyncio.to_thread(question.answer, shuffle.parts(), printable=printable)
        return Rows.of(rows, ReadRange.of(question, coverage))

    async def offsets(self) -> dict[str, dict[str, int]]:
        """Return the first offset that some shard lacks, for each source and partition::

        next_offset = (await client.offsets())["views"]["0"]
        """
        offsets: dict[str, dict[str, int]] = defaultdict(dict)
        for (source, partition), position in (await self._positions()).items():
            offsets[source][partition] = position.offset
        return dict(offsets)

    async def status(self) -> JobStatus:
        """Return each partition's offset and lag as of its last commit, and each table's coverage::

        lags = [partition["lag"] for partition in (await client.status())["partitions"]]
        """
        definition, snapshots = await self.survey()
        partitions = [
            {"source": source, "partition": at.file or name, "offset": at.offset, "lag": at.lag}
            | {"updated": at.updated and periods.to_datetime(at.updated, self.job.zone)}
            for (source, name), at in sorted((await self._positions()).items())
        ]
        no_keys: dict[int, list[bytes]] = {shard: [] for shard in range(self.shards.count)}
        coverage = {
            name: await Reading(self.shards, Question.of(table), no_keys).run(lambda _: None)
            for name, table in self.job.tables.items()
        }
        return JobStatus(
            version=definition.version,
            current=definition.describes(self.shards.description),
            shards=self.shards.count,
            rejects=rejects.count_in(snapshots[0]),
            partitions=partitions,
            coverage=coverage,
        )

    async def rejects(self, limit: int = 100) -> list[Reject]:
        """Return the stream's latest rejects, oldest first::

        for reject in await client.rejects(10):
            print(reject.place, reject.reason)
        """
        await self.survey()
        return await rejects.read(self.shards, limit)

    async def survey(self, wanted: Wanted | None = None) -> tuple[Definition, list[Snapshot]]:
        """Return the stored definition and a snapshot of every shard. Raise JobNotInStore if no shard has the job."""
        definition, snapshots = await self.shards.survey(wanted)
        if definition is None:
            raise JobNotInStore.named(self.job.name)
        return definition, snapshots

    async def _positions(self) -> dict[tuple[str, str], positions.Position]:
        _, snapshots = await self.survey({layout.POSITIONS: None})
        return positions.lowest(snapshots)

    async def _read(
        self, question: Question, keys: Sequence[bytes] | None, sink: Callable[[Found], None], *, quick: bool = False
    ) -> list[CoverageSpan]:
        """Pass the stored cells to `sink`, and return their coverage. Start again if the number of shards was wrong."""
        while True:
            reading = Reading(self.shards, question, None if keys is None else cells.by_shard(keys, self.shards.count))
            try:
                return await reading.run(sink, quick=quick)
            except ShardCountChanged:
                if reading.delivered:
                    raise StoreUnavailable(f"job {self.job.name} was reset during the read") from None
                await self.shards.survey()

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.timeout):
                yield
        except TimeoutError:
            raise StoreUnavailable(f"the store gave no answer in {self.timeout} s") from None


def _dicts(columns: Sequence[pl.Series]) -> list[dict[str, Any]]:
    names = [column.name for column in columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*(column.to_list() for column in columns), strict=True)]


def _key_rows(table: Table, keys: Iterable[object]) -> pl.DataFrame:
    if isinstance(keys, str):
        raise UsageError("get_many takes a list of keys")
    names, rows = list(table.key), list[Sequence[object]]()
    for key in keys:
        if isinstance(key, Mapping) and key.keys() == set(names):
            rows.append([key[name] for name in names])
        elif not isinstance(key, Mapping) and (len(names) == 1 or (not names and key is None)):
            rows.append([key])
        else:
            raise UsageError(
                f"a key of table {table.name} is a dict of {', '.join(names) or 'nothing'}, unlike {key!r}"
            )
    columns = [items.parse([row[n] for row in rows], table.key[name], name).alias(name) for n, name in enumerate(names)]
    return pl.DataFrame(columns or None, height=len(rows))
