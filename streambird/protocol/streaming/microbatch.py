"""A micro-batch: records from one source, decoded and summed, ready for any shard to take its share."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from streambird.columns.blobs import Array
from streambird.formats import ROW
from streambird.job import fold, periods
from streambird.job.job import Job
from streambird.job.records import Records, Reject, describe_rejects
from streambird.protocol import cells, seam
from streambird.protocol.cells import Packet
from streambird.protocol.seam import Ledger
from streambird.protocol.streaming.positions import Position


class OffsetRange(NamedTuple):
    """The offsets of one partition that a micro-batch accounts for. Not each of them need have a record."""

    partition: str
    epoch: int
    start: int
    end: int
    shift: int
    """A record's ROW is its offset plus this."""
    bookmark: str | None
    lag: int | None = None
    file: str | None = None
    topic_id: str | None = None
    removed: Array | None = None
    """A row for each range of offsets that compaction removed: its start, its end, and by when it had been written."""
    continues: Callable[[Position], bool] | None = None
    """Tells whether a position within the span was read from the same log, which may have been cut back since."""


class Admission(NamedTuple):
    """All that decides what a shard takes. Usually every shard has the same, so the sums are made once."""

    rows: tuple[tuple[int, int], ...]
    """The ranges of ROW that it lacks."""

    awaited: tuple[tuple[int, Ledger, Ledger], ...] = ()
    """The batches whose files the stream has yet to match, with `Seam.awaited`."""


@dataclass(frozen=True)
class Share:
    """What an admission comes to."""

    added: Mapping[int, Ledger]
    presumed: Mapping[int, Ledger]
    rejected: Mapping[int, int]
    packets: Mapping[int, Sequence[Packet]]
    """By shard."""
    cells: int
    """Of all values together."""


class MicroBatch:
    """Making one does all the work of the usual case, so that it can be done ahead of the commit, in a thread."""

    def __init__(
        self, job: Job, shards: int, source: str, records: Records, offset_ranges: Sequence[OffsetRange]
    ) -> None:
        self.job, self.shards, self.source, self.offset_ranges = job, shards, source, offset_ranges
        decoded = records.decode(job.sources[source].decoder)
        self.prepared = fold.prepare(job, source, decoded)
        self.rows, self.instants = decoded.events[ROW].to_numpy(), fold.instants(decoded.events)
        self.batches = dict(seam.by_batch(job.batch.floors(self.instants)))
        """The rows of each batch that it touches."""
        self.rejected = self.prepared.rejects[ROW].to_numpy()
        self._rejected_in = self._place_rejects()
        self._records = records if len(self.rejected) else None  # They take far more memory than all the rest.
        self._shares: dict[Admission, Share] = {}
        everything = Admission(
            tuple(
                (offset_range.start + offset_range.shift, offset_range.end + offset_range.shift)
                for offset_range in offset_ranges
            )
        )
        self.cells = self.share(everything).cells

    def knows(self, admission: Admission) -> bool:
        return admission in self._shares

    def share(self, admission: Admission) -> Share:
        if admission not in self._shares:
            self._shares[admission] = self._share(admission)
        return self._shares[admission]

    def streaks(self, first: int, end: int, before: int) -> tuple[int, int]:
        """The longest run of rejects in a range of ROW, and the run at its end, given the run just before it."""
        bad, rows = (numbers[slice(*np.searchsorted(numbers, [first, end]))] for numbers in (self.rejected, self.rows))
        if not len(bad):
            return 0, 0 if len(rows) else before
        good = np.setdiff1d(rows, bad, assume_unique=True)
        runs = np.bincount(np.searchsorted(good, bad), minlength=len(good) + 1)
        runs[0] += before if runs[0] or not len(good) else 0
        return int(runs.max()), int(runs[-1])

    def earliest(self, first: int, end: int) -> int | None:
        instants = self.instants[slice(*np.searchsorted(self.rows, [first, end]))]
        return int(instants.min()) if len(instants) else None

    def rejects(self, ranges: Sequence[tuple[int, int]]) -> pl.DataFrame:
        return self.prepared.rejects.filter(_within(self.rejected, ranges))

    def dead_letters(self, found: pl.DataFrame) -> list[Reject]:
        return describe_rejects(self.source, self._records, found) if self._records else []

    def _place_rejects(self) -> Array:
        """The batch of each reject. One that has no time is put with the next event, or else in the present batch."""
        if len(self.instants) or not len(self.rejected):
            nearest = np.searchsorted(self.rows, self.rejected).clip(max=len(self.rows) - 1)
            return self.job.batch.floors(self.instants[nearest])
        self.batches[present := self.job.batch.floor(periods.now())] = slice(None)
        return np.full(len(self.rejected), present)

    def _share(self, admission: Admission) -> Share:
        adding, added, presumed = _within(self.rows, admission.rows), {}, {}
        awaited = {batch: ledgers for batch, *ledgers in admission.awaited}
        for batch, rows in self.batches.items():
            if batch in awaited:
                taken = np.arange(len(adding))[rows][adding[rows]]
                in_files = taken[seam.in_files(self.instants[taken], *awaited[batch])]
                presumed[batch], adding[in_files] = Ledger.of(self.instants[in_files]), False
            added[batch] = Ledger.of(self.instants[rows][adding[rows]])
        packets: dict[int, list[Packet]] = defaultdict(list)
        count = 0
        for name, inputs in self.prepared.inputs.items():
            table = self.job.tables[name]
            if not adding.all():
                inputs = inputs.filter(adding[np.searchsorted(self.rows, inputs[ROW].to_numpy())])
            for grain, sums in fold.coarsen(table, fold.fold(table, inputs, fold.Cut.stored(table))).items():
                count += sums.height * len(table.values)
                for packet in cells.pack(table, grain, sums, self.shards):
                    packets[packet.shard].append(packet)
        batches, counts = np.unique(self._rejected_in[_within(self.rejected, admission.rows)], return_counts=True)
        rejected = {at: n for at, n in zip(batches.tolist(), counts.tolist(), strict=True) if at not in awaited}
        return Share(added, presumed, rejected, packets, count)


def _within(rows: Array, ranges: Sequence[tuple[int, int]]) -> Array:
    mask = np.zeros(len(rows), np.bool_)
    for bounds in ranges:
        mask[slice(*np.searchsorted(rows, bounds))] = True
    return mask
