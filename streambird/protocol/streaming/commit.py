"""The stream's one write: values, ledgers, rejects and offsets move together, or not at all.

A commit keeps no state. It reads a shard, works out what that shard lacks, and writes it on the condition that what
it read still holds. So it is safe to repeat, and that covers crashes, lost replies, zombies and a backfill's swap.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass, field, replace

from streambird.errors import InputError
from streambird.job import periods
from streambird.protocol import cells, layout
from streambird.protocol.gaps import Gap
from streambird.protocol.seam import EMPTY, Seam, Streamed
from streambird.protocol.shards import Shards, Snapshot, together
from streambird.protocol.streaming import positions, rejects
from streambird.protocol.streaming.microbatch import Admission, MicroBatch, OffsetRange, Share
from streambird.protocol.streaming.positions import Position
from streambird.store.contract import Change, Place, Shortening
from streambird.store.frames import frame

LONGEST_STREAK = 1000


@dataclass
class Outcome:
    """What a commit did. The counts are the first shard's."""

    behind: set[str] = field(default_factory=set)
    """Partitions that must be read again, because some shard lacks earlier records or has those of another log."""

    events: int = 0
    rejects: Counter[str] = field(default_factory=Counter)
    expired: bool = False
    """Whether it left out buckets that are past `keep`."""


async def commit(shards: Shards, micro: MicroBatch, *, accept_rejects: bool = False) -> Outcome:
    step = _Commit(shards, micro, accept_rejects)
    overgrown = await together(map(step.to_shard, range(shards.count)))
    await cells.compact(shards, dict(enumerate(overgrown)))
    return step.outcome


