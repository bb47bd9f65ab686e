"""Describes a path so that the place of the job does not matter.

A path that was made from `__file__` moves with the job, so it is described relative to the job's folder. A path that is
written out in the source stays where it is, even if it lies beside the job. The value does not tell which kind it is,
so the source is consulted.
"""

import os
from collections.abc import Iterable
from pathlib import Path, PurePath

from streambird.job.identity.syntax import ModuleSyntax

_FINDS_OWN_PLACE = {"__file__", "__path__", "files", "cwd", "getcwd", "resolve", "absolute", "abspath", "realpath"}


class Paths:
    """This describes paths for the job whose file is in `folder`."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        near = [one for one in [folder, *folder.parents[:2]] if one.name] if folder else []
        self.root = str(near[-1]) if near else "\0"
        """Only a path that begins with this prefix can have been made from the job's own path."""
        self._may_move = False
        self._written_out: set[PurePath] = set()
        self._file_names: set[str] = set()

    def consult(self, modules: Iterable[ModuleSyntax | None]) -> None:
        """Learn from the source of the user's modules. A module with no source may make paths in any way."""
        for module in modules:
            self._may_move |= module is None or not _FINDS_OWN_PLACE.isdisjoint(module.names)
            for text in module.strings if module else ():
                self._file_names.add(text.rpartition("/")[2])
                if text.startswith(self.root):
                    self._written_out.add(PurePath(text))

    def describe(self, path: PurePath) -> str:
        if self._moves(path):
            return f"path {os.path.relpath(path, self._folder)!a} from the job"
        return f"path {str(path)!a}"

    def describe_text(self, text: str) -> str:
        """Describe a string that may be a path. It may only look like one, as "/app/login" to a job in /app."""
        path = PurePath(text)
        if self._moves(path) and (path.name in self._file_names or os.path.exists(text)):  # noqa: PTH110 (never raises)
            return f"text {self.describe(path)}"
        return ascii(text)

    def _moves(self, path: PurePath) -> bool:
        return self._may_move and path.is_relative_to(self.root) and self._written_out.isdisjoint([path, *path.parents])
