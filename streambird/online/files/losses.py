"""Whether a partition has been read to its end, and whether lines may have been lost with its file."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from streambird.job import periods
from streambird.online.files import site
from streambird.online.files.contents import LINE, Bookmark
from streambird.online.files.listing import QUIET_SECONDS, File, Listing, origins_of
from streambird.protocol.streaming.followed import FileRecord
from streambird.protocol.streaming.positions import Extent

UNREAD = "a file is gone that was not read to its end"
SKIPPED = "a rotated file is missing"
LOST_WRITES = "the store lost writes from a file that is gone"
UNREADABLE = "a rotated file cannot be read"
UNSURE = "a file cannot be told from a copy"
REJECTED = "all records of a file were rejected"
REPEATED = "lines of a rewritten or merged file may be counted twice"

_COMMIT_MS = 10_000  # Shards that differ for less time may only be in the midst of another worker's commit.


def with_gap(record: FileRecord, gap: str | None) -> FileRecord:
    return record if gap == record.gap else replace(record, gap=gap, until=periods.now() if gap else 0)


class Losses:
    """Judges partitions by the files that are there now. `reached` is how far one is known to have been read."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.rotated: dict[Path, list[File]] = {}
        """The rotated files, by the name that they had."""
        for file in listing.files.values():
            for base, rotation in origins_of(file.absolute).items():
                if rotation.date or rotation.number is not None:
                    self.rotated.setdefault(base, []).append(file)

    def held(self, record: FileRecord, file: File, extent: Extent, reached: int, *, drained: bool) -> FileRecord:
        """The record of a partition that this file holds. It is `drained` if the file has no more lines to give."""
        rotated, committed = self.listing.is_rotated(file), extent.low.offset >= reached
        record = replace(record, missed_by=[name for name in record.missed_by if name != site.host()])
        if not rotated:
            record = replace(record, state="live", was_live=True)
        elif record.state == "live":
            record = replace(record, state="unread")
        if not committed:
            return replace(record, reached=reached)
        if not drained:
            return record
        if file.compressed and not file.whole:
            return with_gap(record, UNREAD) if file.closed else record
        if record.state == "unread" and record.was_live and record.gap != UNREAD and self._follows_a_hole(file):
            return with_gap(record, SKIPPED)
        if rotated and file.whole:
            record = replace(record, state="finished", reached=reached, stamp=list(file.stamp))
        return with_gap(record, None)

    def missing(
        self, record: FileRecord, extent: Extent, reached: int, copies: Collection[File], *, went_back: bool
    ) -> FileRecord:
        """The record of a partition that no file holds. It `went_back` if this process saw the store lose writes."""
        (low, high), path = extent, Path(record.path)
        ours = self.listing.watches(path) and site.is_local(record)
        if ours and site.host() in record.missed_by:
            ours = record.gap is not None  # Otherwise another host has found it since.
        if low.rank < high.rank or low.offset < reached:
            if ours or went_back or record.gap or periods.now() - (high.updated or 0) > _COMMIT_MS:
                return with_gap(replace(record, reached=reached), LOST_WRITES)
            return record
        if not ours:
            return with_gap(record, None) if record.gap == LOST_WRITES else record
        bookmark = Bookmark.of(low)
        more = bookmark.more if bookmark else bool(record.head) and low.offset == 1
        if (
            record.state == "live"
            and not more
            and any(self._is_truncated_copy(copy, record, extent) for copy in copies)
        ):
            record = replace(record, state="finished", reached=reached)
        gap = record.gap if record.gap in (SKIPPED, REPEATED) else UNREAD
        if (bookmark is None or bookmark.can_grow) and self._is_displaced(record):
            if record.state != "unread" and not more and self._is_dated_name_taken(path):
                gap = REPEATED
            record = replace(record, state="unread")
        unread = record.state == "unread" and bool(record.head or bookmark)
        if unread or (more and (record.state != "finished" or low.offset > record.reached)):
            missed_by = sorted({*record.missed_by, site.host()})
            return with_gap(replace(record, missed_by=missed_by), gap)
        return with_gap(record, None)

    def _is_displaced(self, record: FileRecord) -> bool:
        """Whether its file was rotated away or overwritten unseen, and not merely deleted.

        A rotation passes numbered names on from file to file, but a dated name is given only once.
        """
        path = Path(record.path)
        if record.state == "live":
            return path in self.listing.files or path in self.rotated
        return self._is_dated_name_taken(path)

    def _is_dated_name_taken(self, path: Path) -> bool:
        return path in self.listing.files and any(rotation.date for rotation in origins_of(path).values())

    def _is_truncated_copy(self, copy: File, record: FileRecord, extent: Extent) -> bool:
        """Whether logrotate made this copy just before it truncated the file, and the stream read on in between."""
        recent = copy.stamp.changed_ns / 1e6 >= (extent.high.updated or 0) - 1000 * QUIET_SECONDS
        ours = Path(record.path) in origins_of(copy.absolute) and self.listing.is_rotated(copy)
        others = (file for file in self.listing.files.values() if file is not copy and file.family == copy.family)
        is_banner = any(file.head.startswith(copy.head) and not record.head.startswith(file.head) for file in others)
        contents = self.listing.contents
        return (
            recent
            and ours
            and not is_banner
            and contents.has_event(copy.path, range(1, len(copy.head) // LINE + 1))
            and contents.is_whole(copy.path)
        )

    def _follows_a_hole(self, file: File) -> bool:
        """Whether a number is missing between this file and the live one, where higher numbers are older."""
        for base, rotation in origins_of(file.absolute).items():
            if own := rotation.number:
                numbered = {origins_of(other.absolute)[base].number: other for other in self.rotated[base]}
                ages = (
                    (number - own) * (file.stamp.changed_ns - other.stamp.changed_ns)
                    for number, other in numbered.items()
                    if number is not None
                )
                return sum(age > 0 or -(age < 0) for age in ages) > 0 and any(n not in numbered for n in range(1, own))
        return False
