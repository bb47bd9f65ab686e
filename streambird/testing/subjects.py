"""Adapts a user's `Monoid` and a `Value` to the one interface that the laws are checked against."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import polars as pl

from streambird.algebra.codec import Codec
from streambird.algebra.monoid import Monoid, state_type
from streambird.algebra.value import Value, timed
from streambird.columns.groups import Groups


class Subject(Protocol):
    """A monoid under test, with numbered examples to make its states from."""

    name: str
    size: int
    """The subject has this many examples."""

    def state(self, examples: list[int]) -> Any:
        """Return a new state of the examples with these indices. With no examples it is zero."""

    def plus(self, a: Any, b: Any) -> Any: ...

    def stored(self, state: Any) -> Any:
        """Return the state as it is after being stored and read back."""

    def present(self, state: Any) -> Any: ...

    def describe(self, examples: list[int]) -> str: ...

    def show(self, state: Any) -> str: ...


class MonoidSubject:
    def __init__(self, monoid: Monoid[Any], states: Sequence[Any]) -> None:
        self.monoid, self.states, self.codec = monoid, states, Codec.of(state_type(monoid))
        self.name, self.size = type(monoid).__name__, len(states)

    def state(self, examples: list[int]) -> Any:
        states = [copy.deepcopy(self.states[n]) for n in examples] or [copy.deepcopy(self.monoid.zero())]
        return functools.reduce(self.monoid.plus, states)

    def plus(self, a: Any, b: Any) -> Any:
        return self.monoid.plus(a, b)

    def stored(self, state: Any) -> Any:
        return self.codec.decode(self.codec.encode(state))

    def present(self, state: Any) -> Any:
        return self.monoid.present(state)

    def describe(self, examples: list[int]) -> str:
        return " + ".join(repr(self.states[n]) for n in examples) or repr(self.monoid.zero())

    def show(self, state: Any) -> str:
        return repr(state)


class ValueSubject:
    def __init__(self, value: Value, events: pl.DataFrame) -> None:
        self.given, self.events = events, timed(events)
        self.value = value.bind_to(self.events)
        self.name, self.size = type(value).__name__, events.height

    def state(self, examples: list[int]) -> Any:
        return self.value.states_of(self.events[examples, :], _one_group(len(examples))).item() if examples else b""

    def prepared(self, parts: list[list[int]]) -> list[bytes]:
        """Return the state of each part, all from one call of `prepare`."""
        groups = Groups(np.repeat(np.arange(len(parts)), list(map(len, parts))), len(parts))
        return self.value.states_of(self.events[[n for part in parts for n in part], :], groups).to_list()

    def plus(self, a: Any, b: Any) -> Any:
        return self.value.plus(_one_group(2), pl.Series([a, b], dtype=pl.Binary)).item()

    def stored(self, state: Any) -> Any:
        return self.value.plus(_one_group(1), pl.Series([state], dtype=pl.Binary)).item()

    def present(self, state: Any) -> Any:
        return self.value.objects(pl.Series([state], dtype=pl.Binary))[0]

    def describe(self, examples: list[int]) -> str:
        return f"the state of {self.given[examples, :].to_dicts()}"

    def show(self, state: Any) -> str:
        return f"{state.hex()[:80] or 'no bytes'}, which reads as {self.present(state)!r:.200}"


def _one_group(rows: int) -> Groups:
    return Groups(np.zeros(rows, np.int64), 1)
