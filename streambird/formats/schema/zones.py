"""This module converts whole columns between instants and local times, by the rules of Python's zoneinfo.

Buckets, row objects and printing all use zoneinfo. Polars has tables of its own, which end daylight saving in 2099,
differ before 1970, and may be of another release of the time zone database.
"""

from bisect import bisect_left
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from streambird.columns import blobs

_Offset = Callable[[ZoneInfo, datetime], timedelta | None]

_DAY_S, _SECOND_US = 86_400, 10**6
_BLOCK_S = 512 * _DAY_S  # A zone's changes are looked up for this much time at once.
_EPOCH = datetime(1970, 1, 1)
_FIRST_S, _LAST_S = (int((day - _EPOCH).total_seconds()) for day in (datetime(1, 1, 3), datetime(9999, 12, 30)))


def from_local(wall: pl.Series, tz: str) -> pl.Series:
    """Turn microseconds on the clocks of `tz` into microseconds since 1970.

    When the clocks change, a time that occurs twice is taken as the earlier one, and a skipped time moves forward.

    >>> noon = pl.Series([datetime(2100, 7, 1, 12)]).to_physical()
    >>> from_local(noon, "Europe/Paris").cast(pl.Datetime("us")).item()
    datetime.datetime(2100, 7, 1, 10, 0)
    """
    return wall if tz == "UTC" else wall - _offsets(wall, tz, _at_local_time)


def to_local(instants: pl.Series, tz: str) -> pl.Series:
    """Turn microseconds since 1970 into microseconds on the clocks of `tz`."""
    return instants if tz == "UTC" else instants + _offsets(instants, tz, _at_instant)


def _at_local_time(zone: ZoneInfo, time: datetime) -> timedelta | None:
    return zone.utcoffset(time)


def _at_instant(zone: ZoneInfo, time: datetime) -> timedelta | None:
    return time.replace(tzinfo=UTC).astimezone(zone).utcoffset()


def _offsets(micros: pl.Series, tz: str, offset: _Offset) -> pl.Series:
    """Return how far the zone's clocks are ahead of UTC at each time, in microseconds."""
    if micros.null_count() == len(micros):
        return micros
    filled = blobs.fill(micros, micros.max() if micros.has_nulls() else None).to_numpy()
    seconds = np.clip(filled // _SECOND_US, _FIRST_S, _LAST_S)
    first, last = int(seconds.min()) // _BLOCK_S, int(seconds.max()) // _BLOCK_S
    blocks = {first, last} if last - first < 2 else np.unique(seconds // _BLOCK_S).tolist()
    starts, offsets = np.array([change for block in sorted(blocks) for change in _changes(tz, block, offset)]).T
    return pl.Series(offsets[np.searchsorted(starts, seconds, side="right") - 1] * _SECOND_US)


@lru_cache(2**14)
def _changes(tz: str, block: int, offset: _Offset) -> list[tuple[int, int]]:
    """Return each UTC offset that a zone has in one block of time, as a pair of its first second and the offset.

    The search samples each day and then bisects, which assumes that no zone changes twice in one day.
    """
    zone = ZoneInfo(tz)

    def at(second: int) -> int:
        time = _EPOCH + timedelta(seconds=min(max(second, _FIRST_S), _LAST_S))
        return int((offset(zone, time) or timedelta()).total_seconds())

    days = [(day, at(day)) for day in range(block * _BLOCK_S, (block + 1) * _BLOCK_S + 1, _DAY_S)]
    changes = days[:1]
    for (day, before), (next_day, after) in pairwise(days):
        if before != after:
            changes.append((day + bisect_left(range(day, next_day), True, key=lambda s: at(s) == after), after))
    return changes
