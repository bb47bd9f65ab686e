"""Items, blobs and groups."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

import streambird as sb
from streambird.algebra import results
from streambird.columns import blobs, items
from streambird.columns.groups import Groups
from tests.algebra.support import Bound

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
pieces = st.none() | st.binary(max_size=20)

COLUMNS = [
    pl.Series(["", "é", "a" * 40]),
    pl.Series([b"", b"\0", b"\xff" * 40]),
    pl.Series([True, False, True]),
    pl.Series([0, -(2**63), 2**63 - 1]),
    pl.Series([0, -(2**127), 2**127 - 1], dtype=pl.Int128),
    pl.Series([5e-324, -math.inf, 1.5]),
    pl.Series([Decimal("-0.01"), Decimal("9" * 36), Decimal(0)], dtype=pl.Decimal(38, 2)),
    pl.Series([datetime(1969, 1, 1, tzinfo=UTC), datetime(2026, 1, 1, tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"),
    pl.Series([date(1, 1, 1), date(2026, 1, 1)]),
    pl.Series([time(0), time(23, 59, 59)]),
    pl.Series([timedelta(-1), timedelta(microseconds=1)]),
    pl.Series([[], [None], ["", "a"]]),
    pl.Series([[[1], None, []], [], [[None, 2]]]),
    pl.Series([{"a": None, "b": None}, {"a": 1, "b": [""]}, {"a": 2, "b": []}]),
    pl.Series([[{"k": "a", "v": Decimal("1.5")}, None], []]),
]
columns = pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.dtype))


@columns
def test_items_come_back(column):
    padded = column.extend_constant(None, 1)
    for some in (column, padded, padded[1:], padded[-1:], column.clear(), pl.concat([padded, column])):
        decoded = items.decode(items.encode(some), some.dtype)
        assert (decoded.dtype, decoded.to_list()) == (some.dtype, some.to_list())


@columns
def test_the_hash_is_xxh3_of_the_encoding(column):
    assert items.hashes(column).tolist() == list(map(xxhash.xxh3_64_intdigest, items.encode(column)))


@columns
def test_every_type_of_item_can_be_kept(column):
    collect, last = Bound(sb.Collect("x"), x=column), Bound(sb.Last("x"), x=column)
    assert collect.read(collect.merged(3, 0)) == column.to_list()
    assert last.read(last.merged(3, 0)) == column.to_list()[-1]
    assert last.read(b"") is None
    distinct = Bound(sb.Distinct("x"), x=pl.concat([column, column]))
    assert distinct.read(distinct.merged(3, 0)) == column.unique().sort().to_list()
    if not column.dtype.is_nested():
        smallest, counts = Bound(sb.Min("x"), x=column), Bound(sb.CountBy("x"), x=column)
        assert smallest.read(smallest.merged(4, 0)) == min(column.to_list())
        assert counts.read(counts.merged(3, 0)) == {x: column.to_list().count(x) for x in column}


@pytest.mark.parametrize(
    ("narrow", "wide"), [(pl.Int8, pl.Int64), (pl.UInt32, pl.Int64), (pl.Float32, pl.Float64), (pl.UInt64, pl.Int128)]
)
def test_the_width_of_a_column_changes_no_state(narrow, wide):
    states = [Bound(sb.Bloom("x"), x=pl.Series([1, 100], dtype=dtype)).state() for dtype in (narrow, wide)]
    assert states[0] == states[1]


def test_there_is_one_zero_and_one_nan():
    encoded = items.encode(pl.Series([0.0, -0.0, math.nan, -math.nan])).to_list()
    assert encoded[::2] == encoded[1::2]


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("7", pl.Int64(), 7),
        ("TRUE", pl.Boolean(), True),
        ("1.5", pl.Decimal(38, 2), Decimal("1.50")),
        ("2026-01-01T09:00", pl.Datetime("us", "Asia/Tokyo"), datetime(2026, 1, 1, tzinfo=UTC)),
        ("[1, 2]", pl.List(pl.Int64), [1, 2]),
    ],
)
def test_text_is_read_as_the_type(text, dtype, expected):
    assert items.parse([text], dtype, "it").to_list() == [expected]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [("x", pl.Int64()), (2**64, pl.Int64()), (1.5, pl.Int64()), ("1.234", pl.Decimal(38, 2)), (1, pl.String())],
)
def test_an_item_of_another_type_is_refused(value, dtype):
    with pytest.raises(sb.UsageError, match="must be of type"):
        items.parse([value], dtype, "it")


@quick
@given(st.lists(st.lists(pieces, max_size=4), max_size=6))
def test_frames_split_again(runs):
    joined = [b"".join(blobs.frame(pl.Series(run, dtype=pl.Binary))) for run in runs]
    rows, found = blobs.unframe(pl.Series(joined, dtype=pl.Binary))
    assert list(zip(rows, found, strict=True)) == [(n, piece) for n, run in enumerate(runs) for piece in run]


@quick
@given(st.lists(st.binary(max_size=20), max_size=8), st.integers(0, 3))
def test_cut_reverses_join(some, skipped):
    assert blobs.cut(*blobs.join(pl.Series(some, dtype=pl.Binary)[skipped:])).to_list() == some[skipped:]


@quick
@given(st.lists(st.tuples(st.none() | st.integers(0, 30), st.sampled_from([None, "", "a"]), st.integers(0, 30))))
def test_rows_share_a_group_exactly_when_they_are_equal(rows):
    groups = Groups.of(pl.DataFrame(rows, {"a": pl.Int64, "b": pl.String, "c": pl.Int64}, orient="row"), len(rows))
    assert groups.size == len(set(rows))
    assert [rows[groups.examples[group]] for group in groups.ids] == rows


def test_a_group_with_no_rows_aggregates_to_null():
    found = Groups(np.array([2, 0, 2]), 4).aggregate(pl.DataFrame({"x": [1, 2, 3]}), pl.col("x").sum())
    assert found.to_list() == [2, None, 4, None]


@pytest.mark.parametrize(
    "returned",
    [
        [1, "a"],
        [["a", 1]],
        [{"a": 1}, {"b": 2}],
        [{}, {"a": 1}],
        [{1: 2}],
        [(1, 2)],
        [{1}],
        [2**200],
        [None],
        [[], [1]],
    ],
    ids=repr,
)
def test_what_a_function_returns_is_not_changed(returned):
    assert results.column(returned).to_list() == returned
