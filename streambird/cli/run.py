"""`streambird run`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl
from typer import Option

from streambird.batch import scattered
from streambird.batch.run import ask, run_files
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.printing import choose_format, emit
from streambird.cli.questions import say_range
from streambird.errors import UsageError
from streambird.job.loading import load
from streambird.job.question import Options
from streambird.serve.questions import check_item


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
    engine: o.EngineName = "local",
    master: o.Master = None,
    conf: o.SparkConf = None,
    registry: o.RegistryUrl = None,
    registry_ca: o.RegistryCa = None,
) -> None:
    start_work = o.engine(engine, master, conf, workers)
    job = load(address).using(o.registry(registry, registry_ca))
    (job, inputs), chosen = o.with_lookups(job, inputs), choose_format(format, out)
    options = Options(start=start, end=end, last=last, by=by, group=group, top=top, sort=sort, item=item, values=values)
    questions = ask(job, table, options)
    check_item(questions)
    if len(questions) > 1 and (out or chosen != "table"):
        raise UsageError(f"job {job.name} has several tables: add --table with one of {', '.join(job.tables)}")
    files = o.files(job, inputs, [route.source.name for q in questions for route in job.routes[q.table.name]])
    if out and any(Path(str(file.path)).resolve().is_relative_to(out.resolve()) for file in files):
        raise UsageError(f"{out} is one of the inputs: write the answer somewhere else")
    if folder := None if engine == "local" or top else out:
        scattered.check_folder(folder, questions[0])
    with reports.reading(files, o.max_bad(max_bad), workers) as settings:
        if engine == "local":
            tables = run_files(job, files, questions, settings)
        else:
            with start_work(job, [question.cut for question in questions], settings) as work:
                work.read(files)
                settings.tally.check(settings.max_bad)
                if folder:
                    scattered.write(work, questions[0], folder, partial(_write_part, chosen))
                tables = {} if folder else scattered.gather(work, questions)
    for question in questions:
        say_range(question, last)
        if len(questions) > 1:
            print(f"\n{question.table.name}" if question is not questions[0] else question.table.name)
        if not folder:
            emit(tables[question.table.name], chosen, out)


def _write_part(format: str, rows: pl.DataFrame, path: Path) -> None:
    emit(rows, format, path)
