"""Tells whose code a file is. The user's own is inspected, and a library's is known by its release."""

import json
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import streambird
from streambird.job.identity.digests import hash_text

_STANDARD_LIBRARY = tuple({sysconfig.get_path("stdlib") + os.sep, str(Path(os.__file__).parent) + os.sep})
_STREAMBIRD = str(Path(streambird.__file__).parent) + os.sep
_SITES = {*site.getsitepackages(), site.getusersitepackages()}


class Origin(NamedTuple):
    """An origin says whose some code is. `name` and `release` are those of a third-party library's distribution."""

    own: bool
    name: str = ""
    release: str = ""

    @property
    def third_party(self) -> bool:
        return bool(self.name)

    @property
    def facts(self) -> dict[str, str]:
        return {f"library {self.name}": self.release} if self.name else {}


USER = Origin(own=True)
PLATFORM = Origin(own=False)
"""This is the origin of Python, Polars and streambird. Upgrading them does not change a job."""


class Origins:
    """This finds the origins of files and modules, for one job.

    `files` are those that define the job. They, and any distribution that they were installed from, are the user's own.
    """

    def __init__(self, files: Iterable[Path]) -> None:
        self.files = {str(file) for file in files}
        self._own_distributions = {_origin(file).name for file in self.files} - {""}

    def of_file(self, file: str) -> Origin:
        origin = _origin(file)
        return USER if file in self.files or origin.name in self._own_distributions else origin

    def of_module(self, module: ModuleType | str | None) -> Origin:
        """Return a module's origin. One that is not loaded has no known release, so it counts as the user's."""
        found = module if isinstance(module, ModuleType) else sys.modules.get(module or "")
        if found is not None and (file := vars(found).get("__file__")):
            return self.of_file(file)
        name = str(getattr(found, "__name__", module))
        if name.partition(".")[0] in sys.stdlib_module_names and name != "__main__":
            return PLATFORM
        return self.of_module(name.rpartition(".")[0]) if "." in name else USER  # Extensions make modules of no file.


def stable_name(module: ModuleType) -> str:
    """Return the name that stands for a library's module in a digest.

    One of streambird's modules is named without its folders, as in "streambird.blobs", so moving it changes no job.
    """
    package, *inside = module.__name__.split(".")
    return ".".join([package, *inside[-1:]]) if package == "streambird" else module.__name__


@cache
def _origin(file: str) -> Origin:
    installed = re.search(r"[/\\](site|dist)-packages[/\\]", file)
    if file.startswith(("<frozen ", _STREAMBIRD)) or (file.startswith(_STANDARD_LIBRARY) and not installed):
        return PLATFORM
    path = Path(file)
    for folder in path.parents if path.is_absolute() else ():
        inside = path.relative_to(folder)
        for distribution, record, packages in _distributions(folder):
            if f"\n{inside.as_posix()}," in record or inside.parts[0].partition(".")[0] in packages:
                return _origin_of(distribution, record)
    return USER


@cache
def _distributions(folder: Path) -> list[tuple[metadata.Distribution, str, list[str]]]:
    """Return the distributions installed in a folder, each with its list of files and its packages.

    Debian's distributions have no list of files, so only they are given their packages' names.
    """
    found = []
    for distribution in metadata.distributions(path=[str(folder)]):
        record = distribution.read_text("RECORD") or ""
        packages = "" if record or str(folder) not in _SITES else distribution.read_text("top_level.txt") or ""
        found.append((distribution, f"\n{record}", packages.split()))
    return found


@cache
def _origin_of(distribution: metadata.Distribution, record: str) -> Origin:
    """Return the origin of an installed distribution. One that was installed from a folder is the user's.

    A package may be built again under the same version, so the release of a pure Python one includes its files' hashes.
    """
    name = re.sub(r"[-_.]+", "-", distribution.name).lower()
    if name == "polars" or name.startswith("polars-runtime"):
        return PLATFORM
    if "Root-Is-Purelib: true" not in (distribution.read_text("WHEEL") or ""):
        return Origin(False, name, distribution.version)  # Its files differ from one platform to the next.
    from_folder = "dir_info" in json.loads(distribution.read_text("direct_url.json") or "{}")
    if from_folder and "conda" not in (distribution.read_text("INSTALLER") or ""):
        return USER
    hashes = re.findall(r"^(?!\.\.|bin/)(?!\S*\.dist-info/)(\S+,sha256=[^,]+)", record, re.MULTILINE)
    return Origin(False, name, f"{distribution.version} {hash_text(' '.join(sorted(hashes)))}")
