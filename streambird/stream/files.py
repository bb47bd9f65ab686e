"""Append-only files as a log. A file is a partition, known by its first record; a line's number is its offset."""

import asyncio
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from streambird.errors import InputError, UsageError
from streambird.formats import Block, Decoded, Decoder, Rewritten, find_files, identify, read_blocks
from streambird.formats.locations import S3
from streambird.job import periods
from streambird.store.microbatch import Span
from streambird.store.positions import Break, Position
from streambird.stream.log import MOST_RECORDS, Delivery

log = logging.getLogger(__name__)

_QUIET = 2.0  # Seconds for which a file must not change before a last line with no end is taken to be whole.


@dataclass(frozen=True)
class _Arrived:
    """A block whose events, if they have no time of their own, take the time at which it was read."""

    block: Block
    time: int

    def decode(self, decoder: Decoder) -> Decoded:
        return self.block.decode(decoder, self.time)

    def place(self, row: int) -> str:
        return self.block.place(row)

    def payloads(self, rows: Sequence[int]) -> list[bytes]:
        return self.block.payloads(rows)


@dataclass
class _File:
    stamp: tuple[int, ...]
    partition: str | None
    drained: bool = False


class FileLog:
    """With `follow`, it waits for each line's end and for new files. Without, it reads what is there."""

    def __init__(self, inputs: Sequence[str], decoder: Decoder, *, follow: bool) -> None:
        if "-" in inputs:
            raise UsageError("standard input cannot be read again after a crash: stream from a file, or use backfill")
        if any(given.startswith(S3) for given in inputs):
            raise UsageError("objects in S3 do not grow, so they cannot be streamed: use backfill")
        self.inputs, self.decoder, self.follow = inputs, decoder, follow
        self.unsettled: set[str] = set()
        self._files: dict[Path, _File] = {}
        self._positions: dict[str, Position] = {}
        self._deliveries: Iterator[Delivery] = iter(())

    async def open(self) -> None:
        if not self.follow:
            find_files(self.inputs)
        await asyncio.to_thread(self._look)
        if not self._files:
            log.warning("no file matches %s yet", " ".join(self.inputs))

    async def origins(self, known: Mapping[str, Position]) -> dict[str, Position]:
        return {
            partition: Position(1, 1) for partition in (*self.unsettled, *self._positions) if partition not in known
        }

    async def seek(self, positions: Mapping[str, Position]) -> list[Break]:
        return await asyncio.to_thread(self._seek, positions)

    async def read(self, interval: float, most: int = MOST_RECORDS) -> Delivery | None:
        if delivery := await asyncio.to_thread(next, self._deliveries, None):
            return delivery
        if all(file.drained for file in self._files.values()):
            await asyncio.sleep(interval if self.follow else 0.01)
            if self.follow:
                await asyncio.to_thread(self._look)
        self._deliveries = self._read_all()
        return None

    def owns(self, partition: str) -> bool:
        return any(file.partition == partition for file in self._files.values())

    def caught_up(self, stored: Mapping[str, Position]) -> bool:
        committed = all(name in stored and stored[name].rank >= read.rank for name, read in self._positions.items())
        return committed and not self.unsettled and all(file.drained for file in self._files.values())

    def join(self, store: str) -> None:
        """Files are read by one worker."""

    async def idle(self) -> None:
        """Files wait by themselves."""

    async def acknowledge(self, stored: Mapping[str, Position]) -> None:
        """Files keep no offsets."""

    async def close(self) -> None:
        self._deliveries = iter(())

    def _look(self) -> None:
        """Notice the files that are new or have changed."""
        before, files = self._files, {}
        for path in cast(list[Path], find_files(self.inputs, missing_ok=True)):
            try:
                stamp = _stamp(path)
                files[path] = (
                    before[path]
                    if path in before and before[path].stamp == stamp
                    else _File(stamp, self._identify(path))
                )
            except (OSError, InputError) as error:
                if path.exists():
                    raise InputError(str(error)) from None
        present = {file.partition for file in files.values() if file.partition}
        self._files, self._positions = files, {name: at for name, at in self._positions.items() if name in present}
        self.unsettled = (self.unsettled | (present - self._positions.keys())) & present

    def _identify(self, path: Path) -> str | None:
        return identify(path, growing=self.follow, columns_of=self.decoder)

    def _blocks(self, path: Path, position: Position) -> Iterator[Block]:
        after = (position.offset, position.mark) if position.mark else None
        return read_blocks(path, after=after, growing=self.follow, columns_of=self.decoder)

    def _paths(self, partition: str) -> list[Path]:
        return [path for path, file in self._files.items() if file.partition == partition]

    def _seek(self, positions: Mapping[str, Position]) -> list[Break]:
        self._look()
        self._deliveries, breaks = iter(()), []
        for partition, position in positions.items():
            if not (paths := self._paths(partition)):
                continue
            if any(self._continues(path, position) for path in paths):
                self._positions[partition] = position
                self.unsettled.discard(partition)
                for path in paths:
                    self._files[path].drained = False
            elif all(self._still_is(path, partition) for path in paths):
                message = (
                    f"{paths[0]} begins like a file that was read up to line {position.offset - 1:,}, "
                    "but goes on differently or ends sooner, so the stream can only go on from its end"
                )
                end = max(map(self._end, paths), key=lambda found: found.offset)
                breaks.append(Break(partition, message, end.offset, periods.now(), replaced=True, mark=end.mark))
            else:
                self.unsettled.add(partition)
        return breaks

    def _end(self, path: Path) -> Position:
        """After the file's last whole line."""
        end = Position(1, 1)
        for block in self._blocks(path, end):
            end = end if block.unterminated else replace(end, offset=block.end, mark=block.mark)
        return end

    def _still_is(self, path: Path, partition: str) -> bool:
        """False if the file was rotated since the last look."""
        try:
            return self._identify(path) == partition
        except InputError:
            return False

    def _continues(self, path: Path, position: Position) -> bool:
        try:
            next(self._blocks(path, position), None)
        except InputError as error:
            if path.exists() and not isinstance(error, Rewritten):
                raise
            return False
        return True

    def _read_all(self) -> Iterator[Delivery]:
        for path, file in self._files.items():
            if file.partition and not file.drained and file.partition not in self.unsettled:
                try:
                    yield from self._read(path, file.partition)
                except Rewritten:
                    self._doubt(path, file.partition)
                except InputError:
                    if path.exists():
                        raise
            file.drained = True

    def _read(self, path: Path, partition: str) -> Iterator[Delivery]:
        for block in self._blocks(path, self._positions[partition]):
            position = self._positions[partition]
            if not position.mark and not self._still_is(path, partition):
                return
            if block.unterminated and (block.decode(self.decoder).rejects.height or self._is_being_written(path)):
                log.warning(
                    "%s has no line end and looks unfinished, so it is left for later", block.place(block.start)
                )
                return
            self._positions[partition] = replace(position, offset=block.end, mark=block.mark)
            span = Span(partition, position.epoch, block.start, block.end, 0, block.mark, file=str(path))
            yield Delivery(_Arrived(block, periods.now()), [span])

    def _is_being_written(self, path: Path) -> bool:
        time.sleep(min(max(0, path.stat().st_mtime + _QUIET - time.time()), _QUIET))
        return _stamp(path) != self._files[path].stamp

    def _doubt(self, path: Path, partition: str) -> None:
        """A file does not go on from its partition's position. That is harmless if it is an older copy of another."""
        twins = [twin for twin in self._paths(partition) if twin != path and twin.exists()]
        if not twins or not self._still_is(path, partition):
            self.unsettled.add(partition)
            return
        end = self._end(path)
        if any(self._continues(twin, end) for twin in twins):
            return
        if all(self._still_is(file, partition) for file in (path, *twins)):
            raise InputError(
                f"{path} and {twins[0]} begin with the same record, so a stream cannot tell them apart: "
                "join them into one file, or use backfill"
            )
        self.unsettled.add(partition)


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
