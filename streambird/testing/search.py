"""Finds a case on which a check fails, and shrinks it. A case is some parts, each a list of numbered examples."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from streambird.errors import JobError

Case = list[list[int]]
Check = Callable[[Case], str | None]
"""Gives what is wrong with a case, if anything."""

_SIMPLEST = 12  # The examples that are tried in place of a later one.
_MOST_TRIES = 2000


class Counterexample(JobError, AssertionError):
    """A law that does not hold. The message has the smallest case that was found."""


def search(check: Check, cases: Iterable[Case]) -> None:
    for case in cases:
        if complaint := check(case):
            raise Counterexample(_shrink(check, case, complaint))


def _shrink(check: Check, case: Case, complaint: str) -> str:
    tries = 0
    while True:
        for smaller in islice(_smaller(case), _MOST_TRIES - tries):
            tries += 1
            if found := check(smaller):
                case, complaint = smaller, found
                break
        else:
            return complaint


def _smaller(case: Case) -> Iterator[Case]:
    """Cases with fewer examples, and then with earlier ones."""
    for n, part in enumerate(case):
        size = len(part)
        while size:
            for start in range(0, len(part), size):
                yield [*case[:n], part[:start] + part[start + size :], *case[n + 1 :]]
            size //= 2
    for n, part in enumerate(case):
        for at, example in enumerate(part):
            for earlier in range(min(example, _SIMPLEST)):
                yield [*case[:n], [*part[:at], earlier, *part[at + 1 :]], *case[n + 1 :]]


def same(a: object, b: object) -> bool:
    """Equal, except that floats may differ by one part in 10^9, since adding them rounds.

    >>> same({"total": [0.1 + 0.2]}, {"total": [0.3]}), same(1.0, 1.001)
    (True, False)
    """
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12) or (math.isnan(a) and math.isnan(b))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if dataclasses.is_dataclass(a) and type(a) is type(b):
        return all(same(getattr(a, field.name), getattr(b, field.name)) for field in dataclasses.fields(a))
    return bool(a == b)
