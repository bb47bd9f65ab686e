"""Remembers which batches each input file touches, so that a backfill reads only what a change affects."""

import logging
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from streambird import pools
from streambird.batch.backfill.losses import Name
from streambird.batch.engines.mapreduce import File
from streambird.errors import InputError
from streambird.formats import stamp_of
from streambird.formats.archive import offsets
from streambird.formats.archive.receipts import Receipt
from streambird.formats.files.locations import S3, list_objects
from streambird.job.identity import hash_text
from streambird.protocol import layout
from streambird.protocol.offsets import Offsets
from streambird.store.contract import Map

log = logging.getLogger(__name__)

_TOPIC = "kafka://"  # The list has one entry under this path for all that was last fetched for a source.


class FetchedFile(File):
    """A temporary file of records that this backfill took from Kafka. If its receipt has no records, it is absent."""

    receipt: Receipt

    @classmethod
    def of(cls, source: str, path: Path, receipt: Receipt) -> Self:
        file = cls(source, path)
        file.receipt = receipt
        return file


class Manifest:
    """This is the store's list of files. It is only a cache: without it, or with `force`, every file is read.

    A fetched file is known by its offsets and not by its path, and is always read.
    """

    def __init__(
        self, files: Sequence[File], version: int, stored: Mapping[bytes, Any], *, force: bool = False
    ) -> None:
        self._version, self._fetched = version, {file: file.receipt for file in files if isinstance(file, FetchedFile)}
        self._paths = {file: _place(file) for file in files}
        self._fields = {file: _field(file.source, path) for file, path in self._paths.items()}
        self._found = dict(zip(files, pools.for_each(_state, files), strict=True))
        self._stamps = {file: self._stamp(file) for file in files}
        self._entries: dict[bytes, Any] = {field: dict(entry) for field, entry in stored.items()}
        self.copies: dict[File, File] = {}
        """This maps each copy, which is not counted, to its original."""
        self._batches: dict[File, Collection[int]] = {
            file: () for file, receipt in self._fetched.items() if not receipt.part.rows
        }
        self._topics = {} if force else {f: e for f, e in self._entries.items() if e.get("version") == version}
        by_stamp = {stamp: file for file, stamp in self._stamps.items()}
        for file in () if force else files:
            entry = self._entries.get(self._fields[file], {})
            if entry.get("stamp") == self._stamps[file]:
                if "copy_of" not in entry:
                    self._batches[file] = entry["batches"]
                elif entry["copy_of"] in by_stamp:
                    self.copies[file] = by_stamp[entry["copy_of"]]
        self._left_out = {field for field, entry in self._entries.items() if entry.get("path") != _TOPIC}
        self._left_out -= set(self._fields.values())
        self._forget_deleted()
        for source in {file.source for file in self._fetched}:
            self._enter_topic(source)

    @property
    def unknown(self) -> list[File]:
        """Return the files that are new or changed."""
        return [file for file in self._paths if file not in self._batches and file not in self.copies]

    def name(self, file: File) -> Name:
        found = None if file in self._fetched else self._found[file]
        return Name(file.source, self._paths[file], found and hash_text(found))

    def judged(self, source: str, topic_id: str | None) -> dict[str, Offsets]:
        """Return the offsets of each partition that earlier backfills have fetched, and whose rejects they accepted."""
        entry = self._topics.get(_field(source, _TOPIC))
        return entry["offsets"] if entry and entry["topic_id"] == topic_id else {}

    def unjudged(self, files: Sequence[File]) -> list[File]:
        """Return those of the new files whose rejects count towards the limit: all but those fetched before."""

        def is_judged(file: File) -> bool:
            record = self._receipt(file) if _field(file.source, _TOPIC) in self._topics else None
            if not record or not (receipt := Receipt.load(record)).flush:
                return False
            start, end = self.judged(file.source, receipt.flush.life.topic_id).get(receipt.partition, (0, 0))
            return start <= receipt.part.first and receipt.part.last < end

        return [file for file, judged in zip(files, pools.for_each(is_judged, files), strict=True) if not judged]

    def is_left_out(self, name: Name) -> bool:
        """Return whether an earlier run's file is not among this one's, and has not been deleted."""
        field = _field(name.source, name.path)
        return field in self._left_out and field in self._entries

    def by_batch(self) -> dict[int, list[File]]:
        files = defaultdict(list)
        for file in self._paths:
            for batch in self._batches.get(file, ()):
                files[batch].append(file)
        return dict(sorted(files.items()))

    def touching(self, batches: Iterable[int]) -> list[File]:
        wanted = set(batches)
        return [file for file in self._paths if not wanted.isdisjoint(self._batches.get(file, ()))]

    def digest(self, files: Iterable[File]) -> str:
        """Return a digest that changes when one of the files or the job does."""
        return hash_text(" ".join(sorted(self._stamps[file] for file in files)))

    def learn(self, file: File, batches: Collection[int]) -> None:
        self._batches[file] = sorted(batches)
        self._enter(file)

    def learn_copies(self, copies: Mapping[File, File]) -> None:
        self.copies |= copies
        for copy, original in copies.items():
            self._batches.pop(copy, None)
            self._enter(copy, copy_of=self._stamps[original])

    def verify(self, files: Sequence[File]) -> None:
        """Check that files did not change while they were read.

        A file that has grown is left to be read again by the next run. Any other change is an error.
        """
        for file, now in zip(files, pools.for_each(_state, files), strict=True):
            before = self._found[file]
            if before and now and now != before:
                if _size(now) <= _size(before):  # What was read may be a mix of two files.
                    raise InputError(
                        f"{file.path} was rewritten while it was read, so nothing was published: try again"
                    )
                log.warning("%s grew while it was read, so the next backfill will read it again", file.path)
                self._stamps[file] = secrets.token_hex(8)
                self._entries[self._fields[file]]["stamp"] = None

    def receipts(self) -> dict[File, Any]:
        """Return the receipt of each file that is from an archive."""
        files = [file for file in self._paths if file not in self.copies and self._found[file]]
        entries: dict[File, Any] = {file: {} for file in files}
        entries |= {file: entry for file in self._batches if (entry := self._entries.get(self._fields[file]))}
        unasked = [file for file, entry in entries.items() if "receipt" not in entry]
        for file, receipt in zip(unasked, pools.for_each(self._receipt, unasked), strict=True):
            entries[file]["receipt"] = receipt
        return {file: entry["receipt"] for file, entry in entries.items() if entry["receipt"]}

    def listed(self) -> set[int]:
        """Return the batches that have a file, counting the files that exist and were only left out of this run."""
        return {batch for entry in self._entries.values() for batch in entry["batches"]}.union(*self._batches.values())

    def dump(self) -> Map:
        return {field: layout.dump(entry) for field, entry in self._entries.items()}

    def _enter(self, file: File, **more: object) -> None:
        if file in self._fetched:
            topic = self._entries[_field(file.source, _TOPIC)]
            topic["batches"] = sorted({*topic["batches"], *self._batches.get(file, ())})
        elif self._found[file]:
            entry = {"path": self._paths[file], "stamp": self._stamps[file], "batches": self._batches.get(file, [])}
            self._entries[self._fields[file]] = entry | more

    def _enter_topic(self, source: str) -> None:
        """List what was fetched for a source. Its batches stay listed until a later fetch, as if it were a file."""
        flushes = [(r.partition, r.flush) for file, r in self._fetched.items() if file.source == source and r.flush]
        topic_id = flushes[0][1].life.topic_id
        judged = dict(self.judged(source, topic_id))
        for partition, flush in flushes:
            start, end = judged.get(partition, (flush.start, flush.end))
            first = flush.lost[0].end if flush.lost and flush.lost[0].start == flush.start else flush.start
            judged[partition] = min(start, first) if partition in judged else first, max(end, flush.end)
        entry = {"path": _TOPIC, "batches": [], "version": self._version, "topic_id": topic_id, "offsets": judged}
        self._entries[_field(source, _TOPIC)] = entry

    def _receipt(self, file: File) -> Any | None:
        if file in self._fetched:
            return self._fetched[file].dump()
        return offsets.receipt_of(file.path) if self._found[file] else None

    def _forget_deleted(self) -> None:
        """Drop the entries of deleted files.

        A file that exists and was only left out stays listed, so a run on a few files does not slow the next.
        """
        absent = list(self._left_out)
        s3_buckets = {_s3_bucket(path) for path in self._paths.values() if path.startswith(S3)}
        deleted = pools.for_each(lambda field: _is_deleted(self._entries[field]["path"], s3_buckets), absent)
        for field in (field for field, gone in zip(absent, deleted, strict=True) if gone):
            del self._entries[field]

    def _stamp(self, file: File) -> str:
        """Return a stamp that changes when the file or the code does. A pipe never has the same one twice."""
        found = self._found[file]
        return hash_text(f"{self._fields[file]!r} {found} {self._version}") if found else secrets.token_hex(8)


def _place(file: File) -> str:
    """Return the path by which the store knows a file, and by which messages name it."""
    if isinstance(file, FetchedFile):
        return f"{file.receipt.partition}@{file.receipt.part.first}-{file.receipt.part.last}"
    return str(file.path.resolve())


def _state(file: File) -> str | None:
    """Return a text that changes whenever a file's content does, or None if there is none."""
    if isinstance(file, FetchedFile):
        return f"{file.receipt.flush and file.receipt.flush.life} {file.receipt.part}"
    return stamp_of(file.path)


def _field(source: str, path: str) -> bytes:
    return hash_text(f"{source}={path}").encode()


def _size(stamp: str) -> int:
    return int(stamp.partition(" ")[0])


def _s3_bucket(url: str) -> str:
    return url.removeprefix(S3).partition("/")[0]


def _is_deleted(path: str, s3_buckets: Collection[str]) -> bool:
    """Return whether a file is known to be deleted.

    Only the S3 buckets of this run's own inputs are asked. A file that cannot be checked is taken to exist.
    """
    try:
        if path.startswith(S3):
            return _s3_bucket(path) in s3_buckets and not list_objects(path.removeprefix(S3))
        return not Path(path).exists()
    except (InputError, OSError):
        return False
