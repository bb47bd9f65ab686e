"""Takes whole record batches from aiokafka's fetcher. This is the only file that uses its private parts.

`getmany()` builds Python objects for each message, which costs several times what all the rest of the daemon does.
So the iterator that it drains is replaced by one that gives a few `Run`s for each fetch. The group, the connections,
the fetching and the positions all stay aiokafka's.
"""

import struct
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from aiokafka import TopicPartition, codec
from aiokafka.errors import CorruptRecordException, UnsupportedForMessageFormatError
from aiokafka.record.util import calc_crc32c

from streambird.algebra.blobs import Array
from streambird.stream import wire

_MOST_BYTES = 16 * 2**20  # Of one partition's fetch, once decompressed. The rest is fetched again.
_RUN_BYTES = 2**23
_HEADER = struct.Struct(">qi5xIhiqqq6xi")  # The length in it counts from byte 12.
_FORMAT_AT, _CHECKED_FROM = 16, 21
_BROKERS_TIME, _TRANSACTION, _MARKER = 8, 16, 32  # A batch's flags, above three bits for its codec.
_ABORT = bytes(2)  # A marker's type, which follows its version in its key.
_CODECS: dict[int, Any] = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}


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
    """Make a started `read_committed` consumer's `getmany()` give lists of runs. Call it before subscribing."""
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
            fetch._records_iterator = _runs(fetch, self.client.fetched(partition), self.keyed)
        super().__setitem__(partition, result)


def _runs(fetch: Any, data: memoryview, keyed: bool) -> Iterator[Run]:
    batches, total = _batches(fetch, data), 0
    while total < _MOST_BYTES:
        start, taken, size = fetch.next_fetch_offset, [], 0
        try:
            for batch in batches:
                taken.append(batch)
                if (size := size + len(batch.data)) >= _RUN_BYTES:
                    break
            if fetch.next_fetch_offset == start and not taken:
                return
            offsets, timestamps, values, keys = wire.columns(taken, keyed=keyed)
        except ValueError as error:
            raise CorruptRecordException(f"{fetch._tp}, from offset {start}: {error}") from None
        new = slice(int(np.searchsorted(offsets, start)), None)  # A seek can land in the middle of a batch.
        total += size
        yield Run(start, fetch.next_fetch_offset, size, offsets[new], timestamps[new], values[new], keys[new])


def _batches(fetch: Any, data: memoryview) -> Iterator[wire.Batch]:
    """Those that hold committed records. A topic may have a batch for each record, so this loop is kept short."""
    at, size = 0, len(data)
    while at + _FORMAT_AT < size:
        if data[at + _FORMAT_AT] != 2:
            raise UnsupportedForMessageFormatError(f"{fetch._tp} has records in a format from before Kafka 0.11")
        if at + _HEADER.size > size:
            return
        offset, length, crc, flags, last, first_time, last_time, producer, count = _HEADER.unpack_from(data, at)
        if (end := at + 12 + length) > size:
            return  # A fetch may end in the middle of a batch.
        if end < at + _HEADER.size or calc_crc32c(data[at + _CHECKED_FROM : end]) != crc:
            raise ValueError("a batch does not match its checksum")
        body, at, own = data[at + _HEADER.size : end], end, not flags & _BROKERS_TIME
        if offset + last >= fetch.next_fetch_offset:
            fetch.next_fetch_offset = offset + last + 1
        if count and (not flags & (_TRANSACTION | _MARKER) or _is_committed(fetch, offset, producer, flags, body)):
            opened = _CODECS[flags & 7](body) if flags & 7 else body
            yield wire.Batch(opened, count, offset, first_time if own else last_time, own)


def _is_committed(fetch: Any, offset: int, producer: int, flags: int, body: memoryview) -> bool:
    """False for transaction markers and for aborted transactions."""
    fetch._consume_aborted_up_to(offset)
    if producer not in fetch._aborted_producers:
        return not flags & _MARKER
    if flags & _MARKER and wire.columns([wire.Batch(body, 1, 0, 0, True)], keyed=True)[3][0][2:4] == _ABORT:
        fetch._aborted_producers.discard(producer)
    return False
