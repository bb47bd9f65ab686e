"""Gaps: records that were lost before they were counted, and the times that they may belong to."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from streambird.protocol import layout
from streambird.protocol.format_1 import records as format_1
from streambird.protocol.seam import EMPTY, Seam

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

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The times that are in doubt."""
        return ((None, self.until + 1),) if self.left is None else self.left

    def within(self, ranges: Iterable[Range]) -> "Gap":
        """The same gap, with only those of its times in doubt that are in one of the ranges."""
        both = [(max(_number(a), _number(c)), min(b, d)) for c, d in ranges for a, b in self.ranges if _number(c) < b]
        merged: list[Range] = []
        for start, end in sorted((start, end) for start, end in both if start < end):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((None if start == _number(None) else start, end))
        return self if tuple(merged) == self.ranges else replace(self, left=tuple(merged))

    def doubt(self, start: int, end: int, seams: Sequence[Seam]) -> str | None:
        """Why the gap may make one batch short, given that batch's seams in the shards that were read."""
        if not any(_number(first) < end and start < last for first, last in self.ranges):
            return None
        if self.first == 0 and seams and all(self._is_history(seam, end) for seam in seams):
            return None
        return self.reason if self.since is None or self.since < end else "lost records may have held late events"

    def _is_history(self, seam: Seam, end: int) -> bool:
        """Whether plain files stand for the time before a log's start. Nothing can check them, so their word is taken.

        They must have been read after their batch had ended, or else reach past the gap.
        """
        if not seam.backfilled or self.source in seam.backfilled.archived:
            return False
        last = seam.files.get(self.source, EMPTY).last
        return seam.backfilled.time >= end or (last is not None and last >= self.until)

    def dump(self) -> bytes:
        return layout.dump(vars(self))

    @staticmethod
    @lru_cache(1024)
    def load(field: bytes, data: bytes) -> "Gap":
        record = format_1.gap(field, layout.load(data))
        left = record.get("left")
        return layout.build(Gap, record | {"left": None if left is None else tuple(map(tuple, left))})


def _number(start: int | None) -> int:
    """The start of a range, in a form that can be compared."""
    return -(2**63) if start is None else start
