"""Finds a case on which a check fails, and shrinks it. A case is a list of parts, each a list of example indices."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from streambird.errors import JobError

Case = list[list[int]]
Check = Callable[[Case], str | None]
"""A check returns a message that says what is wrong with a case, or None if the case passes."""

_SIMPLE_EXAMPLES = 12  # Shrinking tries this many of the first examples in place of a later one.
_MAX_TRIES = 2000


class Counterexample(JobError, AssertionError):
    """A law does not hold. The message shows the smallest case that was found.

    >>> class Highest(sb.Monoid[int]):
    ...     def zero(self):
    ...         return 0
    ...     def plus(self, a, b):
    ...         return max(a, b)
    >>> try:
    ...     sb.testing.check_laws(Highest(), [-1])
    ... except sb.testing.Counterexample as found:
    ...     print(found)
    Highest breaks identity:
      a = -1
      plus(zero, a) = 0
      plus(a, zero) = 0
    """


def search(check: Check, cases: Iterable[Case]) -> None:
    """Check each case. On the first that fails, shrink it and raise Counterexample."""
    for case in cases:
        if message := check(case):
            raise Counterexample(_shrink(check, case, message))


def _shrink(check: Check, case: Case, message: str) -> str:
    tries = 0
    while True:
        for smaller in islice(_smaller(case), _MAX_TRIES - tries):
            tries += 1
            if found := check(smaller):
                case, message = smaller, found
                break
        else:
            return message


def _smaller(case: Case) -> Iterator[Case]:
    """Yield cases with fewer examples, and then cases with earlier examples, which are simpler."""
    for n, part in enumerate(case):
        size = len(part)
        while size:
            for start in range(0, len(part), size):
                yield [*case[:n], part[:start] + part[start + size :], *case[n + 1 :]]
            size //= 2
    for n, part in enumerate(case):
        for at, example in enumerate(part):
            for earlier in range(min(example, _SIMPLE_EXAMPLES)):
                yield [*case[:n], [*part[:at], earlier, *part[at + 1 :]], *case[n + 1 :]]


def same(a: object, b: object) -> bool:
    """Return whether two objects are equal. Floats may differ by one part in 10^9, since adding them rounds.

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
