"""All that a store must do. It knows no monoid and none of the seam's rules.

A job has numbered shards, a shard has named maps, and a map goes from bytes to bytes. An empty map does not exist.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

Map = dict[bytes, bytes]
Place = tuple[str, bytes]
"""A map's name, and a field."""

JOB = "job"
DEFINITION = (JOB, b"definition")
RESETTING = b'{"resetting":true}'
"""A store that takes many steps to delete a job puts this in each shard's DEFINITION meanwhile."""

SLACK = 64
"""An entry is overgrown when it is longer than this, plus twice its first frame."""

MOST_OVERGROWN = 2000
"""How many overgrown entries one change reports. The rest come up again when they next grow."""


class Shortening(NamedTuple):
    """Replace the first bytes of an entry, if they are still `old`. Otherwise do nothing."""

    place: Place
    old: bytes
    new: bytes


@dataclass
class Change:
    """One atomic step on one shard. Its parts are carried out in this order."""

    expect: dict[Place, bytes | None] = field(default_factory=dict)
    """What it was computed against; None stands for absent. If anything differs, nothing is done."""

    shorten: list[Shortening] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    rename: dict[str, str] = field(default_factory=dict)
    """Each source must exist, or nothing is done."""

    put: dict[Place, bytes | None] = field(default_factory=dict)
    append: list[tuple[str, bytes]] = field(default_factory=list)
    """A map's name, and frames that alternate: a field, then the bytes to add to it. No field comes twice."""


class Store(Protocol):
    """One job's data. A call that raises StoreUnavailable may have taken effect, or may yet."""

    @property
    def address(self) -> str:
        """Where it is, without any secret."""

    async def read(self, shard: int, wanted: Mapping[str, Sequence[bytes] | None]) -> dict[str, Map]:
        """Some fields of some maps, or all of a small map for None, at one instant."""

    async def scan(self, shard: int, names: Sequence[str]) -> list[Map]:
        """Whole maps of any size, without holding up writers; so not at one instant."""

    async def apply(self, shard: int, change: Change) -> dict[Place, bytes] | None:
        """Returns the entries that the change left overgrown, or None if it did nothing."""

    async def clock(self) -> int | None:
        """The time by the store's own clock, in milliseconds since 1970, or None if it has only this machine's."""

    async def check_durable(self) -> None:
        """Refuse a store that may drop data by itself."""

    async def clear(self) -> None:
        """Delete all of the job's data."""

    async def close(self) -> None: ...
