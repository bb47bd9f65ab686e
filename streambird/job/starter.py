"""Writes the source of a first job, from a sample of its input. The sample's text enters it only as string literals."""

import keyword
import re
import unicodedata
from collections.abc import Collection
from datetime import UTC, date, datetime, timedelta
from pathlib import PurePath

import polars as pl

from streambird.errors import InputError
from streambird.formats import Decoder, Location, Request
from streambird.formats.files import sample
from streambird.formats.files.sample import Column, InferredField
from streambird.formats.schema.day_first import day_first
from streambird.formats.schema.times import DAY_OR_MONTH_FIRST
from streambird.job.table import START

_MAX_NUMERIC_COLUMNS = 2
_LABEL = re.compile(r"(?:^|_)(?:id|code|zip|year|status|number|no|lat|lon|lng|latitude|longitude)$")
_AMBIGUOUS = """\
    # The day or the month may be first. To read it as a time, say which:
    # Annotated[datetime, sb.Field(format={format})]
"""
_REQUESTS = """\
import polars as pl

import streambird as sb

job = sb.Job({name})
requests = job.source("requests", sb.Request, time="time")
requests.sum_by_key(
    "pages",
    key="path",
    every="1h",
    values={{
        "requests": sb.Count(),
        "errors": sb.Count(where=pl.col("status") >= 400),
        "visitors": sb.HyperLogLog("ip"),
        "bytes": sb.Sum("bytes"),
    }},
)
"""
_WORDS = """\
import polars as pl

import streambird as sb

job = sb.Job({name})
lines = job.source("lines", sb.Line)
words = lines.with_columns(word=pl.col("line").str.to_lowercase().str.extract_all(r"\\w+")).explode("word")
words.sum_by_key("words", key="word", values={{"count": sb.Count()}})
"""


def starter(path: Location) -> str:
    """Return the source of a job with one table, which suits the file at `path`.

    The table sums the records' fields if they have any, or the pages of an access log, or else the words in the lines.
    """
    records = sample.first_records(path)
    stem = PurePath(str(path)).name.partition(".")[0]
    name = _literal(re.sub(r"[^a-z0-9]+", "_", stem.lower()).strip("_")[:50] or "events")
    if fields := sample.fields_of(records):
        return _JobWriter().job(name, fields)
    if records[0].strip() in (b"[", b"{") or records[0].startswith(b"[{"):
        raise InputError(f"{path} is not JSON lines: write one object in each line, or one array in a .json file")
    requests = Decoder(Request).messages(records, pl.Series(range(len(records)))).events
    return (_REQUESTS if requests.height > len(records) / 2 else _WORDS).format(name=name)


class _JobWriter:
    """This writes a job for records that have fields, and collects the dataclasses and imports that it needs."""

    def __init__(self) -> None:
        self.classes: dict[str, str] = {}
        self.imports = {"dataclasses": {"dataclass"}, "datetime": set(), "typing": set()}

    def job(self, name: str, found: dict[str, InferredField]) -> str:
        fields = _named(found)
        columns = {label: column for label, (_, column) in fields.items() if isinstance(column, Column)}
        time = next((label for label, column in columns.items() if _is_event_time(column)), None)
        key, event = _key(columns), self._dataclass("event", fields, time)
        imports = [
            f"from {module} import {', '.join(sorted(names))}" for module, names in self.imports.items() if names
        ]
        lines = [
            *imports,
            "\nimport streambird as sb\n\n",
            *self.classes.values(),
            f"job = sb.Job({name})",
            f'events = job.source("events", {event}{f", time={_literal(time)}" if time else ""})',
            'events.sum_by_key(\n    "totals",',
            *([f"    key={_literal(key)},"] if key else []),
            "    values={",
            *(f"        {_literal(label)}: {value}," for label, value in _values(columns, key).items()),
            "    },\n)\n",
        ]
        return "\n".join(lines)

    def _dataclass(self, label: str, fields: dict[str, tuple[str, InferredField]], required: str | None = None) -> str:
        body = ""
        for name, (source, found) in fields.items():
            hint = self._hint(name, found) + ("" if name == required else " | None")
            if source != name:
                self.imports["typing"].add("Annotated")
                hint = f"Annotated[{hint}, sb.Field(name={_literal(source)})]"
            if isinstance(found, Column) and found.ambiguous:
                example = found.values.filter(found.values.str.contains(DAY_OR_MONTH_FIRST))[0]
                body += _AMBIGUOUS.format(format=_literal(day_first(example)))
            body += f"    {name}: {hint}\n"
        words = re.findall("[a-z][a-z0-9]*", label) or ["part"]
        name = _unused("".join(map(str.capitalize, words)), [*self.classes, "Annotated", *keyword.kwlist])
        self.classes[name] = f"@dataclass\nclass {name}:\n{body}\n"
        return name

    def _hint(self, label: str, found: InferredField) -> str:
        if isinstance(found, list):
            return f"list[{self._hint(label, found[0])} | None]"
        if isinstance(found, dict):
            return self._dataclass(label, _named(found))
        if found.python in (date, datetime):
            self.imports["datetime"].add(found.python.__name__)
        return found.python.__name__


def _named(found: dict[str, InferredField]) -> dict[str, tuple[str, InferredField]]:
    """Give each field a Python name. Of fields that differ only in case, a dataclass can read just the first."""
    fields: dict[str, tuple[str, InferredField]] = {}
    firsts = {source.casefold(): source for source in reversed(found)}
    for source in (source for source in found if firsts[source.casefold()] == source):
        text = unicodedata.normalize("NFKC", re.sub("(?<=[a-z])(?=[A-Z])", "_", source).lower())
        spaced = "".join(letter if letter.isalnum() and f"a{letter}".isidentifier() else " " for letter in text)
        name = unicodedata.normalize("NFKC", "_".join(spaced.split()))[:60]
        name = name if name.isidentifier() else f"field_{name}".rstrip("_")
        # A field also reads the column of its own name, when its source is absent.
        taken = [*fields, *keyword.kwlist, START, *(other for other in found if other != source)]
        fields[_unused(name, taken)] = source, found[source]
    return fields


def _is_event_time(column: Column) -> bool:
    if column.python not in (date, datetime) or not column.complete:
        return False
    return (column.values.cast(pl.Date) <= datetime.now(UTC).date() + timedelta(days=1)).all()


def _key(columns: dict[str, Column]) -> str | None:
    """Choose the text column with the fewest distinct values, since that makes a table which fits on a screen."""
    texts = {name: column for name, column in columns.items() if column.python is str and not column.ambiguous}
    ranks = {name: (not text.complete, count) for name, text in texts.items() if (count := text.values.n_unique()) > 1}
    return min(ranks, key=ranks.__getitem__, default=None)


def _values(columns: dict[str, Column], key: str | None) -> dict[str, str]:
    values = {"count": "sb.Count()"}
    numbers = [name for name, column in columns.items() if column.python in (int, float) and not _LABEL.search(name)]
    for name in numbers[:_MAX_NUMERIC_COLUMNS]:
        values |= {f"{name}_sum": f"sb.Sum({_literal(name)})", f"{name}_mean": f"sb.Mean({_literal(name)})"}
    return {_unused(label, [key]): value for label, value in values.items()}


def _unused(name: str, taken: Collection[str | None]) -> str:
    """Return the name, with as many underscores after it as make it differ from those that are taken."""
    return _unused(f"{name}_", taken) if name in taken else name


def _literal(text: str) -> str:
    return repr(text) if '"' in text or "'" in text else f'"{repr(text)[1:-1]}"'
