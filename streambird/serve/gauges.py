"""Exports a table's top keys as Prometheus gauges, which are read afresh for each scrape."""

import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import xxhash
from prometheus_client import Metric, generate_latest

from streambird.client.client import Client
from streambird.client.spelling import dumps, plain
from streambird.errors import UsageError
from streambird.job.job import Job
from streambird.job.questions import ranges
from streambird.job.questions.question import Options, Question
from streambird.job.table import Table, unknown_name_error
from streambird.serve.describe import fields_of

MAX_SERIES = 10_000
MAX_LABEL_LENGTH = 200
_REPEATABLE = ("value", "group")
_OPTIONS = ("top", "last", "sort", *_REPEATABLE)


class Export:
    """The gauges that one `--export` asks for.

    Its text is `TABLE[:top=10,last=1h,sort=VALUE,value=NAME,group=COLUMN]`, where `value` and `group` can be repeated.
    """

    def __init__(self, job: Job, text: str) -> None:
        name, _, rest = text.partition(":")
        given: dict[str, list[str]] = {option: [] for option in _OPTIONS}
        for option, _, setting in (pair.partition("=") for pair in rest.split(",") if pair):
            if option not in given:
                raise unknown_name_error("option of --export", option, given)
            if given[option] and option not in _REPEATABLE:
                raise UsageError(f"--export gives {option}= twice in {text!r}")
            given[option].append(setting)
        self.table, top = job.table(name), ["10", *given["top"]][-1]
        last = given["last"][0] if given["last"] else _default_last(self.table)
        if not re.fullmatch("[0-9]{1,9}", top):
            raise UsageError(f"--export takes TABLE:top=N, unlike {text!r}")

        numbers = {field.name: field for field in fields_of(self.table) if field.shape != "other"}
        for wanted in (*given["value"], *given["sort"]):
            if wanted not in numbers and all(wanted != field.value for field in numbers.values()):
                raise unknown_name_error(f"number of table {name}", wanted, numbers)
        self.fields = [f for f in numbers.values() if not given["value"] or {f.name, f.value} & {*given["value"]}]
        if not self.fields:
            raise UsageError(f"table {name} has no number to export")
        if (sort := [self.fields[0].name, *given["sort"]][-1]) not in numbers:
            raise unknown_name_error(f"number of table {name}", sort, numbers)

        values = [field.value for field in self.fields]
        self.options = Options(top=int(top), last=last, sort=sort, values=values, group=given["group"] or None)
        self.labels = {"job_name": job.name, "table": name, "last": last}
        self.series = int(top) * len(self.fields)
        columns = Question.of_store(self.table, **self.options).key
        self.key = {"key_" + re.sub("[^a-z0-9_]", "_", column.lower()): column for column in columns}
        if len(self.key) < len(columns):
            raise UsageError(f"two key columns of table {name} would have the same label: keep one with group=")

    async def read(self, client: Client, values: Metric, partial: Metric) -> None:
        rows = await client.answer(Question.of_store(self.table, **self.options), printable=True)
        partial.add_sample(partial.name, self.labels, not rows.complete)
        for row in rows.iter_rows(named=True):
            labels = self.labels | self._labels_of(row)
            for field in self.fields:
                if isinstance(number := field.of(row), int | float | Decimal):
                    values.add_sample(values.name, labels | {"value": field.name}, float(number))

    def _labels_of(self, row: Mapping[str, Any]) -> dict[str, str]:
        """Return the labels of a row's key.

        Prometheus takes an empty label for an absent one, so the label `null` tells a null key from empty text.
        """
        labels = {label: _text(row[column]) for label, column in self.key.items() if row[column] is not None}
        nulls = ",".join(column for column in self.key.values() if row[column] is None)
        return labels | ({"null": nulls} if nulls else {})


def _default_last(table: Table) -> str:
    """Return an hour, or the length of one bucket if the table keeps none that are fine enough for an hour."""
    hour = table.period("1h")
    longer = (grain for grain in table.grains if grain.length > hour.length)
    return str(next(last for last in (hour, *longer) if ranges.can_count_back(table, last)))


def parse_exports(job: Job, texts: Iterable[str]) -> list[Export]:
    exports = [Export(job, text) for text in texts]
    if len({tuple(export.labels.values()) for export in exports}) < len(exports):
        raise UsageError("--export has the same table twice with the same last=")
    if (series := sum(export.series for export in exports)) > MAX_SERIES:
        raise UsageError(f"--export would make {series:,} series, and the limit is {MAX_SERIES:,}: lower top=")
    return exports


class _Scrape(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


async def scrape(exports: Sequence[Export], client: Client) -> bytes:
    values = Metric("streambird_top_value", "A value of one of a table's top keys, over the last period", "gauge")
    partial = Metric("streambird_top_partial", "1 if some span of that period may be short or has expired", "gauge")
    for export in exports:
        await export.read(client, values, partial)
    return generate_latest(_Scrape([values, partial]))


def _text(key: object) -> str:
    """Return a key as a label. A long key is cut, and its hash keeps it apart from others that begin alike."""
    text = spelled if isinstance(spelled := plain(key), str) else dumps(key)
    return (
        text
        if len(text) <= MAX_LABEL_LENGTH
        else f"{text[:MAX_LABEL_LENGTH]}~{xxhash.xxh3_64_hexdigest(text.encode())}"
    )
