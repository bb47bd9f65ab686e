"""Writes an export's rows to a topic: a JSON record for each row, and a tombstone for a row that is gone.

A topic cannot be asked for one row. So opening it reads it through, and keeps a digest of each key's latest record.
Records are sent in transactions under one id for the topic, with which the broker fences every earlier producer.
Connecting again would fence a later one too, so an export that finds a new writer's records stops instead.
"""

import asyncio
import json
import secrets
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any, NamedTuple

import polars as pl
from aiokafka import errors
from aiokafka.partitioner import DefaultPartitioner
from xxhash import xxh3_128_digest

from streambird.client.coverage import CoverageSpan
from streambird.client.spelling import dumps
from streambird.errors import InputError
from streambird.export.target import Owner, Shape, TargetError, TargetUnavailable, check_formulas
from streambird.job import periods
from streambird.job.identity import hash_text
from streambird.job.table import START
from streambird.online.kafka.producing import batches_of, create_topic
from streambird.online.kafka.topic import TIMEOUT_SECONDS, Probe, Topic
from streambird.protocol.shards import together

OWNER, WRITER, PARTIAL = "streambird-export", "streambird-writer", "streambird-partial"
"""The headers that name a record's export and the process that sent it, and say why its row may be wrong."""

_RECORDS_AT_ONCE = 20_000
_SEND_SECONDS = 30  # It is less than the minute after which the broker aborts a transaction and fences its producer.
_UNKNOWN, _ALIEN = b"", b"alien"
"""These stand for the digest of a record that must be sent again, and of one that answers another question."""
_UTC = periods.zone_named("UTC")
_FENCED = (errors.ProducerFenced, errors.InvalidProducerEpoch)
_DENIED = (
    errors.ClusterAuthorizationFailedError,
    errors.TopicAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)
"""A new producer may get past any other error, such as that its id has expired after a quiet week."""


class _Held(NamedTuple):
    """What is remembered of a key's latest record."""

    digest: bytes
    partition: int
    start: int | None
    """It is None without periods, and for another question's record, which is then pruned with any range."""


class _Record(NamedTuple):
    key: bytes
    value: bytes | None
    doubts: str | None = None


class _Contents:
    """A topic as one kind of consumer sees it."""

    def __init__(self, topic: Topic, isolation: str) -> None:
        self.topic, self.isolation = topic, isolation
        self.rows: dict[bytes, _Held] = {}
        self.strangers: dict[bytes, str] = {}
        """The place of each key's latest record, if that has a value and no export wrote it."""
        self.newest: tuple[int, bytes] | None = None
        """The time and the owner of the last record that an export wrote."""
        self.writers: set[bytes] = set()
        self._next: dict[Any, int] = {}

    async def catch_up(self, partitions: Sequence[Any], ours: bytes) -> None:
        async with aclosing(self._records(partitions)) as records:
            async for record in records:
                key, headers = record.key or b"", dict(record.headers)
                self.strangers.pop(key, None)
                if (held := self.rows.get(key)) and held.partition == record.partition:
                    del self.rows[key]  # A tombstone in another partition is from before partitions were added.
                if owner := headers.get(OWNER) or b"":
                    self.newest = max(self.newest or (0, b""), (record.timestamp, owner))
                    self.writers.add(headers.get(WRITER, b""))
                if record.value is not None and not owner:
                    self.strangers[key] = f"offset {record.offset} of partition {record.partition}"
                elif record.value is not None:
                    digest = _digest(record.value, headers.get(PARTIAL, b"")) if owner == ours else _UNKNOWN
                    digest = digest if owner.partition(b" ")[0] == ours.partition(b" ")[0] else _ALIEN
                    self.rows[key] = _Held(digest, record.partition, None)

    async def _records(self, partitions: Sequence[Any]) -> AsyncGenerator[Any, None]:
        consumer = self.topic.consumer(isolation_level=self.isolation, fetch_max_wait_ms=50)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await consumer.start()
                consumer.assign(partitions)
                for partition in partitions:
                    consumer.seek(partition, 0)
                consumer.pause(*partitions)
                starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
            for partition in partitions:
                consumer.seek(partition, at := max(starts[partition], self._next.get(partition, 0)))
                consumer.resume(partition)
                while at < ends[partition]:
                    async with asyncio.timeout(_SEND_SECONDS):
                        while await consumer.position(partition) == at:
                            fetched = await consumer.getmany(partition, timeout_ms=50)
                    at = await consumer.position(partition)
                    for record in fetched.get(partition, ()):
                        yield record
                self._next[partition] = at
                consumer.pause(partition)
        finally:
            await consumer.stop()


