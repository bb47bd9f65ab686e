"""The rules by which a backfill takes a batch over from the stream. They do no I/O."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from streambird.columns import items
from streambird.columns.blobs import Array
from streambird.protocol import layout
from streambird.store.frames import frame, frames_in

K = TypeVar("K")


class Ledger(NamedTuple):
    """A monoid that stands for a set of events: two layers with equal ledgers have seen the same event times."""

    events: int = 0
    checksum: int = 0
    first: int | None = None
    last: int | None = None

    @classmethod
    def of(cls, instants: Array) -> "Ledger":
        if not len(instants):
            return cls()
        return cls(
            len(instants), int(items.hashes(pl.Series(instants)).sum()), int(instants.min()), int(instants.max())
        )

    def plus(self, other: "Ledger") -> "Ledger":
        times = [time for time in (self.first, self.last, other.first, other.last) if time is not None]
        checksum = (self.checksum + other.checksum) % 2**64
        return Ledger(self.events + other.events, checksum, min(times, default=None), max(times, default=None))


Ledgers = Mapping[str, Ledger]
"""By source."""

EMPTY = Ledger()


def plus(*many: Mapping[K, Ledger]) -> dict[K, Ledger]:
    """Adds up those of the same source, or of the same batch."""
    total: dict[K, Ledger] = {}
    for ledgers in many:
        for key, ledger in ledgers.items():
            if ledger.events:
                total[key] = total.get(key, EMPTY).plus(ledger)
    return total


def _ledgers(record: Mapping[str, Iterable[int]]) -> dict[str, Ledger]:
    return {source: Ledger(*ledger) for source, ledger in record.items()}


@dataclass(frozen=True)
class Streamed:
    """The stream's ledgers for one batch. Commits append these to a log, and readers add them up."""

    added: Ledgers = field(default_factory=dict)
    """Events that the stream put into the batch's cells."""

    presumed: Ledgers = field(default_factory=dict)
    """Events that it did not, or whose cells a swap replaced, because the files are taken to hold them."""

    version: int | None = None
    """The oldest version of the job that added events."""

    rejected: Mapping[str, int] = field(default_factory=dict)
    """For each source, how many records the stream has rejected among the batch's events since the last swap."""

    def dump(self) -> bytes:
        return frame(layout.dump(vars(self)))

    @classmethod
    def load(cls, log: bytes | None) -> "Streamed":
        entries = [layout.load(entry) for entry in frames_in(log or b"")]
        return cls(
            plus(*(_ledgers(entry["added"]) for entry in entries)),
            plus(*(_ledgers(entry["presumed"]) for entry in entries)),
            min((entry["version"] for entry in entries if entry["version"] is not None), default=None),
            sum((Counter(entry["rejected"]) for entry in entries if entry.get("rejected")), Counter()),
        )


@dataclass(frozen=True)
class Backfilled:
    """What the last swap put in place for one batch."""

    files: Ledgers
    version: int
    inputs: str
    """A digest of the files that it read."""
    run: str
    time: int
    """When that run began."""

    archived: Sequence[str] = ()
    """The sources whose files were an archive's and no others."""

    missed: Ledgers = field(default_factory=dict)
    """The events of the files that the stream is known never to see, because it began later or lost them."""

    def dump(self) -> bytes:
        return layout.dump(vars(self))

    @classmethod
    def load(cls, data: bytes | None) -> "Backfilled | None":
        record = layout.load(data)
        ledgers = {name: _ledgers(record.get(name, {})) for name in ("files", "missed")}
        return layout.build(cls, record | ledgers) if record else None


