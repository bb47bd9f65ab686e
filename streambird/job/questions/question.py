"""A question is what a reader asks of a table. `run` and `query` share it, which is why they print the same rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict, Unpack

import numpy as np
import polars as pl

from streambird.columns import items
from streambird.columns.blobs import Array
from streambird.errors import UsageError
from streambird.job import fold, periods
from streambird.job.expressions.checks import checking
from streambird.job.fold import Cut
from streambird.job.periods import Moment, Period
from streambird.job.questions import presenting, ranges
from streambird.job.table import START, Table, unknown_name_error


class RangeOptions(TypedDict, total=False):
    """These are the options that every read takes: a range of time, and the values to show."""

    start: Moment | None
    end: Moment | None
    last: str | None
    values: Sequence[str] | None


class Options(RangeOptions, total=False):
    """These are the options of a read that gives many rows."""

    by: str | None
    group: str | Sequence[str] | None
    where: Mapping[str, object] | None
    top: int | None
    sort: str | None
    item: object | None


@dataclass(frozen=True)
class Question:
    """A question holds the checked options of one read of one table, and turns cells into the rows of its answer."""

    table: Table
    start: int | None
    end: int | None
    by: Period | None
    key: Sequence[str]
    """These are the key columns that the answer keeps."""
    shown: Sequence[str]
    """These are the values and the derived columns that the answer shows."""
    where: Mapping[str, pl.Series] = field(default_factory=dict)
    top: int | None = None
    sort: str | None = None
    item: object | None = None

    @classmethod
    def of(cls, table: Table, **options: Unpack[Options]) -> "Question":
        """Return a question that is to be answered from events.

        Events do not expire, so a range with a given end does not depend on `keep`, nor on the day of asking. A range
        that counts back from now is the one that a store would read.
        """
        return cls._of(table, options, expiring=options.get("end") is None)

    @classmethod
    def of_store(cls, table: Table, **options: Unpack[Options]) -> "Question":
        """Return a question for a store, in which the finer buckets of a range may have expired."""
        return cls._of(table, options, expiring=True)

    @classmethod
    def _of(cls, table: Table, options: Options, *, expiring: bool) -> "Question":
        if stray := options.keys() - Options.__annotations__.keys():
            raise unknown_name_error("option", stray.pop(), Options.__annotations__)
        columns = [*table.values, *table.derive]
        shown = _known("value", options.get("values") or columns, columns)
        key = _kept(table, options.get("group"))
        where = {} if options.get("where") is None else options["where"]
        if not isinstance(where, Mapping):
            raise UsageError('where= takes a dict of key columns, as in {"url": "/"}')
        where = {
            name: items.parse([where[name]], table.key[name], name) for name in _known("key column", where, table.key)
        }
        top, sort = options.get("top"), options.get("sort")
        if top is not None and (not isinstance(top, int) or top < 1):
            raise UsageError(f"top must be 1 or more, not {top!r}")
        if top and not sort:
            sort = next((name for name in shown if _is_number(table, name)), None)
        elif sort is not None and sort not in columns:
            _known("value", sort.rpartition(".")[0] or sort, columns)
        start, end = _range(table, options, expiring)
        by = table.period(text) if (text := options.get("by")) else None
        if by and not table.grains[0].divides(by):
            raise UsageError(f"table {table.name} has buckets of {table.grains[0]}, which do not add up to {by}")
        return cls(table, start, end, by, key, shown, where, top, sort, options.get("item"))

    @property
    def values(self) -> list[str]:
        """These are the stored values that the answer needs."""
        return [name for name in self._needed([*self.shown, *self._sorted_by[:1]]) if name in self.table.values]

    @property
    def cut(self) -> Cut:
        """This cut folds events into the answer's cells."""
        return Cut(self.table.name, self.by, self.key, self.values, self.start, self.end, self.where)

    def regroup(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Return the answer's cells, given cells that have every key column."""
        cells = cells.filter(*self.cut.key_tests(cells)) if self.where else cells
        return cells if self.key == list(self.table.key) else fold.add(self.table, cells, key=self.key)

    def answer(self, parts: Iterable[pl.DataFrame], *, printable: bool = False) -> pl.DataFrame:
        """Return the answer's rows, given parts that share no cell. If `printable`, sketches become summaries."""
        empty = fold.empty_cells(self.table, self.key, self.values)
        trimmed = (self.order(part) if self.top else part for part in parts)
        cells = self.order(pl.concat([empty, *(part.select(empty.columns) for part in trimmed)]))
        if cells.is_empty() and not self.key and not self.by:
            cells = empty.clear(1).with_columns(pl.col(pl.Binary).fill_null(b""))
        start = pl.col(START).clip(periods.EARLIEST_MS).cast(pl.Datetime("ms", "UTC"))
        start = start.dt.convert_time_zone(self.table.batch.zone.key)
        return self.present(cells, self.shown, printable).select(*self.key, *([start] if self.by else []), *self.shown)

    def present(self, cells: pl.DataFrame, names: Sequence[str], printable: bool = False) -> pl.DataFrame:
        """Return the cells with the named values read from their states, and the named derived columns added."""
        ends = self._ends(cells)
        for name in self._needed(names):
            if (value := self.table.values.get(name)) is None:
                with checking(f"derive {name} of table {self.table.name}", cells.schema):
                    cells = cells.with_columns(self.table.derive[name].alias(name))
            elif (printable or self.item is not None) and not value.functions:
                report = presenting.read(self.table, name, cells, ends, lambda v, states: v.report(states, self.item))
                cells = cells.with_columns(report.alias(name))
            else:
                read = presenting.read(self.table, name, cells, ends, lambda v, states: v.read(states))
                cells = cells.clone().replace_column(cells.get_column_index(name), read.alias(name))
        return cells

    def _ends(self, cells: pl.DataFrame) -> Array | None:
        """Return the time at which each cell's range ends, in microseconds, or None if the range has no end."""
        if self.by is None:
            return None if self.end is None else np.full(cells.height, self.end * 1000)
        starts, rows = np.unique(cells[START].to_numpy(), return_inverse=True)
        ends = np.array([self.by.after(start) for start in starts.tolist()], np.int64)[rows]
        return (ends if self.end is None else np.minimum(ends, self.end)) * 1000

    def _needed(self, names: Sequence[str]) -> list[str]:
        """Return these names and all that they are derived from, in the order in which they are computed."""
        needed = set(names)
        for name, column in reversed(self.table.derive.items()):
            if name in needed:
                needed.update(column.meta.root_names() or self.table.values)
        return [name for name in (*self.table.values, *self.table.derive) if name in needed]

    @property
    def _sorted_by(self) -> list[str]:
        """This holds the column to sort by, and then its field if one is named, as in latency.p99."""
        if self.sort is None:
            return []
        return [self.sort] if self.sort in {*self.table.values, *self.table.derive} else self.sort.rsplit(".", 1)

    def order(self, cells: pl.DataFrame) -> pl.DataFrame:
        """Sort the cells into the order of the answer, and keep only the `top` ones."""
        order = cells.select(*self.key, START)
        if self.sort is not None:
            name, *inner = self._sorted_by
            column = self.present(cells, [name], printable=True)[name]
            fields = column.struct.fields if column.dtype == pl.Struct else []
            if inner and inner[0] in fields:
                column = column.struct.field(inner[0])
            elif inner or column.dtype.is_nested() or column.dtype == pl.Object:
                advice = f"; try {' or '.join(f'{name}.{field}' for field in fields)}" if fields else ""
                raise UsageError(f"cannot sort by {self.sort}{advice}")
            order = order.insert_column(0, (column.fill_nan(None) if column.dtype.is_float() else column).alias("__by"))
        rows = order.select(
            pl.arg_sort_by(order.columns, descending=[name == "__by" for name in order.columns], nulls_last=True)
        )
        return cells[rows.to_series()[: self.top]]


def _kept(table: Table, group: str | Sequence[str] | None) -> list[str]:
    if group in ("none", ["none"], ("none",)):
        return []
    return _known("key column", table.key if group is None else group, table.key)


def _is_number(table: Table, name: str) -> bool:
    """Return whether a column can be the default one to sort by.

    The type that a `then` function returns is known only on reading, so the type that it is given stands in for it.
    """
    return name in table.derive or table.values[name].present(pl.Series(dtype=pl.Binary)).dtype.is_numeric()


def _known(kind: str, names: str | Iterable[str], known: Iterable[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in names:
        if name not in known:
            raise unknown_name_error(kind, name, known)
    return names


def edge(moment: Moment | None, period: Period, what: str) -> int | None:
    """Return the instant of a moment, or raise UsageError if no bucket begins there. `what` names the buckets."""
    if moment is None:
        return None
    instant = periods.to_instant(moment, period.zone)
    if not periods.EARLIEST_MS < instant < periods.LATEST_MS:
        return period.floor(instant)  # It stands for "ever", and no event is that far out.
    if period.floor(instant) != instant:
        before, after = (periods.to_datetime(at, period.zone).isoformat() for at in period.bucket(instant))
        raise UsageError(f"{moment} is inside one of the {period} {what}: use {before} or {after}")
    return instant


def edges(start: Moment | None, end: Moment | None, period: Period, what: str) -> tuple[int | None, int | None]:
    """Return the instants of a range's two ends, which must be edges of buckets and in order."""
    low, high = edge(start, period, what), edge(end, period, what)
    if low is not None and high is not None and low >= high:
        raise UsageError(f"the range must start before it ends, unlike {start} to {end}")
    return low, high


def _range(table: Table, options: RangeOptions, expiring: bool) -> tuple[int | None, int | None]:
    start, end, last = options.get("start"), options.get("end"), options.get("last")
    if last is None:
        return edges(start, end, table.grains[0], f"buckets of table {table.name}")
    if start is not None:
        raise UsageError("give a start or `last`, not both")
    high = None if end is None else periods.to_instant(end, table.batch.zone)
    return ranges.counted_back(table, table.period(last), high, periods.now(), expiring=expiring)
