"""Shares the input out among tasks: a large file in several pieces, and small files together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl
import xxhash

from streambird.batch.engines.mapreduce import File
from streambird.errors import InputError
from streambird.formats import ROW, Block, Decoded, Decoder, read_blocks, size_of
from streambird.formats.files import json_arrays
from streambird.formats.files.byte_stream import CODECS
from streambird.formats.files.locations import Location
from streambird.job.job import Job
from streambird.job.records import Records

_BLOCK = 8 * 2**20
_MOST_FILES = 128  # In one task.
_SAMPLE = 4096  # Bytes from each end of a file.


@dataclass
class Split:
    """The records of a file that come after a block's `(end, mark)`, and start before the line or row `end`."""

    file: File
    size: int
    after: tuple[int, str] | None = None
    end: int | None = None
    file_size: int | None = None
    """If it is a piece."""
    fingerprint: int | None = None
    """What the driver saw in the file. It is taken when the driver makes the split, and each piece inherits it."""

    def __post_init__(self) -> None:
        if self.fingerprint is None:
            self.fingerprint = _fingerprint(self.file.path, self._drivers_size)

    @property
    def _drivers_size(self) -> int:
        return self.size if self.file_size is None else self.file_size

    def check(self) -> None:
        """The same path may name another file here: a stale copy, or this process's own /dev/stdin."""
        if (size := size_of(self.file.path)) < self._drivers_size:
            raise InputError(
                f"an executor finds only {size:,} bytes at {self.file.path}, fewer than the driver: "
                "all must see the same file there"
            )
        if _fingerprint(self.file.path, self._drivers_size) != self.fingerprint:
            raise InputError(
                f"an executor finds other content at {self.file.path} than the driver did: "
                "all must see the same file there, and it may only grow while they read it"
            )

    def blocks(self, job: Job) -> Iterator[Records]:
        self.check()
        decoder = job.sources[self.file.source].decoder
        for block in read_blocks(self.file.path, after=self.after, columns_of=decoder):
            yield block if self.end is None or block.end <= self.end else _Before(block, self.end)
            if self.end is not None and block.end >= self.end:
                return


def _fingerprint(path: Location, size: int) -> int:
    """A hash of both ends of a file's first `size` bytes, which stays the same if the file grows.

    It is 0 for an object in S3, whose name means the same object on every machine.
    """
    if not (isinstance(path, Path) and path.is_file()):
        return 0
    try:
        with path.open("rb") as file:
            head = file.read(min(size, _SAMPLE))
            file.seek(size - len(head))
            return xxhash.xxh3_64_intdigest(head + file.read(len(head)))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def divisible(whole: Split, size: int) -> bool:
    """To go on in a compressed file is to read it again from its start."""
    return whole.size > size and whole.file.path.suffix.lower() not in CODECS


def divide(job: Job, whole: Split, size: int) -> list[Split]:
    """Pieces of about `size` bytes. Only a pass from the start can find the line numbers, and the quotes of a CSV."""
    whole.check()
    file, splits, after, taken = whole.file, [], None, 0
    piece = partial(replace, whole, file_size=whole.size)
    for block in read_blocks(file.path, columns_of=job.sources[file.source].decoder, size=min(size, _BLOCK)):
        if block.bookmark.startswith(json_arrays.BOOKMARK):
            return [whole]
        taken += block.size
        if taken >= size and not block.unterminated:
            splits.append(piece(size=taken, after=after, end=block.end))
            after, taken = (block.end, block.bookmark), 0
    return [*splits, piece(size=taken, after=after)] if taken or not splits else splits


def share(splits: Iterable[Split], size: int) -> list[list[Split]]:
    tasks: list[list[Split]] = []
    for split in splits:
        if not tasks or len(tasks[-1]) == _MOST_FILES or split.size + sum(one.size for one in tasks[-1]) > size:
            tasks.append([])
        tasks[-1].append(split)
    return tasks


@dataclass(frozen=True)
class _Before:
    """A block without the records that belong to the next split."""

    block: Block
    end: int

    def decode(self, decoder: Decoder) -> Decoded:
        decoded, ours = self.block.decode(decoder), pl.col(ROW) < self.end
        return Decoded(decoded.events.filter(ours), decoded.rejects.filter(ours))

    def place(self, row: int) -> str:
        return self.block.place(row)

    def payloads(self, rows: Sequence[int]) -> list[bytes]:
        return self.block.payloads(rows)
