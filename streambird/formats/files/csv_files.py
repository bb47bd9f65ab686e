"""CSV and TSV. Arrow reads the cells, but knows no line numbers, so the records' bounds are found here first."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streambird.formats.decoder import Decoder
from streambird.formats.files.blocks import Block, declared_names
from streambird.formats.files.byte_stream import ByteStream
from streambird.formats.files.csv_header import Header, find_header
from streambird.formats.files.locations import Location
from streambird.formats.files.text_files import Cutter, Spans, TextBlock
from streambird.formats.rejects import ROW, Decoded, Faults, shown
from streambird.formats.schema.to_json import to_json
from streambird.formats.text import MAX_RECORD, cut, line_starts, matches, screen, to_text, without

DELIMITERS = {".csv": ",", ".tsv": "\t"}


@dataclass(frozen=True, kw_only=True)
class CsvBlock(TextBlock):
    """`names` has the event's own spelling of the header's names."""

    header: Header
    names: dict[str, str]

    def decode(self, decoder: Decoder, received: int | None = None) -> Decoded:
        decoder.require(self.header.names, str(self.path))
        raw, cells, faults = self._cells(list(declared_names(decoder, self.header.names)))
        return decoder.table(cells, raw[ROW], faults, received)

    def records(self) -> pl.DataFrame:
        raw, cells, faults = self._cells([name for name in dict.fromkeys(self.header.names) if name])
        # A broken row is sent as it is, so that it is a reject there too.
        broken = pl.col(ROW).is_in(faults.separate(raw).rejects[ROW].implode())
        return raw.with_columns(pl.when(broken).then("value").otherwise(to_json(cells, self.names).cast(pl.Binary)))

    def _cells(self, names: list[str]) -> tuple[pl.DataFrame, pl.DataFrame, Faults]:
        """The records that are not empty, and these columns of them as text. A broken record's cells are null."""
        delimiter = re.escape(self.header.delimiter)
        raw = self._raw().filter(pl.col(ROW) >= self.header.end)
        empty = matches(raw["value"], rf'^(?:""|[\s{delimiter}])*$')
        values, rows, _, faults = screen(without(raw["value"], empty), raw[ROW])
        raw = raw.filter(~empty)
        text = to_text(values, faults)
        broken = ~text.str.contains(f"^{_cell(delimiter)}(?:{delimiter}{_cell(delimiter)})*$")
        faults.add_where(broken, "decode", text, lambda row: f"{shown(row)} has a stray quote or carriage return")
        sound = np.flatnonzero(~broken.fill_null(True))
        cells, counts = _read(text.gather(sound), self.header, names)
        for at, count in counts.items():
            reason = f"{shown(text[int(sound[at])])} has {count} cells, and the header has {len(self.header.names)}"
            faults.add(int(sound[at]), "decode", reason)
        if cells.height < len(rows):
            sources = np.full(len(rows), -1)
            sources[np.delete(sound, list(counts))] = np.arange(cells.height)
            cells = cells.select(pl.all().gather(pl.Series(pa.array(sources, mask=sources < 0))))
        return raw, cells, faults


def csv_blocks(
    path: Location, usual: str, after: tuple[int, str] | None, growing: bool, decoder: Decoder | None, size: int
) -> Iterator[Block]:
    cutter = Cutter(path, after, growing)
    header = find_header(ByteStream(path, growing=growing) if after else cutter.stream, usual, decoder, growing)
    if header is not None:
        if decoder is not None:
            decoder.require(header.names, str(path))
        make = partial(CsvBlock, header=header, names=declared_names(decoder, header.names))
        yield from cutter.blocks(size, make, partial(_join, header))


def _cell(delimiter: str, once: str = "") -> str:
    """A quote opens a cell only at its start. `once` is "+" for Python's engine, which would otherwise backtrack."""
    return f'(?:"(?:[^"]+{once}|"")*{once}"|(?:[^"\\r\\n{delimiter}][^\\r\\n{delimiter}]*{once})?)'


def _join(header: Header, data: bytes, final: bool) -> tuple[Spans, int]:
    """Find the records with line ends inside quotes.

    Lines are joined only if they make one well-formed record with the header's number of cells. So a line that is cut
    short inside a quote is one reject, and does not swallow the lines after it.
    """
    if b'"' not in data:
        return [], len(data)
    delimiter, others = re.escape(header.delimiter), len(header.names) - 1
    starts = line_starts(data)
    opening = matches(cut(data, starts), f'^(?:{_cell(delimiter)}{delimiter})*"(?:[^"]|"")*$')
    cell = _cell(delimiter, "+")
    record = re.compile(rf"(?:\xef\xbb\xbf)?+(?:{cell}{delimiter}){{{others}}}{cell}\r?\n".encode())
    unfinished = re.compile(rf'(?:\xef\xbb\xbf)?+(?:{cell}{delimiter}){{0,{others}}}"(?:[^"]++|"")*+\Z'.encode())
    spans: Spans = []
    for start in starts[:-1][opening].tolist():
        if spans and start < spans[-1][1]:
            continue
        if found := record.match(data, start, start + MAX_RECORD):
            spans.append(found.span())
        elif not final and len(data) - start < MAX_RECORD and unfinished.match(data, start):
            return spans, start
    return spans, len(data)


def _read(records: pl.Series, header: Header, names: list[str]) -> tuple[pl.DataFrame, dict[int, int]]:
    """The cells of the records that have the right number of them, and the others' numbers by position."""
    from pyarrow import csv

    counts: dict[int, int] = {}

    def note(row: Any) -> str:
        counts[row.number - 1] = row.actual_columns
        return "skip"

    # A header may have empty or repeated names, so Arrow gets numbers.
    wanted = {str(header.names.index(name)): name for name in names or header.names[:1]}
    data = records.str.join("\n").cast(pl.Binary).item()
    table = csv.read_csv(
        pa.py_buffer(b"\n" + data + b"\n"),
        csv.ReadOptions(
            column_names=[str(number) for number in range(len(header.names))],
            use_threads=False,
            block_size=len(data) + 2,
        ),
        csv.ParseOptions(delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=note),
        csv.ConvertOptions(
            include_columns=list(wanted),
            column_types=dict.fromkeys(wanted, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    cells = pl.DataFrame(table)
    if header.padded:
        cells = cells.select(pl.all().str.strip_chars(" ").replace("", None))
    return cells.rename(wanted), counts
