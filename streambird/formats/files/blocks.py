"""A block: whole records of one file, cut by one thread and decoded by another."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from streambird.errors import InputError
from streambird.formats.decoder import Decoder
from streambird.formats.files.locations import Location
from streambird.formats.rejects import ROW, Decoded

STDIN = Path("-")


class Rewritten(InputError):
    """A file that no longer holds what was read from it, so reading cannot go on from there."""

    @classmethod
    def of(cls, path: Location) -> "Rewritten":
        return cls(f"{path} was changed or cut short after it was read; a file that is followed may only grow")


@dataclass(frozen=True, kw_only=True)
class Block(abc.ABC):
    """The lines from `start` up to `end`, or in Parquet the rows, counted from 1. A block can be pickled.

    `size` is its share of the file's bytes on disk. `read_blocks(after=(end, mark))` goes on after it. It is
    `unterminated` if it is a last record with no line end.
    """

    path: Location
    start: int
    end: int
    size: int
    bookmark: str
    unterminated: bool = False

    @abc.abstractmethod
    def decode(self, decoder: Decoder, received: int | None = None) -> Decoded:
        """Its events and rejects, with the line on which each starts as `ROW`. `received` is epoch milliseconds."""

    @abc.abstractmethod
    def records(self) -> pl.DataFrame:
        """`ROW` and `value`: each record as a message. Lines stay as they are, and rows of a table become JSON."""

    def payloads(self, rows: Sequence[int]) -> list[bytes]:
        """The records that start on these lines, as the file has them."""
        found = dict(self.records().filter(pl.col(ROW).is_in(list(rows))).iter_rows()) if len(rows) else {}
        return [found[row] for row in rows]

    def place(self, row: int) -> str:
        return f"{self.path}:{row}"


def declared_names(decoder: Decoder | None, columns: Sequence[str]) -> dict[str, str]:
    """The name under which the event reads each of these columns."""
    return (
        {} if decoder is None else {column: member.source for member, column in decoder.record.match(columns).items()}
    )
