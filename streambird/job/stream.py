"""Streams: a source, or a step applied to other streams."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from streambird.algebra.value import Column, Value, expression
from streambird.errors import JobError
from streambird.formats import Decoder
from streambird.job import steps
from streambird.job.expressions.checks import checking
from streambird.job.identity import Identity, Inspector
from streambird.job.lookup import Lookup
from streambird.job.periods import Period
from streambird.job.steps import Function, Shape, Step
from streambird.job.table import Table, check_name


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    decoder: Decoder


@dataclass(frozen=True)
class Route:
    """One way from a source to a stream. A merged stream has several."""

    source: Source
    steps: tuple[Step, ...] = ()

    def identities(self, inspector: Inspector) -> Iterator[Identity]:
        """Yield the identity of the source, and then that of each step."""
        decoder = self.source.decoder
        source = [self.source.name, len(self.steps), decoder.describe(), inspector.if_own(decoder.format)]
        yield inspector.inspect_once(self, source)
        for step in self.steps:
            yield inspector.inspect_once(step, [step.recipe, step.row_classes])


@dataclass(frozen=True, eq=False)
class Stream:
    """Events at one point of a job. Steps return new streams, so one stream can feed many tables."""

    shape: Shape
    routes: tuple[Route, ...]
    batch: Period
    register: Callable[[Table, tuple[Route, ...]], None]

    @property
    def schema(self) -> pl.Schema:
        return self.shape.schema

    def filter(self, condition: Column | Function, *more: Column | Function) -> "Stream":
        """Keep the rows for which each expression, or function of the row, is true."""
        if more:
            return self.filter(condition).filter(*more)
        with checking("filter", self.schema):
            if callable(condition):
                return self._then(steps.FilterByFunction(self.shape, condition))
            return self._then(steps.Filter(self.shape, expression(condition)))

    def with_columns(self, *columns: pl.Expr | Iterable[pl.Expr], **named: Any) -> "Stream":
        """Add or replace columns, as in Polars."""
        with checking("with_columns", self.schema):
            return self._then(steps.WithColumns(self.shape, list(_expressions(columns, named))))

    def explode(self, column: str) -> "Stream":
        """One row for each item of a list. A dict gives the columns `key` and `value`."""
        with checking("explode", self.schema):
            return self._then(steps.Explode(self.shape, column))

    def map(self, fn: Function, returns: type | None = None) -> "Stream":
        """Replace each row by the dataclass that `fn` returns for it. None drops the row."""
        with checking("map", self.schema):
            return self._then(steps.Map(self.shape, fn, returns, self.batch.zone.key, flat=False))

    def flat_map(self, fn: Function, returns: type | None = None) -> "Stream":
        """Replace each row by all the dataclasses that `fn` returns or yields for it."""
        with checking("flat_map", self.schema):
            return self._then(steps.Map(self.shape, fn, returns, self.batch.zone.key, flat=True))

    def merge(self, other: "Stream") -> "Stream":
        """The rows of both streams. A column that one lacks is null there."""
        with checking("merge", self.schema):
            if not isinstance(other, Stream) or other.register != self.register:
                raise JobError("the other stream must belong to the same job")
            shape = steps.merged_shape(self.shape, other.shape)
            return Stream(shape, self.routes + other.routes, self.batch, self.register)._then(steps.Conform(shape))

    def lookup(self, name: str, row: type, *, on: str | Mapping[str, str]) -> "Stream":
        """Add the fields of the `row` dataclass from a small table, or nulls where it has no match.

        `on` is a column, or a dict from our columns to the table's. The table is given as `name=INPUT`.
        """
        with checking("lookup", self.schema):
            return self._then(Lookup(self.shape, check_name("lookup", name), row, on, self.batch.zone.key))

    def sum_by_key(
        self,
        name: str,
        key: str | Sequence[str] | None = None,
        *,
        values: Mapping[str, Value],
        every: str | Sequence[str] | None = None,
        keep: str | Mapping[str, str] | None = None,
        derive: Mapping[str, pl.Expr] | None = None,
    ) -> Table:
        """Add a table to the job: `values`, summed for each `key` and each bucket of size `every`."""
        table = Table(name, self.schema, self.batch, key=key, values=values, every=every, keep=keep, derive=derive)
        self.register(table, self.routes)
        return table

    def _then(self, step: Step) -> "Stream":
        routes = tuple(Route(route.source, (*route.steps, step)) for route in self.routes)
        return Stream(step.shape, routes, self.batch, self.register)


def _expressions(columns: Iterable[Any], named: Mapping[str, Any]) -> Iterator[pl.Expr]:
    for column in columns:
        yield from map(expression, column if isinstance(column, Iterable) and not isinstance(column, str) else [column])
    for name, column in named.items():
        yield (expression(column) if isinstance(column, str | pl.Expr) else pl.lit(column)).alias(name)
