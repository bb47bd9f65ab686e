"""Encodes cells as the lines of Hadoop Streaming: `TABLE:SHAPE:KEY`, a tab, and the states.

SHAPE is a hash of all that must be equal for two lines to be added. KEY, with the bucket's start, is in base64. So are
the states, after a checksum, since a line that was cut short could otherwise pass for a whole one.

A stage also writes a line when it begins and one when it ends, so that the next can tell if it was killed. A reducer
must find as many of the one as of the other. A mapper's two lines reach the same reducer because they have the same
key, and a combiner's do because Hadoop sends all of a combiner's output to one reducer.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np
import polars as pl

from streambird.columns import blobs, items
from streambird.errors import InputError
from streambird.formats import text
from streambird.formats.rejects import Faults, short_repr
from streambird.job.identity import hash_text
from streambird.job.questions.question import Question
from streambird.job.table import START

FAILED = b"failed\tstage\n"
"""A stage writes this when it fails. Otherwise a shell would report the reducer's success, with a short answer."""

BEGAN, ENDED = b"stage\tbegan\n", b"stage\tended\n"

MAX_LINE_BYTES = 2**30
_CHUNK_BYTES = 8 * 2**20


class LineCodec:
    """Writes and parses the lines that hold the cells of one question."""

    def __init__(self, question: Question) -> None:
        table = question.table
        self.key = pl.Schema({START: pl.Int64(), **{name: table.key[name] for name in question.key}})
        self.states = pl.Schema(dict.fromkeys(question.values, pl.Binary()))
        values = [(name, table.values[name]) for name in self.states]
        shape = [
            [(name, items.type_name(dtype)) for name, dtype in self.key.items()],
            [(name, type(v).__name__, v.parameters(), list(map(items.type_name, v.dtypes))) for name, v in values],
            [str(question.by), table.batch.zone.key, question.start, question.end],
        ]
        self.table, self.prefix = table.name, f"{table.name}:{hash_text(repr(shape))[:8]}:"

    def write(self, cells: pl.DataFrame, out: BinaryIO) -> None:
        keys, states = (items.encode_rows(cells.select(schema.names())) for schema in (self.key, self.states))
        values = (_checksums(keys, states) + states).bin.encode("base64")
        lines = self.prefix + keys.bin.encode("base64") + "\t" + values + "\n"
        out.write(blobs.join(lines.sort().cast(pl.Binary))[0].data)

    def parse(self, lines: pl.Series) -> tuple[pl.DataFrame | None, pl.Series]:
        """Parse lines that have the prefix. Return their cells (None if any is damaged) and a mask of the damaged."""
        fields = lines.str.strip_prefix(self.prefix).str.splitn("\t", 2).struct.unnest()
        keys, values = (field.str.decode("base64", strict=False).fill_null(b"") for field in fields)
        states = values.bin.slice(8)
        if (damaged := _checksums(keys, states) != values.bin.head(8)).any():
            return None, damaged
        return items.decode_rows(keys, self.key).hstack(items.decode_rows(states, self.states)), damaged


def read_cells(
    file: BinaryIO, codecs: Sequence[LineCodec], stages: Counter[bytes]
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield cells, each time with the name of their table. Any line that no stage wrote is an error.

    The lines BEGAN and ENDED are counted in `stages`.
    """
    first = 1
    while data := file.read(_CHUNK_BYTES):
        data += file.readline(MAX_LINE_BYTES)
        if len(data) - data.rfind(b"\n", 0, -1) > MAX_LINE_BYTES:
            raise InputError("standard input has a line of over 1 GiB")
        data = data if data.endswith(b"\n") else data + b"\n"
        raw = text.cut(data, text.line_starts(data))
        lines = text.to_text(raw, Faults()).fill_null("")
        wrong = np.ones(len(lines), np.bool_)
        for line in (BEGAN, ENDED):
            found = (lines == line.decode().rstrip()).to_numpy()
            stages[line] += int(found.sum())
            wrong[found] = False
        for codec in codecs:
            if len(rows := lines.str.starts_with(codec.prefix).arg_true()):
                cells, wrong[rows.to_numpy()] = codec.parse(lines.gather(rows))
                if cells is not None:
                    yield codec.table, cells
        if wrong.any():
            row = int(wrong.argmax())
            raise InputError(f"line {first + row:,} of standard input {_describe_bad_line(raw[row], codecs)}")
        first += len(lines)


def _checksums(keys: pl.Series, states: pl.Series) -> pl.Series:
    return blobs.from_rows(items.hashes(blobs.frame(keys) + states).astype("<u8"))


def _describe_bad_line(line: bytes, codecs: Sequence[LineCodec]) -> str:
    if line == FAILED.rstrip():
        return "says that an earlier stage failed, so the answer would be short"
    if line.startswith(tuple(codec.prefix.encode() for codec in codecs)):
        return f"was cut short or changed: {short_repr(line[:60])}"
    return f"is not from `streambird hadoop map` with the same job and options: {short_repr(line[:60])}"
