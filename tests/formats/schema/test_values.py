"""One value at a time: what fits each type, from JSON, CSV and Python alike."""

import enum
import json
from dataclasses import dataclass, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Annotated
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from streambird.formats import ROW, TIME, Decoder, Field


@dataclass
class Point:
    x: int
    label: str | None = None


class Colour(enum.Enum):
    RED = "red"


def decoder_of(hint, **options):
    return Decoder(make_dataclass("Event", [("v", hint)]), **options)


def from_json(hint, *literals, **options):
    values = pl.Series([f'{{"v": {literal}}}'.encode() for literal in literals])
    return decoder_of(hint, **options).messages(values, pl.Series(range(len(values))))


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


FITS = [
    (int, "1.0", 1),
    (int, "1e3", 1000),
    (int, '" 12 "', 12),
    (int, "9223372036854775807", 2**63 - 1),
    (int | None, '""', None),
    (float, "3", 3.0),
    (float, '" 1.5"', 1.5),
    (float | None, "NaN", None),
    (bool, "true", True),
    (bool, '"No"', False),
    (str, "12", "12"),
    (str, '""', ""),
    (str, '"[not a list]"', "[not a list]"),
    (str, r'"{\"a\": 1}"', '{"a": 1}'),
    (Decimal, "0.1", Decimal("0.1")),
    (Decimal, "1e-7", Decimal("0.0000001")),
    (Decimal, "12345678901234567890.123456789", Decimal("12345678901234567890.123456789")),
    (Annotated[Decimal, Field(scale=2)], '"1.2500"', Decimal("1.25")),
    (list[Decimal], "[1, 1234567890123456.78]", [1, Decimal("1234567890123456.78")]),
    (date, '"2024-02-29"', date(2024, 2, 29)),
    (list[int], "[]", []),
    (list[int | None], "[1, null]", [1, None]),
    (list[list[str]], '[["[a"], []]', [["[a"], []]),
    (list[Point] | None, "null", None),
    (Point, '{"x": 1, "other": []}', {"x": 1, "label": None}),
    (Point | None, "null", None),
    (dict[str, int], '{"a": 1, "b": null}', [{"key": "a", "value": 1}]),
    (dict[str, str | None], '{"a": "[", "b": null}', [{"key": "a", "value": "["}, {"key": "b", "value": None}]),
    (dict[str, int], "{}", []),
]

MISFITS = [
    (int, "1.5", "type", "whole number"),
    (int, "9223372036854775808", "type", "64 bits"),
    (int, "true", "type", "not an int"),
    (int | None, '"many"', "type", "'many'"),
    (int, '"1,000"', "type", "thousands"),
    (int, "null", "missing", "| None"),
    (float | None, "true", "type", "not a float"),
    (float | None, "[1]", "type", "'v'"),
    (float | None, "1e999", "type", "'v'"),
    (bool, "2", "type", "not a bool"),
    (str, '{"a": 1}', "type", "'v'"),
    (str | None, "[]", "type", "'v'"),
    (Annotated[Decimal, Field(scale=2)], "1.005", "type", "scale="),
    (Decimal, "1e-10", "type", "scale="),
    (Decimal, "1e30", "type", "38 digits"),
    (Decimal, "1.00000000000000000001", "type", "scale="),
    (list[int], "[1, 2.5]", "type", "'v[]'"),
    (list[int], "[null]", "missing", "'v[]'"),
    (list[str], '["a", ["b"]]', "type", "'v[]'"),
    (list[int] | None, "3", "type", "list"),
    (Point, "{}", "missing", "'v.x'"),
    (Point | None, "[]", "type", "'v'"),
    (dict[str, int], '{"a": "b"}', "type", "'v.value'"),
    (dict[str, str], '{"a": {}}', "type", "'v.value'"),
    (datetime, '"01/02/2026"', "time", "sb.Field(format="),
    (datetime, '"2026-02-30"', "time", "2026-02-30"),
    (datetime, '"2026-01-01T24:30:00Z"', "time", "24:30"),
    (datetime, "20260101", "time", "unit="),
    (Annotated[datetime, Field(unit="ms")], "1767225600", "time", 'unit="s"'),
    (Annotated[datetime, Field(unit="s")], "1767225600000", "time", 'unit="ms"'),
    (Annotated[datetime, Field(format="%d/%m/%Y")], '"01/02/26"', "time", "%d/%m/%Y"),
]


