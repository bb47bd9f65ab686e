"""The check that a job gives one answer however its events are split."""

import functools
import itertools
import random
from collections.abc import Iterator, Mapping

import polars as pl

from streambird.algebra import spoiling
from streambird.algebra.value import Value
from streambird.batch.run import Events, bind
from streambird.errors import UsageError
from streambird.formats import REJECTS, ROW, TIME, Decoded
from streambird.job import fold
from streambird.job.job import Job
from streambird.job.table import START, Table
from streambird.testing.search import Case, same, search

_MAX_PARTS = 5


def check_splits(job: Job, events: Events | Mapping[str, Events], *, runs: int = 10, seed: int = 0) -> None:
    """Check that shuffling the events and cutting them into parts changes no answer. Give them as to `sb.run`.

    It finds monoids that break a law, and steps that remember earlier events. A TopK is not compared, because its
    counts may depend on the split. A difference raises `Counterexample`.

    >>> job = sb.Job("lines")
    >>> _ = job.source("text", sb.Line).sum_by_key("total", values={"lines": sb.Distinct("line")})
    >>> check_splits(job, [{"line": "a"}, {"line": "b"}, {"line": "a"}])
    """
    job, given = bind(job, events)
    parts = {name: [some.decode(job.sources[name].decoder).events for some in given[name]] for name in given}
    decoded = {name: pl.concat(frames) for name, frames in parts.items() if frames}
    check_decoded(job, decoded, runs=runs, seed=seed)


def check_decoded(job: Job, events: Mapping[str, pl.DataFrame], *, runs: int = 10, seed: int = 0) -> None:
    """Check the splits of events that are already decoded."""
    job.check()
    sample = _Sample(job, events)
    if not sample.places:
        raise UsageError(f"there is nothing to check job {job.name} on: give events that are not rejects")
    search(sample.difference, _cases(len(sample.places), runs, seed))


def prepare(job: Job, source: str, events: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Run the job's steps on one source's events, and return each table's inputs."""
    numbered = events.with_columns(pl.int_range(pl.len(), dtype=pl.Int64).alias(ROW))
    return fold.prepare(job, source, Decoded(numbered, pl.DataFrame(schema=REJECTS))).inputs


def _cases(events: int, runs: int, seed: int) -> Iterator[Case]:
    rng = random.Random(seed)
    for _ in range(runs):
        order = rng.sample(range(events), events)
        cuts = sorted(rng.choices(range(events + 1), k=rng.randrange(1, _MAX_PARTS)))
        yield [order[start:end] for start, end in itertools.pairwise([0, *cuts, events])]


class _Sample:
    def __init__(self, job: Job, events: Mapping[str, pl.DataFrame]) -> None:
        self.job, self.events = job, events
        self.places = [(source, row) for source, frame in events.items() for row in range(frame.height)]

    def difference(self, case: Case) -> str | None:
        parts = [part for part in case if part]
        together, apart = self._cells([sorted(itertools.chain(*parts))]), self._cells(parts)
        for name, table in self.job.tables.items():
            if found := _difference(table, together[name], apart[name]):
                shown = [f"part {n}: {list(map(self._event, part))}" for n, part in enumerate(parts, 1)]
                return "\n  ".join([f"table {name} depends on how its events are split:", *shown, *found])
        return None

    def _cells(self, parts: Case) -> dict[str, pl.DataFrame]:
        tables = self.job.tables
        cells = {name: [fold.empty_cells(table, list(table.key), list(table.values))] for name, table in tables.items()}
        for part, (source, events) in itertools.product(parts, self.events.items()):
            rows = [self.places[n][1] for n in part if self.places[n][0] == source]
            for name, inputs in prepare(self.job, source, events[rows, :]).items():
                table = tables[name]
                cells[name].append(fold.fold(table, inputs, fold.Cut(name, None, list(table.key), list(table.values))))
        return {
            name: functools.reduce(lambda a, b: fold.add(tables[name], pl.concat([a, b])), found[1:] or found)
            for name, found in cells.items()
        }

    def _event(self, number: int) -> str:
        source, row = self.places[number]
        fields = self.events[source].drop(ROW, TIME).row(row, named=True)
        return f"{source}({', '.join(f'{name}={value}' for name, value in fields.items())})"


def _difference(table: Table, together: pl.DataFrame, apart: pl.DataFrame) -> list[str]:
    sides = [cells.sort(START, *table.key) for cells in (together, apart)]
    keys = [[{name: row[name] for name in table.key} for row in cells.iter_rows(named=True)] for cells in sides]
    if not same(*keys):
        return [f"in one part its keys are {keys[0]}", f"in these parts they are {keys[1]}"]
    for name, value in table.values.items():
        for key, a, b in zip(keys[0], sides[0][name], sides[1][name], strict=True):
            if value.user_defined or value.runs_python:
                spoiling.check_all(pl.Series([a, b]))
            if value.associative and a != b and not same(*(answers := _read(value, a, b))):
                of = f"{name} of {key}" if key else name
                return [f"in one part {of} is {answers[0]!r}", f"in these parts it is {answers[1]!r}"]
    return []


def _read(value: Value, *states: bytes) -> list[object]:
    return value.objects(pl.Series(states, dtype=pl.Binary))
