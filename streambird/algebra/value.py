"""What every value is: prepare, a commutative monoid, and present, each on whole columns."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from streambird.algebra import results, spoiling
from streambird.columns import items
from streambird.columns.blobs import Array
from streambird.columns.groups import Groups
from streambird.errors import JobError

Column = str | pl.Expr

TIME = "__time"
"""The column of event times, in microseconds since 1970. A value may name it among its inputs."""


def expression(column: Column) -> pl.Expr:
    if not isinstance(column, str | pl.Expr):
        raise JobError(f"expected a column name or a Polars expression, not {column!r}")
    return pl.col(column) if isinstance(column, str) else column


def whole_number(what: str, number: int, least: int, most: int) -> int:
    if not isinstance(number, int) or isinstance(number, bool) or not least <= number <= most:
        raise JobError(f"{what} is a whole number from {least:,} to {most:,}, not {number!r}")
    return number


def checked_weight(weight: pl.Expr) -> pl.Expr:
    """The weight, in an expression that raises if it is negative or infinite. That makes the event a reject."""
    size = weight.cast(pl.Float64)
    verdict = pl.when((size < 0) | (size == math.inf)).then(pl.lit("the weight is negative or infinite"))
    return pl.when(verdict.cast(pl.Int8).is_null()).then(weight)


class Value(ABC):
    """A value of a table.

    A state is always bytes, and a column of states has one for each group. Empty bytes are the zero of every value.
    So runners and stores move and add states without knowing what they are.
    """

    takes: ClassVar[str] = "items"
    """What `accepts` allows, for the error message."""

    associative: ClassVar[bool] = True
    """False if the state depends on how the events were grouped, within a bound that the value states."""

    runs_python: ClassVar[bool] = False
    """Whether Python is called for each event."""

    dtypes: tuple[pl.DataType, ...] = ()
    """The types of the inputs, once the value is bound to a table."""

    def __init__(self, *inputs: Column, where: Column | None = None) -> None:
        self.inputs = tuple(map(expression, inputs))
        self.where = None if where is None else expression(where)
        self.functions: tuple[Callable[[Any], Any], ...] = ()

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("streambird.") and cls.total is not Value.total:
            cls.total = Value.total  # type: ignore[method-assign]  # A shortcut would misread a spoiled state.

    @abstractmethod
    def prepare(self, groups: Groups, *columns: pl.Series) -> pl.Series:
        """The state of each group, from one column for each of `inputs`. They hold no null and no NaN."""

    @abstractmethod
    def plus(self, groups: Groups, states: pl.Series) -> pl.Series:
        """The sum of each group's states."""

    @abstractmethod
    def present(self, states: pl.Series) -> pl.Series:
        """What each state reads as."""

    def total(self, states: Sequence[bytes]) -> bytes:
        """`plus` for one group, as a read of one key needs. Built-in values override it with shortcuts."""
        return bytes(
            guarded_plus(self, Groups(np.zeros(len(states), np.int64), 1), pl.Series(states, dtype=pl.Binary)).item()
        )

    def parameters(self) -> dict[str, Any]:
        """The settings that must be equal for two states to be added. The store records them."""
        return {}

    def recipe(self) -> object:
        """What else decides the state. If it changes, earlier spans read as counted by older code."""
        return [self.inputs, self.where]

    def accepts(self, *dtypes: pl.DataType) -> bool:
        return True

    def report(self, states: pl.Series, item: object | None) -> pl.Series:
        """What each state prints as, given `--item`. Override it if `present` gives objects."""
        return self.present(states)

    def inspect(self, state: bytes) -> Any:
        """The state as an object, for `Answer.state`."""
        return self.present(pl.Series([state], dtype=pl.Binary)).to_list()[0]

    def objects(self, states: pl.Series) -> list[Any]:
        """What each state reads as, in Python."""
        return self.present(states).to_list()

    def as_of(self, ends: Array | None) -> Self:
        """The value, for reading states whose ranges end at these times (in microseconds), or have no end."""
        return self

    @property
    def user_defined(self) -> bool:
        """Whether its class is a user's, whose failures on one key must not stop the others."""
        return not type(self).__module__.startswith("streambird.")

    @property
    def typed(self) -> bool:
        """Whether the type that it reads as is known before anything is read."""
        return not self.functions

    def then(self, function: Callable[[Any], Any]) -> Self:
        """Pass what this value reads as through `function`. That happens on reading, so nothing stored changes."""
        value = copy.copy(self)
        value.functions = (*self.functions, function)
        return value

    def bind(self, dtypes: Sequence[pl.DataType]) -> Self:
        """A copy that knows the types of its inputs."""
        value = copy.copy(self)
        value.dtypes = tuple(map(items.widen, dtypes))
        if not all(map(items.type_name, value.dtypes)) or not self.accepts(*value.dtypes):
            raise JobError(f"{type(self).__name__} takes {self.takes}, not {' and '.join(map(str, dtypes))}")
        return value

    def fold(self, groups: Groups, columns: Sequence[pl.Series], where: pl.Series | None = None) -> pl.Series:
        """`prepare` on the rows that count: those that pass `where`, and have no input that is null or NaN."""
        tests = [column.is_not_null() for column in columns if column.has_nulls()]
        tests += [column.is_not_nan() for column in columns if column.dtype.is_float()]
        tests += [] if where is None else [where]
        if tests and not (keep := pl.select(pl.all_horizontal(tests)).to_series().fill_null(False)).all():
            groups, columns = groups.take(keep.to_numpy()), [column.filter(keep) for column in columns]
        return self.prepare(groups, *(column.cast(dtype) for column, dtype in zip(columns, self.dtypes, strict=True)))

    def read(self, states: pl.Series) -> pl.Series:
        """`present`, then the functions given to `then`."""
        if not self.functions:
            return self.present(states)
        return results.column([reduce(lambda x, then: then(x), self.functions, x) for x in self.objects(states)])

    def of(self, **columns: Iterable[Any]) -> Any:
        """What this value reads as over some columns, whose rows are in time order: a quick way to try one out."""
        events = timed(pl.DataFrame({name: _series(column) for name, column in columns.items()}))
        value = self.bind_to(events)
        return value.read(value.states_of(events, Groups(np.zeros(events.height, np.int64), 1))).to_list()[0]

    def bind_to(self, events: pl.DataFrame) -> Self:
        return self.bind([_evaluate(events.clear(), column).dtype for column in self.inputs])

    def states_of(self, events: pl.DataFrame, groups: Groups) -> pl.Series:
        """`fold`, for use outside a job."""
        where = None if self.where is None else _evaluate(events, self.where)
        return self.fold(groups, [_evaluate(events, column) for column in self.inputs], where)


