"""Takes whole record batches from aiokafka's fetcher. This is the only file that uses its private parts.

`getmany()` builds Python objects for each message, which costs several times what all the rest of the daemon does.
So the iterator that it drains is replaced by one that gives each fetch whole, to be unpacked into `Run`s. The group,
the connections, the fetching and the positions all stay aiokafka's.
"""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException, UnsupportedForMessageFormatError

from streambird.algebra.blobs import Array
from streambird.kernels.records import FLAGS, LAST, MARKER, OFFSET, PRODUCER, RECORDS, TRANSACTION
from streambird.stream import wire

_RUN_BYTES = 2**23
_ABORT = bytes(2)  # A marker's type, which follows its version in its key.


class Run(NamedTuple):
    """Consecutive records of one partition. Transaction markers and compaction leave gaps among the offsets."""

    start: int
    end: int
    size: int
    """The bytes that it holds in memory."""
    offsets: Array
    timestamps: Array
    values: pl.Series
    keys: pl.Series
    """Empty unless they were asked for."""

    def split(self, records: int) -> tuple["Run", "Run"]:
        """Its first records, and the others. They share its memory."""
        edge, size = int(self.offsets[records]), self.size * records // len(self.offsets)
        columns = self.offsets, self.timestamps, self.values, self.keys
        first: list[Any] = [column[:records] for column in columns]
        rest: list[Any] = [column[records:] for column in columns]
        return Run(self.start, edge, size, *first), Run(edge, self.end, self.size - size, *rest)


def take_runs(consumer: Any, *, keyed: bool = False) -> None:
    """Make a started `read_committed` consumer's `getmany()` give iterators of runs. Call it before subscribing."""
    fetcher = consumer._fetcher
    fetcher._client = _Client(fetcher._client)
    fetcher._records = _Fetched(fetcher._client, keyed)


class _Client:
    """Keeps the latest response. The fetcher files its partitions without giving way to another task."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client, name)

    async def send(self, *arguments: Any, **options: Any) -> Any:
        self.response = await self.client.send(*arguments, **options)
        return self.response

    def fetched(self, wanted: TopicPartition) -> memoryview:
        return next(
            memoryview(part[-1]) for t, parts in self.response.topics for part in parts if (t, part[0]) == wanted
        )


class _Fetched(OrderedDict[Any, Any]):
    def __init__(self, client: _Client, keyed: bool) -> None:
        super().__init__()
        self.client, self.keyed = client, keyed

    def __setitem__(self, partition: Any, result: Any) -> None:
        if fetch := getattr(result, "_partition_records", None):
            fetch._records_iterator = _take(fetch, self.client.fetched(partition), self.keyed)
        super().__setitem__(partition, result)


def _take(fetch: Any, data: memoryview, keyed: bool) -> Iterator[Iterator[Run]]:
    """Only the headers are read here, so that the next fetch is under way while this one is decompressed."""
    start = fetch.next_fetch_offset
    with _placed(fetch._tp, start):
        facts = wire.batches(data)
        for row in np.flatnonzero(facts[:, FLAGS] & (TRANSACTION | MARKER)).tolist():
            facts[row, RECORDS] *= _is_committed(fetch, data, facts[row : row + 1])
    if len(facts):
        fetch.next_fetch_offset = _end(facts, start)
        yield _runs(fetch._tp, start, data, facts, keyed)


def _runs(partition: TopicPartition, start: int, data: memoryview, facts: Array, keyed: bool) -> Iterator[Run]:
    while len(facts):
        with _placed(partition, start):
            opened = wire.open_some(data, facts, _RUN_BYTES)
            offsets, timestamps, values, keys = opened.columns(keyed=keyed)
        end, facts = _end(opened.facts, start), facts[len(opened.facts) :]
        new = slice(int(np.searchsorted(offsets, start)), None)  # A seek can land in the middle of a batch.
        yield Run(start, end, len(opened.data), offsets[new], timestamps[new], values[new], keys[new])
        start = end


def _end(facts: Array, start: int) -> int:
    return max(start, int(facts[-1, OFFSET] + facts[-1, LAST]) + 1)


@contextmanager
def _placed(partition: TopicPartition, offset: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, UnsupportedForMessageFormatError) as error:
        kind = CorruptRecordException if isinstance(error, ValueError) else type(error)
        raise kind(f"{partition}, from offset {offset}: {error.args[0]}") from None


def _is_committed(fetch: Any, data: memoryview, batch: Array) -> bool:
    """False for transaction markers and for aborted transactions."""
    offset, producer, flags = batch[0, [OFFSET, PRODUCER, FLAGS]].tolist()
    fetch._consume_aborted_up_to(offset)
    if producer not in fetch._aborted_producers:
        return not flags & MARKER
    if flags & MARKER:
        *_, keys = wire.Opened(np.frombuffer(data, np.uint8), batch).columns(keyed=True)
        if any(key[2:4] == _ABORT for key in keys):
            fetch._aborted_producers.discard(producer)
    return False
