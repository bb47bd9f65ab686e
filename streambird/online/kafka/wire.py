"""Kafka's record batches as columns, with no Python for each record, and next to none for each batch."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from aiokafka.codec import snappy_decode
from aiokafka.errors import UnsupportedForMessageFormatError

from streambird.columns import views
from streambird.columns.blobs import Array
from streambird.kernels import records
from streambird.kernels.records import CODEC, END, FACTS, FLAGS, HEADER, RECORDS, START

_STREAMS, _SNAPPY = {1: "gzip", 3: "lz4", 4: "zstd"}, 2
_LIKELY_RATIO = 16  # Batches that shrank more than this are opened in several goes.
_NOTHING = pl.Series(dtype=pl.Binary)


class Opened(NamedTuple):
    """Batches, decompressed. `facts` has a row for each."""

    data: Array
    facts: Array

    def columns(self, *, keyed: bool = False) -> tuple[Array, Array, pl.Series, pl.Series]:
        """Each record's offset, timestamp, value and, if `keyed`, key. Malformed ones raise ValueError."""
        counts = self.facts[:, RECORDS]
        if (counts > self.facts[:, END] - self.facts[:, START]).any():
            raise ValueError("a batch cannot hold its number of records")
        numbers = np.empty((counts.sum(), 2), np.int64)

        def column(of_keys: bool) -> pl.Series:
            found, present = views.blank(len(numbers)), np.empty(len(numbers), np.uint8)
            if not records.kafka(self.data, self.facts, len(self.facts), of_keys, numbers, found, present):
                raise ValueError("the records do not fill their batch")
            return views.to_column(found, self.data, present)

        return numbers[:, 0], numbers[:, 1], column(of_keys=False), column(of_keys=True) if keyed else _NOTHING


def batches(data: memoryview) -> Array:
    """A row of facts for each whole batch. One that is damaged raises ValueError."""
    facts = np.empty((len(data) // HEADER, FACTS), np.int64)
    count = records.batches(np.frombuffer(data, np.uint8), len(data), _checksum_table(), facts)
    if count == records.OLD_FORMAT:
        raise UnsupportedForMessageFormatError("a batch is in a format from before Kafka 0.11")
    if count == records.DAMAGED:
        raise ValueError("a batch does not match its checksum")
    return facts[:count].copy()


def open_some(data: memoryview, facts: Array, most: int) -> Opened:
    """The first of these batches: at least one, and of each codec about as many as decompress to `most` bytes."""
    facts, count = facts.copy(), len(facts)
    for row in np.flatnonzero((facts[:, RECORDS] == 0) & (facts[:, END] > facts[:, START])).tolist():
        if not (codec := facts[row, FLAGS] & CODEC) or len(_inflate(codec, _bodies(data, facts[row : row + 1]), 1)):
            raise ValueError("a batch that claims no records holds some")
    facts[facts[:, RECORDS] == 0, START : END + 1] = 0
    codecs = np.where(facts[:, RECORDS] > 0, facts[:, FLAGS] & CODEC, 0)
    parts = [np.frombuffer(data, np.uint8, facts[codecs == 0, END].max(initial=0))]  # These are read where they lie.
    for number in set(codecs.tolist()) - {0}:
        rows = np.flatnonzero(codecs == number)
        part, edges = _open(number, data, facts[rows], most)
        edges += sum(map(len, parts))
        rows, later = np.split(rows, [len(edges) - 1])
        facts[rows, START], facts[rows, END] = edges[:-1], edges[1:]
        count = later.min(initial=count)
        parts.append(part)
    parts = [part for part in parts if len(part)] or parts
    return Opened(parts[0] if len(parts) == 1 else np.concatenate(parts), facts[:count])


def _open(number: int, data: memoryview, facts: Array, most: int) -> tuple[Array, Array]:
    """The first batches of one codec, decompressed end to end; and their edges."""
    bodies = _bodies(data, facts)
    room, edges = min(most, _LIKELY_RATIO * sum(map(len, bodies))), np.zeros(len(bodies) + 1, np.int64)
    while True:
        opened = _inflate(number, bodies, room)
        count, ended = records.whole_batches(opened, len(opened), facts, len(facts), edges), len(opened) < room
        if ended and (count, edges[count]) != (len(facts), len(opened)):
            raise ValueError("the records do not fill their batch")
        if count:
            last = slice(edges[count - 1], edges[count])
            # The edges come from the headers' counts. Where no end of the stream confirms them, the last batch must.
            if not ended and not np.array_equal(
                opened[last], _inflate(number, bodies[count - 1 : count], last.stop - last.start + 1)
            ):
                raise ValueError("the records do not fill their batch")
            opened.resize(edges[count], refcheck=False)
            return opened, edges[: count + 1]
        room = 4 * room + 1


def _bodies(data: memoryview, facts: Array) -> list[memoryview]:
    return [data[start:end] for start, end in facts[:, START : END + 1].tolist()]


def _inflate(number: int, bodies: list[memoryview], room: int) -> Array:
    """Decompress the bodies end to end, until they have filled `room` bytes."""
    try:
        return _unsnap(bodies, room) if number == _SNAPPY else _decompress(number, bodies, room)
    except OSError as error:
        raise ValueError(f"a batch cannot be decompressed: {error}") from None


def _decompress(number: int, bodies: list[memoryview], room: int) -> Array:
    """Frames that follow one another are one stream, so Arrow opens them all in one call, without the GIL."""
    if number not in _STREAMS:
        raise UnsupportedForMessageFormatError(f"a batch has the unknown codec {number}")
    opened = np.empty(room, np.uint8)
    with pa.CompressedInputStream(pa.BufferReader(b"".join(bodies)), _STREAMS[number]) as stream:
        opened.resize(stream.readinto(opened), refcheck=False)
    return opened


def _unsnap(bodies: list[memoryview], room: int) -> Array:
    opened = []
    for body in bodies:
        try:
            opened.append(np.frombuffer(snappy_decode(body), np.uint8))
        except Exception as error:  # Of aiokafka's framing, or of the library under it.
            raise OSError(error) from None
        if (room := room - len(opened[-1])) <= 0:
            break
    return np.concatenate(opened)


@cache
def _checksum_table() -> Array:
    rows = [np.arange(256)]
    for _ in range(64):
        rows.append(rows[-1] >> 1 ^ (rows[-1] & 1) * 0x82F63B78)
    return np.array(rows[8::8])
