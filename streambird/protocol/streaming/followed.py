"""What a stream remembers about the files that it follows, besides their positions.

The records are in the map `followed`, whose fields are SOURCE/KIND/NAME. Every shard has all of them, so that they
survive a failover. They are kept apart from the positions because the daemon reads those every few seconds.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from streambird.protocol import layout
from streambird.protocol.gaps import Gap
from streambird.protocol.shards import together
from streambird.protocol.streaming.positions import Positions, file_revision
from streambird.store.contract import Change, Map

BEGAN_LATER = "the stream began later"
"""The reason given for a gap that lies before all that was read. Any backfill of plain files mends such a gap."""


@dataclass(frozen=True, kw_only=True)
class FollowedRecord:
    """The fields that the record of an input and the record of a file have in common."""

    path: str
    host: str = ""
    folder: int = 0
    """The inode of the path's folder. It stays the same when a container comes back under a new host name."""

    revision: int = 0
    """When shards disagree about a record, the highest revision holds."""


@dataclass(frozen=True, kw_only=True)
class InputRecord(FollowedRecord):
    """The record of a path, folder or glob that has been streamed, and of the files that were there at the start."""

    since: int
    """The time of its files' latest change when streaming began, in nanoseconds by the file system's clock."""

    older: list[str]
    """The fingerprints of the rotated files that were already there. They are not counted."""


@dataclass(frozen=True, kw_only=True)
class FileRecord(FollowedRecord):
    """The record of one file, which is one partition. `path` is the last name under which the inputs included it."""

    target: str | None = None
    """Where `path` led, if it was a symbolic link."""

    stamp: list[int] = field(default_factory=list)
    """The file's inode, size and time of change when it was last moved or finished. The size is -1 unless finished."""

    head: str = ""
    """A hash of each of the file's first lines."""

    long_banner: bool = False
    """Whether the file shares so many first lines with another that it takes a long `head` to tell them apart."""

    epoch: int = 0
    state: Literal["live", "unread", "finished"] = "live"
    """A live file may still be written. One that was rotated is unread until all of it has been committed."""

    was_live: bool = False
    """Whether the stream saw the file before it was rotated."""

    reached: int = 0
    """An offset that the stream is known to have reached, whatever the position says."""

    gap: str | None = None
    """The reason why some of the file's lines may be uncounted, if there is one."""

    until: int = 0
    """The time at which that gap was noticed."""

    missed_by: list[str] = field(default_factory=list)
    """The hosts that could not find the file. Another host may have a file of the same name."""


_KINDS: dict[str, type[FollowedRecord]] = {"input": InputRecord, "file": FileRecord}


class Followed:
    """One source's records. They are also kept in memory, and written again to a shard that has lost them."""

    def __init__(self, positions: Positions) -> None:
        self.positions, self.shards, self.source = positions, positions.shards, positions.source
        self.inputs: dict[str, InputRecord] = {}
        self.files: dict[str, FileRecord] = {}
        self._revisions: list[bytes | None] = []
        self._repairs: list[Change] = []

    @property
    def stale(self) -> bool:
        """Whether the last read of positions showed that another worker has written, or a shard was rolled back."""
        return not self._revisions or self._revisions != self.positions.file_revisions

    @property
    def damaged(self) -> bool:
        """Whether some shard lacks records, which the next `save` gives it."""
        return any(change.put for change in self._repairs)

    async def load(self) -> None:
        """Read the records from every shard, keep the latest of each, and note which ones each shard lacks."""
        revisions = [snapshot.at(file_revision(self.source)) for snapshot in await self.shards.read_all({})]
        scans = await together(self.shards.store.scan(shard, [layout.FOLLOWED]) for shard in range(self.shards.count))
        parsed: dict[bytes, FollowedRecord] = {}
        held = [self._parse(entries, parsed) for (entries,) in scans]
        latest: dict[str, FollowedRecord] = {**self.inputs, **self.files}
        for records in reversed(held):  # The first shard goes last, since it settles a race.
            latest |= {name: new for name, new in records.items() if new.revision >= latest.get(name, new).revision}
        self.inputs = {name: record for name, record in latest.items() if isinstance(record, InputRecord)}
        self.files = {name: record for name, record in latest.items() if isinstance(record, FileRecord)}
        self._repairs = [Change() for _ in held]
        for change, records in zip(self._repairs, held, strict=True):
            for name, record in latest.items():
                if records.get(name) != record:
                    self._put(change, name, records.get(name), record)
        self._revisions, self.positions.file_revisions = revisions, list(revisions)

    async def save(self, changed: Mapping[str, FollowedRecord]) -> bool:
        """Write these records and their gaps. Return False if the store has changed since `load`."""
        if not changed and not self.damaged:
            return True
        new, token, where = Change(), secrets.token_hex(8).encode(), file_revision(self.source)
        records = {}
        for name, record in changed.items():
            old = self.files.get(name) or self.inputs.get(name)
            records[name] = replace(record, revision=old.revision + 1 if old else 0)
            self._put(new, name, old, records[name])
        expected, self._revisions = self._revisions, []

        async def save_in(shard: int) -> bool:
            snapshot, _ = await self.shards.read_to_write(shard, {})
            put = self._repairs[shard].put | new.put | {where: token}
            change = Change(snapshot.guard() | {where: expected[shard]}, put=put)
            return await self.shards.store.apply(shard, change) is not None

        if not (await save_in(0) and all(await together(map(save_in, range(1, self.shards.count))))):
            return False
        self.inputs |= {name: record for name, record in records.items() if isinstance(record, InputRecord)}
        self.files |= {name: record for name, record in records.items() if isinstance(record, FileRecord)}
        self._repairs = [Change() for _ in expected]
        self._revisions = [token] * len(expected)
        self.positions.file_revisions = list(self._revisions)
        return True

    def _parse(self, entries: Map, parsed: dict[bytes, FollowedRecord]) -> dict[str, FollowedRecord]:
        """Return one shard's records by name. `parsed` caches them, since the shards have most of them in common."""
        records = {}
        for key, data in entries.items():
            source, kind, name = key.decode().split("/", 2)
            if source == self.source and kind in _KINDS:
                if data not in parsed:
                    known = _KINDS[kind].__dataclass_fields__
                    parsed[data] = _KINDS[kind](**{k: value for k, value in layout.load(data).items() if k in known})
                records[name] = parsed[data]
        return records

    def _put(self, change: Change, name: str, old: FollowedRecord | None, new: FollowedRecord) -> None:
        """Add a record to a change.

        Its gap is written only when that opens or closes, so a gap that a backfill has cleared does not come back.
        """
        kind = "file" if isinstance(new, FileRecord) else "input"
        change.put[layout.FOLLOWED, f"{self.source}/{kind}/{name}".encode()] = layout.dump(vars(new))
        before = (old.gap, old.until) if isinstance(old, FileRecord) else (None, 0)
        if isinstance(new, FileRecord) and (new.gap, new.until) != before:
            first = 0 if new.gap == BEGAN_LATER else None
            gap = Gap(new.gap, self.source, name, None, new.until, first=first).dump() if new.gap else None
            change.put[layout.GAPS, f"{self.source}/{name}/file".encode()] = gap
