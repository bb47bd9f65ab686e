"""Takes whole record batches from aiokafka's fetcher. This is the only file that uses its private parts.

`getmany()` builds a Python object for each message, which costs several times what all the rest of the daemon does.
So the iterator that it drains is replaced by one that gives a few `Run`s for each fetch. The group, the connections,
the fetching and the positions all stay aiokafka's.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import polars as pl
from aiokafka.errors import CorruptRecordException

from streambird.algebra.blobs import Array

_MOST_BYTES = 16 * 2**20  # Of one partition's fetch, once decompressed. The rest is fetched again.
_RUN_RECORDS = 4096


class Run(NamedTuple):
    """Consecutive records of one partition. Transaction markers and compaction leave gaps among the offsets."""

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
            fetch._records_iterator = _runs(fetch)
        super().__setitem__(partition, result)


def _runs(fetch: Any) -> Iterator[Run]:
    """Runs are short, so that their Python objects are made and freed while they are in the processor's cache."""
    start, size = fetch.next_fetch_offset, 0
    while fetch._records.has_next() and size < _MOST_BYTES:
        run = _run(fetch, start)
        start, size = run.end, size + int(run.values.estimated_size())
        yield run


def _run(fetch: Any, start: int) -> Run:
    offsets, timestamps, values = list[int](), list[int](), list[bytes | None]()
    while fetch._records.has_next() and len(values) < _RUN_RECORDS:
        batch = fetch._records.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException(f"Invalid CRC - {fetch._tp}")
        if _is_data(fetch, batch):
            for record in batch:  # Keeping the records themselves would keep the garbage collector busy.
                offsets.append(record.offset)
                timestamps.append(record.timestamp or -1)
                values.append(record.value)
        fetch.next_fetch_offset = max(start, batch.next_offset)
    first = bisect_left(offsets, start)  # A seek can land in the middle of a batch.
    numbers, times = (pl.Series(column, dtype=pl.Int64).to_numpy()[first:] for column in (offsets, timestamps))
    return Run(start, fetch.next_fetch_offset, numbers, times, pl.Series(values, dtype=pl.Binary)[first:])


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
