"""The base class of a user's own monoid, which works on one state at a time."""

import typing
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from streambird.errors import JobError

State = TypeVar("State")


class Monoid(ABC, Generic[State]):
    """A user's own way to add up events. Give it to `Fold`, and check it with `sb.testing.check_laws`.

    The state's type is read from `Monoid[State]`, or else from the annotations of `zero` or `plus`.

    >>> class Gcd(sb.Monoid[int]):
    ...     def zero(self):
    ...         return 0
    ...     def plus(self, a, b):
    ...         return a if b == 0 else self.plus(b, a % b)
    >>> sb.Fold("x", Gcd()).of(x=[12, 18])
    6
    """

    version: int | str = 1
    """Change it when old states must not be added to new ones. A store that holds the old version refuses the job."""

    @abstractmethod
    def zero(self) -> State:
        """Return the state of no events.

        For a mean whose state is a total and a count:

            def zero(self):
                return 0.0, 0
        """

    @abstractmethod
    def plus(self, a: State, b: State, /) -> State:
        """Return the sum of two states. It must be associative and commutative, and must change neither argument.

        For a mean whose state is a total and a count:

            def plus(self, a, b):
                return a[0] + b[0], a[1] + b[1]
        """

    def prepare(self, x: Any, /) -> State:
        """Return the state of one event, which by default is `x` itself. If this raises, the event is a reject.

        For a mean whose state is a total and a count:

            def prepare(self, x):
                return x, 1
        """
        return typing.cast(State, x)

    def present(self, state: State, /) -> Any:
        """Return the answer for a state, which by default is the state. A key that was never seen presents `zero()`.

        For a mean whose state is a total and a count:

            def present(self, state):
                return state[0] / state[1] if state[1] else None
        """
        return state


def state_type(monoid: Monoid[Any]) -> Any:
    """Return the annotation of a monoid's state, or raise JobError if it has none."""
    name = type(monoid).__name__
    if not isinstance(monoid, Monoid):
        raise JobError(f"expected an instance of a subclass of sb.Monoid, such as MyMonoid(), not {monoid!r}")
    for cls in type(monoid).__mro__:
        for base in vars(cls).get("__orig_bases__", ()):
            if typing.get_origin(base) is Monoid and not isinstance(hint := typing.get_args(base)[0], TypeVar):
                return hint
    try:
        for method in (monoid.zero, monoid.plus):
            if hints := typing.get_type_hints(method):
                return hints.get("return", next(iter(hints.values())))
    except NameError as error:
        raise JobError(f"the annotations of {name}: {error}; define it at the top of the module") from error
    raise JobError(f"{name} does not say its state's type: annotate zero(), as in `def zero(self) -> int`")
