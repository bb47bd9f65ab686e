"""Tracks what a topic holds and the store lacks: how many records, and for how long."""

import threading
from collections.abc import Callable, Mapping

_MAX_OBSERVATIONS = 512


class Backlog:
    """The records of one source that are not committed yet. It grows while the daemon is stuck, and is thread-safe.

    >>> backlog = Backlog(owns=lambda partition: True)
    >>> backlog.stored({"t/0": 5})
    >>> backlog.observe_ends({"t/0": 7}, time=100), backlog.observe_ends({"t/0": 9}, time=110)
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
        self._observations: list[tuple[float, Mapping[str, int]]] = []

    def stored(self, offsets: Mapping[str, int]) -> None:
        """Note the offsets that the store has reached."""
        with self._lock:
            self._offsets |= offsets

    def reaches(self, partition: str, end: int) -> None:
        """Note that a fetch has shown the partition to reach at least this offset."""
        with self._lock:
            self._ends[partition] = max(end, self._ends.get(partition, 0))

    def observe_ends(self, ends: Mapping[str, int], time: float) -> None:
        """Note where the broker said, at this time, that the partitions end."""
        with self._lock:
            self._ends = dict(ends)
            self._observations.append((time, ends))
            self._drop_committed()
            if len(self._observations) > _MAX_OBSERVATIONS:  # A long outage costs precision, and not memory.
                times = [time for time, _ in self._observations]
                del self._observations[min(range(1, len(times) - 1), key=lambda n: times[n + 1] - times[n - 1])]

    def lags(self) -> dict[str, int]:
        """Return how many offsets the store lacks of each of this worker's partitions."""
        with self._lock:
            return self._lags()

    def age(self, now: float) -> float | None:
        """Return the seconds since the oldest record that the store lacks was first observed.

        Return None if the ends of the partitions are unknown.
        """
        with self._lock:
            self._drop_committed()
            return now - self._observations[0][0] if self._observations else 0 if self._ends else None

    def _lags(self) -> dict[str, int]:
        known = filter(self._owns, self._ends.keys() & self._offsets.keys())
        return {partition: max(0, self._ends[partition] - self._offsets[partition]) for partition in known}

    def _drop_committed(self) -> None:
        behind = [partition for partition, lag in self._lags().items() if lag]
        while self._observations and all(self._observations[0][1].get(p, 0) <= self._offsets[p] for p in behind):
            del self._observations[0]
