"""Keeps what the archiver must remember of a partition between flushes, in order to write its files' receipts."""

import secrets
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import numpy as np

from streambird.formats.archive.receipts import Flush, Life, Part, Receipt, TimedOffsets
from streambird.online.kafka.messages import written_by
from streambird.protocol.streaming.positions import Position

_MAX_LOST, _MAX_STEPS, _MAX_LIVES = 16, 8, 8  # These keep a receipt small.


@dataclass
class Account:
    """What one partition's next receipts will say.

    A flush that writes no file has nowhere to put a receipt, so what it read waits here for the next file.
    """

    life: Life
    epoch: int = 0
    past: list[tuple[Life, int]] = field(default_factory=list)
    start: int = 0
    """This is the first offset that no receipt has claimed yet."""

    steps: list[tuple[int, int]] = field(default_factory=list)
    lost: list[TimedOffsets] = field(default_factory=list)
    relies_on: list[Part] = field(default_factory=list)

    @classmethod
    def beginning(cls, position: Position) -> "Account":
        """Open the account of a partition that is new to the archive. The offsets before its origin count as lost."""
        lost = [TimedOffsets(0, position.origin, written_by(position.origin_time))] if position.origin else []
        return cls(Life(position.topic_id), position.epoch, lost=lost)

    @classmethod
    def load(cls, record: Any) -> "Account":
        return cls(
            Life(*record["life"]),
            record["epoch"],
            [(Life(*life), until) for life, until in record["past"]],
            record["start"],
            [(offset, time) for offset, time in record["steps"]],
            [TimedOffsets(*stretch) for stretch in record["lost"]],
            [Part(*part) for part in record["relies_on"]],
        )

    def follow(self, position: Position, lost: Iterable[TimedOffsets]) -> None:
        """Take note of lost offsets, of a new life, and of the topic's id once it is known."""
        if position.epoch != self.epoch:
            self._begin_life(position)
        elif position.topic_id and not self.life.topic_id:
            adopts = self.start if self.life.adopts is None else self.life.adopts
            self.life = self.life._replace(topic_id=position.topic_id, adopts=adopts)
        self.lost = coalesce([*self.lost, *lost])

    def issue(self, partition: str, position: Position, new: Sequence[Part], older: Iterable[Part]) -> list[Receipt]:
        """Return a receipt for each of the `new` files, which are in the order of their hours.

        The `older` files are those that already held some of the flush's records.
        """
        self.relies_on = list(dict.fromkeys([*self.relies_on, *older]))
        if not new:
            return []
        relied: list[list[tuple[Part, int]]] = [[] for _ in new]
        times = [part.latest for part in new]
        for part in self.relies_on:  # Each is listed by a file that is no older, which pruning takes no sooner.
            relied[min(bisect_left(times, part.latest), len(new) - 1)].append((part, written_by(part.latest)))
        stretches = [
            _enclosing(
                TimedOffsets(p.first, p.last + 1, until) for p, until in [(part, written_by(part.latest)), *others]
            )
            for part, others in zip(new, relied, strict=True)
        ]
        rising, falling = (
            list(accumulate(some, lambda *pair: _enclosing(pair))) for some in (stretches, stretches[::-1])
        )
        flush = Flush(
            secrets.token_hex(6),
            len(new),
            self.start,
            position.offset,
            tuple(self.lost),
            tuple(self.steps),
            self.life,
            tuple(self.past),
            self.epoch,
            position.bookmark,
        )
        self.add_step(position.offset, _enclosing([*stretches, *self.lost]).until)
        self.start, self.lost, self.relies_on = position.offset, [], []
        sides = zip(new, [None, *rising[:-1]], [*reversed(falling[:-1]), None], relied, strict=True)
        return [
            Receipt(partition, part, flush, number, before, after, tuple(others))
            for number, (part, before, after, others) in enumerate(sides)
        ]

    def add_step(self, offset: int, until: int) -> None:
        """Note that the records since the last step, up to this offset, had been written by `until`.

        While timestamps rise, one step is enough. More are kept so that a record with a timestamp far ahead does not
        make all later holes seem to reach that far.
        """
        steps = self.steps = [*(step for step in self.steps if step[1] > until), (offset, until)]
        if len(steps) > _MAX_STEPS:
            at = min(range(len(steps) - 1), key=lambda n: steps[n][1] - steps[n + 1][1])
            steps[at : at + 2] = [(steps[at + 1][0], steps[at][1])]

    def _begin_life(self, position: Position) -> None:
        until = max([written_by(position.origin_time), *(time for _, time in self.steps)])
        self.past = [*self.past, (self.life, until)][-_MAX_LIVES:]
        self.epoch, self.steps, self.relies_on = position.epoch, [], []
        if position.topic_id and position.topic_id == self.life.topic_id:  # The log was cut back.
            self.life = Life(position.topic_id, self.life.cuts + 1, position.origin)
            self.start, self.lost = position.origin, []
        else:
            self.life = Life(position.topic_id, 0 if position.topic_id else self.life.cuts + 1)
            self.start, self.lost = 0, self.beginning(position).lost


def coalesce(stretches: Any) -> list[TimedOffsets]:
    """Join the stretches that lie nearest to each other, until at most `_MAX_LOST` are left.

    They are given as rows of start, end and time, in the order of their offsets.

    >>> coalesce([(n, n + 1, 5) for n in range(0, 100, 2)] + [(1000, 1001, 9)])[-1]
    TimedOffsets(start=1000, end=1001, until=9)
    """
    rows = np.array(stretches, np.int64).reshape(-1, 3)
    widest = np.argsort(rows[1:, 0] - rows[:-1, 1], kind="stable")[1 - _MAX_LOST :]
    groups = np.split(rows, np.sort(widest) + 1)
    return [TimedOffsets(int(some[0, 0]), int(some[-1, 1]), int(some[:, 2].max())) for some in groups if len(some)]


def _enclosing(stretches: Iterable[TimedOffsets]) -> TimedOffsets:
    """Return the smallest stretch that contains all of these."""
    starts, ends, untils = zip(*stretches, strict=True)
    return TimedOffsets(min(starts), max(ends), max(untils))