def both(hint, literal):
    """Decoded from JSON, and from the Python value that the JSON stands for."""
    return from_json(hint, literal), decoder_of(hint).objects([{"v": json.loads(literal, parse_float=Decimal)}])


@pytest.mark.parametrize(("hint", "literal", "expected"), FITS)
def test_value_fits(hint, literal, expected):
    for decoded in both(hint, literal):
        assert decoded.rejects.rows() == []
        assert decoded.events["v"].to_list() == [expected]
        assert decoded.events.drop(ROW, TIME).schema == decoder_of(hint).schema


@pytest.mark.parametrize(("hint", "literal", "kind", "words"), MISFITS)
def test_value_is_rejected(hint, literal, kind, words):
    for decoded in both(hint, literal):
        assert decoded.events.is_empty()
        assert decoded.events.drop(ROW, TIME).schema == decoder_of(hint).schema
        assert decoded.rejects["kind"].to_list() == [kind]
        assert words in decoded.rejects["reason"][0]


def test_every_spelling_of_a_time_in_one_column():
    spellings = {
        '"2026-01-01T12:30+02:00"': "2026-01-01 10:30",
        '"2026-01-01T10:30Z"': "2026-01-01 10:30",
        '"2026-01-01T10:30:00.123456789Z"': "2026-01-01 10:30:00.123456",
        '"2026-01-01 10:00:00-0030"': "2026-01-01 10:30",
        '"2026-01-01T10:00:00.5-00:30"': "2026-01-01 10:30:00.5",
        '"2024-02-29T10:00:00-00:30"': "2024-02-29 10:30",
        '"2026-01-01 12:30:00+02"': "2026-01-01 10:30",
        '"2026-01-01 10:30:00 UTC"': "2026-01-01 10:30",
        '" 2026-01-01 11:30:00,25 "': "2026-01-01 10:30:00.25",
        '"2026-01-01"': "2025-12-31 23:00",
        '"2026/1/1 11:30:04.91"': "2026-01-01 10:30:04.91",
        '"01/Jan/2026:05:30:00 -0500"': "2026-01-01 10:30",
        '"Thu, 01 Jan 2026 10:30:00 GMT"': "2026-01-01 10:30",
        "1767263400": "2026-01-01 10:30",
        "1767263400.25": "2026-01-01 10:30:00.25",
        '"1767263400001"': "2026-01-01 10:30:00.001",
        "1767263400000001": "2026-01-01 10:30:00.000001",
        "1767263400000001999": "2026-01-01 10:30:00.000001",
    }
    decoded = from_json(datetime, *spellings, tz="Europe/Berlin")
    assert decoded.events["v"].to_list() == [utc(text) for text in spellings.values()]


@pytest.mark.parametrize(
    ("tz", "local"),
    [
        ("America/New_York", "2025-11-02 01:30:00"),
        ("America/New_York", "2025-03-09 02:30:00"),
        ("Australia/Lord_Howe", "2025-10-05 02:15:00"),
        ("Pacific/Apia", "2011-12-30 12:00:00"),
        ("America/Sao_Paulo", "2018-11-04"),
    ],
)
def test_repeated_and_skipped_local_times_are_as_in_zoneinfo(tz, local):
    naive = datetime.fromisoformat(local)
    expected = [naive.replace(tzinfo=ZoneInfo(tz)).timestamp() * 10**6]
    assert from_json(datetime, f'"{local}"', tz=tz, time="v").events[TIME].to_list() == expected
    assert decoder_of(datetime, tz=tz, time="v").objects([{"v": naive}]).events[TIME].to_list() == expected


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ("%d/%m/%Y", "1/2/2026"),
        ("%m/%d/%y %I:%M %p", "02/01/69 12:05 AM"),
        ("%m/%d/%y %I:%M %p", "02/01/68 12:05 pm"),
        ("%Y-%m-%d %H:%M:%S.%f", "2026-01-01 00:30:04.91"),
        ("%Y%m%d%H", "2026010215"),
        ("%Y-%m", "2026-03"),
        ("%Y (%j)", "2024 (366)"),
        ("%A, %B %d, %Y %H.%M%z", "Friday, May  1, 2026 10.15+05:30"),
    ],
)
def test_format_follows_strptime(format, text):
    expected = datetime.strptime(text, format)
    decoded = from_json(Annotated[datetime, Field(format=format)], f'"{text}"')
    assert decoded.events["v"].to_list() == [expected if expected.tzinfo else expected.replace(tzinfo=UTC)]


