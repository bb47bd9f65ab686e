"""The public data sets give their known answers, and the form of a file changes no answer."""

from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import polars as pl
import pytest

import streambird as sb
from streambird.batch.engines.mapreduce import File, MapReduce, Settings
from streambird.formats import ROW, TIME, Decoder
from streambird.job.loading import load
from tests.cli.support import streambird
from tests.formats.support import container, logical, read, record

JOB = """
import streambird as sb
from tests.formats.test_same_answers import Sale

job = sb.Job("sales", tz="Europe/Berlin")
values = {"n": sb.Count(), "paid": sb.Sum("price"), "kg": sb.Max("kg"), "users": sb.Distinct("user")}
job.source("sales", Sale, time="ts", format=sb.Avro()).sum_by_key("shops", key="shop", every="1h", values=values)
"""
SCHEMA = record(
    "Sale",
    ts=logical("long", "timestamp-micros"),
    shop=["null", "string"],
    user="long",
    price=logical("bytes", "decimal", precision=9, scale=2),
    kg="double",
)


@dataclass
class Sale:
    ts: datetime
    shop: str | None
    user: int
    price: Decimal
    kg: float


@pytest.mark.slow
def test_every_kind_of_file_gives_the_same_tables_and_ledger(tmp_path):
    start, step = datetime(2026, 3, 28, tzinfo=UTC), timedelta(minutes=17, microseconds=1234)
    sales = [Sale(start + n * step, ['a,"é"', "b\n", None][n % 3], n % 7, Decimal(n) / 100, n / 7) for n in range(300)]
    frame = pl.DataFrame(list(map(vars, sales)))
    writers = {
        "jsonl": frame.write_ndjson,
        "json": frame.write_json,
        "csv": frame.write_csv,
        "parquet": frame.write_parquet,
        "avro": lambda path: path.write_bytes(container(SCHEMA, map(vars, sales))),
    }
    (job := tmp_path / "job.py").write_text(JOB)
    outcomes = []
    for extension, write in writers.items():
        write(path := tmp_path / f"sales.{extension}")
        with MapReduce(load(str(job)), [], Settings(), for_store=True) as mapped:
            mapped.read([File("sales", path)])
        rows = streambird("run", job, path, "--by", "1h", "--format", "jsonl").rows
        outcomes.append(
            (rows, *({at: some.ledger for at, some in found.batches.items()} for found in mapped.findings.values()))
        )
    assert sum(row["n"] for row in outcomes[0][0]) == 300
    assert len(outcomes[0][1]) == 4
    assert outcomes == outcomes[:1] * len(writers)
    in_processes = streambird(
        "run", job, path, tmp_path / "sales.csv", "--group", "none", "--workers", 2, "--format", "jsonl"
    )
    assert in_processes.rows[0]["n"] == 600


def events_of(path, time, **fields):
    events, rejects = read(path, Decoder(make_dataclass("Event", fields.items()), time=time))
    assert rejects.is_empty()
    return events


def test_access_log(shared_data):
    events, rejects = read(shared_data / "apache_access.log", Decoder(sb.Request, time="time"))
    assert (events.height, rejects[ROW].to_list()) == (9_999, [8899])
    assert (events["ip"].n_unique(), events["path"].n_unique(), events["bytes"].sum()) == (1753, 1498, 2_747_282_505)
    assert events["status"].value_counts(sort=True).rows()[:3] == [(200, 9125), (304, 445), (404, 213)]
    assert events["bytes"].null_count() == 669


def test_earthquakes(shared_data):
    others = dict.fromkeys(["latitude", "longitude", "depth", "magnitude", "gap", "distance", "rms"], float | None)
    events = events_of(
        shared_data / "earthquakes.csv", "datetime", datetime=datetime, source=str, eventid=str | None, **others
    )
    assert (events.height, events["source"].n_unique(), events["datetime"][0].microsecond) == (38_094, 58, 910_000)
    assert events.drop(ROW, TIME).n_unique() == 38_094 - 22


def test_bird_strikes(shared_data):
    day, damage = (
        Annotated[datetime, sb.Field(name="Flight Date")],
        Annotated[str, sb.Field(name="Effect Amount of damage")],
    )
    events = events_of(shared_data / "bird_strikes.csv", "day", day=day, damage=damage)
    assert (events.height, (events["damage"] == "None").sum()) == (10_000, 8939)


def test_github_events(shared_data):
    who, repo = make_dataclass("Who", [("login", str)]), make_dataclass("Repo", [("name", str)])
    path = shared_data / "github_events.jsonl"
    events = events_of(path, "created_at", created_at=datetime, type=str, actor=who, repo=repo, org=who | None)
    assert (events.height, (events["type"] == "PushEvent").sum(), events["org"].count()) == (1000, 596, 260)
    assert (events["actor"].n_unique(), events["repo"].n_unique()) == (678, 717)


def test_alice(shared_data):
    lines = read(shared_data / "alice.txt", Decoder(sb.Line))[0]["line"]
    assert (len(lines), lines.str.count_matches(r"\S+").sum()) == (3736 - 945, 29_465)