def guarded_plus(value: Value, groups: Groups, states: pl.Series) -> pl.Series:
    """`value.plus`. If the class is a user's, a group on which it fails is spoiled, and the others are added."""
    if not value.user_defined:
        return value.plus(groups, states)

    def plus(groups: Groups, sound: pl.Series) -> pl.Series:
        method = f"{type(value).__name__}.plus"
        return spoiling.by_group(method, groups, lambda some, take: value.plus(some, take(sound)))

    return spoiling.absorbing(groups, states, plus)


def guarded_fold(value: Value, groups: Groups, columns: Sequence[pl.Series], where: pl.Series | None) -> pl.Series:
    """`value.fold`, guarded as in `guarded_plus`."""
    if not value.user_defined:
        return value.fold(groups, columns, where)
    return spoiling.by_group(
        f"{type(value).__name__}.prepare",
        groups,
        lambda some, take: value.fold(some, list(map(take, columns)), None if where is None else take(where)),
    )


def timed(events: pl.DataFrame) -> pl.DataFrame:
    """The events, a microsecond apart unless they have TIME."""
    return events if TIME in events else events.with_columns(pl.int_range(pl.len(), dtype=pl.Int64).alias(TIME))


def _series(column: Iterable[Any]) -> pl.Series:
    return column if isinstance(column, pl.Series) else pl.Series(list(column), strict=False)


def _evaluate(events: pl.DataFrame, column: pl.Expr) -> pl.Series:
    return events.with_columns(column.alias("__input"))["__input"]
