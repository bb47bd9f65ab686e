"""Records how far each shard has read each partition, and which offsets were never read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from streambird.protocol import layout
from streambird.protocol.format_1 import records as format_1
from streambird.protocol.gaps import Gap
from streambird.protocol.shards import Shards, Snapshot, together
from streambird.store.contract import Change, Place

_RANK = attrgetter("rank")


@dataclass(frozen=True)
class Position:
    """How far one shard has read one partition."""

    offset: int
    """The next offset to read."""

    origin: int
    """The offset at which reading began. A shard that has lost everything begins there again."""

    origin_time: int | None = None
    """A time by which all the records before the origin had been written. It is None if there were none."""

    epoch: int = 0
    """The number of times that the partition has been replaced by another of the same name."""

    bookmark: str | None = None
    """The proof by which the log checks that it still has the last record that was read."""

    streak: int = 0
    """The number of rejects in a row that came just before the offset."""

    event_time: int | None = None
    """The earliest event time in the last commit."""

    lag: int | None = None
    updated: int | None = None
    file: str | None = None
    """The name under which a file was last read, for display. The stream itself uses `FileRecord.path`."""

    topic_id: str | None = None
    """The id that Kafka gave the topic when it was created. It is None for a file, and until the broker has told it."""

    @property
    def rank(self) -> tuple[int, int]:
        return self.epoch, self.offset

    def dump(self) -> bytes:
        return layout.dump(vars(self))

    @classmethod
    def load(cls, data: bytes | None) -> "Position | None":
        return layout.build(cls, format_1.position(layout.load(data))) if data else None


class PositionRange(NamedTuple):
    """A partition's positions in the shard that is furthest behind, and in the one that is furthest ahead."""

    low: Position
    high: Position


class Break(NamedTuple):
    """The reason why a partition cannot go on from its stored position, and where it could go on instead."""

    partition: str
    message: str
    offset: int
    """The offset at which reading can go on, if the loss is accepted."""
    time: int
    """A time by which the lost records had all been written."""
    replaced: bool
    bookmark: str | None = None
    """The bookmark of the record before `offset`, if the log needs one to go on from there."""
    topic_id: str | None = None
    """The id of the topic that has replaced the one that was read."""


def place(source: str, partition: str) -> Place:
    return layout.POSITIONS, f"{source}/{partition}".encode()


def file_revision(source: str) -> Place:
    """Return where a shard keeps a token that changes whenever its records of followed files do.

    The token is in the job's map, so every read of a shard brings it along.
    """
    return layout.JOB, f"followed:{source}".encode()


def stored_in(snapshot: Snapshot) -> dict[tuple[str, str], Position]:
    """Return a shard's positions, by source and partition."""
    stored = snapshot[layout.POSITIONS].items()
    return {_name_of(field): layout.build(Position, format_1.position(layout.load(data))) for field, data in stored}


def lowest(snapshots: Collection[Snapshot]) -> dict[tuple[str, str], Position]:
    """Return each partition's position in the shard that is furthest behind. A shard with none is at the origin."""
    return {name: extent.low for name, extent in _extents(snapshots).items()}


def _extents(snapshots: Collection[Snapshot]) -> dict[tuple[str, str], PositionRange]:
    """Return each partition's lowest and highest position.

    Bytes that several shards share are parsed once, since a stream of files gathers thousands of positions.
    """
    shards, found = [snapshot[layout.POSITIONS] for snapshot in snapshots], {}
    for field in dict.fromkeys(chain.from_iterable(shards)):
        loaded = [Position.load(data) for data in dict.fromkeys([shard.get(field) for shard in shards])]
        held = [position for position in loaded if position]
        low = min((position or _origin(held[-1]) for position in loaded), key=_RANK)
        found[_name_of(field)] = PositionRange(low, max(held, key=_RANK))
    return found


def _name_of(field: bytes) -> tuple[str, str]:
    source, _, partition = field.decode().partition("/")
    return source, partition


def _origin(position: Position) -> Position:
    return Position(position.origin, position.origin, position.origin_time, position.epoch, topic_id=position.topic_id)


