"""Which files there are: those that the inputs name, and the rotated files that lie beside them."""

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
from streambird.formats.files.byte_stream import CODECS
from streambird.formats.files.reading import covers
from streambird.formats.files.rotation import Rotation, is_foreign, rotations
from streambird.online.files.contents import LINE, LONG_HEAD, SHORT_HEAD, Contents

QUIET_SECONDS = 2.0
"""For how long a file must not change before it is taken to be at rest."""

_MAX_LOOKS = 5  # How often a look is repeated at once, if rotations keep overtaking it.


class Stamp(NamedTuple):
    inode: int
    size: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> "Stamp | None":
        """None if there is no such file."""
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
class File:
    """A file stays the same object while it grows or is renamed. Truncating or replacing it makes a new one."""

    path: Path
    stamp: Stamp
    named: bool
    """Whether the inputs include it. If not, it is a rotated file beside them."""

    family: str | None = None
    head: str = ""
    depth: int = SHORT_HEAD
    error: str | None = None
    """Why a file that is not named cannot be read."""

    placed: bool = False
    """Whether `holds` and `copy_of` are up to date. If it has neither, it is left alone."""

    holds: str | None = None
    """The partition that is read from this file."""

    copy_of: str | None = None
    drained: bool = False
    whole: bool = True
    """False if the last reading found it cut short, or left a last line that has no end."""

    closed: bool = False
    """Whether, at the last reading, it was rotated and had been at rest for so long that no more is expected."""

    fingerprint: tuple[Stamp, str] | None = None
    """Its fingerprint, and its stamp when that was taken."""

    absolute: Path = field(init=False)

    def __post_init__(self) -> None:
        self.absolute = absolute(self.path)

    @property
    def compressed(self) -> bool:
        return self.path.suffix.lower() in CODECS

    @property
    def has_full_head(self) -> bool:
        return len(self.head) >= LINE * self.depth


