"""What the first records of a file say about its fields."""

import json
import re
from dataclasses import dataclass
from datetime import date, datetime
from itertools import islice
from typing import Any

import polars as pl

from streambird.errors import InputError
from streambird.formats.files.locations import Location
from streambird.formats.files.reading import read_blocks
from streambird.formats.rejects import ROW, Faults
from streambird.formats.schema.fields import Scalar
from streambird.formats.schema.scalars import to_scalar
from streambird.formats.schema.times import DAY_OR_MONTH_FIRST

RECORDS = 10_000

_NEARLY_ALL = 0.995
"""So that a row of totals, which has no time, becomes a reject and does not cost the job its time."""
_DEEPEST = 3
_MOST_FIELDS = 100
"""A nested object with more keys than this is taken to have data for keys."""
_TIME_NAME = re.compile(r"(?:^|[\W_])(?i:ts|time|timestamp|date|datetime|at|epoch)(?:$|[\W_])|[a-z](?:At|Time|Date)")


@dataclass(frozen=True)
class Column:
    """Single values. `values` has those that are not null, as `python` reads them; if `complete`, nearly all."""

    python: type
    values: pl.Series
    complete: bool
    ambiguous: bool = False
    """Whether it is text that looks like dates with the day or the month first."""


Found = Column | list["Found"] | dict[str, "Found"]
"""A list holds the one description of its items."""


def first_records(path: Location) -> pl.Series:
    """As messages, so that the rows of a table are JSON."""
    parts = [block.records().drop(ROW) for block in islice(read_blocks(path, size=2**22, rows=RECORDS), 1)]
    if not parts or parts[0].is_empty():
        raise InputError(f"{path} has no records to learn from")
    return parts[0]["value"].head(RECORDS)


def fields_of(records: pl.Series) -> dict[str, Found]:
    """The fields of JSON objects. Empty if most records are something else."""
    objects = [found for record in records if isinstance(found := _parsed(record), dict)]
    if len(objects) <= len(records) / 2:
        return {}
    return _members(objects, 1)


def _parsed(record: bytes) -> object:
    try:
        found = json.loads(record)
        json.dumps(found, ensure_ascii=False).encode()  # A lone surrogate is no text.
    except (ValueError, RecursionError):
        return None
    return found


def _members(objects: list[dict[str, Any]], depth: int) -> dict[str, Found]:
    names = dict.fromkeys(name for each in objects for name in each)
    if depth > 1 and len(names) > _MOST_FIELDS:
        return {}
    found = {name: _describe(name, [each.get(name) for each in objects], depth) for name in names if name}
    return {name: field for name, field in found.items() if field is not None}


def _describe(name: str, values: list[Any], depth: int) -> Found | None:
    """None for what has no one type, or is nested too deep for a starter."""
    present = [value for value in values if value is not None]
    classes = set(map(type, present))
    if classes.isdisjoint((dict, list)):
        return _column(name, present, len(values))
    if depth == _DEEPEST or len(classes) > 1:
        return None
    if dict in classes:
        return _members(present, depth + 1) or None
    item = _describe(name, [item for value in present for item in value], depth + 1) if any(present) else None
    return None if item is None else [item]


def _column(name: str, values: list[Any], count: int) -> Column:
    """The first type that takes every value. The decoder's own converters judge, so the job reads what is seen here."""
    text = pl.Series([value if isinstance(value, str) else json.dumps(value) for value in values], dtype=pl.String)
    text = text.filter(text.str.strip_chars() != "")
    for python in _candidates(name, text.str.strip_chars()):
        faults = Faults()
        typed = to_scalar(text, Scalar(python, "UTC"), name, faults).drop_nulls()
        if len(typed) and faults.separate(pl.DataFrame({ROW: range(len(text))})).rejects.is_empty():
            return Column(python, typed, len(typed) >= _NEARLY_ALL * count)
    return Column(str, text, len(text) >= _NEARLY_ALL * count, text.str.contains(DAY_OR_MONTH_FIRST).any())


def _candidates(name: str, text: pl.Series) -> list[type]:
    if text.str.contains(r"^[+-]?[0-9]+$").all():
        # Zeros in front, a plus or over 64 bits make it a code or a phone number.
        codes = text.str.contains(r"^(?:\+|0[0-9])").any()
        return [] if codes else [datetime, int] if _TIME_NAME.search(name) else [int]
    if text.cast(pl.Float64, strict=False).is_not_null().any():
        return [datetime, float] if _TIME_NAME.search(name) else [float]
    words = [bool] if text.str.contains(r"^(?i:true|false)$").all() else []
    return [*words, datetime if text.str.contains(":").any() else date]
