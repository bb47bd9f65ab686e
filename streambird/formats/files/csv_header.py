"""Finds a CSV file's delimiter and header."""

import csv
import io
import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from streambird.errors import InputError
from streambird.formats.decoder import Decoder
from streambird.formats.files.byte_stream import ByteStream

MAX_HEADER_LINE = 50

_DELIMITERS = ",;\t|"
_MAX_HEAD = 2**20


@dataclass(frozen=True)
class Header:
    """`end` is the line after the header. A file is `padded` if a space follows each of the header's delimiters."""

    delimiter: str
    names: list[str]
    end: int
    padded: bool


def find_header(stream: ByteStream, usual: str, decoder: Decoder | None, growing: bool) -> Header | None:
    """The row that names the most of the event's fields, or None if the file has none yet.

    `usual` is the delimiter that the file's extension suggests. What is read is put back into the stream.
    """
    head = b""
    while head.count(b"\n") < MAX_HEADER_LINE and len(head) < _MAX_HEAD and (chunk := stream.read()):
        head += chunk
    stream.put_back(head)
    short = head.count(b"\n") < MAX_HEADER_LINE and len(head) < _MAX_HEAD
    if growing and short:
        head = head[: head.rfind(b"\n") + 1]
    lines = [line.decode("utf-8-sig", "replace") for line in itertools.islice(io.BytesIO(head), MAX_HEADER_LINE)]
    if decoder is not None:
        rows = [row for delimiter in dict.fromkeys(usual + _DELIMITERS) for row in _rows(lines, delimiter)]
        best = max(rows, key=lambda row: (len(decoder.record.match(row.names)), -row.end), default=None)
        if best and decoder.record.match(best.names):
            return best
    header = _by_shape(lines, usual)
    if header is None and not short:
        raise InputError(f"{stream.path} has no header in its first {MAX_HEADER_LINE} lines")
    # A file that has only just begun may hold no more than a title.
    if header and growing and short and decoder is not None and len(header.names) == 1:
        return None
    return header


def _by_shape(lines: list[str], usual: str) -> Header | None:
    """With no names to look for, the header is the first row that is as wide as most, and mostly filled."""
    rows = max((list(_rows(lines, delimiter)) for delimiter in usual + _DELIMITERS), key=_width)
    width = _width(rows)
    fitting = (row for row in rows if len(row.names) >= width and sum(map(bool, row.names)) > width / 2)
    return next(itertools.chain(fitting, rows), None)


def _width(rows: list[Header]) -> int:
    return statistics.median_high([len(row.names) for row in rows] or [0])


def _rows(lines: list[str], delimiter: str) -> Iterator[Header]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(names := [cell.strip() for cell in cells]):
                padded = lines[reader.line_num - 1].count(f"{delimiter} ") >= len(names) - 1 > 0
                yield Header(delimiter, names, reader.line_num + 1, padded)
    except csv.Error:
        return  # A broken row is a reject later on, and the header is above it.
