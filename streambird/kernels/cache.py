"""This module keeps compiled code between runs, in `$XDG_CACHE_HOME/streambird`, and removes what is no longer used.

A file is named `MODULE-BUILD.o`. The build is a digest of the kernels' sources, the platform and llvmlite's version, so
several installed versions can share the folder.
"""

import contextlib
import logging
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import xxhash

log = logging.getLogger(__name__)

_DAY_SECONDS = 86_400
_MAX_UNUSED_SECONDS = 30 * _DAY_SECONDS
_OUR_FILE = re.compile(r"streambird\.kernels\.\w+-(?P<build>[0-9a-f]{16})\.o(?P<temporary>\.\w+\.tmp)?")


def cached(module: str, build: str, compile_module: Callable[[str], bytes]) -> bytes:
    """Return a module's machine code from the cache, or else compile it and try to keep it there."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "streambird")  # noqa: PTH111
    path = folder / f"{module}-{build}.o"
    code = _read(path)
    if code is None:
        code = compile_module(module)
        _write(path, code)
    if folder.is_absolute():
        _remove_stale(folder, build)
    return code


def _read(path: Path) -> bytes | None:
    """Return a file's code only if no other user can have written the file, and it ends with the code's hash."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        data, status = file.read(), os.fstat(file.fileno())
        trusted = status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022
        if trusted and xxhash.xxh3_64_digest(data[:-8]) == data[-8:]:
            with contextlib.suppress(OSError):  # The file may be root's, or in a read-only image.
                os.utime(file.fileno())  # This tells other versions that the file is in use.
            return data[:-8]
    return None


def _write(path: Path, code: bytes) -> None:
    folder = path.parent
    try:
        if not folder.is_absolute():
            raise OSError("it is not a whole path")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=f"{path.name}.", suffix=".tmp", delete=False) as file:
            file.write(code + xxhash.xxh3_64_digest(code))
        Path(file.name).replace(path)
    except OSError as error:
        log.warning("cannot keep compiled code in %s (%s), so each start is slow: set XDG_CACHE_HOME", folder, error)


def _remove_stale(folder: Path, current_build: str) -> None:
    """Remove the other builds of which no file was used for 30 days, and temporary files that are over a day old.

    A build stays whole while any of its files is used, so that its rarely used modules need not be compiled again.
    Removal cannot harm a running process, which holds its code in memory and compiles whatever it finds missing.
    """
    now, used_builds, unused = time.time(), {current_build}, []
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if not (name := _OUR_FILE.fullmatch(path.name)):
                continue
            status = path.lstat()
            if status.st_uid != os.geteuid() or not stat.S_ISREG(status.st_mode):
                continue
            if name["temporary"]:
                if now - status.st_mtime > _DAY_SECONDS:
                    path.unlink(missing_ok=True)
            elif now - max(status.st_mtime, status.st_atime) > _MAX_UNUSED_SECONDS:  # 0.3 leaves only an access time.
                unused.append((name["build"], path))
            else:
                used_builds.add(name["build"])
        for build, path in unused:
            if build not in used_builds:
                path.unlink(missing_ok=True)
