"""This module reads a file that is one JSON array. It only finds the items, and each is then decoded as a message."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import xxhash

from streambird.errors import InputError
from streambird.formats.files.blocks import Block, Rewritten
from streambird.formats.files.byte_stream import ByteStream
from streambird.formats.files.text_files import TextBlock
from streambird.formats.text import MAX_RECORD, line_starts

BOOKMARK = "array:"

_OPENING = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[(?=\s*[{\]])")
_UNDECIDED = re.compile(rb"(?:\xef\xbb\xbf)?\s*\[?\s*")
_STRUCTURAL = np.isin(np.arange(256), list(b'"[]{},'))
_DEPTH_CHANGE = np.isin(np.arange(256), list(b"[{")).astype(np.int8) - np.isin(np.arange(256), list(b"]}"))


@dataclass(frozen=True, kw_only=True)
class ArrayBlock(TextBlock):
    """A block of an array's items. Each line of `data` is one item, and `start` and `end` count items."""

    def records(self) -> pl.DataFrame:
        items = super().records()
        return items.with_columns(value=pl.Series([item.strip() for item in items["value"]], dtype=pl.Binary))

    def place(self, row: int) -> str:
        return f"{self.path}, item {row}"


def opens_array(stream: ByteStream) -> bool:
    """Tell whether the stream starts with an array of objects. If it does, the opening `[` is consumed."""
    head = b""
    while _UNDECIDED.fullmatch(head) and len(head) < 2**16 and (chunk := stream.read()):
        head += chunk
    found = _OPENING.match(head)
    stream.put_back(head[found.end() :] if found else head)
    return bool(found)


def array_blocks(stream: ByteStream, after: tuple[int, str] | None, growing: bool, size: int) -> Iterator[Block]:
    """Cut a JSON array into blocks of about `size` bytes.

    A bookmark is a hash of all items so far, so reading can resume in an array that was rewritten with more items.
    """
    digest, row, counted, first = xxhash.xxh3_64(), 1, 0, after[0] if after else 1
    for data, ends in _items(stream, growing, size):
        known = min(max(first - row, 0), len(ends))
        begin = ends[known - 1] + 1 if known else 0
        lines = _as_lines(data, ends)
        digest.update(lines[:begin].translate(None, b" \t"))
        row += known
        if known and after and row == first and BOOKMARK + digest.hexdigest() != after[1]:
            raise Rewritten.of(stream.path)
        if count := len(ends) - known:
            digest.update(lines[begin:].translate(None, b" \t"))
            bookmark, share = BOOKMARK + digest.hexdigest(), stream.on_disk - counted
            text: dict[str, Any] = {"data": lines[begin:], "line_starts": line_starts(lines[begin:]), "multiline": []}
            yield ArrayBlock(path=stream.path, start=row, end=row + count, size=share, bookmark=bookmark, **text)
            row, counted = row + count, stream.on_disk
    if row < first and not growing:
        raise Rewritten.of(stream.path)


def _items(stream: ByteStream, growing: bool, size: int) -> Iterator[tuple[bytes, list[int]]]:
    """Yield runs of whole items, each with the positions of the `,` or `]` that follow its items."""
    rest, closed = b"", False
    while not closed:
        if len(rest) > MAX_RECORD:
            raise InputError(f"{stream.path} has an item over 16 MiB, or a quote or bracket that is never closed")
        if not (more := _read(stream, max(size, len(rest)))):
            if growing:
                return
            raise InputError(
                f"{stream.path} is not a whole JSON array: it is cut short, or has a stray quote or bracket"
            )
        data = rest + more
        ends, closed = _ends(data)
        rest = data[ends[-1] + 1 :] if ends else data
        if closed and not data[ends[-2] + 1 if len(ends) > 1 else 0 : ends[-1]].strip():
            ends.pop()  # The array is empty, or has a trailing comma.
        if ends:
            yield data[: ends[-1] + 1], ends
    if any(chunk.strip() for chunk in chain([rest], iter(stream.read, b""))):
        raise InputError(f"{stream.path} goes on after its JSON array; write one array, or one object in each line")


def _read(stream: ByteStream, size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (chunk := stream.read()):
        data += chunk
    stream.put_back(bytes(data[size:]))
    return bytes(data[:size])


def _ends(data: bytes) -> tuple[list[int], bool]:
    """Return the positions at which the items in `data` end, and whether the last of them closes the array.

    `data` must begin at the start of an item.
    """
    codes = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    at = np.flatnonzero(_STRUCTURAL[codes])
    at = at[~np.logical_xor.accumulate(codes[at] == ord('"'))]
    depth = _DEPTH_CHANGE[codes[at]].cumsum(dtype=np.int32)
    ends = at[(depth == 0) & (codes[at] == ord(","))]
    if len(closings := at[depth < 0]):
        return [*ends[ends < closings[0]].tolist(), int(closings[0])], True
    return ends.tolist(), False


def _as_lines(data: bytes, ends: list[int]) -> bytes:
    """Put each item on a line of its own.

    Line ends inside an item become tabs. That keeps its meaning, since JSON allows both between tokens and neither
    inside a string.
    """
    codes = np.frombuffer(data.translate(bytes.maketrans(b"\r\n", b"\t\t")), np.uint8).copy()
    codes[ends] = ord("\n")
    return codes.tobytes()