class KafkaTarget:
    """A topic in Kafka. `Target` describes the methods."""

    marks_rows = True

    def __init__(self, topic: Topic) -> None:
        self._topic, self.address = topic, f"kafka://{topic.brokers}/{topic.name}"
        self._probe: Probe | None = None
        self._producer: Any = None
        self._replaced: tuple[int, bytes] | None = None
        """The last record of the export that this one has taken over from."""
        self._writer = secrets.token_hex(6).encode()
        self._known_writers: set[bytes] | None = None
        """This process, and those that had written before it last opened the topic."""
        self._held: dict[bytes, _Held] = {}
        self._by_start: dict[int | None, set[bytes]] = defaultdict(set)

    async def open(self, shape: Shape, owner: Owner, *, take_over: bool) -> str:
        self._shape, self._owner, topic = shape, Owner(*map(hash_text, owner)), self._topic
        asyncio.get_running_loop().set_exception_handler(_unless_from_kafka)
        self._header = " ".join(self._owner).encode()
        committed, written = _Contents(topic, "read_committed"), _Contents(topic, "read_uncommitted")
        with self._errors():
            self._probe = Probe(topic)
            await self._probe.connect()
            if topic.name not in await asyncio.wait_for(self._probe.consumer.topics(), TIMEOUT_SECONDS):
                await create_topic(topic, None, {"cleanup.policy": "compact"})
            self._id, partitions = await self._probe.topic_id(), await self._probe.partitions()
            self._partitions = [one.partition for one in partitions]
            self._bounds = await self._probe.bounds(partitions)
            await written.catch_up(partitions, self._header)
            if self._known_writers and written.writers - self._known_writers:
                raise TargetError(f"a later export has taken over {self.address}, so this one stops")
            self._check_owner(written, take_over)  # An export that is refused must not fence the rightful one.
            tuning = {"compression_type": "lz4", "max_batch_size": 256 * 1024, **topic.config.producer}
            self._producer = topic.producer(transactional_id=f"streambird-export-{topic.name}", **tuning)
            await asyncio.wait_for(self._producer.start(), _SEND_SECONDS)
            await written.catch_up(partitions, self._header)
            self._check_owner(written, take_over)
            await committed.catch_up(partitions, self._header)
        self._known_writers = {self._writer, *written.writers, *(self._known_writers or ())}
        self._held, self._by_start = {}, defaultdict(set)
        # Some consumers also read aborted transactions. A key that they see otherwise is sent again.
        for key, held in (committed.rows | written.rows).items():
            is_agreed = committed.rows.get(key) == written.rows.get(key) or held.digest == _ALIEN
            self._hold(key, held.digest if is_agreed else _UNKNOWN, held.partition)
        return self._id or self.address

    async def put(self, rows: pl.DataFrame, doubts: Sequence[str | None], *, overwrite: bool = True) -> int:
        sent = 0
        for at in range(0, rows.height, _RECORDS_AT_ONCE):
            some = rows.slice(at, _RECORDS_AT_ONCE), doubts[at : at + _RECORDS_AT_ONCE]
            sent += await self._send(await asyncio.to_thread(self._changed, *some, overwrite))
        return sent

    async def delete(self, keys: pl.DataFrame) -> int:
        doomed = await asyncio.to_thread(self._keys, keys)
        return await self._send([_Record(key, None) for key in doomed if key in self._held])

    async def prune(self, start: int, end: int, kept: pl.DataFrame) -> int:
        spared = set(await asyncio.to_thread(self._keys, kept))
        groups = (keys for at, keys in self._by_start.items() if at is None or start <= at < end)
        return await self._send([_Record(key, None) for keys in groups for key in sorted(keys - spared)])

    async def put_coverage(self, start: int, end: int, coverage: Sequence[CoverageSpan]) -> None:
        """Do nothing, since each record has its doubts in a header."""

    async def check(self) -> None:
        assert self._probe
        with self._errors():
            if await self._probe.topic_id() != self._id:
                raise TargetUnavailable(f"{self.address} was deleted and created again")
            bounds = await self._probe.bounds(self._bounds)
        if any(bounds[partition].start > held.start for partition, held in self._bounds.items()):
            raise TargetUnavailable(f"{self.address} has lost its oldest records, as it does unless it is compacted")

    async def close(self) -> None:
        producer, probe, self._producer, self._probe = self._producer, self._probe, None, None
        if probe:
            await probe.close()
        if producer:  # Its `stop` would try for ever to send what is left to a broker that is away.
            producer._closed = True
            with suppress(TimeoutError, errors.KafkaError):
                await asyncio.wait_for(producer._sender.close(), 1)
            await producer.client.close()

    def _check_owner(self, contents: _Contents, take_over: bool) -> None:
        if place := next(iter(contents.strangers.values()), None):
            raise TargetError(f"{self.address} has records that no export wrote, as at {place}. Name another topic")
        if take_over:
            self._replaced = contents.newest
        if not contents.newest:
            return
        parts = contents.newest[1].decode(errors="replace").split(" ")
        stored = Owner(*parts) if len(parts) == len(Owner._fields) else None
        if contents.newest != self._replaced and not (stored and stored.is_same(self._owner)):
            raise TargetError(
                f"{self.address} holds an export of another job, table or store, or with other options. "
                "Name another topic, or pass --take-over to replace those rows"
            )
        if stored:
            check_formulas(stored, self._owner, self._shape, self.address)

    def _keys(self, rows: pl.DataFrame) -> list[bytes]:
        if not self._shape.key:
            return [b"{}"] * rows.height
        return [dumps(key).encode() for key in rows.select(self._shape.key).iter_rows(named=True)]

    def _changed(self, rows: pl.DataFrame, doubts: Sequence[str | None], overwrite: bool) -> list[_Record]:
        records = []
        for key, row, why in zip(self._keys(rows), rows.iter_rows(named=True), doubts, strict=True):
            held, value = self._held.get(key), dumps(row).encode()
            if not held or held.digest == _ALIEN or (overwrite and held.digest != _digest(value, (why or "").encode())):
                records.append(_Record(key, value, why))
        return records

    async def _send(self, records: Sequence[_Record]) -> int:
        for at in range(0, len(records), _RECORDS_AT_ONCE):
            with self._errors():
                async with asyncio.timeout(_SEND_SECONDS):
                    await self._send_transaction(records[at : at + _RECORDS_AT_ONCE])
        return len(records)

    async def _send_transaction(self, records: Sequence[_Record]) -> None:
        """Send records, and remember them at once. After any failure the topic is opened and read again."""
        messages, choose = defaultdict(list), DefaultPartitioner()
        headers = [(OWNER, self._header), (WRITER, self._writer)]
        for key, value, doubts in records:
            # A key stays in its partition when more are added, or compaction would keep its old record too.
            held, why = self._held.get(key), (doubts or "").encode()
            partition = held.partition if held else choose(key, self._partitions, self._partitions)
            messages[partition].append((key, value, None, [*headers, (PARTIAL, why)] if why else headers))
            if value is not None:
                self._hold(key, _digest(value, why), partition)
            elif held:
                self._release(key)
        await self._producer.begin_transaction()
        replies = []
        for partition, some in messages.items():
            for batch in batches_of(self._producer, some):
                replies.append(await self._producer.send_batch(batch, self._topic.name, partition=partition))
        await together(replies)
        await self._producer.commit_transaction()

    def _hold(self, key: bytes, digest: bytes, partition: int) -> None:
        if (held := self._held.get(key)) and held.digest == _ALIEN:
            self._release(key)
        start = held.start if (held := self._held.get(key)) else None if digest == _ALIEN else self._start_of(key)
        self._held[key] = _Held(digest, partition, start)
        self._by_start[start].add(key)

    def _release(self, key: bytes) -> None:
        start = self._held.pop(key).start
        self._by_start[start].remove(key)
        if not self._by_start[start]:
            del self._by_start[start]

    def _start_of(self, key: bytes) -> int | None:
        return periods.to_instant(json.loads(key)[START], _UTC) if self._shape.has_periods else None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn aiokafka's errors into this project's, which tell whether a retry can help."""
        try:
            yield
        except (errors.KafkaError, OSError, InputError) as error:
            cause = error.__cause__ if isinstance(error.__cause__, errors.KafkaError) else error
            if isinstance(cause, _FENCED):
                raise TargetError(
                    f"a later export has taken over {self.address}, or this one stalled for a minute, so it stops"
                ) from None
            if isinstance(cause, errors.MessageSizeTooLargeError):
                raise TargetError(f"a row is too large for {self.address}: leave a value out with --value") from None
            if isinstance(cause, _DENIED):
                raise TargetError(f"{self.address} refused: {cause}") from None
            raise TargetUnavailable(f"{self.address} is unavailable: {str(cause) or 'no answer'}") from None


def _unless_from_kafka(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log what asyncio would, but for the copies of a send's error that aiokafka leaves in futures of its own."""
    if not isinstance(context.get("exception"), errors.KafkaError):
        loop.default_exception_handler(context)


def _digest(value: bytes, doubts: bytes) -> bytes:
    return xxh3_128_digest(value + b"\n" + doubts)