class _Commit:
    def __init__(self, shards: Shards, micro: MicroBatch, accept_rejects: bool) -> None:
        self.shards, self.micro, self.accept_rejects = shards, micro, accept_rejects
        self.outcome, self.now, self.folding = Outcome(), periods.now(), asyncio.Lock()

    async def to_shard(self, shard: int) -> dict[Place, bytes]:
        """Returns the cells that are now overgrown."""
        micro = self.micro
        batches = list(map(layout.batch_field, micro.batches))
        partitions = [positions.place(micro.source, offset_range.partition)[1] for offset_range in micro.offset_ranges]
        wanted = {layout.POSITIONS: partitions, layout.SEAMS: batches, layout.LEDGERS: batches}
        if gaps := [
            self._gap_place(offset_range)[1] for offset_range in micro.offset_ranges if offset_range.removed is not None
        ]:
            wanted[layout.GAPS] = gaps
        while True:
            snapshot, definition = await self.shards.read_to_write(shard, wanted)
            change = Change(snapshot.guard(layout.HORIZONS))
            if not (rows := self._advance(change, snapshot)):
                return {}
            seams = {batch: Seam.load(snapshot, batch) for batch in micro.batches}
            awaited = [(batch, *ledgers) for batch, seam in seams.items() if (ledgers := seam.awaited(micro.source))]
            share = await self._share(Admission(rows, tuple(awaited)))
            for batch, seam in seams.items():
                self._enter(change, snapshot, batch, seam, share, definition.version)
            self._add_cells(change, snapshot, shard, share)
            bad = micro.rejects(rows) if shard == 0 and len(micro.rejected) else None
            if bad is not None and bad.height:
                rejects.record(change, snapshot, bad.height, micro.dead_letters(bad.tail(rejects.KEPT)))
            if (overgrown := await self.shards.store.apply(shard, change)) is not None:
                if shard == 0:
                    self.outcome.events = sum(
                        ledger.events for ledger in (*share.added.values(), *share.presumed.values())
                    )
                    self.outcome.rejects.update([] if bad is None else bad["kind"])
                return {place: cell for place, cell in overgrown.items() if place[0] != layout.LEDGERS}

    async def _share(self, admission: Admission) -> Share:
        async with self.folding:
            if self.micro.knows(admission):
                return self.micro.share(admission)
            return await asyncio.to_thread(self.micro.share, admission)

    def _advance(self, change: Change, snapshot: Snapshot) -> tuple[tuple[int, int], ...]:
        """Move the shard's positions to the ends of the spans, and return the rows that this takes in."""
        taken = []
        for offset_range in self.micro.offset_ranges:
            place = positions.place(self.micro.source, offset_range.partition)
            old = Position.load(snapshot.at(place))
            if old is None or not _leads_to(old, offset_range):
                self.outcome.behind.add(offset_range.partition)
            elif old.offset < offset_range.end or (
                old.offset == offset_range.end and offset_range.topic_id and not old.topic_id
            ):
                rows = old.offset + offset_range.shift, offset_range.end + offset_range.shift
                longest, streak = self.micro.streaks(*rows, old.streak)
                if longest >= LONGEST_STREAK and not self.accept_rejects:
                    raise self._wrong_schema(rows)
                event_time = self.micro.earliest(*rows) or old.event_time
                new = replace(
                    old,
                    offset=offset_range.end,
                    bookmark=offset_range.bookmark,
                    streak=streak,
                    event_time=event_time,
                    lag=offset_range.lag,
                    file=offset_range.file,
                    updated=self.now,
                    topic_id=offset_range.topic_id or old.topic_id,
                )
                change.expect |= snapshot.guard(place)
                change.put[place] = new.dump()
                self._note_removed(change, snapshot, offset_range, old)
                taken.append(rows)
        return tuple(taken)

    def _note_removed(self, change: Change, snapshot: Snapshot, offset_range: OffsetRange, old: Position) -> None:
        """Record the offsets that compaction took before the shard had them. One gap takes in all of a partition's."""
        if offset_range.removed is None or not len(
            removed := offset_range.removed[offset_range.removed[:, 1] > old.offset]
        ):
            return
        starts, ends, until = removed[:, 0].clip(min=old.offset), removed[:, 1], int(removed[:, 2].max())
        gap = Gap("compaction removed unread records", self.micro.source, offset_range.partition, old.event_time, until)
        gap = replace(gap, topic_id=offset_range.topic_id, first=int(starts[0]), records=0)
        if stored := snapshot.at(place := self._gap_place(offset_range)):
            gap = Gap.load(place[1], stored)
        records = (gap.records or 0) + int((ends - starts).sum())
        gap = replace(gap, until=max(gap.until, until), end=int(ends[-1]), records=records, left=None)
        change.expect |= snapshot.guard(place)
        change.put[place] = gap.dump()

    def _gap_place(self, offset_range: OffsetRange) -> Place:
        return layout.GAPS, positions.place(self.micro.source, offset_range.partition)[
            1
        ] + b"/%d/compacted" % offset_range.epoch

    def _enter(self, change: Change, snapshot: Snapshot, batch: int, seam: Seam, share: Share, version: int) -> None:
        """Add the share to the batch's ledger."""
        source, name = self.micro.source, layout.batch_field(batch)
        added, presumed = share.added[batch], share.presumed.get(batch, EMPTY)
        change.expect |= snapshot.guard((layout.SEAMS, name))
        if presumed.events:  # Another worker may complete the match first, which would make these events late ones.
            change.expect |= snapshot.guard((layout.LEDGERS, name))
        rejected = {source: share.rejected[batch]} if batch in share.rejected else {}
        if added.events or presumed.events or rejected:
            if log := snapshot.at((layout.LEDGERS, name)):
                change.shorten.append(Shortening((layout.LEDGERS, name), log, seam.streamed.dump()))
            entry = Streamed({source: added}, {source: presumed}, version if added.events else None, rejected)
            change.append.append((layout.LEDGERS, frame(name) + frame(entry.dump())))

    def _add_cells(self, change: Change, snapshot: Snapshot, shard: int, share: Share) -> None:
        horizons = snapshot.horizons
        for packet in share.packets.get(shard, ()):
            if packet.map.expired(horizons):
                self.outcome.expired = True
            else:
                name = str(packet.map)
                change.append.append((name, packet.data))
                change.put[layout.index(packet.batch), name.encode()] = b""

    def _wrong_schema(self, rows: tuple[int, int]) -> InputError:
        (last,) = self.micro.dead_letters(self.micro.rejects([rows]).tail(1))
        return InputError(
            f"{LONGEST_STREAK:,} records in a row were rejected, which looks like a wrong schema. "
            f"{last.place}: {last.reason}. Mend the job, or pass --accept-rejects to go on"
        )


def _leads_to(position: Position, offset_range: OffsetRange) -> bool:
    """Tell whether a shard at this position has all that comes before the span, and has it from the same log."""
    if position.epoch != offset_range.epoch or position.offset < offset_range.start:
        return False
    if position.topic_id and offset_range.topic_id and position.topic_id != offset_range.topic_id:
        return False
    return offset_range.continues is None or position.offset > offset_range.end or offset_range.continues(position)
