"""The stages of Hadoop Streaming. Each adds up its cells in a shuffle of its own, so none needs sorted input."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import polars as pl

from streambird.batch import hadoop_lines
from streambird.batch.hadoop_lines import Lines
from streambird.batch.mapreduce import File, MapReduce, Settings, Task
from streambird.batch.shuffle import Shuffle
from streambird.errors import UsageError
from streambird.formats import Block, Decoded, Decoder, read_blocks
from streambird.formats.blocks import STDIN
from streambird.formats.files import is_table
from streambird.job import fold
from streambird.job.job import Job
from streambird.job.question import Question
from streambird.store.rejects import KEPT


class Split(NamedTuple):
    """Where the lines on standard input are from."""

    source: str
    file: str
    start: int


def map_(
    job: Job, questions: Sequence[Question], given: Sequence[File] | Split, settings: Settings, out: BinaryIO
) -> None:
    with MapReduce(job, [question.cut for question in questions], settings) as work:
        if isinstance(given, Split):
            work.map(_tasks(job, given, settings), job.address if job.runs_python else None)
        else:
            work.read(given)
        settings.tally.check(settings.max_bad)
        for question in questions:
            shuffle, lines = work.shuffles[question.table.name], Lines(question)
            if not question.key and not question.by:  # A total has a row even with no events, from just one reducer.
                zero = fold.no_cells(question.table, [], question.values).clear(1)
                shuffle.add(zero.fill_null(0).with_columns(pl.col(pl.Binary).fill_null(b"")))
            for part in shuffle.parts():
                lines.write(part, out)


def combine(questions: Sequence[Question], file: BinaryIO, out: BinaryIO) -> None:
    for question, part in _sums(questions, file):
        Lines(question).write(part, out)


def reduce(questions: Sequence[Question], file: BinaryIO) -> Iterator[tuple[str, pl.DataFrame]]:
    """The printable rows, a part at a time, with the name of their table."""
    for question, part in _sums(questions, file):
        yield question.table.name, question.answer([part], printable=True)


def _sums(questions: Sequence[Question], file: BinaryIO) -> Iterator[tuple[Question, pl.DataFrame]]:
    with ExitStack() as stack:
        shuffles = {question.table.name: stack.enter_context(Shuffle(question.table)) for question in questions}
        for name, cells in hadoop_lines.read(file, list(map(Lines, questions))):
            shuffles[name].add(fold.add(shuffles[name].table, cells))
        for question in questions:
            yield from ((question, part) for part in shuffles[question.table.name].parts())


def _tasks(job: Job, split: Split, settings: Settings) -> Iterator[Task]:
    if is_table(Path(split.file)):
        raise UsageError(f"{split.file} cannot be read line by line: give Hadoop a list of such files, with --listed")
    for block in read_blocks(STDIN, columns_of=job.sources[split.source].decoder):
        named = replace(block, path=cast(Path, split.file))  # It is only shown, and a Path would mangle hdfs://.
        yield Task(File(split.source, STDIN), _Part(named, split.start), block.size, KEPT - len(settings.tally.rejects))


@dataclass(frozen=True)
class _Part:
    """A block whose lines are counted from a byte of its file."""

    block: Block
    start: int

    def decode(self, decoder: Decoder) -> Decoded:
        return self.block.decode(decoder)

    def place(self, row: int) -> str:
        return self.block.place(row) + (f" after byte {self.start}" if self.start else "")

    def payloads(self, rows: Sequence[int]) -> list[bytes]:
        return self.block.payloads(rows)
