"""Decides which batches a backfill must recompute, and reads just the files that this takes."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from streambird.batch import copies
from streambird.batch.backfill import deletes, losses
from streambird.batch.backfill.archives import Archives
from streambird.batch.backfill.history import History
from streambird.batch.backfill.losses import Comparison, Entry
from streambird.batch.backfill.manifest import FetchedFile, Manifest
from streambird.batch.contents import Findings, Sought
from streambird.batch.engines.contract import Work
from streambird.batch.engines.mapreduce import File, Settings, Tally
from streambird.formats.files.locations import DeltaFile
from streambird.job import fold, periods
from streambird.job.fold import Cut
from streambird.job.job import Job
from streambird.job.periods import Period
from streambird.protocol import layout
from streambird.protocol.gaps import Range
from streambird.protocol.ids import sets
from streambird.protocol.layout import Horizons
from streambird.protocol.ledgers import EMPTY, Ledgers, plus
from streambird.protocol.lookups.recording import Trust
from streambird.protocol.occupancy import Occupancy
from streambird.protocol.publishing.backfills import BatchOutcome
from streambird.protocol.publishing.cuts import OffsetCut
from streambird.protocol.publishing.shortfalls import LookedUp, Shortfall
from streambird.protocol.publishing.swap import Offer

MIN_RECORDS_JUDGED = 10_000
"""The share of rejects among fewer new records says little, so events published earlier make up this number."""


class Policy(NamedTuple):
    """A policy holds the operator's options, which say what a backfill may change."""

    start: int | None = None
    end: int | None = None
    allow_shrink: bool = False
    shards: int | None = None
    revert: bool = False
    keep_stored: bool = False
    dry_run: bool = False
    force: bool = False
    accept_files: bool = False

    def covers(self, batch: int) -> bool:
        return (self.start is None or batch >= self.start) and (self.end is None or batch < self.end)

    @property
    def replaces_pruned(self) -> bool:
        """Return whether to replace a batch whose only change is lost files. That takes a range, as well as a flag."""
        return self.allow_shrink and (self.start is not None or self.end is not None)

    @property
    def empties(self) -> bool:
        """Return whether a stored batch that has no files at all is to be emptied."""
        return self.allow_shrink and self.force and self.start is not None and self.end is not None

    @property
    def accepted(self) -> Range | None:
        """Return the times for which the operator takes the files to be complete."""
        return (self.start, periods.LATEST_MS if self.end is None else self.end) if self.accept_files else None


