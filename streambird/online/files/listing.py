"""Lists the files that the inputs name, and the rotated files that lie beside them."""

import glob
import os
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast

from streambird.errors import InputError
from streambird.formats import find_files
from streambird.formats.files.compression import CODECS
from streambird.formats.files.reading import covers
from streambird.formats.files.rotation import Rotation, has_unsupported_codec, rotations
from streambird.online.files.contents import CHARS_PER_LINE, LONG_HEAD_LINES, SHORT_HEAD_LINES, FileContents
from streambird.online.files.watch import Watch

QUIET_SECONDS = 2.0
"""A file that has not changed for this long is taken to be at rest."""

_MAX_RESCANS = 5  # A scan is repeated at once up to this many times, if rotations keep overtaking it.
_SCANNED_PER_SECOND = 50  # Though no change is seen, a scan is repeated after a second for each so many files.


class Stamp(NamedTuple):
    """A file's inode, size and modification time, which show without reading it whether it has changed."""

    inode: int
    size: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        """Return the stamp of the file at this path, or None if there is no such file."""
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}") from None
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)

    @property
    def age(self) -> float:
        return time.time() - self.changed_ns / 1e9


@dataclass(eq=False)
class ListedFile:
    """One file in a listing, and what the stream knows about it.

    A file stays the same object while it grows or is renamed. Truncating or replacing it makes a new one.
    """

    path: Path
    stamp: Stamp
    named: bool
    """This is true if the inputs include the file, and false for a rotated file beside them."""

    family: str | None = None
    head: str = ""
    depth: int = SHORT_HEAD_LINES
    """The head covers up to this many lines."""
    error: str | None = None
    """This says why the file cannot be read. A named file raises its error instead."""

    placed: bool = False
    """This is true while `holds` and `copy_of` are up to date. A placed file that has neither is left alone."""

    holds: str | None = None
    """This is the partition that is read from the file."""

    copy_of: str | None = None
    drained: bool = False
    """This is true if the file has no more lines to give until it changes."""
    whole: bool = True
    """This is false if the last read found the file cut short, or left a last line that has no end."""

    closed: bool = False
    """This is true if, at the last read, the file was rotated and had rested so long that no more is expected."""

    fingerprint: tuple[Stamp, str] | None = None
    """This caches the file's fingerprint, with the stamp that the file had when it was taken."""

    absolute: Path = field(init=False)

    def __post_init__(self) -> None:
        self.absolute = absolute(self.path)

    @property
    def compressed(self) -> bool:
        return self.path.suffix.lower() in CODECS

    @property
    def has_full_head(self) -> bool:
        return len(self.head) >= CHARS_PER_LINE * self.depth


