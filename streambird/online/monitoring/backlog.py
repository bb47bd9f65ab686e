"""What a topic holds and the store lacks: how many records, and for how long."""

import threading
from collections.abc import Callable, Mapping

_MOST_SIGHTINGS = 512


class Backlog:
    """Any thread may use it. It goes on growing while nothing is committed.

    >>> backlog = Backlog(owns=lambda partition: True)
    >>> backlog.stored({"t/0": 5})
    >>> backlog.sighted({"t/0": 7}, time=100), backlog.sighted({"t/0": 9}, time=110)
    (None, None)
    >>> backlog.lags(), backlog.age(now=130)
    ({'t/0': 4}, 30)
    >>> backlog.stored({"t/0": 7})
    >>> backlog.lags(), backlog.age(now=130)
    ({'t/0': 2}, 20)
    """

    def __init__(self, owns: Callable[[str], bool]) -> None:
        self._owns, self._lock = owns, threading.Lock()
        self._offsets: dict[str, int] = {}
        self._ends: dict[str, int] = {}
        self._sightings: list[tuple[float, Mapping[str, int]]] = []

    def stored(self, offsets: Mapping[str, int]) -> None:
        with self._lock:
            self._offsets |= offsets

    def reaches(self, partition: str, end: int) -> None:
        """A fetch has shown that the partition is at least this long."""
        with self._lock:
            self._ends[partition] = max(end, self._ends.get(partition, 0))

    def sighted(self, ends: Mapping[str, int], time: float) -> None:
        """The broker has said where the partitions end."""
        with self._lock:
            self._ends = dict(ends)
            self._sightings.append((time, ends))
            self._forget_the_stored()
            if len(self._sightings) > _MOST_SIGHTINGS:  # A long outage costs precision, and not memory.
                times = [time for time, _ in self._sightings]
                del self._sightings[min(range(1, len(times) - 1), key=lambda n: times[n + 1] - times[n - 1])]

    def lags(self) -> dict[str, int]:
        """Of this worker's partitions."""
        with self._lock:
            return self._lags()

    def age(self, now: float) -> float | None:
        """How long ago the oldest record that the store lacks was first sighted. None if nobody looks."""
        with self._lock:
            self._forget_the_stored()
            return now - self._sightings[0][0] if self._sightings else 0 if self._ends else None

    def _lags(self) -> dict[str, int]:
        known = filter(self._owns, self._ends.keys() & self._offsets.keys())
        return {partition: max(0, self._ends[partition] - self._offsets[partition]) for partition in known}

    def _forget_the_stored(self) -> None:
        behind = [partition for partition, lag in self._lags().items() if lag]
        while self._sightings and all(self._sightings[0][1].get(p, 0) <= self._offsets[p] for p in behind):
            del self._sightings[0]
