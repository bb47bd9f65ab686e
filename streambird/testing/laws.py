"""Checks the laws of a commutative monoid, and the further rules that a stored state must keep."""

import contextlib
import copy
import functools
import random
import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import polars as pl

from streambird.algebra.fold import Fold
from streambird.algebra.monoid import Monoid, state_type
from streambird.algebra.value import Value
from streambird.errors import UsageError
from streambird.testing.examples import generate_examples
from streambird.testing.search import Case, same, search
from streambird.testing.subjects import MonoidSubject, Subject, ValueSubject

Sides = dict[str, Any]
"""These are the states that a law says are equal, each under a label that says how it was made."""

_MAX_STATE_EXAMPLES = 30  # One state of a user's monoid holds at most this many examples.


def check_laws(
    subject: Monoid[Any] | Value,
    examples: Iterable[Any] | pl.DataFrame | None = None,
    *,
    runs: int = 100,
    seed: int = 0,
) -> None:
    """Check identity, associativity, commutativity, the trip through bytes, and that `plus` changes no argument.

    For a `Monoid`, `examples` are inputs of `prepare`, and by default they are generated from its annotation. For a
    `Value` they are events, as a DataFrame or dicts. A broken law raises `Counterexample`.

    >>> class MeanOfMeans(sb.Monoid[float | None]):
    ...     def zero(self):
    ...         return None
    ...     def plus(self, a, b):
    ...         return b if a is None else a if b is None else (a + b) / 2
    >>> check_laws(MeanOfMeans(), [0.0, 1.0, 2.0])
    Traceback (most recent call last):
    streambird.testing.search.Counterexample: MeanOfMeans breaks associativity:
      a = 0.0
      b = 0.0
      c = 1.0
      plus(plus(a, b), c) = 0.5
      plus(a, plus(b, c)) = 0.25
    """
    if not isinstance(subject, Value):
        inputs = generate_examples(_input_type(subject), seed) if examples is None else list(examples)
        check_states(subject, prepare_all(subject, inputs), runs=runs, seed=seed)
    elif examples is None:
        raise UsageError(f"give events to check a {type(subject).__name__} on, as a DataFrame or dicts")
    elif isinstance(subject, Fold):
        events = pl.DataFrame(examples)
        inputs = events.filter(True if subject.where is None else subject.where).select(subject.x).to_series().to_list()
        check_laws(subject.monoid, inputs, runs=runs, seed=seed)
    else:
        value = ValueSubject(subject, pl.DataFrame(examples))
        _check(
            value, [law for law in _LAWS if subject.associative or law[0] != "associativity"], runs, seed, value.size
        )
        if subject.associative:
            search(functools.partial(_grouping, value), _cases(3, value.size, runs, seed, value.size))


def check_states(monoid: Monoid[Any], states: Sequence[Any], *, runs: int = 100, seed: int = 0) -> None:
    """Check a monoid's laws on states that are already prepared."""
    _check(MonoidSubject(monoid, states), _LAWS, runs, seed, _MAX_STATE_EXAMPLES)


def prepare_all(monoid: Monoid[Any], inputs: Iterable[Any]) -> list[Any]:
    """Return the state of each input. As in a job, nulls and inputs on which `prepare` raises are skipped."""
    states = []
    for x in inputs:
        with contextlib.suppress(Exception):
            states += [] if x is None or x != x else [monoid.prepare(x)]
    return states


def _input_type(monoid: Monoid[Any]) -> Any:
    state = state_type(monoid)
    if type(monoid).prepare is Monoid.prepare:
        return state
    return next((hint for name, hint in typing.get_type_hints(monoid.prepare).items() if name != "return"), None)


def _round_trip(subject: Subject, a: Any) -> Sides:
    return {"a": a, "a, stored and read": subject.stored(a)}


def _unchanged(subject: Subject, a: Any, b: Any) -> Sides:
    before = copy.deepcopy((a, b))
    subject.plus(a, b)
    name, old, new = ("b", before[1], b) if same(a, before[0]) else ("a", before[0], a)
    return {f"{name} before plus(a, b)": old, f"{name} after it": new}


def _identity(subject: Subject, a: Any) -> Sides:
    return {
        "a": a,
        "plus(zero, a)": subject.plus(subject.state([]), a),
        "plus(a, zero)": subject.plus(a, subject.state([])),
    }


def _commutativity(subject: Subject, a: Any, b: Any) -> Sides:
    return {"plus(a, b)": subject.plus(a, b), "plus(b, a)": subject.plus(b, a)}


def _associativity(subject: Subject, a: Any, b: Any, c: Any) -> Sides:
    plus = subject.plus
    return {"plus(plus(a, b), c)": plus(plus(a, b), c), "plus(a, plus(b, c))": plus(a, plus(b, c))}


def _readable(subject: Subject, a: Any) -> Sides:
    before = copy.deepcopy(a)
    subject.present(a)
    return {"a before present(a)": before, "a after it": a}


Law = tuple[str, int, Callable[..., Sides]]
"""A law has a name, the number of states that it takes, and a function that computes its sides."""

# A plus that changes its arguments would seem to break the later laws too, so that rule is checked before them.
_LAWS: list[Law] = [
    ("the trip through bytes", 1, _round_trip),
    ("the rule that plus changes no argument", 2, _unchanged),
    ("identity", 1, _identity),
    ("commutativity", 2, _commutativity),
    ("associativity", 3, _associativity),
    ("the rule that every state can be presented", 1, _readable),
]


def _check(subject: Subject, laws: Iterable[Law], runs: int, seed: int, longest: int) -> None:
    if not subject.size:
        raise UsageError(f"there is nothing to check {subject.name} on: give examples that its prepare() accepts")
    for law in laws:
        search(functools.partial(_violation, subject, law), _cases(law[1], subject.size, runs, seed, longest))


def _cases(parts: int, examples: int, runs: int, seed: int, longest: int) -> Iterator[Case]:
    """Yield cases with empty, small and large states, since many faults show only when a state is full."""
    rng = random.Random(seed)
    yield [[] for _ in range(parts)]
    for _ in range(runs):
        sizes = rng.choices([0, 1, 1, 2, *(rng.randint(0, longest // n) for n in (1, 3, 3)), longest], k=parts)
        yield [rng.choices(range(examples), k=size) for size in sizes]


def _violation(subject: Subject, law: Law, case: Case) -> str | None:
    """Return a message if the case breaks the law, and else None."""
    name, _, sides_of = law
    try:
        sides = sides_of(subject, *map(subject.state, case))
    except Exception as error:
        return _failure_message(subject, name, case, [f"raises {type(error).__name__}: {error}"])
    first, *others = sides.values()
    if all(same(first, other) for other in others):
        return None
    return _failure_message(
        subject, name, case, [f"{how} = {subject.show(s)}" for how, s in sides.items() if how != "a"]
    )


def _grouping(subject: ValueSubject, case: Case) -> str | None:
    """Return a message unless preparing all events at once gives the same state as preparing parts and adding them."""
    added = functools.reduce(subject.plus, subject.prepared(case))
    whole = subject.state([n for part in case for n in part])
    if added == whole:
        return None
    lines = [f"a + b + c = {subject.show(added)}", f"all their events at once = {subject.show(whole)}"]
    return _failure_message(subject, "the rule that prepare agrees with plus", case, lines)


def _failure_message(subject: Subject, law: str, case: Case, lines: list[str]) -> str:
    operands = [f"{name} = {subject.describe(part)}" for name, part in zip("abc", case, strict=False)]
    return "\n  ".join([f"{subject.name} breaks {law}:", *operands, *lines])
