"""Which of the rotated files that no input names are counted: those written since the input was first streamed."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path

from streambird.errors import InputError
from streambird.formats.files.reading import covers
from streambird.formats.files.rotation import Rotation
from streambird.online.files import site
from streambird.online.files.contents import fingerprint
from streambird.online.files.listing import QUIET_SECONDS, File, Listing, absolute, origins_of
from streambird.protocol.streaming.followed import FileRecord, Followed, InputRecord
from streambird.protocol.streaming.positions import Position


class Admission:
    def __init__(self, listing: Listing, followed: Followed) -> None:
        self.listing, self.followed = listing, followed

    def admits(self, file: File) -> bool:
        if file.named:
            return True
        return any(
            file.stamp.changed_ns >= record.since and _fingerprint(file) not in record.older
            for base in self.listing.bases(file.absolute)
            if not _is_numbered_inside(file.absolute, base) or self._rotates_inside(base)
            for record in self.followed.inputs.values()
            if covers(Path(record.path), base) and site.is_local(record)
        )

    def new_inputs(self, holders: Mapping[str, File], unrecorded: Mapping[str, Position]) -> dict[str, InputRecord]:
        """Records for the inputs that are streamed for the first time.

        `unrecorded` are the positions that have no record, as those of a store in format 1.
        """
        known = {record.path for record in self.followed.inputs.values() if site.is_local(record)}
        if not (patterns := [pattern for pattern in self.listing.patterns if str(pattern) not in known]):
            return {}
        files, now = self.listing.files.values(), time.time_ns() - int(QUIET_SECONDS * 1e9)
        rotated = [file for file in files if not file.named and file not in holders.values()]
        newer = self._rotated_since(rotated, holders, unrecorded)
        latest = max((file.stamp.changed_ns for file in files), default=now)
        since = min(latest, time.time_ns(), *(file.stamp.changed_ns for file in newer))
        records = {}
        for pattern in patterns:
            beside = (
                file for file in rotated if any(covers(pattern, base) for base in self.listing.bases(file.absolute))
            )
            older = sorted({found for file in beside if file not in newer and (found := _fingerprint(file))})
            record = site.at(InputRecord(path="", since=since, older=older), pattern)
            records[f"{record.host}:{record.folder}:{pattern}"] = record
        return records

    def older(self, inputs: Collection[InputRecord]) -> list[File]:
        """The rotated files from before these inputs were first streamed, but none that may be another writer's."""
        older = {found for record in inputs for found in record.older}
        return [
            file
            for file in self.listing.files.values()
            if not self.admits(file) and _fingerprint(file) in older
            if not all(_is_numbered_inside(file.absolute, base) for base in self.listing.bases(file.absolute))
        ]

    def _rotated_since(
        self, rotated: Collection[File], holders: Mapping[str, File], positions: Mapping[str, Position]
    ) -> list[File]:
        """The files that were rotated after the last one that these positions were read from."""
        in_order = sorted(positions.items(), key=lambda item: item[1].updated or 0)
        last = {absolute(position.file): (name, position) for name, position in in_order if position.file}
        newer = []
        for file in rotated:
            for base in last.keys() & origins_of(file.absolute).keys():
                partition, position = last[base]
                anchor = (
                    origins_of(holders[partition].absolute).get(base, Rotation("")) if partition in holders else None
                )
                follows = anchor is None or origins_of(file.absolute)[base].is_newer_than(anchor)
                if follows and file.stamp.changed_ns // 10**6 >= (position.updated or 0):
                    newer.append(file)
        return newer

    def _rotates_inside(self, base: Path) -> bool:
        """Whether `app.log` has been seen to become `app.1.log`, which might otherwise be another writer's file."""
        records: Collection[FileRecord] = self.followed.files.values()
        return any(record.was_live and _is_numbered_inside(Path(record.path), base) for record in records)


def _is_numbered_inside(path: Path, base: Path) -> bool:
    rotation = origins_of(path).get(base)
    return rotation is not None and rotation.inside and rotation.number is not None


def _fingerprint(file: File) -> str | None:
    if file.fingerprint is None or file.fingerprint[0] != file.stamp:
        try:
            file.fingerprint = file.stamp, fingerprint(file.path)
        except InputError:
            return None
    return file.fingerprint[1]
