"""Matches the files of one family, which all begin with the same record, to partitions.

A file holds a partition if it begins with all that was read from that partition. It is a copy if it is the beginning of
what another file holds, or once held. Any other file is a new partition, and is counted from its first line. So a file
that has only its banner so far waits as a copy, until its next line tells it apart.

A partition's record keeps a hash of each of its first lines, and is written before those lines are committed. That
stops two workers, or one that crashed, from reading different files into one partition.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from streambird.job import periods
from streambird.online.files import site
from streambird.online.files.contents import LINE, SHORT_HEAD, START, agree, shared_lines
from streambird.online.files.listing import File, Listing
from streambird.protocol.streaming.followed import FileRecord
from streambird.protocol.streaming.positions import Break, Extent, Position


class LongBanner(Exception):
    """The family's heads are too short to tell its files apart."""


@dataclass
class Placement:
    holders: dict[str, File] = field(default_factory=dict)
    copies: dict[File, str] = field(default_factory=dict)
    unsure: dict[File, str] = field(default_factory=dict)
    """The copies whose original is gone, and that go on past its head, so that they may be new files after all."""

    records: dict[str, FileRecord] = field(default_factory=dict)
    """The records that have changed."""

    breaks: dict[str, Break] = field(default_factory=dict)


def family_of(partition: str) -> str:
    """A family's first partition has the family's name, and later ones add a number."""
    return partition.partition("-")[0]


