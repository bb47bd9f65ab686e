"""Takes whole record batches from aiokafka's fetcher. This is the only file that uses its private parts.

`getmany()` builds a Python object for each message, which costs several times what all the rest of the daemon does.
So the iterator that it drains is replaced by one that gives a single `Run` for each fetch. The group, the connections,
the fetching and the positions all stay aiokafka's.
"""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from aiokafka.errors import CorruptRecordException

from streambird.algebra.blobs import Array

_MOST_BYTES = 16 * 2**20  # Of one run, once decompressed. The rest of that fetch is fetched again.


class Run(NamedTuple):
    """What one fetch brought from one partition. Transaction markers and compaction leave gaps among the offsets."""

    start: int
    end: int
    offsets: Array
    timestamps: Array
    values: pl.Series


def take_runs(consumer: Any) -> None:
    """Make a started `read_committed` consumer's `getmany()` give lists of runs. Call it before subscribing."""
    consumer._fetcher._records = _Fetched()


class _Fetched(OrderedDict[Any, Any]):
    def __setitem__(self, partition: Any, result: Any) -> None:
        if fetch := getattr(result, "_partition_records", None):
            fetch._records_iterator = _run(fetch)
        super().__setitem__(partition, result)


def _run(fetch: Any) -> Iterator[Run]:
    start, size = fetch.next_fetch_offset, 0
    offsets, timestamps, values = [np.empty(0, np.int64)], list[int](), list[bytes | None]()
    while fetch._records.has_next() and size < _MOST_BYTES:
        batch = fetch._records.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException(f"Invalid CRC - {fetch._tp}")
        if _is_data(fetch, batch):
            records = list(batch)
            if batch.producer_id is not None and len(records) == batch.next_offset - batch.base_offset:
                offsets.append(np.arange(batch.base_offset, batch.next_offset))
            else:
                offsets.append(np.array([record.offset for record in records], np.int64))
            timestamps += [record.timestamp for record in records]
            values += (contents := [record.value for record in records])
            size += sum(map(len, filter(None, contents)))
        fetch.next_fetch_offset = max(start, batch.next_offset)
    numbers = np.concatenate(offsets)
    first = int(np.searchsorted(numbers, start))  # A seek can land in the middle of a batch.
    times = pl.Series(timestamps, dtype=pl.Int64).fill_null(-1).to_numpy()
    yield Run(
        start, fetch.next_fetch_offset, numbers[first:], times[first:], pl.Series(values, dtype=pl.Binary)[first:]
    )


def _is_data(fetch: Any, batch: Any) -> bool:
    """False for transaction markers and for aborted transactions."""
    if batch.producer_id is None:  # The formats before Kafka 0.11.
        return True
    fetch._consume_aborted_up_to(batch.base_offset)
    if batch.is_control_batch:
        if batch.producer_id in fetch._aborted_producers and fetch._contains_abort_marker(batch):
            fetch._aborted_producers.discard(batch.producer_id)
        return False
    return not (batch.is_transactional and batch.producer_id in fetch._aborted_producers)
