"""Works out, without the store, where each partition is now and what its record should say."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from streambird.online.files import losses, site
from streambird.online.files.admission import Admission
from streambird.online.files.contents import START, Bookmark
from streambird.online.files.doubts import KINDS, Doubts
from streambird.online.files.listing import File, absolute, in_families
from streambird.online.files.losses import Losses
from streambird.online.files.placing import Placement, Placer, family_of
from streambird.protocol.streaming.followed import FileRecord, Record
from streambird.protocol.streaming.positions import Extent, Position


class Decision:
    """It places the files of `families`. `went_back` are the partitions of which the store was seen to lose writes."""

    def __init__(
        self, admission: Admission, extents: Mapping[str, Extent], families: Collection[str], went_back: Collection[str]
    ) -> None:
        self.admission, self.listing, self.followed = admission, admission.listing, admission.followed
        self.extents, self.families, self.went_back = extents, families, went_back

    def make(self, gone: Collection[File]) -> tuple[Placement, dict[str, Record]]:
        """Returns the placement, and the records that change. `gone` are the files that have vanished."""
        unrecorded = {name: high for name, (_, high) in self.extents.items() if name not in self.followed.files}
        before = {name: _record_for(position) for name, position in unrecorded.items()} | self.followed.files
        members: dict[str, dict[str, FileRecord]] = {}
        for name, record in before.items():
            members.setdefault(family_of(name), {})[name] = record
        placement = Placement()
        for family, files in in_families(self.listing.files.values()).items():
            if family in self.families:
                Placer(self.listing, files, members.get(family, {}), self.extents, placement).run(self.admission.admits)
        records = before | placement.records
        self._note_unread(records, placement, gone)
        self._judge(records, placement)
        inputs = self.admission.new_inputs(placement.holders, unrecorded)
        doubts = Doubts(self.admission, placement, self.extents, before, records)
        doubts.about_unread(self.families)
        doubts.about_read()
        if inputs and not unrecorded:  # Positions without a record may have read the older files.
            doubts.about_older(inputs.values())
        changed: dict[str, Record] = {name: record for name, record in records.items() if record != before.get(name)}
        return placement, changed | inputs

    def _note_unread(self, records: dict[str, FileRecord], placement: Placement, gone: Collection[File]) -> None:
        """Record the files that were seen to have new lines, and vanished before those could be read."""
        for file in gone:
            assert file.family
            if file.holds in records:
                bookmark = Bookmark.of(self.extents.get(file.holds, Extent(START, START)).high)
                grown = not file.drained and not file.compressed and bookmark and 0 < bookmark.byte < file.stamp.size
                if grown and file.holds not in placement.holders:
                    records[file.holds] = replace(records[file.holds], state="unread")
            elif file.named and file.head and not file.placed:
                heads = {name: record.head for name, record in records.items() if family_of(name) == file.family}
                if not any(head.startswith(file.head) or not head for head in heads.values()):
                    name = f"{file.family}-{len(heads)}" if heads else file.family
                    records[name] = site.at(FileRecord(path="", head=file.head, state="unread"), file.absolute)

    def _judge(self, records: dict[str, FileRecord], placement: Placement) -> None:
        judge = Losses(self.listing)
        holders = {file.holds: file for file in self.listing.files.values() if file.family not in self.families}
        for name, record in records.items():
            if name in placement.breaks or family_of(name) in KINDS:
                continue
            extent = self.extents.get(name, Extent(START, START))
            reached = max(extent.high.offset, record.reached if record.epoch == extent.high.epoch else 0)
            if file := placement.holders.get(name):
                drained = (file.drained and file.holds == name) or is_finished(record, file, extent.low)
                records[name] = judge.held(record, file, extent, reached, drained=drained)
            elif file := holders.get(name):
                if record.gap == losses.SKIPPED:
                    records[name] = judge.held(record, file, extent, reached, drained=file.drained)
            else:
                copies = [file for file, original in placement.copies.items() if original == name]
                records[name] = judge.missing(record, extent, reached, copies, went_back=name in self.went_back)


def is_finished(record: FileRecord, file: File, low: Position) -> bool:
    """Whether the store has all of this file, which has not changed since."""
    return record.state == "finished" and record.stamp == list(file.stamp) and low.offset >= record.reached


def _record_for(position: Position) -> FileRecord:
    """A position with no record says nothing of how its file ended, so the file's absence is taken for pruning."""
    path = str(absolute(position.file)) if position.file else ""
    return FileRecord(path=path, host=site.host(), state="finished", was_live=True, epoch=position.epoch)
