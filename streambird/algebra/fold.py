"""The value that runs a user's `Monoid`, one event at a time."""

from collections.abc import Sequence
from typing import Any, Self

import polars as pl

from streambird.algebra import results, spoiling
from streambird.algebra.codec import Codec
from streambird.algebra.monoid import Monoid, state_type
from streambird.algebra.value import Column, Value
from streambird.columns.groups import Groups
from streambird.errors import StreambirdError


class Fold(Value):
    """The sum of `x` in a user's `Monoid`. Python is called for each event. To pass several columns, use `pl.struct`.

    >>> class Longest(sb.Monoid[int]):
    ...     def zero(self):
    ...         return 0
    ...     def prepare(self, word):
    ...         return len(word)
    ...     def plus(self, a, b):
    ...         return max(a, b)
    >>> sb.Fold("x", Longest()).of(x=["to", "seven", "be"])
    5
    """

    runs_python = True

    item_type: pl.DataType
    """This is the type of `x`. It is set when the value is bound."""

    def __init__(self, x: Column, monoid: Monoid[Any], *, where: Column | None = None) -> None:
        super().__init__(x, where=where)
        self.x, self.monoid, self.codec = self.inputs[0], monoid, Codec.of(state_type(monoid))
        self._zero = self._encode("zero", monoid.zero())

    @property
    def typed(self) -> bool:
        return False

    def parameters(self) -> dict[str, Any]:
        return {"state": self.codec.name, "version": self.monoid.version}

    def recipe(self) -> object:
        """Return the inputs and the monoid's code, without `present`, which changes nothing that is stored."""
        cls = type(self.monoid)
        members = {name: getattr(cls, name) for name in dir(cls) if not name.startswith(("__", "_abc", "_is_"))}
        del members["present"]
        code = {name: getattr(member, "fget", member) for name, member in members.items() if not _is_default(name, cls)}
        return [self.x, self.where, code, vars(self.monoid)]

    def bind(self, dtypes: Sequence[pl.DataType]) -> Self:
        """Make the monoid's `prepare` part of the input expression, so that an event on which it raises is a reject."""
        value = super().bind(dtypes)
        x = self.x.fill_nan(None) if dtypes[0].is_float() else self.x
        x = x if self.where is None else pl.when(self.where).then(x)
        value.inputs = (x.map_batches(self._prepare_each, pl.Binary, is_elementwise=True),)
        value.item_type, value.dtypes = value.dtypes[0], (pl.Binary(),)
        return value

    def prepare(self, groups: Groups, *columns: pl.Series) -> pl.Series:
        return self.plus(groups, columns[0])

    def plus(self, groups: Groups, states: pl.Series) -> pl.Series:
        return spoiling.absorbing(groups, states, self._plus)

    def _plus(self, groups: Groups, states: pl.Series) -> pl.Series:
        """Add each group's states. A group is spoiled if the monoid raises on it or returns a state of a wrong type."""
        totals: dict[int, Any] = {}
        sums, method = [b""] * groups.size, f"{type(self.monoid).__name__}.plus"
        for group, data in zip(groups.ids.tolist(), states.to_list(), strict=True):
            if data and not sums[group]:
                try:
                    state = self.codec.decode(data)
                    totals[group] = self.monoid.plus(totals[group], state) if group in totals else state
                except spoiling.FAILURES as error:
                    sums[group] = spoiling.spoil(method, f"raised {spoiling.describe(error)}")
        for group, state in totals.items():
            try:
                sums[group] = sums[group] or self.codec.encode(state)
            except spoiling.FAILURES as error:
                sums[group] = spoiling.spoil(method, f"gave a wrong state ({spoiling.describe(error)})")
        return pl.Series([b"" if data == self._zero else data for data in sums], dtype=pl.Binary)

    def present(self, states: pl.Series) -> pl.Series:
        return results.column(self.objects(states))

    def objects(self, states: pl.Series) -> list[Any]:
        return [self.monoid.present(self.inspect(state)) for state in states]

    def inspect(self, state: bytes) -> Any:
        spoiling.check(state or b"")
        return self.codec.decode(state or self._zero)

    def _prepare_each(self, column: pl.Series) -> pl.Series:
        prepare = self.monoid.prepare
        return pl.Series(
            [None if x is None else self._encode("prepare", prepare(x)) for x in column.to_list()], dtype=pl.Binary
        )

    def _encode(self, method: str, state: Any) -> bytes:
        try:
            return self.codec.encode(state)
        except (TypeError, ValueError) as error:
            raise StreambirdError(f"{type(self.monoid).__name__}.{method} gave a wrong state: {error}") from None


def _is_default(name: str, cls: type) -> bool:
    """Return whether a member is inherited from Monoid. It is then not the user's code, and may change in a release."""
    return hasattr(Monoid, name) and getattr(cls, name) is getattr(Monoid, name)
