"""`sb.run` computes a job's answers straight from events in memory, with no store."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

import polars as pl

from streambird.batch.engines.mapreduce import File, MapReduce, Settings, Task
from streambird.errors import UsageError
from streambird.formats import Decoded, Decoder
from streambird.job import lookup_files
from streambird.job.job import Job, require_job
from streambird.job.questions.question import Options, Question
from streambird.job.records import Reject
from streambird.job.table import unknown_name_error

log = logging.getLogger(__name__)

Events = Iterable[Any] | pl.DataFrame
_CHUNK_EVENTS = 100_000


class Tables(dict[str, pl.DataFrame]):
    """`sb.run` returns this dict of each table's rows by the table's name. `rejects` lists the first rejected events.

    >>> job = sb.Job("lines")
    >>> _ = job.source("text", sb.Line).sum_by_key("total", values={"n": sb.Count()})
    >>> tables = sb.run(job, [{"line": "a"}])
    >>> list(tables), tables.rejects
    (['total'], [])
    """

    rejects: list[Reject]


def run(
    job: Job,
    events: Events | Mapping[str, Events],
    *,
    table: str | None = None,
    max_bad: float | int = 0.01,
    **options: Unpack[Options],
) -> Tables:
    """Run a job on dicts, dataclasses or a DataFrame, and return the rows of each table.

    For a job with several sources or a lookup, pass a dict that has the events of each under its name. The options are
    those of `Client.scan`. The run fails above `max_bad` rejects, which is a share if it is a float and else a count.

    >>> job = sb.Job("lines")
    >>> _ = job.source("text", sb.Line).sum_by_key("total", values={"n": sb.Count(), "last": sb.Max("line")})
    >>> sb.run(job, [{"line": "a"}, {"line": "b"}])["total"].to_dicts()
    [{'n': 2, 'last': 'b'}]
    """
    require_job(job)
    if not isinstance(max_bad, int | float):
        raise UsageError(f"max_bad is a count such as 10, or a share such as 0.01, not {max_bad!r}")
    questions, settings = ask(job, table, options), Settings(max_bad)
    job, given = bind(job, events)
    with MapReduce(job, [question.cut for question in questions], settings) as work:
        work.map(Task(File(name, Path()), some, 0) for name in given for some in given[name])
        settings.tally.check(max_bad)
        tables = Tables({q.table.name: q.answer(work.shuffles[q.table.name].parts()) for q in questions})
    tables.rejects = settings.tally.rejects
    if tables.rejects:
        first = tables.rejects[0]
        log.warning("%d rejected, listed in .rejects. %s: %s", settings.tally.rejected, first.place, first.reason)
    return tables


def ask(job: Job, table: str | None, options: Options) -> list[Question]:
    """Return the question that the options ask of the named table, or of every table if none is named."""
    job.check()
    questions = [Question.of(job.table(name), **options) for name in ([table] if table else job.tables)]
    for question in questions:
        timeless = [route.source.name for route in job.routes[question.table.name] if not route.source.decoder.time]
        if timeless and (question.by or question.start is not None or question.end is not None):
            raise UsageError(f"source {timeless[0]} has no time=, so its events cannot be chosen or split by time")
    return questions


@dataclass(frozen=True)
class _Objects:
    """A chunk of one source's events in memory, which can be read as a block of a file is."""

    source: str
    first: int
    events: Sequence[Any] | pl.DataFrame

    def decode(self, decoder: Decoder) -> Decoded:
        return decoder.objects(self.events)

    def place(self, row: int) -> str:
        return f"{self.source}[{self.first + row}]"

    def payloads(self, rows: Sequence[int]) -> list[bytes]:
        events = self.events
        found = events[list(rows)].to_dicts() if isinstance(events, pl.DataFrame) else [events[row] for row in rows]
        return [ascii(event).encode() for event in found]


def bind(job: Job, events: Events | Mapping[str, Events]) -> tuple[Job, dict[str, Iterator[_Objects]]]:
    """Return the job with its lookups read, and the events of each source in chunks."""
    given = _by_name(job, events)
    lookups = {name: lookup_files.read(name, job.lookups[name], given[name]) for name in given if name in job.lookups}
    return job.bind(lookups), {name: some for name, some in given.items() if name in job.sources}


def _by_name(job: Job, events: Events | Mapping[str, Events]) -> dict[str, Iterator[_Objects]]:
    names = [*job.sources, *job.lookups]
    if not isinstance(events, Mapping):
        if len(names) > 1:
            raise UsageError(f"job {job.name} has several sources or lookups: give a dict with {', '.join(names)}")
        events = {names[0]: events}
    for name, given in events.items():
        if name not in names:
            raise unknown_name_error("source", name, names)
        if isinstance(given, str | bytes | Path) or not isinstance(given, Iterable):
            raise UsageError(
                "sb.run takes dicts, dataclasses or a Polars DataFrame; "
                "collect a LazyFrame first, and for files, use `streambird run`"
            )
    return {name: _chunks(name, given) for name, given in events.items()}


def _chunks(name: str, events: Events) -> Iterator[_Objects]:
    if isinstance(events, pl.DataFrame):
        for first in range(0, events.height, _CHUNK_EVENTS):
            yield _Objects(name, first, events.slice(first, _CHUNK_EVENTS))
    else:
        remaining, first = iter(events), 0
        while some := list(islice(remaining, _CHUNK_EVENTS)):
            yield _Objects(name, first, some)
            first += len(some)