def absolute(path: str | Path) -> Path:
    """Return the absolute path. Links are not resolved, since the stream follows the name."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (Path.absolute keeps "..")


@lru_cache(2**16)
def rotated_from(path: Path) -> dict[Path, Rotation]:
    """Return the paths from which a rotation may have brought a file here, such as `app.log` for `app.log.1`."""
    return {path.with_name(rotation.base): rotation for rotation in rotations(path.name, foreign=True)}


class Listing:
    """The files of one source. `files` has them by absolute path, as of the last `scan`."""

    def __init__(self, inputs: Sequence[str], contents: FileContents, *, follow: bool) -> None:
        self.inputs, self.contents, self.follow = inputs, contents, follow
        self.patterns = list(dict.fromkeys(map(absolute, inputs)))
        self.files: dict[Path, ListedFile] = {}
        self.gone: list[ListedFile] = []
        """These files have been deleted or replaced. The locator removes them once it has dealt with them."""
        self.long_banners: set[str] = set()
        """These families need long heads."""
        self.links: dict[Path, Path] = {}
        """This maps each file that a named symbolic link leads to, or once led to, to that link."""
        self.names = lru_cache(2**16)(self._names)
        self._named: dict[Path, tuple[Path, Stamp]] = {}
        self._rotated: dict[Path, tuple[Path, Stamp]] = {}
        self._watch, self._compressing = Watch(), False
        self._unreadable: list[ListedFile] = []
        self._searched, self._retried, self._overtaken = 0.0, 0.0, False
        self._absolute = lru_cache(2**16)(absolute)

    def bases(self, path: Path) -> list[Path]:
        """Return the names, among those that the inputs cover, under which this file may have been written."""
        found = (self.links.get(base, base) for base in (*rotated_from(path), *self.links.keys() & {path}))
        return [base for base in found if self.names(base)]

    def watches(self, path: Path) -> bool:
        """Return whether a file at this path would be listed."""
        return self.names(path) or bool(self.bases(path))

    def is_rotated(self, file: ListedFile) -> bool:
        """Return whether the file's name says that its writer has moved on, or is about to."""
        origins = rotated_from(file.absolute).items()
        return not file.named or any(not rotation.inside or base in self.files for base, rotation in origins)

    def look(self, *, everything: bool = False) -> bool:
        """Do what `scan` does, but cheaply for as long as files only grow, and return False if nothing has changed.

        A change to a file that has long been at rest may be left for a later look, unless `everything` is true.
        """
        overdue = time.monotonic() - self._searched >= max(QUIET_SECONDS, len(self.files) / _SCANNED_PER_SECOND)
        if overdue or self._overtaken or self._compressing or self._has_become_readable():
            self.scan()
            return True
        changed = list(map(self._absolute, self._watch.changes(everything=everything)))
        if not all(map(self._note_growth, changed)):
            self.scan()
        elif not everything and not all(self.files[at].placed for at in changed):
            self.look(everything=True)  # Placing a file takes a true picture of all the others.
        return bool(changed)

    def scan(self) -> None:
        """List the files anew, and sample those that have changed."""
        self._scan()
        for _ in range(_MAX_RESCANS):
            if self._overtaken:
                self._scan()

    def _scan(self) -> None:
        self._watch = Watch()
        for pattern in self.patterns:
            self._watch.add_input(pattern, self.names)
        paths = cast(list[Path], find_files(self.inputs, missing_ok=True))
        self._named = {self._absolute(path): (path, stamp) for path in paths if (stamp := Stamp.of(path))}
        neighbours = self._search()
        found = self._rotated | self._named
        self._watch.add_files({str(at): stamp for at, (_, stamp) in found.items()})
        self._update(found)
        # A file that went between the listing and its stamp may have a new name by now, as after compression.
        missed = {*map(self._absolute, paths), *neighbours} - found.keys()
        self._overtaken |= not all(map(os.path.lexists, missed))

    def _note_growth(self, at: Path) -> bool:
        """Bring a file up to date and return True, if all that has happened to it is that it has grown."""
        file, stamp = self.files.get(at), Stamp.of(at)
        if not file or file.compressed or not stamp or not _only_grew(file.stamp, stamp):
            return False
        new = self._sample(file.path, stamp, named=file.named)
        if not new or new.error or _keep_if_grown(file, new) is not file:
            return False
        self._watch.add_files({str(at): stamp})
        return True

    def _has_become_readable(self) -> bool:
        """Try the unreadable files again every few seconds, since a change of permissions leaves no stamp."""
        if time.monotonic() - self._retried < QUIET_SECONDS:
            return False
        self._retried = time.monotonic()
        samples = (self._sample(file.path, file.stamp, named=file.named) for file in self._unreadable)
        return any(not sample or not sample.error for sample in samples)

    def _names(self, path: Path) -> bool:
        return any(covers(pattern, path) for pattern in self.patterns)

    def _search(self) -> list[Path]:
        """Find the rotated files, and return each path that was listed with such a name."""
        for at, (_, seen) in self._named.items():
            if (at not in self.files or self.files[at].stamp.inode != seen.inode) and at.is_symlink():
                self.links[at.resolve()] = at
        named = {stamp for _, stamp in self._named.values()}
        paths = list(filter(self.bases, self._neighbours()))
        self._rotated = {
            path: (path, stamp) for path in paths if path.is_file() and (stamp := Stamp.of(path)) and stamp not in named
        }
        self._searched = time.monotonic()
        return paths

    def _neighbours(self) -> Iterator[Path]:
        """Yield the files in the inputs' folders that the inputs do not name. An input that is a folder names all."""
        folders = {target.parent for target in self.links}
        for folder in folders:
            self._watch.add_folder(str(folder))
        for pattern in self.patterns:
            if pattern.parent.is_dir():
                folders |= set() if pattern.is_dir() else {pattern.parent}
            else:
                folders |= set(map(Path, glob.iglob(f"{pattern.parent}/", recursive=True)))  # noqa: PTH207
        for folder in folders:
            try:
                names = os.listdir(folder)  # noqa: PTH208 (most names need no Path)
            except OSError:  # Files are named in folders that cannot be listed, too. A rotation there leaves a gap.
                continue
            paths = (self._absolute(f"{folder}/{name}") for name in names)
            yield from (path for path in paths if path not in self._named)

    def _update(self, found: dict[Path, tuple[Path, Stamp]]) -> None:
        before, files = dict(self.files), {}
        by_stamp = {file.stamp: file for at, file in before.items() if at not in found or found[at][1] != file.stamp}
        for at, (path, stamp) in found.items():
            old, named = before.get(at), at in self._named
            if old and old.stamp == stamp and old.depth == self._depth(old.family) and not old.error:
                files[at] = old
            elif (moved := by_stamp.pop(stamp, None)) and self._reads_alike(moved, path):
                moved.path, moved.absolute, moved.named, moved.placed = path, at, named, False
                files[at] = moved
            elif new := self._sample(path, stamp, named=named):
                files[at] = _keep_if_grown(old, new)
        self._overtaken = len(files) < len(found)
        self.files = {at: file for at, file in files.items() if not self._is_being_compressed(file, files)}
        self._compressing = len(self.files) < len(files)
        self._unreadable = [file for file in self.files.values() if file.error]
        kept = set(self.files.values())
        self.gone += [file for file in before.values() if file not in kept and file.family]

    def _depth(self, family: str | None) -> int:
        return LONG_HEAD_LINES if family in self.long_banners else SHORT_HEAD_LINES

    def _reads_alike(self, file: ListedFile, path: Path) -> bool:
        """Return whether a renamed file is still of the same format."""
        try:
            return file.depth == self._depth(file.family) and self.contents.family(path) == file.family is not None
        except InputError:
            return False

    def _sample(self, path: Path, stamp: Stamp, *, named: bool) -> ListedFile | None:
        """Read a file's family and head. Return None if the file was moved or truncated meanwhile."""
        file = ListedFile(path, stamp, named)
        if not named and has_unsupported_codec(path.name):
            return replace(file, error=f"{path} is compressed in a way that cannot be read")
        try:
            file.family = self.contents.family(path)
            if file.family is None and (not self.follow or self.is_rotated(file)):
                file.family = self._family_of_one_line(file)
            file.depth = self._depth(file.family)
            file.head = self.contents.head(path, file.depth) if file.family else ""
            if file.head and Stamp.of(path) != stamp and self.contents.family(path) != file.family:
                return None
        except InputError as error:
            if _only_grew(stamp, Stamp.of(path)) and named:
                raise
            file.family, file.error = None, str(error)
        return file if _only_grew(stamp, Stamp.of(path)) else None

    def _family_of_one_line(self, file: ListedFile) -> str | None:
        """Return the family of a file whose only line has no end, going by that line."""
        try:
            return self.contents.family(file.path, growing=False)
        except InputError:
            if file.named and not self.follow:
                raise
            return None

    def _is_being_compressed(self, file: ListedFile, files: dict[Path, ListedFile]) -> bool:
        """Return whether a compressor is still writing this file from an original that is listed.

        Such a file is left out for now, since comparing it with its original at every scan would hold up the stream.
        """
        original = files.get(file.absolute.with_suffix("")) if self.follow and file.compressed else None
        if original is None or file.holds or not 0 <= file.stamp.age < QUIET_SECONDS:
            return False
        return original.family == file.family and original.head.startswith(file.head)


def _only_grew(before: Stamp, after: Stamp | None) -> bool:
    """Return whether two stamps may be of the same file, with nothing taken away in between."""
    return after is not None and before.inode == after.inode and before.size <= after.size


def _keep_if_grown(old: ListedFile | None, new: ListedFile) -> ListedFile:
    """Return the old object, brought up to date, if the file has only grown. Otherwise return the new one."""
    if not old or old.family != new.family or not _only_grew(old.stamp, new.stamp) or not new.head.startswith(old.head):
        return new
    same = (old.head, old.error) == (new.head, new.error)
    if same and old.stamp == new.stamp and old.depth == new.depth:
        return old
    old.placed &= same and bool(old.holds)
    old.stamp, old.head, old.depth, old.error, old.drained = new.stamp, new.head, new.depth, new.error, False
    return old


def is_in_place(file: ListedFile) -> bool:
    """Return whether the file's path still leads to it."""
    return (stamp := Stamp.of(file.path)) is not None and stamp.inode == file.stamp.inode


def in_families(files: Collection[ListedFile]) -> dict[str, list[ListedFile]]:
    families: dict[str, list[ListedFile]] = {}
    for file in files:
        if file.family:
            families.setdefault(file.family, []).append(file)
    return families
