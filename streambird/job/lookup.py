"""The `lookup` step is a left join to a small table, which is given when the job runs."""

import copy
from collections.abc import Mapping

import polars as pl

from streambird.columns import items
from streambird.errors import InputError, JobError, UsageError
from streambird.formats import Decoder
from streambird.job.failures import Failures
from streambird.job.steps import Shape, Step


class Lookup(Step):
    def __init__(self, shape: Shape, name: str, row_type: type, on: str | Mapping[str, str], tz: str) -> None:
        self.name, self.decoder = name, Decoder(row_type, tz=tz)
        self.on = {on: on} if isinstance(on, str) else dict(on)
        self.rows: pl.DataFrame | None = None
        theirs = Shape.of(row_type, self.decoder)
        self._check_key(shape.schema, theirs.schema)
        added = {column: dtype for column, dtype in theirs.schema.items() if column not in self.on.values()}
        if both := sorted(added.keys() & shape.schema.keys()):
            raise JobError(f"the stream and {name} both have {both[0]}: rename that field, with sb.Field(name=...)")
        self.shape = Shape(pl.Schema({**shape.schema, **added}), None, {**theirs.hints, **shape.hints})
        self.recipe = ["lookup", name, self.on, self.decoder.describe()]

    def bind(self, rows: pl.DataFrame) -> "Lookup":
        """Return a copy of the step that holds the table's rows. A key that comes twice is an error."""
        keys = rows.select(self.on.values()).drop_nulls()
        if (twice := keys.filter(keys.is_duplicated())).height:
            raise InputError(f"lookup {self.name} has more than one row for {twice.row(0, named=True)}")
        bound = copy.copy(self)
        bound.rows = rows
        return bound

    def contents(self) -> str | None:
        """Return a digest of the table that ignores the order of its rows. A reader has no table, and gets None."""
        return None if self.rows is None else f"{items.hashes(self.rows.to_struct()).sum():x}"

    def apply(self, rows: pl.DataFrame, failures: Failures) -> pl.DataFrame:
        if self.rows is None:
            raise UsageError(f"lookup {self.name} has no table")
        ours = [
            pl.col(column).cast(self.rows.schema[theirs]).alias(f"__on:{column}") for column, theirs in self.on.items()
        ]
        keyed = self.rows.rename({theirs: f"__on:{column}" for column, theirs in self.on.items()})
        on = [f"__on:{column}" for column in self.on]
        return rows.with_columns(ours).join(keyed, on, how="left", maintain_order="left").drop(on)

    def _check_key(self, ours: pl.Schema, theirs: pl.Schema) -> None:
        if not self.on or len(set(self.on.values())) < len(self.on):
            raise JobError("on= takes a column, or a dict from our columns to different ones of the lookup")
        for column, other in self.on.items():
            if other not in theirs:
                raise JobError(f"{self.name} has no field {other}; its fields are {', '.join(theirs)}")
            dtype = pl.DataFrame(schema=ours).select(column).dtypes[0]
            if items.widen(dtype) != theirs[other]:
                raise JobError(f"{column} is {dtype}, but {other} of {self.name} is {theirs[other]}")
