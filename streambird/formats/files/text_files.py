"""Cuts text into blocks of whole records, and goes on after any of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import xxhash

from streambird.errors import InputError
from streambird.formats.decoder import Decoder
from streambird.formats.files.blocks import STDIN, Block, Rewritten
from streambird.formats.files.byte_stream import ByteStream
from streambird.formats.files.locations import Location
from streambird.formats.rejects import ROW, Decoded
from streambird.formats.text import BOM, MAX_RECORD, cut, line_starts, screen

# A mark vouches for this many bytes before its position.
_TAIL = 1024
# Enough of a line to tell that it is over the limit, even after a byte-order mark and a carriage return are taken off.
_TOO_LONG = MAX_RECORD + 8
_SIGNATURES = {
    (b"\xff\xfe", b"\xfe\xff"): "is UTF-16 or UTF-32; save it as UTF-8",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd"): "is compressed; decompress it, or end its name with .gz or .zst",
    (b"PK\x03\x04",): "is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    (b"Obj\x01",): "is an Avro container; end its name with .avro",
    (b"PAR1\x15",): "is Parquet; end its name with .parquet",
}

# The spans of the records that take several lines, and where the whole records end. The flag says that no more comes.
Spans = list[tuple[int, int]]
Joiner = Callable[[bytes, bool], tuple[Spans, int]]


@dataclass(frozen=True, kw_only=True)
class TextBlock(Block):
    """`data` always ends with a line end. Each line is a record, but for those in `spans`."""

    data: bytes = field(repr=False)
    line_starts: np.ndarray = field(repr=False, compare=False)
    spans: Spans = field(repr=False)

    def decode(self, decoder: Decoder, received: int | None = None) -> Decoded:
        rows, values = self._raw()
        arrival = None if received is None else pl.Series(np.full(len(rows), received))
        return decoder.for_text().messages(values, rows, received=arrival, file=str(self.path))

    def records(self) -> pl.DataFrame:
        raw = self._raw()
        return raw.filter(screen(raw["value"], raw[ROW])[2])

    def payloads(self, rows: Sequence[int]) -> list[bytes]:
        if not len(rows):
            return []
        starts, numbers = self._starts()
        at = np.searchsorted(numbers, rows)
        lines = (self.data[start : end - 1] for start, end in zip(starts[at], starts[at + 1], strict=True))
        return [line.removeprefix(BOM).removesuffix(b"\r") for line in lines]

    def _raw(self) -> pl.DataFrame:
        starts, rows = self._starts()
        return pl.DataFrame({ROW: rows[:-1], "value": cut(self.data, starts)})

    def _starts(self) -> tuple[np.ndarray, np.ndarray]:
        """The position and the line at which each record starts, and then those of the block's end."""
        starts, rows = self.line_starts, np.arange(self.start, self.end + 1)
        if self.spans:
            begins, ends = np.array(self.spans).T
            outside = np.searchsorted(begins, starts, "left") == np.searchsorted(ends, starts, "right")
            starts, rows = starts[outside], rows[outside]
        return starts, rows


