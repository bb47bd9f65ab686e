"""A frame that is made from a scan's rows still knows their range and coverage."""

import copy
import pickle

import polars as pl
import pytest

from tests.protocol.clicks import at, clicks

DERIVED = {
    "head": lambda rows: rows.head(1),
    "filter": lambda rows: rows.filter(pl.col("n") > 1),
    "sort and select": lambda rows: rows.sort("n").select("n"),
    "with_columns": lambda rows: rows.with_columns(twice=pl.col("n") * 2),
    "slice": lambda rows: rows[:1],
    "arithmetic": lambda rows: rows.select("n") * 2,
    "clear": lambda rows: rows.clear(1),
    "join": lambda rows: rows.join(pl.DataFrame({"page": ["/"]}), on="page"),
    "partition_by": lambda rows: rows.partition_by("page")[0],
    "iter_slices": lambda rows: next(rows.iter_slices(1)),
    "copy": copy.deepcopy,
    "pickle": lambda rows: pickle.loads(pickle.dumps(rows)),
}


@pytest.fixture
async def days(open_site, set_clock):
    """The rows of a day that has partly expired, and those of the next."""
    set_clock(53)
    site = await open_site(keep="2d")
    await site.stream([*clicks(1, 6, 7, 25), *clicks(8, page="/other")])
    return [await site.client.scan("pages", start=at(hour), end=at(hour + 24)) for hour in (0, 24)]


async def test_a_derived_frame_keeps_the_coverage(days):
    for name, derive in DERIVED.items():
        derived = derive(days[0])
        assert (derived.start, derived.end, derived.complete) == (at(0), at(24), False), name
        assert derived.coverage == days[0].coverage
        assert derived.equals(derive(pl.DataFrame(days[0])))


async def test_a_frame_of_two_scans_is_complete_only_if_both_are(days):
    short, whole = days
    for both in (whole.join(short, on="page"), whole.vstack(short), whole.clone().extend(short)):
        assert (both.start, both.end, both.complete) == (at(0), at(48), False)
    assert whole.complete