def absolute(path: str | Path) -> Path:
    """Links are not resolved, since the name is what is followed."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (Path.absolute keeps "..")


@lru_cache(2**16)
def origins_of(path: Path) -> dict[Path, Rotation]:
    """The paths from which a rotation may have brought a file here."""
    return {path.with_name(rotation.base): rotation for rotation in rotations(path.name, foreign=True)}


class Listing:
    """`files` is as of the last `look`, by absolute path."""

    def __init__(self, inputs: Sequence[str], contents: Contents, *, follow: bool) -> None:
        self.inputs, self.contents, self.follow = inputs, contents, follow
        self.patterns = list(dict.fromkeys(map(absolute, inputs)))
        self.files: dict[Path, File] = {}
        self.gone: list[File] = []
        """The files that have been deleted or replaced. Whoever has dealt with them clears the list."""
        self.long_banners: set[str] = set()
        """The families that need long heads."""
        self.links: dict[Path, Path] = {}
        """The symbolic links that the inputs name, by the files that they lead to or once led to."""
        self.names = lru_cache(2**16)(self._names)
        self._named: dict[Path, tuple[Path, Stamp]] = {}
        self._rotated: dict[Path, tuple[Path, Stamp]] = {}
        self._searched, self._overtaken = 0.0, False
        self._absolute = lru_cache(2**16)(absolute)

    def bases(self, path: Path) -> list[Path]:
        """The names, among those that the inputs cover, under which this file may have been written."""
        found = (self.links.get(base, base) for base in (*origins_of(path), *self.links.keys() & {path}))
        return [base for base in found if self.names(base)]

    def watches(self, path: Path) -> bool:
        """Whether a file at this path would be listed."""
        return self.names(path) or bool(self.bases(path))

    def is_rotated(self, file: File) -> bool:
        """Whether its name says that its writer has moved on, or is about to."""
        origins = origins_of(file.absolute).items()
        return not file.named or any(not rotation.inside or base in self.files for base, rotation in origins)

    def look(self, *, thoroughly: bool = False) -> bool:
        """Notice what has changed, and return whether anything has.

        Rotated files are searched for whenever a named file comes, goes or shrinks, and otherwise every few seconds.
        """
        if not self._look(thoroughly=thoroughly):
            return False
        for _ in range(_MAX_LOOKS):
            if self._overtaken:
                self._look(thoroughly=True)
        return True

    def _look(self, *, thoroughly: bool) -> bool:
        paths = cast(list[Path], find_files(self.inputs, missing_ok=True))
        named = {self._absolute(path): (path, stamp) for path in paths if (stamp := Stamp.of(path))}
        same = named.keys() == self._named.keys() and all(_grew(self._named[at][1], named[at][1]) for at in named)
        self._named = named
        if thoroughly or not same or time.monotonic() - self._searched >= QUIET_SECONDS:
            self._search()
            thoroughly |= any(file.error for file in self.files.values())  # A change of permissions leaves no stamp.
        found = self._rotated | named
        stamps = {at: stamp for at, (_, stamp) in found.items()}
        if not thoroughly and stamps == {at: file.stamp for at, file in self.files.items()}:
            return False
        self._update(found)
        return True

    def _names(self, path: Path) -> bool:
        return any(covers(pattern, path) for pattern in self.patterns)

    def _search(self) -> None:
        for at, (_, stamp) in self._named.items():
            if (at not in self.files or self.files[at].stamp.inode != stamp.inode) and at.is_symlink():
                self.links[at.resolve()] = at
        named = {stamp for _, stamp in self._named.values()}
        self._rotated = {
            path: (path, status)
            for path in self._neighbours()
            if self.bases(path) and path.is_file() and (status := Stamp.of(path)) and status not in named
        }
        self._searched = time.monotonic()

    def _neighbours(self) -> Iterator[Path]:
        """The files in the folders of the inputs that these do not name. An input that is a folder names them all."""
        folders = {target.parent for target in self.links}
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
                files[at] = _carried_on(old, new)
        self._overtaken = len(files) < len(found)
        self.files = {at: file for at, file in files.items() if not self._is_being_compressed(file, files)}
        kept = set(self.files.values())
        self.gone += [file for file in before.values() if file not in kept and file.family]

    def _depth(self, family: str | None) -> int:
        return LONG_HEAD if family in self.long_banners else SHORT_HEAD

    def _reads_alike(self, file: File, path: Path) -> bool:
        """Whether a renamed file is still of the same format."""
        try:
            return file.depth == self._depth(file.family) and self.contents.family(path) == file.family is not None
        except InputError:
            return False

    def _sample(self, path: Path, stamp: Stamp, *, named: bool) -> File | None:
        """None if the file was moved meanwhile."""
        file = File(path, stamp, named)
        if not named and is_foreign(path.name):
            return replace(file, error=f"{path} is compressed with neither gzip nor zstd")
        try:
            file.family = self.contents.family(path)
            if file.family is None and (not self.follow or self.is_rotated(file)):
                file.family = self._family_of_one_line(file)
            file.depth = self._depth(file.family)
            file.head = self.contents.head(path, file.depth) if file.family else ""
            if file.head and Stamp.of(path) != stamp and self.contents.family(path) != file.family:
                return None
        except InputError as error:
            if _grew(stamp, Stamp.of(path)) and named:
                raise
            file.family, file.error = None, str(error)
        return file if _grew(stamp, Stamp.of(path)) else None

    def _family_of_one_line(self, file: File) -> str | None:
        """A file whose only line has no end is known by that line."""
        try:
            return self.contents.family(file.path, growing=False)
        except InputError:
            if file.named and not self.follow:
                raise
            return None

    def _is_being_compressed(self, file: File, files: dict[Path, File]) -> bool:
        """Comparing such a file with its original at every look would hold up the stream, so it waits."""
        original = files.get(file.absolute.with_suffix("")) if self.follow and file.compressed else None
        if original is None or file.holds or not 0 <= file.stamp.age < QUIET_SECONDS:
            return False
        return original.family == file.family and original.head.startswith(file.head)


def _grew(before: Stamp, after: Stamp | None) -> bool:
    """Whether this may be the same file, with nothing taken away."""
    return after is not None and before.inode == after.inode and before.size <= after.size


def _carried_on(old: File | None, new: File) -> File:
    """The old object if the file has only grown, and otherwise the new one."""
    if not old or old.family != new.family or not _grew(old.stamp, new.stamp) or not new.head.startswith(old.head):
        return new
    same = (old.head, old.error) == (new.head, new.error)
    if same and old.stamp == new.stamp and old.depth == new.depth:
        return old
    old.placed &= same and bool(old.holds)
    old.stamp, old.head, old.depth, old.error, old.drained = new.stamp, new.head, new.depth, new.error, False
    return old


def is_in_place(file: File) -> bool:
    """Whether the file's path still leads to it."""
    return (stamp := Stamp.of(file.path)) is not None and stamp.inode == file.stamp.inode


def in_families(files: Collection[File]) -> dict[str, list[File]]:
    families: dict[str, list[File]] = {}
    for file in files:
        if file.family:
            families.setdefault(file.family, []).append(file)
    return families