class Cutter:
    """Reads one text file from its start, or from a mark."""

    def __init__(self, path: Location, after: tuple[int, str] | None, growing: bool) -> None:
        self._growing = growing
        self._line = after[0] if after else 1
        self._position = int(after[1].partition(":")[0]) if after else 0
        self._tail = b""
        self.stream = ByteStream(path, growing=growing, start=max(self._position - _TAIL, 0))
        self._counted = 0
        if after:
            self._resume(after[1])
        else:
            self._check_signature()

    def blocks(self, size: int, make: Callable[..., Block] = TextBlock, join: Joiner | None = None) -> Iterator[Block]:
        """`join` finds the records of several lines, in a format that has them."""
        rest, more = b"", True
        while more:
            data, more = self._fill(rest, size)
            final = not more and not self._growing
            lines = data[: data.rfind(b"\n") + 1]
            endless = more and len(data) - len(lines) > _TOO_LONG
            unterminated = final and len(lines) < len(data)
            if unterminated:
                lines = data + b"\n"
            spans, end = join(lines, final or endless) if join else ([], len(lines))
            if unterminated:
                end = spans[-1][0] if spans and spans[-1][1] == end else data.rfind(b"\n") + 1
            if end:
                whole = lines[:end]
                self._advance(whole)
                yield make(**self._bounds(whole), spans=[span for span in spans if span[0] < end])
            rest = data[end:]
            if endless:
                if block := self._long_line(rest, make):
                    yield block
                rest = b""
            elif unterminated:
                self._advance(rest)
                yield make(**self._bounds(rest + b"\n"), spans=[(0, len(rest) + 1)], unterminated=True)

    def _fill(self, rest: bytes, size: int) -> tuple[bytes, bool]:
        """`rest` and more, and whether the file may go on. Doubling keeps a long record from being searched often."""
        chunks, wanted = [rest], max(size, len(rest) if len(rest) > 2**16 else 1)
        while wanted > 0:
            if not (chunk := self.stream.read()):
                return b"".join(chunks), False
            # What ends with a line end need not be copied again to be cut.
            taken = chunk.rfind(b"\n", 0, wanted) + 1 or wanted if wanted <= len(chunk) else len(chunk)
            self.stream.put_back(chunk[taken:])
            chunks.append(chunk[:taken])
            wanted -= len(chunk)
            if self._growing and self.stream.path == STDIN and b"\n" in chunk:
                break  # Lines that trickle in through a pipe must not wait for a block to fill.
        return b"".join(chunks), True

    def _long_line(self, start: bytes, make: Callable[..., Block]) -> Block | None:
        """Pass over a line that is too long to hold. Its start is kept, to become a reject."""
        self._advance(start)
        while not self._tail.endswith(b"\n") and (chunk := self.stream.read()):
            line, end, rest = chunk.partition(b"\n")
            self._advance(line + end)
            self.stream.put_back(rest)
        ended = self._tail.endswith(b"\n")
        if self._growing and not ended:
            return None
        return make(**self._bounds(start[:_TOO_LONG] + b"\n"), spans=[], unterminated=not ended)

    def _advance(self, data: bytes) -> None:
        self._position += len(data)
        self._tail = (self._tail + data[-_TAIL:])[-_TAIL:]

    def _bookmark(self) -> str:
        return f"{self._position}:{xxhash.xxh3_64_hexdigest(self._tail)}"

    def _bounds(self, data: bytes) -> dict[str, Any]:
        start, counted, starts = self._line, self._counted, line_starts(data)
        self._line += len(starts) - 1
        self._counted = self.stream.on_disk if self.stream.codec else self._position
        size = self._counted - counted
        return {
            "path": self.stream.path,
            "start": start,
            "end": self._line,
            "size": size,
            "bookmark": self._bookmark(),
            "data": data,
            "line_starts": starts,
        }

    def _resume(self, bookmark: str) -> None:
        self._tail = self.stream.take(min(self._position, _TAIL))
        self._counted = self.stream.on_disk if self.stream.codec else self._position
        if self.stream.incomplete and len(self._tail) < min(self._position, _TAIL):
            return
        if self._bookmark() != bookmark:
            raise Rewritten.of(self.stream.path)
        if not self._tail.endswith(b"\n"):
            # The last record was taken without its line end, so nothing else may come next.
            ending = self.stream.take(1)
            if ending == b"\r":
                ending += self.stream.take(1)
            if ending not in (b"", b"\r", b"\n", b"\r\n"):
                raise Rewritten.of(self.stream.path)
            self._advance(ending)

    def _check_signature(self) -> None:
        start = self.stream.read()
        self.stream.put_back(start)
        for signatures, complaint in _SIGNATURES.items():
            if start.startswith(signatures):
                raise InputError(f"{self.stream.path} {complaint}")
        if b"\n" not in start and b"\r" in start.rstrip():
            raise InputError(f"{self.stream.path} ends its lines with CR alone; save it with LF or CRLF")
