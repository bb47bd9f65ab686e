"""The records in Kafka's batches as columns, with no Python for each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streambird.algebra.blobs import Array
from streambird.formats import views
from streambird.kernels import records

_NOTHING = pl.Series(dtype=pl.Binary)


class Batch(NamedTuple):
    data: bytes | memoryview
    """Decompressed."""
    records: int
    offset: int
    timestamp: int
    has_own_timestamps: bool
    """False if the broker gave all its records one."""


def columns(batches: Sequence[Batch], *, keyed: bool = False) -> tuple[Array, Array, pl.Series, pl.Series]:
    """Each record's offset, timestamp, value and, if `keyed`, key. Malformed ones raise ValueError."""
    facts = np.array([(len(batch.data), *batch[1:]) for batch in batches], np.int64).reshape(-1, 5)
    if ((facts[:, 1] < 0) | (facts[:, 1] > facts[:, 0])).any():
        raise ValueError("a batch cannot hold its number of records")
    data, count = np.frombuffer(b"".join(batch.data for batch in batches), np.uint8), facts[:, 1].sum()
    numbers = np.empty((count, 2), np.int64)

    def column(of_keys: bool) -> pl.Series:
        found, present = views.blank(count), np.empty(count, np.uint8)
        if not records.kafka(data, facts, len(facts), of_keys, numbers, found, present):
            raise ValueError("the records do not fill their batch")
        return views.to_column(found, data, present)

    return numbers[:, 0], numbers[:, 1], column(of_keys=False), column(of_keys=True) if keyed else _NOTHING
