"""Tells whether a job would count events differently from before.

Comments, formatting, the place of the job's file and the layout of streambird's own modules change nothing.

| Module | Its job |
|---|---|
| `walk` | visits all that a step or a value reaches |
| `describe` | says how each kind of object is described |
| `functions`, `classes`, `objects`, `expressions` | take one of those things apart |
| `syntax`, `scope`, `outside` | read a function's source: its form, its names, and its files and variables |
| `origins` | tells the user's code from libraries |
| `caches` | remembers the caches that functions fill, as they were at first |
| `paths` | describes a path so that the job's place does not matter |
| `digests` | holds what was found, and compares it |
"""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import polars as pl

from streambird.algebra.fold import Fold
from streambird.algebra.value import Value
from streambird.job.expressions.trees import Tree
from streambird.job.identity import caches, classes, describe, syntax
from streambird.job.identity.caches import settle_caches
from streambird.job.identity.digests import (
    TOOLCHAIN,
    Identity,
    combine,
    differing_facts,
    hash_text,
    lacks_code,
    reader_sees_change,
)
from streambird.job.identity.origins import Origins
from streambird.job.identity.paths import Paths

__all__ = [
    "TOOLCHAIN",
    "Identity",
    "Inspector",
    "combine",
    "differing_facts",
    "hash_text",
    "lacks_code",
    "reader_sees_change",
    "settle_caches",
    "trial_calls",
]


class Inspector:
    """An inspector finds the identities of the pieces of one job. `file` and `modules` are those of the `Job`."""

    def __init__(self, file: Path, modules: Iterable[str] = ()) -> None:
        self.origins = Origins([file])
        self.modules = [sys.modules[name] for name in modules if name in sys.modules]
        self.folder = file.absolute().parent if file.name else None
        self._sources = syntax.own_modules(self.modules, self.origins)
        self._known: dict[int, tuple[object, Identity]] = {}

    def inspect(self, thing: object) -> Identity:
        """Return the identity of an object and of all that it reaches."""
        paths = Paths(self.folder)  # A walk adds to it, and must not affect the next.
        paths.consult(self._sources)
        return describe.inspect(thing, self.origins, paths)

    def inspect_once(self, part: object, recipe: object) -> Identity:
        """Inspect the recipe of a part of the job, and remember the result, since a step may feed many tables."""
        if id(part) not in self._known:
            self._known[id(part)] = part, self.inspect(recipe)
        return self._known[id(part)][1]

    def of_value(self, value: Value) -> Identity:
        """Return the identity of a value: its inputs, its condition, and any code of the user's in it."""
        recipe = [value.x, value.where, value.monoid] if isinstance(value, Fold) else value.recipe()
        return self.inspect([recipe, self.if_own(value)])

    def of_reading(self, value: Value) -> Identity:
        """Return the identity of the user's code that turns a value's state into its answer."""
        own = value.monoid if isinstance(value, Fold) else value if value.user_defined else None
        methods = [getattr(type(own), name) for name in sorted(classes.only_read(type(own)))]
        return self.inspect([value.functions, own, methods])

    def text(self) -> str | None:
        """Return a digest of the syntax of the user's modules that make the job. It holds under any toolchain."""
        return syntax.text_digest(self.modules, self.origins)

    def if_own(self, thing: object) -> object:
        """Return the object if its class is the user's, and None if it is a library's."""
        return None if classes.is_library_class(type(thing), self.origins) else thing


def trial_calls(*expressions: pl.Expr) -> AbstractContextManager[None]:
    """Return a context in which these expressions' functions can be called without changing the job's identity."""
    calling = [expression for expression in expressions if Tree(expression).callbacks]
    return caches.trial(lambda: Inspector(Path()).inspect(calling)) if calling else nullcontext()