class Plan:
    """A plan finds the batches that are due. Call `read_new`, since the new files show those, and then `read_due`."""

    def __init__(
        self, job: Job, files: Sequence[File], history: History, version: int, settings: Settings, policy: Policy
    ) -> None:
        self.job, self.history, self.version, self.settings, self.policy = job, history, version, settings, policy
        self.manifest = Manifest(files, version, history.files, force=policy.force)
        self.outdated: Collection[int] = ()
        """These batches were counted with other rows of a lookup than this run has."""
        self.trust = Trust(complete=policy.accept_files)
        self.due: dict[int, Ledgers] = {}
        """Each batch that is to be replaced has its files' ledgers here."""
        self.skipped: dict[int, BatchOutcome] = {}
        self.comparisons: dict[int, Comparison] = {}
        self.horizons: Horizons = {}
        self.archives = Archives({})
        self.repeated: set[int] = set()
        """These batches are due even if their files have not changed, because a neighbour's ids call for it."""
        self.by_ids: dict[int, Shortfall] = {}
        """For each batch whose ids tell what it lacks, the events that it holds of the sources with ids."""
        self._tables = {file.path.table for file in files if isinstance(file.path, DeltaFile)}
        self._whole_tables = {file.path.table for file in files if isinstance(file.path, DeltaFile) and file.path.whole}
        self._new = self.manifest.unknown
        self._new_files = set(self._new)
        self._entries = history.entries()
        self._files: dict[int, list[File]] = {}
        self._published: set[int] = set()
        self._findings: dict[File, Findings] = {}

    def read_new(self, work: Work) -> bool:
        """Read the new and changed files. Return False if one proves to be a copy: call it again with a new `Work`."""
        manifest, tally = self.manifest, self.settings.tally
        work.sought = Sought.of(one for some in self._entries.values() for e in some for one in e.contents.samples)
        manifest.learn_copies(copies.find_copies(self.job, self._uncopied()))
        self._read(work, manifest.unjudged(self._uncopied()))
        tally.check(self.settings.max_bad, min(self.history.events(), MIN_RECORDS_JUDGED))
        self._read(work, [file for file in self._uncopied() if file not in work.findings])
        for file, findings in work.findings.items():
            manifest.learn(file, findings.batches)
        # An older file can be a new one's copy or its original only if they share a batch.
        neighbours = manifest.touching(batch for findings in work.findings.values() for batch in findings.batches)
        if any(file not in work.findings for file in neighbours):
            manifest.learn_copies(copies.find_copies(self.job, neighbours, preferred=work.findings))
        if any(file in manifest.copies for file in work.findings):
            vars(tally).update(vars(Tally()))
            return False
        copies.say_copies(manifest.copies)
        return True

    def newest_event(self, work: Work) -> int | None:
        ledgers = (contents.ledger for findings in work.findings.values() for contents in findings.batches.values())
        return max((ledger.last for ledger in ledgers if ledger.last is not None), default=None)

    def read_due(self, work: Work, horizons: Horizons) -> None:
        """Read the other files of the batches that are due, and fold only the events of those batches."""
        manifest, self.horizons, self._files = self.manifest, horizons, self.manifest.by_batch()
        self.archives = Archives(manifest.receipts())
        if self.policy.empties:
            emptied = {batch: list[File]() for batch in self.history.batches if self.policy.covers(batch)}
            self._files = dict(sorted((emptied | self._files).items()))
        self._published = {
            batch
            for batch in self._files
            if self.history.is_published(batch, self.digest(batch), self.version) and batch not in self.outdated
            if batch not in self.repeated
            if not (self.policy.force and self.policy.covers(batch))
            if not (self.policy.covers(batch) and self.history.lacks_offsets(batch, self.archives.extents))
            if not (self.policy.covers(batch) and batch in self.history.reopened and not self.policy.accept_files)
        }
        outcomes = {batch: self._reason_to_skip(batch) for batch in self._files if self.policy.covers(batch)}
        self.skipped = {batch: outcome for batch, outcome in outcomes.items() if outcome}
        due = [batch for batch in outcomes if batch not in self.skipped]
        if not self.job.has_ids:  # Otherwise more batches may prove to be due.
            work.cuts = [_BatchesCut(**vars(cut), batch_period=self.job.batch, batches=due) for cut in work.cuts]
        self._read(work, [file for file in manifest.touching(due) if file not in work.findings])
        manifest.verify(list(work.findings))
        self._findings = work.findings
        copied = set(map(manifest.name, manifest.copies))
        for batch, files in self._files.items():
            now = {manifest.name(file): work.findings.get(file) for file in files}
            before = [entry for entry in self._entries.get(batch, ()) if entry.name not in copied]
            swapped = self.history.was_swapped_from(batch, self.digest(batch))
            origins = {manifest.name(f): self.archives.origin(batch, f, work.findings.get(f)) for f in files}
            if comparison := losses.compare(
                batch, before, now, self._tables, swapped=swapped, origins=origins, lacking=self.archives.lacking
            ):
                self.comparisons[batch] = comparison.accepted() if self._trusts_store(batch) else comparison
                if batch in self._published:  # The run that published it may have died before it saved the entries.
                    self.note_published(batch)
        due = sorted([*due, *self._note_withdrawn()])
        self.due = {batch: _ledgers(self.comparisons[batch].present) for batch in due}

    def repeat(self, work: Work, batches: Collection[int]) -> None:
        """Make these batches due too, as far as they have files and may be replaced."""
        self.repeated = {
            batch for batch in batches if self.policy.covers(batch) and not self.history.seal.covers(batch)
        }
        self.read_due(work, self.horizons)

    def read_also(self, work: Work, batches: Collection[int]) -> None:
        """Read the files of some batches that are not due."""
        self._read(work, [file for file in self.manifest.touching(batches) if file not in work.findings])

    def has_files(self, batch: int) -> bool:
        return batch in self._files

    def digest(self, batch: int) -> str:
        return self.manifest.digest(self._files[batch])

    def offer(self, batch: int, cut: OffsetCut | None) -> Offer:
        """Return what the files offer for a batch that is due."""
        findings, archives = self._findings_of(batch), self.archives
        archived = sorted(archives.extents.keys() - {file.source for file in findings if file not in archives.receipts})
        topics = {source: archives.held(source, batch, findings) for source in archives.extents}
        files, occupied = self.due[batch], dict.fromkeys(self.due[batch], Occupancy())
        for file, found in findings.items():
            occupied[file.source] = occupied[file.source].plus(found.occupied[batch])
        dates_only = sorted(source for source in files if self._has_dates_only(source, batch))
        offer = Offer(batch, self.version, files, self.digest(batch), archived, topics, occupied, dates_only, cut)
        return offer._replace(trust=self.trust)

    def objection(self, batch: int) -> str | None:
        """Return why the files of a batch that is due must not replace it, whatever the store holds now."""
        if all(source.decoder.id for source in self.job.sources.values()):  # No overlap can count an event twice.
            return self.comparisons[batch]._replace(repeated=None, doubled=False).objection
        return self.comparisons[batch].objection or self.archives.overlap(batch, self._findings_of(batch))

    def note_published(self, batch: int) -> None:
        self._published.add(batch)
        present, _, moved, *_ = self.comparisons[batch]
        self.comparisons[batch] = Comparison([entry._replace(moved=False) for entry in present], moved=moved)

    def shortfalls(self) -> dict[int, Shortfall]:
        return {batch: self.shortfall(batch) for batch in self.comparisons if batch not in self._published}

    def shortfall(self, batch: int) -> Shortfall:
        """Return what the store must come to hold of a batch, unless the batch is published."""
        known = self.comparisons[batch].shortfall
        if batch not in self.by_ids:
            return known
        told = self.by_ids[batch]  # The files' own numbers and times include copies, which the store need never see.
        events = {source: min(count, told.events.get(source, count)) for source, count in known.events.items()}
        times = {source: span for source, span in known.times.items() if source not in told.events}
        return known._replace(events=events, times=times, lacks_ids=told.lacks_ids)

    def has_new_files(self, batch: int) -> bool:
        return not self._new_files.isdisjoint(self._files.get(batch, ()))

    def looked_up(self, batch: int) -> LookedUp:
        """Return what a lookup of a batch's ids rests on."""
        comparison = self.comparisons[batch]
        present, lost = _ledgers(comparison.present), _ledgers(comparison.lost)
        known = {source: one for source, one in plus(present, lost).items() if source in sets.digests(self.job)}
        return {source: [one.events, lost.get(source, EMPTY).checksum] for source, one in known.items()}

    def is_forgotten(self, batch: int) -> bool:
        """Return whether the operator accepts that a batch has no files, or has lost some and the rest add nothing."""
        if batch in self._files:
            return self._trusts_store(batch) and batch in self.comparisons and bool(self.comparisons[batch].lost)
        return self.policy.accept_files and self.policy.covers(batch)

    def events(self) -> dict[int, float]:
        """Return how many events the files have had for each batch that has not expired, or infinity if unknown."""
        unknown = {batch: 0 if batch in self._published else math.inf for batch in self._files}
        events = unknown | {batch: sum(one.shortfall.events.values()) for batch, one in self.comparisons.items()}
        return {batch: count for batch, count in events.items() if not self.has_expired(batch)}

    def has_expired(self, batch: int) -> bool:
        names = [layout.horizon_name(name, grain) for name, table in self.job.tables.items() for grain in table.grains]
        return all(self.horizons.get(name, batch) >= self.job.batch.after(batch) for name in names)

    async def save(self) -> set[int]:
        """Store what has been learned of the files, and return the batches that still have any."""
        entries = {
            batch: [
                *comparison.present,
                *comparison.lost,
                *(e for e in comparison.moved if self.manifest.is_left_out(e.name)),
            ]
            for batch, comparison in self.comparisons.items()
            # A file that repeats another is not saved, so it is still new once the other has been removed.
            if not comparison.repeated
        }
        listed = self.manifest.listed() | {batch for batch, one in self.comparisons.items() if one.withdrawn}
        await self.history.save(self.manifest.dump(), entries, listed)
        return listed

    def _note_withdrawn(self) -> list[int]:
        """Note the batches from which rows of a Delta table were withdrawn. Return those now due that have no files."""
        if not self._whole_tables:
            return []
        emptied = {
            batch: comparison
            for batch, before in self._entries.items()
            if batch not in self._files and (comparison := losses.compare(batch, before, {}, self._tables))
        }
        known, due = self.comparisons | emptied, []
        for batch in deletes.withdrawn(self._whole_tables, known, self.job.batch):
            if self.history.seal.covers(batch) or self.has_expired(batch):
                continue
            kept = self.history.kept.get(batch)
            is_accepted = (kept and kept.always) or (self.policy.keep_stored and self.policy.covers(batch))
            self.comparisons[batch] = known[batch]._replace(deleted=True, withdrawn=not is_accepted)
            if batch in emptied:
                self._files[batch] = []
                if self.policy.covers(batch) and (outcome := self._reason_to_skip(batch)):
                    self.skipped[batch] = outcome
                elif self.policy.covers(batch):
                    due.append(batch)
        return due

    def _findings_of(self, batch: int) -> dict[File, Findings]:
        return {file: self._findings[file] for file in self._files[batch]}

    def _has_dates_only(self, source: str, batch: int) -> bool:
        """Return whether a batch's events are all at midnight. For a single event, other batches decide."""
        ours = [found for file, found in self._findings_of(batch).items() if file.source == source]
        if any(batch in found.timed for found in ours):
            return False
        if self.due[batch][source].events > 1:
            return True
        read = [found for file, found in self._findings.items() if file.source == source]
        return not any(found.timed for found in read) and any(at != batch for found in read for at in found.batches)

    def _reason_to_skip(self, batch: int) -> BatchOutcome | None:
        kept, policy = self.history.kept.get(batch), self.policy
        if self.has_expired(batch):
            return "expired"
        if batch in self._published:
            return "unchanged"
        if self.history.seal.covers(batch) and not policy.dry_run:
            return "sealed"
        settled = kept and kept.inputs == self.digest(batch) and not (policy.replaces_pruned or policy.force)
        return "kept" if settled else None

    def _trusts_store(self, batch: int) -> bool:
        return self.policy.accept_files and self.policy.keep_stored and self.policy.covers(batch)

    def _uncopied(self) -> list[File]:
        return [file for file in self._new if file not in self.manifest.copies]

    def _read(self, work: Work, files: Sequence[File]) -> None:
        if files:
            self.settings.upcoming(files)
            self.settings.tally.files += sum(not isinstance(file, FetchedFile) for file in files)
            work.read(files)


def _ledgers(entries: Sequence[Entry]) -> Ledgers:
    return plus(*({entry.name.source: entry.contents.ledger} for entry in entries))


@dataclass(frozen=True, kw_only=True)
class _BatchesCut(Cut):
    """This cut leaves out the events of other batches before they are folded."""

    batch_period: Period
    batches: Sequence[int]

    def key_tests(self, rows: pl.DataFrame) -> list[pl.Series]:
        return [pl.Series(self.batch_period.floors(fold.instants(rows))).is_in(self.batches)]