@dataclass(frozen=True)
class Seam:
    """Both layers' records of one batch, in one shard."""

    backfilled: Backfilled | None
    streamed: Streamed

    @classmethod
    def load(cls, maps: Mapping[str, Mapping[bytes, bytes]], batch: int) -> "Seam":
        name = layout.batch_field(batch)
        return cls(Backfilled.load(maps[layout.SEAMS].get(name)), Streamed.load(maps[layout.LEDGERS].get(name)))

    @property
    def files(self) -> Ledgers:
        return self.backfilled.files if self.backfilled else {}

    def concerning(self, sources: Container[str]) -> "Seam":
        """Without the unmatched events and the rejects of other sources, which feed other tables."""
        presumed = {source: ledger for source, ledger in self.streamed.presumed.items() if source in sources}
        rejected = {source: count for source, count in self.streamed.rejected.items() if source in sources}
        return replace(self, streamed=replace(self.streamed, presumed=presumed, rejected=rejected))

    def awaited(self, source: str) -> tuple[Ledger, Ledger] | None:
        """The files' ledger and the stream's, while the stream has yet to see what the files hold."""
        files, presumed = self.files.get(source, EMPTY), self.streamed.presumed.get(source, EMPTY)
        return (files, presumed) if files.events and files != presumed else None

    def unseen(self, source: str) -> int:
        """How many of the files' events the stream has yet to see. It is negative if the stream has seen more."""
        return self.files.get(source, EMPTY).events - self._accounted(source).events

    def unmatched_in(self, source: str) -> int:
        """How many of a source's stream events are taken to be in the files, with no proof."""
        matched = self._accounted(source)[:2] == self.files.get(source, EMPTY)[:2]
        return 0 if matched else self.streamed.presumed.get(source, EMPTY).events

    @property
    def unmatched(self) -> int:
        return sum(map(self.unmatched_in, self.streamed.presumed))

    @property
    def surplus(self) -> int:
        """Stream events that the files cannot hold, and that the cells therefore lack."""
        return sum(max(0, -self.unseen(source)) for source in self.streamed.presumed)

    def settled(self, sources: Iterable[str]) -> "Seam":
        """The seam once it is known that the stream has seen all that it ever will of these sources' files."""
        if not self.backfilled:
            return self
        missed = dict(self.backfilled.missed)
        for source in sources:
            files, presumed = self.files.get(source, EMPTY), self.streamed.presumed.get(source, EMPTY)
            missed[source] = Ledger(files.events - presumed.events, (files.checksum - presumed.checksum) % 2**64)
        return replace(self, backfilled=replace(self.backfilled, missed=missed))

    def _accounted(self, source: str) -> Ledger:
        missed = self.backfilled.missed if self.backfilled else {}
        return self.streamed.presumed.get(source, EMPTY).plus(missed.get(source, EMPTY))

    @property
    def published(self) -> int:
        """How many events the last swap put in place."""
        return sum(ledger.events for ledger in self.files.values())

    @property
    def held(self) -> Ledgers:
        """The events that the cells hold."""
        return plus(self.files, self.streamed.added)

    @property
    def events(self) -> int:
        """How many events the cells hold."""
        return sum(ledger.events for ledger in self.held.values())

    def objection(self, files: Ledgers, sources: Iterable[str]) -> str | None:
        """Why a backfill with these ledgers must be held back: the store has events that they must lack."""
        held, seen = self.held, plus(self.streamed.presumed, self.streamed.added)
        for source in sources:
            new = files.get(source, EMPTY)
            for old in (held.get(source, EMPTY), seen.get(source, EMPTY)):
                if old.events > new.events:
                    return f"the store has {old.events:,} events of {source} and the files {new.events:,}"
                if (both := old.plus(new)).first != new.first or both.last != new.last:
                    side = "earlier" if both.first != new.first else "later"
                    return f"the store has events of {source} that are {side} than any in the files"
        return None

    def swapped(self) -> Streamed:
        """The stream's ledgers once its cells have been replaced."""
        return Streamed(presumed=plus(self.streamed.presumed, self.streamed.added))


def in_files(instants: Array, files: Ledger, presumed: Ledger) -> Array:
    """Which of these stream events are taken to be in the files: those in their span, until the ledgers match."""
    inside: Array = (instants >= files.first) & (instants <= files.last)
    rows, lacking = np.flatnonzero(inside), files.events - presumed.events
    if 0 < lacking < len(rows) and presumed.plus(Ledger.of(instants[rows[:lacking]])) == files:
        inside[rows[lacking:]] = False
    return inside


def by_batch(batches: Array) -> list[tuple[int, Array | slice]]:
    """Each batch that occurs, and its rows in order."""
    if not len(batches) or batches.min() == batches.max():
        return [(int(batch), slice(None)) for batch in batches[:1]]
    order = np.argsort(batches, kind="stable")
    return [(int(batches[rows[0]]), rows) for rows in np.split(order, np.flatnonzero(np.diff(batches[order])) + 1)]
