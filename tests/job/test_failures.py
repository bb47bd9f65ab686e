"""Rows on which a step fails, and keys that are too long."""

import json
from dataclasses import dataclass

import polars as pl
import pytest

import streambird as sb
from streambird.formats import ROW
from streambird.job import fold
from streambird.job.table import MAX_KEY_BYTES


@dataclass
class Pair:
    a: str | None
    b: str | None


def prepared(pairs, steps=lambda stream: stream, key=None):
    job = sb.Job("pairs")
    steps(job.source("pairs", Pair)).sum_by_key("t", key=key, values={"n": sb.Count()})
    return fold.prepare(job, "pairs", job.sources["pairs"].decoder.objects([Pair(*pair) for pair in pairs]))


def test_a_bad_value_in_many_rows_is_searched_for_once():
    calls = []

    def number(column):
        calls.append(len(column))
        return column.cast(pl.Int64)

    parsed = pl.col("a").map_batches(number, pl.Int64, is_elementwise=True)
    pairs = [(["1", "n/a", None][n % 3], str(n)) for n in range(3000)]
    found = prepared(pairs, lambda stream: stream.with_columns(n=parsed))
    assert found.rejects[ROW].to_list() == list(range(1, 3000, 3))
    assert found.inputs["t"].height == 2000
    assert len(calls) < 20


@pytest.mark.parametrize(
    "total",
    [pl.col("a").cast(int) + pl.col("b").cast(int), pl.sum_horizontal(pl.col("a").cast(int), pl.all().cast(int))],
)
def test_a_row_fails_as_it_would_alone(total):
    pairs = [("1", "2"), ("1", "x"), ("y", "2"), (None, "x"), (None, "2")] * 3
    found = prepared(pairs, lambda stream: stream.filter(total > 0))
    alone = [prepared([pair], lambda stream: stream.filter(total > 0)).rejects["reason"] for pair in pairs]
    assert found.rejects[ROW, "reason"].rows() == [(row, reason[0]) for row, reason in enumerate(alone) if len(reason)]
    assert found.rejects.height == 9


def test_a_key_over_the_limit_is_a_reject():
    found = prepared([("a", "é" * (MAX_KEY_BYTES // 2)), (None, "é" * (MAX_KEY_BYTES // 2) + "!")], key=["a", "b"])
    assert found.rejects.rows() == [(1, "size", "the key b of table t has 16,385 bytes, which is over 16 KiB")]
    assert found.inputs["t"][ROW].to_list() == [0]


@pytest.mark.parametrize(("format", "expected"), [(sb.Json(), False), (json.loads, True), (sb.Avro(), True)])
def test_a_format_can_make_a_job_run_python(format, expected):
    job = sb.Job("pairs")
    job.source("pairs", Pair, format=format)
    assert job.runs_python is expected
