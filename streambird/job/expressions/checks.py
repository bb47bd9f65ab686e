"""Checks the types of a job's Polars expressions, and turns Polars' errors into errors about the job."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from streambird.errors import JobError
from streambird.job.expressions.row_wise import check_row_wise
from streambird.job.identity import trial_calls


def first_line(error: BaseException) -> str:
    return str(error).strip().split("\n", 1)[0]


@contextmanager
def checking(where: str, schema: pl.Schema) -> Iterator[None]:
    """Turn an error that Polars raises in this block into a JobError that says where in the job it arose."""
    try:
        yield
    except pl.exceptions.ColumnNotFoundError as error:
        columns = ", ".join(name for name in schema if not name.startswith("__"))
        raise JobError(f"{where}: {first_line(error).split(';')[0]}; the columns are {columns}") from None
    except (pl.exceptions.PolarsError, JobError) as error:
        raise JobError(f"{where}: {first_line(error)}") from None


def type_of(expression: pl.Expr, schema: pl.Schema) -> pl.DataType:
    """Return the type of an expression. Raise JobError unless it gives one column, from each row alone."""
    with trial_calls(expression):
        results = pl.DataFrame(schema=schema).select(expression)
        if results.width != 1:
            raise JobError(f"{expression} must give one column, not {results.width}")
        check_row_wise(expression, schema)
    return results.dtypes[0]


def check_condition(expression: pl.Expr, schema: pl.Schema) -> None:
    if (dtype := type_of(expression, schema)) != pl.Boolean:
        raise JobError(f"{expression} must be true or false, not {dtype}")