class Positions:
    """Reads and sets one source's positions for a worker. Ordinary progress is written by the commit instead."""

    def __init__(self, shards: Shards, source: str) -> None:
        self.shards, self.source = shards, source
        self._origins: dict[str, Position] = {}  # They are kept here too, in case the store is wiped.
        self.file_revisions: list[bytes | None] = []
        """Each shard's revision of the records about followed files, as of the last `read`."""

    async def read(self) -> dict[str, Position]:
        """Return the lowest position of each partition that the store knows."""
        snapshots = await self.shards.read_all({layout.POSITIONS: None})
        self.file_revisions = [snapshot.at(file_revision(self.source)) for snapshot in snapshots]
        return self._ours(snapshots)

    async def extents(self, partitions: Collection[str] | None) -> dict[str, PositionRange]:
        """Return the lowest and highest position of each of these partitions that the store knows. None means all."""
        fields = None if partitions is None else [place(self.source, partition)[1] for partition in partitions]
        if fields == []:
            return {}
        return self._our_extents(await self.shards.read_all({layout.POSITIONS: fields}))

    async def recall(self) -> dict[str, Position]:
        """Return what `read` does, and the origins of the partitions that the store has forgotten."""
        stored = await self.read()
        return self._origins | stored

    async def begin(self, origins: Mapping[str, Position]) -> dict[str, Position]:
        """Give each shard that lacks one of these partitions a position at its origin, and return the lowest ones.

        An origin that the store knows, or once knew, takes precedence over the one given.
        """
        while True:
            snapshots = await self.shards.read_all_to_write({layout.POSITIONS: None})
            known = self._ours(snapshots)
            wanted = {**origins, **self._origins}
            for shard, snapshot in enumerate(snapshots):  # Going in order lets the first shard settle a race.
                change = Change(snapshot.guard())
                for partition, origin in wanted.items():
                    if snapshot.at(where := place(self.source, partition)) is None:
                        change.expect[where], change.put[where] = None, origin.dump()
                        if origin.origin_time is not None:
                            gap = Gap("the stream began later", self.source, partition, None, origin.origin_time)
                            gap = replace(gap, topic_id=origin.topic_id, first=0, end=origin.offset)
                            change.put[layout.GAPS, where[1]] = replace(gap, records=origin.offset).dump()
                if change.put and await self.shards.store.apply(shard, change) is None:
                    break
            else:
                self._origins = wanted
                return wanted | known

    async def skip(self, stuck: Position, found: Break) -> None:
        """Accept a loss: move the shards that cannot go on to the offset after the break, and record the gap."""
        where = place(self.source, found.partition)

        async def skip_in(shard: int) -> None:
            while True:
                snapshot, _ = await self.shards.read_to_write(shard, {where[0]: [where[1]]})
                old = Position.load(snapshot.at(where))
                if not old or old.epoch != stuck.epoch or not (found.replaced or old.offset < found.offset):
                    return
                gap = Gap("the log was replaced", self.source, found.partition, old.event_time, found.time)
                gap = replace(gap, topic_id=old.topic_id, first=old.offset)
                if found.replaced:
                    new = Position(
                        found.offset, found.offset, found.time, old.epoch + 1, found.bookmark, topic_id=found.topic_id
                    )
                else:
                    new = replace(old, offset=found.offset, bookmark=found.bookmark)
                    reason = "the stream skipped lost offsets"
                    gap = replace(gap, reason=reason, end=found.offset, records=found.offset - old.offset)
                put = {where: new.dump(), (layout.GAPS, where[1] + b"/%d/%d" % old.rank): gap.dump()}
                if await self.shards.store.apply(shard, Change(snapshot.guard(where), put=dict(put))) is not None:
                    return

        await together(map(skip_in, range(self.shards.count)))

    def _ours(self, snapshots: Collection[Snapshot]) -> dict[str, Position]:
        return {partition: extent.low for partition, extent in self._our_extents(snapshots).items()}

    def _our_extents(self, snapshots: Collection[Snapshot]) -> dict[str, PositionRange]:
        ours = {name: extent for (source, name), extent in _extents(snapshots).items() if source == self.source}
        self._origins |= {partition: _origin(extent.low) for partition, extent in ours.items()}
        return ours
