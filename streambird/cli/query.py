"""`streambird query`."""

import asyncio
from typing import Annotated

from typer import Argument

from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.messages import say
from streambird.cli.printing import choose_format, emit
from streambird.cli.questions import say_range
from streambird.job.job import Job
from streambird.job.loading import load
from streambird.job.question import Options, Question
from streambird.serve.answer import Rows
from streambird.serve.client import Client
from streambird.serve.questions import check_item, parse_keys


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
    job, chosen = load(address), choose_format(format, out)
    options = Options(start=start, end=end, last=last, by=by, group=group, top=top, sort=sort, item=item, values=values)
    question = Question.of(job.table(table), **options | {"where": parse_keys(job.table(table), keys or [])})
    check_item([question])
    rows = asyncio.run(_query(job, store, question))
    say_range(question, last)
    emit(rows, chosen, out, rows.coverage)
    if not rows.coverage:
        say(f"the store holds no events of job {job.name} in this range")
    elif chosen != "json":
        reports.show(rows.coverage, title="\ncoverage", stderr=True)


async def _query(job: Job, url: str | None, question: Question) -> Rows:
    async with o.opened(job, url) as shards:
        return await Client(job, shards.store).answer(question, printable=True)
