"""Adds up any number of cells in bounded memory: combine while they fit, and else spill to reducers on disk."""

import contextlib
import errno
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import IO

import polars as pl

from streambird import pools
from streambird.errors import StreambirdError
from streambird.job import fold
from streambird.job.periods import Period
from streambird.job.table import START, Table

BUDGET = 48 * 2**20
_REDUCERS = 32
_DEEPEST = 3
_COPIED = pl.CompatLevel.oldest()  # With views, a part would be written with the bytes of all the others.


class Shuffle:
    """Cells of one key stay in one part if they fall in the same `span`, so that they can be summed further."""

    def __init__(self, table: Table, span: Period | None = None, budget: int | None = None, depth: int = 0) -> None:
        self.table, self.span, self.budget, self.depth = table, span, budget or BUDGET, depth
        self._held: list[pl.DataFrame] = []
        self._bytes = self._combined_bytes = 0
        self._file: IO[bytes] | None = None
        """It has no name, so even a run that is killed leaves nothing behind."""
        self._spilled: dict[int, list[range]] = defaultdict(list)

    def add(self, cells: pl.DataFrame) -> None:
        if cells.is_empty():
            return
        self._held.append(cells)
        self._bytes += _size(cells)
        if self._bytes > max(self.budget // 2, 2 * self._combined_bytes):
            self._combine()
            if self._bytes > self.budget // 4 and self.depth < _DEEPEST:
                self._spill()

    def parts(self) -> Iterator[pl.DataFrame]:
        """The sums, in parts that share no cell."""
        if not self._spilled:
            self._combine()
            yield from self._held
            return
        self._spill()
        sizes = {reducer: sum(map(len, places)) for reducer, places in self._spilled.items()}
        small = [self._spilled[reducer] for reducer, size in sizes.items() if size <= self.budget // 2]
        with ThreadPoolExecutor(pools.cores()) as pool:
            yield from pools.map_ahead(pool, self._reduce, small, pools.cores())
        for places in (self._spilled[reducer] for reducer, size in sizes.items() if size > self.budget // 2):
            with Shuffle(self.table, self.span, self.budget, self.depth + 1) as finer:
                for place in places:
                    finer.add(self._read(place))
                yield from finer.parts()

    def _combine(self) -> None:
        if len(self._held) > 1:
            self._held = [fold.add(self.table, pl.concat(self._held))]
        self._bytes = self._combined_bytes = sum(map(_size, self._held))

    def _spill(self) -> None:
        try:
            self._write_held()
        except OSError as error:
            limit = "raise `ulimit -f`" if error.errno == errno.EFBIG else "make room there"
            raise StreambirdError(
                f"cannot spill to a temporary file in {tempfile.tempdir or 'TMPDIR'} ({error.strerror}). "
                f"Sums that do not fit in memory go there: {limit}, or set TMPDIR to another folder"
            ) from None

    def _write_held(self) -> None:
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        for cells in self._held:
            home = cells.select(START, *(name for name in self.table.key if name in cells))
            if self.span:
                home = home.with_columns(pl.Series(START, self.span.floors(cells[START].to_numpy())))
            reducers = home.hash_rows(self.depth) // 2**32 % _REDUCERS  # Never stored, so any hash will do.
            for (reducer,), part in cells.group_by(reducers.alias("__reducer")):
                start, data = file.tell(), part.select(cells.columns).write_ipc_stream(None, compat_level=_COPIED)
                self._spilled[reducer].append(range(start, start + file.write(data.getbuffer())))
        file.flush()
        self._held, self._bytes, self._combined_bytes = [], 0, 0

    def _reduce(self, places: list[range]) -> pl.DataFrame:
        return fold.add(self.table, pl.concat(map(self._read, places)))

    def _read(self, place: range) -> pl.DataFrame:
        assert self._file
        return pl.read_ipc_stream(os.pread(self._file.fileno(), len(place), place.start))

    def __enter__(self) -> "Shuffle":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._file:
            with contextlib.suppress(OSError):  # After a failed spill it would write what is left, and fail again.
                self._file.close()


def _size(cells: pl.DataFrame) -> int:
    """Polars' estimate leaves out the 16 bytes that point to each string."""
    return int(cells.estimated_size()) + 16 * cells.height * cells.width
