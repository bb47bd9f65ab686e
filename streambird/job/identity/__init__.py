"""Tells whether a job would count events differently. Comments, formatting and the file's place change nothing.

| Module | Its job |
|---|---|
| `walk` | visits all that a step or a value reaches |
| `functions`, `classes`, `objects`, `expressions` | take one of those things apart |
| `syntax`, `scope`, `outside` | read a function's source: its form, its names, and its files and variables |
| `origins` | tells the user's code from libraries |
| `digests` | holds what was found, and compares it |
"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from streambird.algebra.fold import Fold
from streambird.algebra.value import Value
from streambird.job.identity import classes, syntax, walk
from streambird.job.identity.digests import TOOLCHAIN, Identity, combine, hash_text, lacks_code, reader_sees_change
from streambird.job.identity.origins import Origins
from streambird.job.trees import Tree

if TYPE_CHECKING:
    from streambird.job.stream import Route

__all__ = [
    "TOOLCHAIN",
    "Identity",
    "Inspector",
    "combine",
    "hash_text",
    "lacks_code",
    "reader_sees_change",
    "remember_caches",
]


class Inspector:
    """Inspects the pieces of one job. `file` is the one that made the job."""

    def __init__(self, file: Path) -> None:
        self.origins = Origins([file])
        self.folder = file.absolute().parent if file.name else None
        self._known: dict[int, tuple[object, Identity]] = {}

    def inspect(self, thing: object) -> Identity:
        return walk.inspect(thing, self.origins, self.folder)

    def of_routes(self, routes: Iterable["Route"]) -> Identity:
        parts = []
        for route in routes:
            decoder = route.source.decoder
            source = [route.source.name, len(route.steps), decoder.describe(), self._if_own(decoder.format)]
            parts.append(self._once(route, source))
            parts += [self._once(step, [step.recipe, step.row_classes]) for step in route.steps]
        return combine(parts)

    def of_value(self, value: Value) -> Identity:
        recipe = [value.x, value.where, value.monoid] if isinstance(value, Fold) else value.recipe()
        return self.inspect([recipe, self._if_own(value)])

    def text(self, modules: Iterable[str]) -> str | None:
        """A digest of the syntax of the user's modules that make the job, which holds under any toolchain."""
        return syntax.text_digest(filter(None, map(sys.modules.get, modules)), self.origins)

    def _once(self, part: object, recipe: object) -> Identity:
        """A step may feed many tables."""
        if id(part) not in self._known:
            self._known[id(part)] = part, self.inspect(recipe)
        return self._known[id(part)][1]

    def _if_own(self, thing: object) -> object:
        return None if classes.is_library_class(type(thing), self.origins) else thing


def remember_caches(expression: pl.Expr) -> None:
    """Note the caches of an expression's functions as they are now, before checking the expression fills them."""
    if Tree(expression).callbacks:
        Inspector(Path()).inspect(expression)
