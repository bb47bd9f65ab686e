"""What has been fetched from each partition, until it goes into a micro-batch."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from streambird.stream.messages import Mark
from streambird.stream.record_batches import Run

MOST_BYTES = 24 * 2**20


@dataclass
class Buffered:
    """A settled partition."""

    epoch: int
    taken: str | None
    """The mark of the last record that went into a micro-batch."""
    heard: int
    runs: list[Run] = field(default_factory=list)
    packed: deque[Iterator[Run]] = field(default_factory=deque)
    """The fetches that come after the runs, still compressed."""

    @property
    def records(self) -> int:
        return sum(len(run.offsets) for run in self.runs)

    @property
    def mark(self) -> str | None:
        """Of the last record that was unpacked."""
        return _last_mark(self.runs) or self.taken

    def take(self, records: int) -> list[Run]:
        taken = []
        while self.runs and len(self.runs[0].offsets) <= records:
            taken.append(self.runs.pop(0))
            records -= len(taken[-1].offsets)
        if self.runs and records:
            first, self.runs[0] = self.runs[0].split(records)
            taken.append(first)
        self.taken = _last_mark(taken) or self.taken
        return taken


def are_full(partitions: Collection[Buffered], most: int) -> bool:
    runs = [run for partition in partitions for run in partition.runs]
    return sum(len(run.offsets) for run in runs) >= most or sum(run.size for run in runs) >= MOST_BYTES


def unpack(partitions: Collection[Buffered], most: int) -> None:
    """Until they have `most` records. It can run in a thread."""
    for partition in partitions:
        while partition.packed:
            if are_full(partitions, most):
                return
            if (run := next(partition.packed[0], None)) is None:
                partition.packed.popleft()
            elif run.end > run.start:
                partition.runs.append(run)


def _last_mark(runs: Sequence[Run]) -> str | None:
    last = next((run for run in reversed(runs) if len(run.offsets)), None)
    return str(Mark.of(last.offsets[-1], last.timestamps[-1], last.values[-1])) if last else None
