"""Gaps: records that were lost before they were counted, and the times that they may belong to."""

from dataclasses import dataclass
from functools import lru_cache

from streambird.store import layout
from streambird.store.format_1 import records as format_1

Range = tuple[int | None, int]
"""Event times from the first up to, and not including, the second. None stands for the beginning of time."""


@dataclass(frozen=True)
class Gap:
    """Records of one partition that were lost. Their event times are unknown, so every time up to `until` is in doubt.

    A shard keeps its gaps in the map `gaps`. The stream adds them, and a backfill narrows or removes them.
    """

    reason: str
    source: str
    partition: str
    since: int | None
    """Where the lost events begin if none of them was late. It is None if nothing was read before them."""

    until: int
    """A time by which the lost records had all been written."""

    topic_id: str | None = None
    first: int | None = None
    """The first offset that was lost, if the partition is a topic's."""

    end: int | None = None
    """The offset after the last that was lost, if that is known."""

    records: int | None = None
    """How many offsets were lost, if that is known."""

    left: tuple[Range, ...] | None = None
    """The times that are still in doubt, once a backfill has mended some."""

    def dump(self) -> bytes:
        return layout.dump(vars(self))

    @staticmethod
    @lru_cache(1024)
    def load(field: bytes, data: bytes) -> "Gap":
        record = format_1.gap(field, layout.load(data))
        left = record.get("left")
        return layout.build(Gap, record | {"left": None if left is None else tuple(map(tuple, left))})
