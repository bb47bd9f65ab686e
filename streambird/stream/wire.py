"""The records in Kafka's batches as columns, with no Python for each.

A record is a row of zigzag varints and bytes: its length, one byte of attributes, its timestamp and offset counted from
the batch's, its key's length and key, its value's length and value, and its headers. A length of -1 stands for null.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from streambird.algebra import blobs
from streambird.algebra.blobs import Array

_SCHEMA = b'{"type": "record", "name": "r", "fields": [{"name": "r", "type": "bytes"}]}'
_SYNC = bytes(16)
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
    """Each record's offset, timestamp, value and, if `keyed`, key. Malformed ones raise ValueError or IndexError."""
    counts, offsets, timestamps, own = np.array([batch[1:] for batch in batches], np.int64).reshape(-1, 4).T
    if not counts.any():
        return offsets[:0], timestamps[:0], _NOTHING, _NOTHING
    data, starts, ends = _find_records(batches, int(counts.sum()))
    array = np.frombuffer(data, np.uint8)
    later, at = _varints(array, starts + 1)
    further, at = _varints(array, at)
    key_sizes, key_starts = _varints(array, at)
    sizes, at = _varints(array, key_ends := key_starts + np.maximum(key_sizes, 0))
    if ((value_ends := at + np.maximum(sizes, 0)) > ends).any():
        raise ValueError("a value is longer than its record")
    values = blobs.nullify(blobs.ranges(data, at, value_ends), sizes < 0)
    keys = blobs.nullify(blobs.ranges(data, key_starts, key_ends), key_sizes < 0) if keyed else _NOTHING
    return offsets.repeat(counts) + further, timestamps.repeat(counts) + later * own.repeat(counts), values, keys


def _find_records(batches: Sequence[Batch], count: int) -> tuple[bytes, Array, Array]:
    """The batches joined, and where each record's content starts and ends.

    Only a record's length says where the next one starts, which NumPy cannot follow. But Avro frames bytes in just the
    same way, so with a header before them, Polars' Avro reader does it.
    """
    size = sum(len(batch.data) for batch in batches)
    header = b"Obj\x01\x02\x16avro.schema%b%b\x00%b%b%b" % (
        _varint(len(_SCHEMA)),
        _SCHEMA,
        _SYNC,
        _varint(count),
        _varint(size),
    )
    data = b"".join([header, *(batch.data for batch in batches), _SYNC])
    try:
        lengths = blobs.lengths(pl.read_avro(io.BytesIO(data)).to_series())
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        raise ValueError("a record is longer than its batch") from None
    ends = np.cumsum(lengths + 1 + sum(lengths >> bits > 0 for bits in (6, 13, 20, 27))) + len(header)
    if ends[-1] != len(header) + size:
        raise ValueError("the records do not fill their batch")
    return data, ends - lengths, ends


def _varint(number: int) -> bytes:
    digits = [number << 1 >> shift & 127 for shift in range(0, number.bit_length() + 1, 7)]
    return bytes([*(digit | 128 for digit in digits[:-1]), digits[-1]])


def _varints(array: Array, at: Array) -> tuple[Array, Array]:
    """The number at each position, and the position after it."""
    digits = array[at]
    zigzags, at = (digits & 127).astype(np.uint64), at + 1
    for shift in range(7, 70, 7):
        if not (more := digits >= 128).any():
            break
        digits = array[at] * more
        zigzags |= (digits & 127).astype(np.uint64) << shift
        at += more
    return (zigzags >> 1 ^ -(zigzags & 1)).view(np.int64), at