class Placer:
    """`members` are the family's partitions. It adds what it finds to `found`."""

    def __init__(
        self,
        listing: Listing,
        files: Sequence[File],
        members: Mapping[str, FileRecord],
        extents: Mapping[str, Extent],
        found: Placement,
    ) -> None:
        self.listing, self.contents = listing, listing.contents
        self.files, self.extents, self.found = files, extents, found
        self.members, self.holders = dict(members), dict[str, File]()
        for name, record in members.items():
            if (epoch := self._position(name).epoch) > record.epoch:  # The loss of its old content was accepted.
                self.members[name] = replace(record, head="", epoch=epoch, reached=0, gap=None, until=0)

    def run(self, admits: Callable[[File], bool]) -> None:
        for file in self.files:
            if file.holds in self.members and agree(file.head, self.members[file.holds].head):
                self.holders[file.holds] = file
        waiting = []
        for file in self.files:
            if file.placed and file.copy_of in self.holders:
                self.found.copies[file] = file.copy_of
            elif self.holders.get(file.holds or "") is not file:
                waiting.append(file)
        admitted = list(filter(admits, waiting))
        continued = {file: self._continued(file) for file in admitted}
        for file in sorted(admitted, key=lambda file: self._precedence(file, continued[file]), reverse=True):
            self._place(file, continued[file])
        for file in waiting:
            if file not in continued:
                self._place_older(file)
        for name, file in self.holders.items():
            if name not in self.found.breaks:
                self._hold(name, file)

    def _position(self, name: str) -> Position:
        return self.extents[name].high if name in self.extents else START

    def _continued(self, file: File) -> list[str]:
        """The partitions without a file that this one goes on from, the furthest first."""
        free = [
            name
            for name, record in self.members.items()
            if name not in self.holders and file.head.startswith(record.head)
        ]
        continued = [name for name in sorted(free) if self._continues(file, name)]
        return sorted(continued, key=lambda name: self._position(name).rank, reverse=True)

    def _continues(self, file: File, name: str) -> bool:
        record = self.members[name]
        if record.stamp == list(file.stamp) and record.reached == self._position(name).offset:
            return True
        is_same_file = record.path == str(file.absolute) and record.stamp[:1] == [file.stamp.inode]
        return self.contents.continues(file.path, self._position(name), thoroughly=not is_same_file)

    def _precedence(self, file: File, continued: Sequence[str]) -> tuple[object, ...]:
        furthest = self._position(continued[0]).rank if continued else (0, 0)
        known = any(record.path == str(file.absolute) for record in self.members.values())
        return furthest, known, not file.compressed, file.stamp.size, not self.listing.is_rotated(file), file.absolute

    def _place(self, file: File, continued: Sequence[str]) -> None:
        rivals = [name for name, holder in self.holders.items() if agree(file.head, holder.head)]
        free = [name for name in continued if name not in self.holders]
        for name in rivals:
            if self.contents.is_beginning(file.path, of=self.holders[name].path):
                self.found.copies[file] = name
                return
        for name in sorted([*free, *rivals], key=lambda name: self._position(name).rank, reverse=True):
            if name in free or self._overtakes(file, name):
                if outgrown := self.holders.get(name):
                    self.found.copies[outgrown] = name
                self.holders[name] = file
                return
        if rewritten := next((name for name in self.members if self._rewrites(file, name)), None):
            self._break(rewritten, file)
        elif not self._is_older_copy(file):
            self._add(file)

    def _overtakes(self, file: File, name: str) -> bool:
        """Whether the file has all that the partition's holder has, and more."""
        return (
            file.head.startswith(self.members[name].head)
            and self.contents.is_beginning(self.holders[name].path, of=file.path)
            and self.contents.continues(file.path, self._position(name))
        )

    def _place_older(self, file: File) -> None:
        """A rotated file from before the stream is read only if the stream has had it, and not merely its banner."""
        for name in self._continued(file):
            record = self.members[name]
            known = range(1, max(self._position(name).offset, len(record.head) // LINE + 1))
            as_recent = not record.stamp or record.stamp[2] <= file.stamp.changed_ns
            if record.stamp == list(file.stamp) or (as_recent and self.contents.has_event(file.path, known)):
                self.holders[name] = file
                return

    def _rewrites(self, file: File, name: str) -> bool:
        """Whether the file has taken the place of this partition's, and has some of its events, banners aside."""
        record, position = self.members[name], self._position(name)
        if name in self.holders or not position.bookmark:
            return False
        in_place = record.path == str(file.absolute) and site.is_local(record)
        if not record.head:  # Only its first record is known.
            doubtful = in_place or self.contents.end(file.path).offset < position.offset
            return doubtful and len(self.members) == 1 and self.contents.begins_with_event(file.path)
        if not in_place or (record.state != "live" and not self.listing.is_rotated(file)):
            return False
        others = [other.head for other_name, other in self.members.items() if other_name != name]
        others += [other.head for other in self.files if not file.head.startswith(other.head)]
        banner = max((shared_lines(file.head, head) for head in others), default=0)
        shared = range(banner + 1, shared_lines(file.head, record.head) + 1)
        return self.contents.has_event(file.path, shared) and self.contents.is_whole(file.path)

    def _break(self, name: str, file: File) -> None:
        message = (
            f"{file.path} begins like a file that was read up to line {self._position(name).offset - 1:,}, "
            "but goes on differently or ends sooner, so the stream can only go on from its end"
        )
        end = self.contents.end(file.path)
        self.found.breaks[name] = Break(name, message, end.offset, periods.now(), replaced=True, bookmark=end.bookmark)
        self.holders[name] = file

    def _is_older_copy(self, file: File) -> bool:
        """Whether the file is the beginning of a partition, going by that partition's head."""
        alike = {name: record.head for name, record in self.members.items() if agree(file.head, record.head)}
        for name, head in alike.items():
            if len(file.head) < len(head):
                self.found.copies[file] = name
                return True
        for name, head in alike.items():
            if name in self.holders or not head or self.contents.end(file.path).offset >= self._position(name).offset:
                continue
            if file.head == head and not file.has_full_head:
                self.found.copies[file] = name
                return True
            is_banner = sum(record.head.startswith(head) for record in self.members.values()) > 1
            if not is_banner:
                self.found.copies[file] = self.found.unsure[file] = name
                return True
        return False

    def _add(self, file: File) -> None:
        assert file.family
        self._check_depth(file, shared=any(record.head == file.head for record in self.members.values()))
        for name, record in self.members.items():
            if not record.head and name not in self.holders and record.path == str(file.absolute):
                self.found.records[name] = replace(record, state="unread")
        names = (f"{file.family}-{number}" if number else file.family for number in count())
        name = next(name for name in names if name not in self.members)
        self.members[name], self.holders[name] = FileRecord(path="", head=file.head), file

    def _check_depth(self, file: File, *, shared: bool = False) -> None:
        """A short head is of no use if another file has `shared` all of it, or if it is all banner."""
        exhausted = file.depth == SHORT_HEAD and file.has_full_head
        if exhausted and (shared or not self.contents.has_event(file.path, range(1, SHORT_HEAD + 1))):
            raise LongBanner(file.family)

    def _serves(self, file: File, low: Position, high: Position) -> bool:
        """Whether the shards that are behind can go on in this file too."""
        return low.rank == high.rank or (
            low.epoch == high.epoch and self.contents.continues(file.path, low, thoroughly=False)
        )

    def _hold(self, name: str, file: File) -> None:
        record = self.members[name]
        if name in self.extents and not self._serves(file, *self.extents[name]):
            self._break(name, file)
            return
        if len(file.head) > len(record.head):
            self._check_depth(file)
            record = replace(record, head=file.head)
        if file.holds != name or not file.placed:
            path = self.listing.links.get(file.absolute, file.absolute) if not file.named else file.absolute
            if record.path != str(path) or record.stamp[:1] != [file.stamp.inode]:
                record = replace(site.at(record, path), stamp=[file.stamp.inode, -1, file.stamp.changed_ns])
            if file.named:
                record = replace(record, target=str(path.resolve()) if path.is_symlink() else None)
        self.found.holders[name] = file
        self.found.records[name] = replace(record, long_banner=file.depth > SHORT_HEAD)
