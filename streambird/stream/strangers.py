"""Notices members of the consumer group that feed another store, and so keep their partitions' events from ours."""

import logging
import time
from collections.abc import Awaitable, Callable, Mapping

log = logging.getLogger(__name__)

STILL_SECONDS = 30.0


class Strangers:
    """A worker tells the group only of offsets that its store has. So the group is not ahead of ours for long."""

    def __init__(self, group: str | None, committed: Callable[[str], Awaitable[int | None]]) -> None:
        self.group, self.committed = group, committed
        self._still: dict[str, tuple[float, int]] = {}  # By partition: since when it has had which offset.
        self._suspect: tuple[str, int, int] | None = None

    async def look(self, stored: Mapping[str, int]) -> None:
        """Takes the store's offsets of the partitions that others own. Asks the group about one of them at most."""
        now, suspect, self._suspect = time.monotonic(), self._suspect, None
        if suspect and stored.get(suspect[0]) == suspect[1]:  # The store was read after the group was asked.
            log.warning(
                "%s stays at offset %d in this store, but group %s has reached %d. If a worker of that group feeds "
                "another store, this one lacks the partition's events: give each store a --group of its own",
                *(suspect[0], suspect[1], self.group, suspect[2]),
            )
        old = self._still
        self._still = {
            name: old[name] if name in old and old[name][1] == at else (now, at) for name, at in stored.items()
        }
        name = min(self._still, key=self._still.__getitem__, default=None)
        if name and now - self._still[name][0] >= STILL_SECONDS:
            self._still[name] = now, stored[name]
            if (theirs := await self.committed(name) or 0) > stored[name]:
                self._suspect = name, stored[name], theirs
