"""This module reads a file's bytes a chunk at a time, and decompresses them if the file's name says so."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import cast

import pyarrow as pa

from streambird.errors import InputError
from streambird.formats.files.blocks import STDIN
from streambird.formats.files.locations import Location

CODECS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}

_CHUNK_BYTES = 2**18


class ByteStream:
    """A reader of one file's decompressed bytes, which begins at the position `start` in those bytes.

    `on_disk` counts the bytes of the file itself that reading has passed. A `growing` file is one that may still be
    written to. If it is compressed and ends in mid-stream, that is no error: reading stops and sets `incomplete`.
    """

    def __init__(self, path: Location, *, growing: bool, start: int = 0) -> None:
        self.path = path
        self.on_disk = 0
        self.incomplete = False
        self.codec = CODECS.get(path.suffix.lower())
        self._growing = growing
        self._pending = b""
        self._chunks = self._read(start)

    def read(self) -> bytes:
        """Return the next chunk, which is empty only at the end of the file."""
        chunk, self._pending = self._pending, b""
        return chunk or next(self._chunks, b"")

    def take(self, count: int) -> bytes:
        """Return the next `count` bytes, or as many as are left."""
        data = b""
        while len(data) < count and (chunk := self.read()):
            data += chunk
        self.put_back(data[count:])
        return data[:count]

    def put_back(self, data: bytes) -> None:
        """Make `data` the next bytes to be read."""
        self._pending = data + self._pending

    def _read(self, start: int) -> Iterator[bytes]:
        try:
            with contextlib.nullcontext(sys.stdin.buffer) if self.path == STDIN else self.path.open("rb") as opened:
                file = cast(io.BufferedReader, opened)
                yield from self._plain(file, start) if self.codec is None else self._decompressed(file, start)
        except OSError as error:
            if error.strerror:
                raise InputError(f"{self.path} cannot be read: {error.strerror}") from error
            raise InputError(f"{self.path} is not a whole {self.codec} file: {error}") from error

    def _plain(self, file: io.BufferedReader, start: int) -> Iterator[bytes]:
        if start:
            self.on_disk = file.seek(start)
        while chunk := file.read1(_CHUNK_BYTES):
            self.on_disk += len(chunk)
            yield chunk

    def _decompressed(self, file: io.BufferedReader, start: int) -> Iterator[bytes]:
        self.incomplete = self._growing and not file.peek(1)
        source = _CompressedSource(file)
        try:
            with pa.CompressedInputStream(source, self.codec) as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    self.on_disk = file.tell()
                    if start < len(chunk):
                        yield chunk[start:]
                    start = max(start - len(chunk), 0)
        except OSError:
            if not (self._growing and source.exhausted):
                raise
            self.incomplete = True


class _CompressedSource(io.BufferedIOBase):
    """A file that remembers whether its last read found nothing, which tells a cut stream from a corrupt one.

    Arrow raises a plain OSError for both. But it asks for more bytes only when it has accepted all earlier ones, so an
    error that follows an empty read means that the stream is sound as far as it goes.
    """

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self.exhausted = False

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        data = self._file.read(size)
        self.exhausted = not data
        return data
