"""The ISO kernel against the standard library, and against the pattern that reads what it leaves."""

import random
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from streambird.formats.schema import time_patterns, times

pytestmark = pytest.mark.usefixtures("both_ways")


def spellings(rng):
    moment = datetime(1000, 1, 1) + timedelta(seconds=rng.randrange(7999 * 365 * 86_400))
    day = rng.choice([moment.date().isoformat(), "2024-02-29", "2000-02-29", "2026-12-31", "1969-03-01"])
    fraction = rng.choice(["", ".5", ".091", ".000001", ".123456789"])
    zone = rng.choice(["", "Z", "+01", "-0330", "+23:59", "-00:00"])
    return rng.choice([day, *[f"{day}{rng.choice('T ')}{moment:%H:%M:%S}{fraction}{zone}"] * 9])


def test_valid_times_give_what_the_standard_library_reads():
    rng = random.Random(1)
    texts = [spellings(rng) for _ in range(1500)]
    moments = (moment.replace(tzinfo=moment.tzinfo or UTC) for moment in map(datetime.fromisoformat, texts))
    expected = [(moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) for moment in moments]
    assert times._iso(pl.Series([*texts, None]), "UTC").to_list() == [*expected, None]


@pytest.mark.parametrize("tz", ["UTC", "America/New_York"])
def test_whatever_it_reads_the_pattern_reads_alike(tz):
    rng, texts = random.Random(2), ["2026-02-29", "1900-02-29", "2026-03-08T02:30:00", "2026-11-01T01:30:00"]
    for text in (spellings(rng) for _ in range(3000)):
        at = rng.randrange(len(text))
        texts.append(rng.choice([text[:at], text[:at] + rng.choice("01236 9:-+.TZ/é") + text[at + rng.randrange(2) :]]))
    found, expected = (
        times._iso(pl.Series(texts), tz),
        times._by_pattern(pl.Series(texts), time_patterns.UNAMBIGUOUS[0], tz),
    )
    assert 200 < found.count() < 1500
    assert [text for text, one, other in zip(texts, found, expected, strict=True) if one not in (None, other)] == []
