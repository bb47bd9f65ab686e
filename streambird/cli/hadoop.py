"""`streambird hadoop` runs one stage of Hadoop Streaming."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from fnmatch import fnmatchcase
from typing import Annotated, Literal, TextIO

import polars as pl
from typer import Argument, Option

from streambird.batch.engines.hadoop import stages
from streambird.batch.engines.hadoop.lines import FAILED
from streambird.batch.engines.mapreduce import File, Settings
from streambird.batch.run import ask
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.messages import say
from streambird.cli.printing import write
from streambird.errors import UsageError
from streambird.job.inputs import open_registry, with_lookups
from streambird.job.job import Job
from streambird.job.loading import load
from streambird.job.questions.keys import check_item
from streambird.job.questions.question import Options, Question
from streambird.job.table import unknown_name_error

_TABLE = "_table"


def hadoop(
    stage: Annotated[Literal["map", "combine", "reduce"], Argument(metavar="map|combine|reduce")],
    address: o.JobAddress,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="INPUT", help="For map: lookups as name=FILE, and any inputs in place of standard input."),
    ] = None,
    table: Annotated[str | None, Option(metavar="NAME", help="Default: every table.")] = None,
    start: o.Start = None,
    end: o.End = None,
    by: o.By = None,
    group: o.Group = None,
    item: o.Item = None,
    values: o.Values = None,
    source: Annotated[
        list[str] | None,
        Option(metavar="NAME=GLOB", help="For map in Hadoop: the files of each source. It can be repeated."),
    ] = None,
    listed: Annotated[bool, Option("--listed", help="For map: each line of standard input is an INPUT.")] = False,
    max_bad: o.MaxBad = "1%",
    workers: o.Workers = None,
    registry: o.RegistryUrl = None,
    registry_ca: o.RegistryCa = None,
) -> None:
    """Give each stage the same job and options. `map | sort | reduce` prints the rows of `run --format jsonl`."""
    with _output(stage) as out:
        job, inputs = load(address).using(open_registry(registry, registry_ca)), inputs or []
        questions = ask(job, table, Options(start=start, end=end, by=by, group=group, item=item, values=values))
        check_item(questions)
        lookups = [given for given in inputs if "=" in given and given.partition("=")[0] in job.lookups]
        others = [given for given in inputs if given not in lookups]
        if stage == "map":
            job, _ = with_lookups(job, [*lookups, "-"])
            given = _input(job, others, source or [], listed)
            with _counting(given if isinstance(given, list) else [], o.max_bad(max_bad), workers) as settings:
                stages.map_(job, questions, given, settings, out.buffer)
        elif others:
            raise UsageError(f"{stage} reads standard input, not {others[0]}")
        elif stage == "combine":
            stages.combine(questions, sys.stdin.buffer, out.buffer)
        else:
            _reduce(questions, out)


@contextmanager
def _output(stage: str) -> Iterator[TextIO]:
    """Yield standard output. Send what the job prints to standard error, and pass a failure on to the next stage."""
    out = sys.stdout
    try:
        with redirect_stdout(sys.stderr):
            yield out
    except BaseException:
        if stage != "reduce" and not out.isatty():
            out.buffer.write(FAILED)
        raise
    out.flush()


def _input(job: Job, inputs: list[str], globs: Sequence[str], listed: bool) -> list[File] | stages.InputSplit:
    if listed:  # NLineInputFormat puts an offset before each line.
        lines = (re.sub(r"^\d+\t", "", os.fsdecode(line).rstrip("\r\n")) for line in sys.stdin.buffer)
        return o.files(job, [*inputs, *filter(None, lines)])
    file = os.environ.get("mapreduce_map_input_file")  # noqa: SIM112 (Hadoop's own name)
    if inputs or not (file or globs):
        return o.files(job, inputs or ["-"])
    if not file:
        raise UsageError("--source needs Hadoop to name the file; in a shell, write source=- or source=FILE")
    start = int(os.environ.get("mapreduce_map_input_start", 0))  # noqa: SIM112
    return stages.InputSplit(_source_of(job, file, globs), file, start)


def _source_of(job: Job, file: str, globs: Sequence[str]) -> str:
    pairs = [glob.partition("=")[::2] for glob in globs] or [(name, "*") for name in job.sources]
    if stray := [name for name, _ in pairs if name not in job.sources]:
        raise unknown_name_error("source", stray[0], job.sources)
    if len(names := {name for name, glob in pairs if fnmatchcase(file, glob)}) != 1:
        examples = " ".join(f"--source {name}=*/{name}/*" for name in job.sources)
        raise UsageError(f"{file} must belong to one source, not {len(names)}: say which, as in {examples}")
    return names.pop()


@contextmanager
def _counting(files: list[File], max_bad: float | int, workers: int | None) -> Iterator[Settings]:
    """Yield settings that report progress and counters to Hadoop, which reads them from standard error."""
    with reports.reading(files, max_bad, workers) as settings:
        settings.progress = lambda _: say(f"reporter:status:{settings.tally.records:,} records read")
        try:
            yield settings
        finally:
            say(f"reporter:counter:streambird,Records read,{settings.tally.records}")
            say(f"reporter:counter:streambird,Records rejected,{settings.tally.rejected}")


def _reduce(questions: list[Question], out: TextIO) -> None:
    several = len(questions) > 1
    if several and any(_TABLE in (*question.key, *question.shown) for question in questions):
        raise UsageError(f"a column is named {_TABLE}, like the field that names each row's table: add --table")
    for name, rows in stages.reduce(questions, sys.stdin.buffer):
        write(rows.select(pl.lit(name).alias(_TABLE), pl.all()) if several else rows, "jsonl", out)
