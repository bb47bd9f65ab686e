"""Tells this machine's files from those that another machine streams to the same store under the same names."""

import socket
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from streambird.online.files.listing import Stamp
from streambird.protocol.streaming.followed import Record

R = TypeVar("R", bound=Record)


def host() -> str:
    return socket.gethostname()


def at(record: R, path: Path) -> R:
    """The record, with this machine's path."""
    return replace(record, path=str(path), host=host(), folder=_folder(path))


def is_local(record: Record) -> bool:
    return record.host == host() or record.folder == _folder(Path(record.path)) != 0


def _folder(path: Path) -> int:
    """The inode of the nearest folder that exists, since a glob's may not."""
    return next((stamp.inode for folder in path.parents if (stamp := Stamp.of(folder))), 0)
