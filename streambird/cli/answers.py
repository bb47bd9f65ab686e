"""`run` and `query`: the same question, put to files or to the store."""

import asyncio
from typing import Annotated

import polars as pl
from typer import Argument, Option

from streambird.algebra.probe import Probed
from streambird.batch.run import ask, run_files
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.printing import choose_format, emit, say
from streambird.errors import UsageError
from streambird.job import periods
from streambird.job.job import Job
from streambird.job.loading import load
from streambird.job.question import Options, Question
from streambird.job.table import Table
from streambird.serve.answer import Rows
from streambird.serve.client import Client


def run(
    address: o.JobAddress,
    inputs: o.Inputs,
    table: Annotated[str | None, Option(metavar="NAME", help="Default: each table in turn.")] = None,
    start: o.Start = None,
    end: o.End = None,
    last: o.Last = None,
    by: o.By = None,
    group: o.Group = None,
    top: o.Top = None,
    sort: o.Sort = None,
    item: o.Item = None,
    values: o.Values = None,
    format: o.OutputFormat = None,
    out: o.Out = None,
    max_bad: o.MaxBad = "1%",
    workers: o.Workers = None,
    registry: o.RegistryUrl = None,
    registry_ca: o.RegistryCa = None,
) -> None:
    """Compute a job's tables from files, with no store."""
    job = load(address).using(o.registry(registry, registry_ca))
    (job, inputs), chosen = o.with_lookups(job, inputs), choose_format(format, out)
    options = Options(start=start, end=end, last=last, by=by, group=group, top=top, sort=sort, item=item, values=values)
    questions = ask(job, table, options)
    _check_item(questions)
    if len(questions) > 1 and (out or chosen != "table"):
        raise UsageError(f"job {job.name} has several tables: add --table with one of {', '.join(job.tables)}")
    files = o.files(job, inputs, [route.source.name for q in questions for route in job.routes[q.table.name]])
    if out and out.resolve() in (file.path.resolve() for file in files):
        raise UsageError(f"{out} is one of the inputs: write the answer somewhere else")
    with reports.reading(files, o.max_bad(max_bad), workers) as settings:
        tables = run_files(job, files, questions, settings)
    for question in questions:
        _say_range(question, last)
        if len(questions) > 1:
            print(f"\n{question.table.name}" if question is not questions[0] else question.table.name)
        emit(tables[question.table.name], chosen, out)


def query(
    address: o.JobAddress,
    table: Annotated[str, Argument(metavar="TABLE")],
    keys: Annotated[list[str] | None, Argument(metavar="COLUMN=VALUE", help="Only these keys.")] = None,
    store: o.StoreUrl = None,
    start: o.Start = None,
    end: o.End = None,
    last: o.Last = None,
    by: o.By = None,
    group: o.Group = None,
    top: o.Top = None,
    sort: o.Sort = None,
    item: o.Item = None,
    values: o.Values = None,
    format: o.OutputFormat = None,
    out: o.Out = None,
) -> None:
    """Read a table from the store, with both layers merged."""
    job, chosen = load(address), choose_format(format, out)
    options = Options(start=start, end=end, last=last, by=by, group=group, top=top, sort=sort, item=item, values=values)
    question = Question.of(job.table(table), **options | {"where": _where(job.table(table), keys or [])})
    _check_item([question])
    rows = asyncio.run(_query(job, store, question))
    _say_range(question, last)
    emit(rows, chosen, out, rows.coverage)
    if not rows.coverage:
        say(f"the store holds no events of job {job.name} in this range")
    elif chosen != "json":
        reports.show(rows.coverage, title="\ncoverage", stderr=True)


async def _query(job: Job, url: str | None, question: Question) -> Rows:
    async with o.opened(job, url) as shards:
        return await Client(job, shards.store).answer(question, printable=True)


def _check_item(questions: list[Question]) -> None:
    values = [value for question in questions for value in question.table.values.values()]
    if questions[0].item is not None and not any(isinstance(value, Probed) for value in values):
        raise UsageError("there is no CountMin or Bloom here to ask about --item; a key is chosen with COLUMN=VALUE")


def _where(table: Table, keys: list[str]) -> dict[str, str | None]:
    pairs = [key.partition("=") for key in keys]
    if wrong := [column for column, equals, _ in pairs if not equals]:
        raise UsageError(f"a key is written COLUMN=VALUE, unlike {wrong[0]!r}")
    where = {name: None if text == "null" and table.key.get(name) != pl.String else text for name, _, text in pairs}
    if len(where) < len(pairs):
        raise UsageError("give each key column once")
    return where


def _say_range(question: Question, last: str | None) -> None:
    if last and question.start is not None and question.end is not None:
        start, end = (
            periods.to_datetime(at, question.table.batch.zone).isoformat() for at in (question.start, question.end)
        )
        say(f"--last {last} is rounded outward to whole buckets: {start} to {end}")
