"""Gaps about files that are there: those that are left unread, give no event, or may have been counted before.

Each has a record of its own, whose name begins with its kind, so that reading a partition to its end does not close it.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

from streambird.errors import InputError
from streambird.formats.files.rotation import is_foreign
from streambird.job import periods
from streambird.online.files import evidence, losses, site
from streambird.online.files.admission import Admission
from streambird.online.files.contents import LINE, START, shared_lines
from streambird.online.files.listing import QUIET_SECONDS, File, origins_of
from streambird.online.files.losses import with_gap
from streambird.online.files.placing import Placement, family_of
from streambird.protocol.streaming.followed import BEGAN_LATER, FileRecord, InputRecord
from streambird.protocol.streaming.positions import Extent, Position

# A file that is left unread has no partition, so its gap is named by its inode.
KINDS = _UNREAD, _OLDER, _REJECTED, _REPEATED = "inode", "older", "rejected", "repeated"


class Doubts:
    """It adds to `records`, which are as the decision leaves them. `before` are those that it began with."""

    def __init__(
        self,
        admission: Admission,
        placement: Placement,
        extents: Mapping[str, Extent],
        before: Mapping[str, FileRecord],
        records: dict[str, FileRecord],
    ) -> None:
        self.admission, self.listing, self.contents = admission, admission.listing, admission.listing.contents
        self.placement, self.extents, self.records = placement, extents, records
        self.known = {name: record for name, record in before.items() if family_of(name) not in KINDS}
        self.holders = {file.holds: file for file in self.listing.files.values() if file.holds} | placement.holders

    def about_unread(self, families: Collection[str]) -> None:
        """Open a gap for each file that may have lines to count but is left unread, and close it once it is read."""
        for file in self.listing.files.values():
            if file.placed and file.family not in families:
                continue
            accounted = self._is_compressed_copy(file)
            gap = losses.UNREADABLE if file.error and not accounted and self.admission.admits(file) else None
            if original := self.placement.unsure.get(file):
                slack = QUIET_SECONDS if self.listing.is_rotated(file) else 0
                if file.stamp.changed_ns / 1e9 - slack > (self.extents[original].high.updated or 0) / 1000:
                    gap = losses.UNSURE
            name = f"{_UNREAD}-{file.stamp.inode}"
            if gap:
                self._open(name, file, gap)
            elif name in self.records and (file.family or accounted) and site.is_local(self.records[name]):
                self.records[name] = with_gap(self.records[name], None)
        for name, record in self.records.items():
            if record.gap and self._is_read_now(family_of(name), record):
                self.records[name] = with_gap(record, None)

    def about_read(self) -> None:
        """Look into the files that have just been taken up, or whose first lines have just come."""
        for name, file in self.placement.holders.items():
            old = self.known.get(name)
            is_new = old is None or old.head != self.records[name].head
            if is_new and not self._is_compressed_copy(file) and evidence.is_all_rejected(self.contents, file.path):
                self.records[f"{_REJECTED}-{name}"] = site.at(
                    FileRecord(path="", gap=losses.REJECTED, until=periods.now()), file.absolute
                )
            taken_up = old is None or old.stamp[:1] != [file.stamp.inode]
            position = self.extents[name].high if taken_up and name in self.extents else START
            due = (taken_up or self._was_taken_up_early(name, file)) and name not in self.placement.breaks
            if due and self._may_repeat(name, file, position):
                self._open(f"{_REPEATED}-{name}", file, losses.REPEATED)

    def about_older(self, inputs: Collection[InputRecord]) -> None:
        """Mark the time before the first event, if inputs that are new have rotated files from before the stream."""
        heads = [record.head for name, record in self.records.items() if family_of(name) not in KINDS]
        for file in self.admission.older(inputs):
            if any(head.startswith(file.head) for head in heads if file.head) or not self._may_have_events(file):
                continue
            bases = set(self.listing.bases(file.absolute))
            later = (other for other in self.holders.values() if bases & {other.absolute, *origins_of(other.absolute)})
            times = [time for other in later if (time := evidence.first_time(self.contents, other.path)) is not None]
            until = min(times, default=periods.now())
            record = FileRecord(path="", head=file.head, gap=BEGAN_LATER, until=until)
            self.records[f"{_OLDER}-{file.stamp.inode}"] = site.at(record, file.absolute)

    def _open(self, name: str, file: File, gap: str) -> None:
        self.records[name] = with_gap(site.at(self.records.get(name, FileRecord(path="")), file.absolute), gap)

    def _may_have_events(self, file: File) -> bool:
        try:
            return bool(file.error) or evidence.first_time(self.contents, file.path) is not None
        except InputError:
            return True

    def _is_read_now(self, kind: str, record: FileRecord) -> bool:
        """Whether an older file has been named after all, or one in a foreign compression has been unpacked."""
        path, holders = Path(record.path), self.placement.holders
        if kind == _OLDER and record.head:
            return any(file.head.startswith(record.head) for file in holders.values())
        new = (file.absolute for name, file in holders.items() if name not in self.known)
        return kind == _UNREAD and is_foreign(path.name) and path.with_suffix("") in new

    def _is_compressed_copy(self, file: File) -> bool:
        """Whether a file in a foreign compression was made from one that is read. Compressors keep file times."""
        if not is_foreign(file.path.name):
            return False
        origins, second = origins_of(file.absolute).keys(), file.stamp.changed_ns // 10**9
        return file.absolute.with_suffix("") in self.listing.files or any(
            record.stamp[2] // 10**9 == second and origins & {Path(record.path), *origins_of(Path(record.path))}
            for name, record in self.known.items()
            if record.state == "finished" and record.stamp and not self._is_there(name)
        )

    def _is_there(self, partition: str) -> bool:
        file = self.holders.get(partition)
        return file is not None and (partition in self.placement.holders or file not in self.placement.holders.values())

    def _was_taken_up_early(self, name: str, file: File) -> bool:
        """Whether a compressed file has just been finished that was still being written when it was taken up."""
        old = self.known[name]
        finished = old.state != "finished" and self.records[name].state == "finished"
        return file.compressed and finished and old.stamp[2:] != [file.stamp.changed_ns]

    def _may_repeat(self, name: str, file: File, position: Position) -> bool:
        if name not in self.known and self._replaces_a_rotated_file(file):
            return True
        if self.contents.decoder.time is None:  # Lines without a time are often the same in different files.
            return False
        heads = {
            other: record.head[LINE * shared_lines(record.head, file.head) :]
            for other, record in self.known.items()
            if other != name
        }
        return evidence.repeats(self.contents, file.path, position, heads)

    def _replaces_a_rotated_file(self, file: File) -> bool:
        """Whether a new file stands among numbered ones where no rotation can have put it, while one of them is gone.

        A rotation brings new files in at the young end only. One that is merely seen late, or that turns up again, was
        last changed before its successors were taken up.
        """
        for base, own in origins_of(file.absolute).items():
            if own.number is None or own.inside:
                continue
            kin = {
                name: record
                for name, record in self.known.items()
                if base in (Path(record.path), *origins_of(Path(record.path))) and site.is_local(record)
            }
            since = (name for name, record in kin.items() if record.stamp and record.stamp[2] < file.stamp.changed_ns)
            there = [self.holders[name].absolute for name in since if self._is_there(name)]
            places = [origins_of(path).get(base) for path in there]
            behind = base in there or any(place and place.is_newer_than(own) for place in places)
            gone = any(record.state == "finished" and not self._is_there(name) for name, record in kin.items())
            if behind and gone and not any(record.gap == losses.SKIPPED for record in kin.values()):
                return True
        return False
