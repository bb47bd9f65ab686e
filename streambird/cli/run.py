"""`streambird run`."""

from typing import Annotated

from typer import Option

from streambird.batch.run import ask, run_files
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.printing import choose_format, emit
from streambird.cli.questions import check_item, say_range
from streambird.errors import UsageError
from streambird.job.loading import load
from streambird.job.question import Options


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
    job = load(address).using(o.registry(registry, registry_ca))
    (job, inputs), chosen = o.with_lookups(job, inputs), choose_format(format, out)
    options = Options(start=start, end=end, last=last, by=by, group=group, top=top, sort=sort, item=item, values=values)
    questions = ask(job, table, options)
    check_item(questions)
    if len(questions) > 1 and (out or chosen != "table"):
        raise UsageError(f"job {job.name} has several tables: add --table with one of {', '.join(job.tables)}")
    files = o.files(job, inputs, [route.source.name for q in questions for route in job.routes[q.table.name]])
    if out and out.resolve() in (file.path.resolve() for file in files):
        raise UsageError(f"{out} is one of the inputs: write the answer somewhere else")
    with reports.reading(files, o.max_bad(max_bad), workers) as settings:
        tables = run_files(job, files, questions, settings)
    for question in questions:
        say_range(question, last)
        if len(questions) > 1:
            print(f"\n{question.table.name}" if question is not questions[0] else question.table.name)
        emit(tables[question.table.name], chosen, out)
