"""All that the daemon needs of a log. The store, not the log, knows how far each partition has been read."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from streambird.job.records import Records
from streambird.protocol.streaming.microbatch import OffsetRange
from streambird.protocol.streaming.positions import Break, Position, Positions

MOST_RECORDS = 250_000


class Delivery(NamedTuple):
    """The raw records of one micro-batch."""

    records: Records
    offset_ranges: Sequence[OffsetRange]


class Log(Protocol):
    """A partition is unsettled when it becomes this worker's, or is in doubt. It gives nothing until `seek`."""

    unsettled: set[str]

    async def open(self) -> None: ...

    def join(self, store: str) -> None:
        """Share the partitions with the other workers that feed the store of this identity."""

    async def origins(self, known: Mapping[str, Position]) -> dict[str, Position]:
        """Where to begin the partitions that the store does not know."""

    async def seek(self, positions: Mapping[str, Position]) -> list[Break]:
        """Settle these partitions, except those that break or that cannot be checked just now."""

    async def read(self, interval: float, most: int = MOST_RECORDS) -> Delivery | None:
        """The next micro-batch. It ends after `interval` seconds, or as near to `most` records as the log can cut."""

    async def idle(self) -> None:
        """Take nothing in, but stay a member of the group."""

    def owns(self, partition: str) -> bool: ...

    def caught_up(self, stored: Mapping[str, Position]) -> bool:
        """Whether the store has all that the log held when it was opened."""

    async def acknowledge(self, stored: Mapping[str, Position]) -> None:
        """Tell the log how far the store is, for the sake of lag tools alone."""

    async def close(self) -> None: ...


@runtime_checkable
class Movable(Protocol):
    """A log whose partitions can change their names or vanish, as files do, so that it keeps records in the store."""

    moved: bool
    """Whether `locate` is due."""

    async def locate(self, positions: Positions, rewind: Collection[str]) -> None:
        """Find each partition, unsettle those that need a `seek`, and record a gap for those that are lost.

        All that was delivered must have been committed or refused. `rewind` are the partitions that the store lacks
        records of.
        """
