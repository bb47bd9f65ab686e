"""What a file holds: how it begins, where it ends, and whether it goes on from a position."""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import xxhash

from streambird.errors import InputError
from streambird.formats import Block, Decoder, Rewritten, identify, read_blocks
from streambird.formats.files.avro_files import AvroBlock
from streambird.formats.files.byte_stream import ByteStream
from streambird.formats.files.json_arrays import ArrayBlock
from streambird.formats.files.text_files import Cutter, TextBlock
from streambird.formats.rejects import ROW
from streambird.job import periods
from streambird.protocol.streaming.positions import Position

SHORT_HEAD, LONG_HEAD = 64, 4096
"""The lines in a head. Only files that share all of a short head get long ones."""

LINE = 4
"""The characters that a head has for each line."""

START = Position(1, 1)

_FINGERPRINT_BYTES = 2**20


class Bookmark(NamedTuple):
    """What a file's position keeps in its `mark`."""

    block: str
    """The last block's own mark. In lines of text it is the byte position, and a hash of the bytes just before it."""

    checksum: int | None = None
    """The CRC-32 of all the bytes before the position, if the file is lines of text and that is known."""

    more: bool = False
    """Whether the file was seen to go on."""

    @classmethod
    def of(cls, position: Position) -> "Bookmark | None":
        if not position.bookmark:
            return None
        block, checksum, more, *_ = *position.bookmark.split(" "), "", ""
        return cls(block, int(checksum, 16) if checksum else None, bool(more))

    @property
    def byte(self) -> int:
        """The byte position in lines of text or in Avro. The marks of other formats have none, and give 0."""
        byte, colon, _ = self.block.partition(":")
        return int(byte) if colon and byte.isdigit() else 0

    @property
    def can_grow(self) -> bool:
        """False for Parquet, which is written once, and whose mark is only a hash."""
        return ":" in self.block

    def __str__(self) -> str:
        return f"{self.block} {'' if self.checksum is None else f'{self.checksum:x}'} {'+' * self.more}".rstrip()


def shared_lines(one: str, other: str) -> int:
    """How many lines two heads begin with in common."""
    size = min(len(one), len(other))
    return next((at for at in range(0, size, LINE) if one[at : at + LINE] != other[at : at + LINE]), size) // LINE


def agree(one: str, other: str) -> bool:
    """Whether one head is the beginning of the other."""
    return one.startswith(other) or other.startswith(one)


def is_lines(block: Block) -> bool:
    return isinstance(block, TextBlock) and not isinstance(block, ArrayBlock)


def mark_after(block: Block, position: Position) -> Bookmark:
    """The mark after a block that goes on from this position."""
    before = Bookmark.of(position) or Bookmark("", 0)
    bookmark = Bookmark(block.bookmark)
    if not is_lines(block) or before.checksum is None:
        return bookmark
    assert isinstance(block, TextBlock) and isinstance(block.path, Path)
    if len(block.data) == bookmark.byte - before.byte and not block.unterminated:
        return bookmark._replace(checksum=zlib.crc32(block.data, before.checksum))
    return bookmark._replace(checksum=_checksum(block.path, before.byte, bookmark.byte, before.checksum))


def still_follows(path: Path, position: Position) -> bool:
    """Whether a file of lines still has the bytes just before this position."""
    try:
        Cutter(path, (position.offset, bookmark.block) if (bookmark := Bookmark.of(position)) else None, growing=True)
    except Rewritten:
        return False
    return True


def goes_on(path: Path, byte: int) -> bool:
    """Whether a file has more than white space after this byte position."""
    return bool(ByteStream(path, growing=True, start=byte).read().strip())


def fingerprint(path: Path) -> str:
    """A hash of a file's first megabyte, which renaming and compressing leave alone."""
    return xxhash.xxh3_64_hexdigest(ByteStream(path, growing=True).take(_FINGERPRINT_BYTES))


class Contents:
    """Reads the files of one source."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder

    def blocks(self, path: Path, position: Position, *, growing: bool = True) -> Iterator[Block]:
        after = (position.offset, bookmark.block) if (bookmark := Bookmark.of(position)) else None
        return read_blocks(path, after=after, growing=growing, columns_of=self.decoder)

    def family(self, path: Path, *, growing: bool = True) -> str | None:
        """A hash of the first record, or None if there is none yet. Files with the same one are a family."""
        return identify(path, growing=growing, columns_of=self.decoder)

    def head(self, path: Path, depth: int) -> str:
        """A hash of each of the first `depth` whole lines or records. A Parquet file's footer stands for them."""
        lines: list[bytes] = []
        for block in read_blocks(path, growing=True, columns_of=self.decoder, size=2**8 * depth):
            if isinstance(block, TextBlock):
                data = block.data if is_lines(block) else block.data.translate(None, b" \t")
                lines += data.split(b"\n", depth)[:-1]
            elif isinstance(block, AvroBlock):
                lines += replace(block, wanted=None, names={}).records()["value"].head(depth).to_list()
            else:
                lines, depth = [block.bookmark.encode()], 1
            if len(lines) >= depth:
                break
        return base64.b64encode(b"".join(xxhash.xxh3_64_digest(line)[:3] for line in lines[:depth])).decode()

    def end(self, path: Path) -> Position:
        """The position after the last whole line."""
        end = START
        for block in self.blocks(path, end):
            end = Position(block.end, 1, bookmark=str(mark_after(block, end)))
        return end

    def continues(self, path: Path, position: Position, *, thoroughly: bool = True) -> bool:
        """Whether a file begins with what was read up to a position. It checks all the bytes, or else the last ones."""
        if (bookmark := Bookmark.of(position)) is None:
            return True
        try:
            following = next(self.blocks(path, position), None)
        except Rewritten:
            return False
        if bookmark.checksum is not None and thoroughly:
            return _checksum(path, 0, bookmark.byte, 0) == bookmark.checksum
        # A compressed file or an array that is being written raises nothing if it ends before the position.
        if following is None and bookmark.byte:
            return bool(ByteStream(path, growing=True, start=bookmark.byte - 1).read())
        return following is not None or self.end(path).offset >= position.offset

    def is_beginning(self, path: Path, of: Path) -> bool:
        """Whether all the whole lines of one file are the first lines of another."""
        return self.continues(of, self.end(path))

    def is_whole(self, path: Path) -> bool:
        """False for a compressed file, an array or a table that is cut short."""
        try:
            for _ in self.blocks(path, START, growing=False):
                pass
        except InputError:
            return False
        return True

    def begins_with_event(self, path: Path) -> bool:
        for block in read_blocks(path, growing=True, columns_of=self.decoder, size=2**12):
            if (rows := block.records()[ROW]).len():
                return self.has_event(path, range(rows[0], rows[0] + 1))
        return False

    def has_event(self, path: Path, lines: range) -> bool:
        """Whether any of these lines is an event, as most banners are not."""
        for block in read_blocks(path, growing=True, columns_of=self.decoder, size=2**16):
            if block.start >= lines.stop:
                break
            if block.decode(self.decoder, periods.now()).events[ROW].is_between(lines.start, lines.stop - 1).any():
                return True
        return False


def _checksum(path: Path, start: int, end: int, checksum: int) -> int | None:
    """Carry a CRC-32 on over a range of the file's bytes. It is None if the file ends sooner."""
    stream, left = ByteStream(path, growing=True, start=start), end - start
    while left and (chunk := stream.read()[:left]):
        checksum, left = zlib.crc32(chunk, checksum), left - len(chunk)
    return None if left else checksum
