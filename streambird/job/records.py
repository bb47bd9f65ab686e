"""Raw records from any origin, and the report on one that was rejected."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import polars as pl

from streambird.formats import ROW, Decoded, Decoder

LONGEST_PAYLOAD = 16_384


class Records(Protocol):
    """A block of a file, messages from Kafka, or objects in memory, numbered in rising order by ROW."""

    def decode(self, decoder: Decoder, /) -> Decoded: ...

    def place(self, row: int, /) -> str: ...

    def payloads(self, rows: Sequence[int], /) -> list[bytes]: ...


class Reject(NamedTuple):
    """A record that adds to no table."""

    source: str
    place: str
    kind: str
    reason: str
    payload: bytes


def describe_rejects(source: str, records: Records, rejects: pl.DataFrame) -> list[Reject]:
    payloads = records.payloads(rejects[ROW].to_list())
    return [
        Reject(source, records.place(row), kind, reason, payload[:LONGEST_PAYLOAD])
        for (row, kind, reason), payload in zip(rejects.iter_rows(), payloads, strict=True)
    ]
