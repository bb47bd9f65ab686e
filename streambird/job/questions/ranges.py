"""Finds the range of time that a question covers. It lies on the edges of buckets, and never passes a given end."""

from streambird.errors import UsageError
from streambird.job import periods
from streambird.job.periods import Period
from streambird.job.table import Table


def counted_back(table: Table, last: Period, end: int | None, now: int, *, expiring: bool) -> tuple[int, int]:
    """Return the range of whole buckets that stands for the `last` period before `end`, or before now.

    The start moves back to a bucket's edge. So does a given end, whose bucket may hold later events. With no end, the
    range takes in the bucket that is still filling. If `expiring` is true, buckets that have expired are not used.
    """

    def is_kept(grain: Period, instant: int) -> bool:
        horizon = table.horizon(grain, now) if expiring else None
        return horizon is None or horizon <= instant

    high = now if end is None else end
    low, grains = last.before(high), table.grains
    # A range that has expired in every size is read as it was asked, and its coverage says that it has expired.
    first = next((grain for grain in grains if is_kept(grain, low)), grains[0])
    # The end is read from fine buckets only after the last edge of the next size, so they must be kept from there on.
    tails = [max(low, coarser.floor(high)) for coarser in grains[1:]] + [high]
    final = next((grain for grain, tail in zip(grains, tails, strict=True) if is_kept(grain, tail)), grains[0])
    finest = max(first, final, key=lambda grain: grain.length)
    if last.length < finest.length:
        raise UsageError(_too_short(table, last, finest))
    high = final.ceiling(high) if end is None else final.floor(high)
    return first.floor(min(low, final.floor(high - 1))), high  # A month can be longer than 30d, and a day than 24h.


def _too_short(table: Table, last: Period, finest: Period) -> str:
    finer = [
        f"those of {grain} are kept for {table.keep[grain]}" for grain in table.grains[: table.grains.index(finest)]
    ]
    there = f" at that time ({', and '.join(finer)})" if finer else ""
    return (
        f"the last {last} cannot be read from table {table.name}, whose finest buckets{there} are of {finest}: "
        f"ask for the last {finest} or more"
    )


def can_count_back(table: Table, last: Period) -> bool:
    """Return whether the buckets that a store keeps are fine enough for the `last` period before now."""
    try:
        counted_back(table, last, None, periods.now(), expiring=True)
    except UsageError:
        return False
    return True
