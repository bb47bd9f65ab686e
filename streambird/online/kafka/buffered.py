"""Buffers what has been fetched from each partition, until it goes into a micro-batch."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streambird.columns.blobs import Array
from streambird.online.kafka.messages import KafkaBookmark, written_by
from streambird.online.kafka.record_batches import NOT_YET_KNOWN, RecordRun
from streambird.protocol.streaming.microbatch import OffsetRange
from streambird.protocol.streaming.positions import Position

_MAX_BYTES = 24 * 2**20


@dataclass
class PartitionBuffer:
    """The position of one settled partition, and the records that have been fetched after it."""

    epoch: int
    topic_id: str | None
    offset: int
    bookmark: KafkaBookmark
    """The bookmark and `offset` are those of the end of the last micro-batch."""
    last_heard: int
    runs: list[RecordRun] = field(default_factory=list)
    packed: deque[Iterator[RecordRun]] = field(default_factory=deque)
    """These fetches come after `runs`, and are still compressed."""

    @property
    def records(self) -> int:
        return sum(len(run.offsets) for run in self.runs)

    @property
    def unpacked(self) -> Position:
        """The position after all that has been unpacked."""
        end = self.runs[-1].end if self.runs else self.offset
        return Position(end, 0, bookmark=str(self.bookmark.after(self.runs)), topic_id=self.topic_id)

    def is_replaced_by(self, topic_id: str | None) -> bool:
        return bool(topic_id and self.topic_id and topic_id != self.topic_id)

    def take(self, partition: str, records: int, row: int) -> tuple[OffsetRange, list[RecordRun]] | None:
        """Take up to this many records for a micro-batch, in which their offsets count on from `row`."""
        taken = []
        while self.runs and len(self.runs[0].offsets) <= records:
            taken.append(self.runs.pop(0))
            records -= len(taken[-1].offsets)
        if self.runs and records:
            first, self.runs[0] = self.runs[0].split(records)
            taken.append(first)
        if not taken:
            return None
        leader_epochs = [(self.offset, self.bookmark.leader_epoch), *((run.end, run.leader_epoch) for run in taken)]
        start, self.offset, self.bookmark = self.offset, taken[-1].end, self.bookmark.after(taken)
        offset_range = OffsetRange(
            partition, self.epoch, start, self.offset, row - start, str(self.bookmark), topic_id=self.topic_id
        )
        return offset_range._replace(removed=self._removed(taken), continues=partial(_has_epoch, leader_epochs)), taken

    def _removed(self, taken: Sequence[RecordRun]) -> Array | None:
        if not any(len(run.removed) for run in taken):
            return None
        following = NOT_YET_KNOWN
        for run in reversed([*taken, *self.runs]):
            run.removed[run.removed[:, 2] == NOT_YET_KNOWN, 2] = following
            following = written_by(run.timestamps[0]) if len(run.offsets) else following
        return np.concatenate([run.removed for run in taken])


def is_enough(partitions: Collection[PartitionBuffer], max_records: int) -> bool:
    """Return whether the unpacked runs fill a micro-batch, by their records or by their bytes."""
    runs = [run for partition in partitions for run in partition.runs]
    return sum(len(run.offsets) for run in runs) >= max_records or sum(run.size for run in runs) >= _MAX_BYTES


def unpack(partitions: Collection[PartitionBuffer], max_records: int) -> None:
    """Decompress fetches into runs until those fill a micro-batch. It can run in a thread."""
    for partition in partitions:
        while partition.packed:
            if is_enough(partitions, max_records):
                return
            if (run := next(partition.packed[0], None)) is None:
                partition.packed.popleft()
            elif run.end > run.start:
                partition.runs.append(run)


def _has_epoch(leader_epochs: Sequence[tuple[int, int]], position: Position) -> bool:
    """Return whether the record before a stored position has the same leader epoch here as when it was stored."""
    here = next(epoch for end, epoch in leader_epochs if position.offset <= end)
    there = KafkaBookmark.parse(position.bookmark).leader_epoch
    return here == there or min(here, there) < 0
