"""Takes whole record batches from aiokafka's fetcher. This is the only file that uses its private parts.

`getmany()` builds Python objects for each message, which costs several times what all the rest of the daemon does.
So the iterator that it drains is replaced by one that gives a few `Run`s for each fetch. The group, the connections,
the fetching, the checksums and the positions all stay aiokafka's.
"""

import struct
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from aiokafka import TopicPartition, codec
from aiokafka.errors import CorruptRecordException, UnsupportedForMessageFormatError

from streambird.algebra.blobs import Array
from streambird.stream import wire

_MOST_BYTES = 16 * 2**20  # Of one partition's fetch, once decompressed. The rest is fetched again.
_RUN_BYTES = 2**23
_HEADER = struct.Struct(">8xi45xi")  # A batch's length, counted from byte 12, and its number of records.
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
    total = 0
    while fetch._records.has_next() and total < _MOST_BYTES:
        start, batches, size = fetch.next_fetch_offset, [], 0
        while fetch._records.has_next() and size < _RUN_BYTES:
            batch = _next_batch(fetch)
            length, count = _HEADER.unpack_from(data)
            body, data = data[_HEADER.size : 12 + length], data[12 + length :]
            if _is_data(fetch, batch) and count:
                batches.append(_opened(batch, body, count))
                size += len(batches[-1].data)
            fetch.next_fetch_offset = max(start, batch.next_offset)
        try:
            offsets, timestamps, values, keys = wire.columns(batches, keyed=keyed)
        except (ValueError, IndexError) as error:
            raise CorruptRecordException(f"{fetch._tp}, from offset {start}: {error}") from None
        new = slice(int(np.searchsorted(offsets, start)), None)  # A seek can land in the middle of a batch.
        total += size
        yield Run(start, fetch.next_fetch_offset, size, offsets[new], timestamps[new], values[new], keys[new])


def _next_batch(fetch: Any) -> Any:
    batch = fetch._records.next_batch()
    if batch.producer_id is None:
        raise UnsupportedForMessageFormatError(f"{fetch._tp} has records in a format from before Kafka 0.11")
    if not batch.validate_crc():
        raise CorruptRecordException(f"Invalid CRC - {fetch._tp}")
    return batch


def _is_data(fetch: Any, batch: Any) -> bool:
    """False for transaction markers and for aborted transactions."""
    fetch._consume_aborted_up_to(batch.base_offset)
    if batch.is_control_batch:
        if batch.producer_id in fetch._aborted_producers and fetch._contains_abort_marker(batch):
            fetch._aborted_producers.discard(batch.producer_id)
        return False
    return not (batch.is_transactional and batch.producer_id in fetch._aborted_producers)


def _opened(batch: Any, body: memoryview, count: int) -> wire.Batch:
    data = _CODECS[batch.compression_type](bytes(body)) if batch.compression_type else body
    own = batch.timestamp_type == 0
    return wire.Batch(data, count, batch.base_offset, batch.first_timestamp if own else batch.max_timestamp, own)