@pytest.mark.parametrize(
    ("hint", "literal"),
    [(int, "1767222000"), (Annotated[float, Field(unit="ms")], "1767222000000.0"), (date, '"2026-01-01"')],
)
def test_time_column_of_another_type(hint, literal):
    decoded = from_json(hint, literal, "null", "100000000000000000000", time="v", tz="Europe/Berlin")
    assert decoded.events[TIME].to_list() == [1767222000 * 10**6]
    assert decoded.rejects[ROW].to_list() == [1, 2]


def test_a_declared_unit_allows_early_times():
    decoded = from_json(Annotated[datetime, Field(unit="ms")], "0", "-1000", "40000000000")
    assert decoded.events["v"].dt.epoch("ms").to_list() == [0, -1000, 40000000000]


def test_python_values_of_mixed_types_reject_only_their_own_rows():
    values = [1, "2", 3.0, np.int32(4), Decimal(5), True, 10**5000, object(), [1], None]
    decoded = decoder_of(int).objects({"v": value} for value in values)
    assert decoded.events["v"].to_list() == [1, 2, 3, 4, 5]
    assert decoded.rejects["kind"].to_list() == ["type"] * 4 + ["missing"]
    decoded = decoder_of(str).objects({"v": value} for value in ["a", "\ud800", Colour.RED, b"b", b"\xff"])
    assert decoded.events["v", ROW].rows() == [("a", 0), ("red", 2), ("b", 3)]


def test_python_datetimes_with_and_without_zones():
    repeated = datetime(2025, 11, 2, 1, 30, tzinfo=ZoneInfo("America/New_York"), fold=1)
    values = [repeated, datetime(2026, 1, 1, 1), utc("2026-01-01"), date(2026, 1, 1)]
    expected = [utc("2025-11-02 06:30"), utc("2026-01-01"), utc("2026-01-01"), utc("2025-12-31 23:00")]
    decoder = decoder_of(datetime, tz="Europe/Berlin")
    for chosen in ([0, 1, 2, 3], [0, 1], [0, 2], [1]):
        events = decoder.objects({"v": values[i]} for i in chosen).events
        assert events["v"].dt.convert_time_zone("UTC").to_list() == [expected[i] for i in chosen]


@pytest.mark.parametrize("hint", [int, float, str, bool, Decimal, datetime, date, list[int], dict[str, int], Point])
def test_a_column_of_any_type_gives_rows_or_rejects(hint):
    columns = [
        pl.Series([2**64 - 1, None], dtype=pl.UInt64),
        pl.Series([float("inf"), float("nan")], dtype=pl.Float32),
        pl.Series([2**62, -(2**62)]).cast(pl.Datetime("ms")),
        pl.Series([2**31 - 1, 0]).cast(pl.Date),
        pl.Series([1, 2]).cast(pl.Duration("ms")),
        pl.Series([1, 2]).cast(pl.Time),
        pl.Series(["a", "1"], dtype=pl.Categorical),
        pl.Series([b"\xff", b"1"]),
        pl.Series([True, None]),
        pl.Series([None, None]),
        pl.Series([Decimal("1.5"), Decimal(2)]),
        pl.Series([[1], [2]], dtype=pl.Array(pl.Int8, 1)),
        pl.Series([[], [None]]),
        pl.Series([{"x": b"a"}, None]),
        pl.Series([object(), 1], dtype=pl.Object),
    ]
    decoder = decoder_of(hint)
    for column in columns:
        decoded = decoder.objects(column.to_frame("v"))
        assert sorted([*decoded.events[ROW], *decoded.rejects[ROW]]) == [0, 1], column.dtype
        assert decoded.events.drop(ROW, TIME).schema == decoder.schema
