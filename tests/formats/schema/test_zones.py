"""Parsing, buckets, row objects and printing agree on every zone's rules, in any year."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest

from streambird.formats.schema import zones
from tests.cli.support import click, streambird, write_job, write_lines
from tests.formats.schema.test_values import from_json

ZONES = [
    "Europe/Paris",
    "America/Sao_Paulo",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "Africa/Casablanca",
    "Africa/Accra",
]


def micros(times):
    return pl.Series(times, dtype=pl.Datetime("us")).to_physical()


@pytest.mark.parametrize("tz", ZONES)
def test_columns_convert_as_zoneinfo_does(tz):
    zone, years = ZoneInfo(tz), (1911, 1950, 2011, 2099, 2100, 9998)
    days = [datetime(year, 1, 1) + timedelta(day) for year in years for day in range(365)]
    changing = [day for day in days if zone.utcoffset(day - timedelta(1)) != zone.utcoffset(day + timedelta(2))]
    edges = [day + timedelta(minutes=30 * n, microseconds=-us) for day in changing for n in range(48) for us in (0, 1)]
    times = [*days, *edges]
    instants = [time - zone.utcoffset(time) for time in times]
    walls = [time.replace(tzinfo=UTC).astimezone(zone).replace(tzinfo=None) for time in times]
    assert zones.from_local(micros([None, *times]), tz).equals(micros([None, *instants]))
    assert zones.to_local(micros([*times, None]), tz).equals(micros([*walls, None]))


@pytest.mark.parametrize("day", ["1950-07-01", "2100-07-01", "9999-07-01", "9999-12-30"])
@pytest.mark.parametrize("tz", ["Europe/Paris", "Europe/Amsterdam", "America/New_York"])
def test_a_date_stays_on_its_day(tz, day):
    offset = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(tz)).isoformat()
    decoded = from_json(date, f'"{day}"', f'"{day} 23:59"', f'"{offset}"', tz=tz)
    assert decoded.events["v"].to_list() == [date.fromisoformat(day)] * 3


def test_a_local_time_after_2099_is_printed_as_it_was_written(tmp_path):
    tables = 'clicks.sum_by_key("pages", key="ts", values={"n": sb.Count()})'
    job = write_job(tmp_path / "job.py", tables=tables, tz="Europe/Paris", time=None)
    spellings = ["2100-07-01T12:00", "2100/07/01 12:00", "2100-07-01T10:00Z"]
    events = write_lines(tmp_path / "events.jsonl", list(map(click, spellings)))
    assert streambird("run", job, events, "--format", "jsonl").rows == [{"ts": "2100-07-01T12:00:00+02:00", "n": 3}]
