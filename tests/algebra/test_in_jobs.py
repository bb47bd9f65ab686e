"""Each value through `run`, the SQLite store, the client and every output format."""

import csv
import io
import json
from decimal import Decimal

import polars as pl
import pytest

import streambird as sb
from streambird.algebra.lists import listed
from streambird.cli import execute
from tests.algebra import every_value
from tests.algebra.every_value import job

pytestmark = pytest.mark.slow

SALES = [
    {"ts": "2026-01-01T23:00:00Z", "shop": "a", "item": "tea", "count": 2, "price": "1.10"},
    {"ts": "2026-01-02T01:00:00Z", "shop": "a", "item": "tea", "count": 4, "price": "2.50"},
    {"ts": "2026-01-02T00:00:00Z", "shop": "a", "item": "jam", "count": 3, "price": "9.00"},
    {"ts": "2026-01-02T00:00:00Z", "shop": "b", "item": None, "count": 1, "price": "0"},
]
EXPECTED = {
    "Count": 2,
    "Sum": Decimal("12.60"),
    "Min": "jam",
    "Max": Decimal("9.00"),
    "Mean": 3.0,
    "Variance": 1.0,
    "MinBy": "tea",
    "MaxBy": 3,
    "First": 2,
    "Last": "tea",
    "CountBy": {"jam": Decimal("9.00"), "tea": Decimal("3.60")},
    "Histogram": {"<2.5": 1, ">=2.5": 2},
    "Distinct": ["jam", "tea"],
    "Collect": [2, 3, 4],
    "Largest": [4, 3],
    "HyperLogLog": 2,
    "Quantiles": {"p50": 3.0},
    "TopK": [["tea", 6], ["jam", 3]],
    "Decayed": 1.75,
    "Fold": 12,
    "then": (3, "sales"),
}


@pytest.fixture
def sales(tmp_path):
    path = tmp_path / "sales.jsonl"
    path.write_text("".join(json.dumps(sale) + "\n" for sale in SALES))
    return path


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.services)])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("own_redis").url
    return f"sqlite:///{tmp_path}/store.sqlite"


@pytest.fixture
def command(capsys):
    def run(name, *arguments, status=0):
        assert execute([name, every_value.__file__, *map(str, arguments)]) == status
        return capsys.readouterr()

    return run


def check(answer):
    assert {name: answer[name] for name in EXPECTED} == EXPECTED
    assert (answer["CountMin"]["tea"], "jam" in answer["Bloom"], "pie" in answer["Bloom"]) == (6, True, False)
    assert answer["MinHash"].jaccard(sb.MinHash("x").of(x=["jam", "tea"])) == 1


def test_run():
    check(sb.run(job, SALES)["shops"].to_dicts()[0])


@pytest.mark.parametrize("how", [["backfill"], ["stream", "--until-caught-up"]], ids=lambda how: how[0])
def test_store(how, command, sales, store):
    command(*how, sales, "--store", store, "--shards", 1)
    with sb.connect(job, store) as client:
        answer, unseen = client.get_many("shops", ["a", "z"])
        check(answer)
        check(client.scan("shops").to_dicts()[0])
        assert client.get("shops", "a", end="2026-01-02T03:00")["Decayed"] == 1.75 / 4
    assert answer.state("TopK").error_bound == 0
    zeros = {"CountBy": {}, "Distinct": [], "TopK": [], "First": None, "Variance": None, "Decayed": 0, "Fold": 1}
    assert {name: unseen[name] for name in zeros} == zeros
    options = ["--by", "1d", "--group", "none", "--item", "tea", "--sort", "Decayed"]
    assert command("query", "shops", "--store", store, *options).out == command("run", sales, *options).out


def test_decayed_is_read_as_of_the_end_of_each_period():
    rows = sb.run(job, SALES[:3], by="1d", end="2026-01-02T02:00", values=["Decayed"])["shops"]
    assert rows["Decayed"].to_list() == [0.5, 0.75]


def test_text_formats(command, sales):
    row = json.loads(command("run", sales, "--format", "json").out)["rows"][0]
    assert (row["CountBy"], row["TopK"]) == ({"jam": "9.00", "tea": "3.60"}, EXPECTED["TopK"])
    assert row["MinHash"] == {"items": 2, "standard_error": 0.0442, "size": 11}
    row = next(csv.DictReader(io.StringIO(command("run", sales, "--format", "csv").out)))
    assert (row["Histogram.>=2.5"], json.loads(row["Distinct"])) == ("2", ["jam", "tea"])
    assert '[["tea", 6], ["jam", 3]]' in command("run", sales).out


def test_parquet(command, sales, tmp_path):
    command("run", sales, "--out", tmp_path / "out.parquet")
    rows = pl.read_parquet(tmp_path / "out.parquet")
    typed = {"TopK": [{"item": "tea", "count": 6}, {"item": "jam", "count": 3}], "then": '[3, "sales"]'}
    assert rows.select(list(EXPECTED)).to_dicts()[0] == EXPECTED | typed


def test_a_negative_weight_is_a_reject():
    for value, reason in [
        (sb.TopK("item", 1, weight="count"), "negative"),
        (sb.CountMin("item", weight="count"), "-1"),
    ]:
        weighed = sb.Job("weighed")
        weighed.source("sales", every_value.Sale).sum_by_key("total", values={"it": value})
        (reject,) = sb.run(weighed, [SALES[0], SALES[0] | {"count": -1}], max_bad=1).rejects
        assert reason in reject.reason


def test_a_value_over_its_limit_stops_only_its_own_reads(command, sales, store, monkeypatch):
    monkeypatch.setattr(listed, "MAX_ITEMS", 2)
    with sales.open("a") as file:
        file.write((json.dumps(SALES[0]) + "\n") * 5)
    command("stream", sales, "--until-caught-up", "--store", store)
    error = command("query", "shops", "--store", store, status=1).err
    assert "of table shops cannot be read for shop=" in error
    assert "Collect has passed its limit" in error
    assert command("query", "shops", "shop=a", "--store", store, "--value", "Count", "--format", "csv").out == (
        "shop,Count\na,2\n"
    )
    with sb.connect(job, store) as client:
        assert client.get("shops", "b")["Collect"] == [1]
