"""Rows of a table as JSON objects."""

from typing import Any

import polars as pl


def to_json(frame: pl.DataFrame, names: dict[str, str]) -> pl.Series:
    """One String a row. `names` renames some columns, and these replace any others of the same name."""
    replaced = set(names.values()) - set(names)
    columns = [
        _writable(column).alias(names.get(column.name, column.name)) for column in frame if column.name not in replaced
    ]
    return pl.DataFrame(columns).to_struct("value").struct.json_encode()


def _writable(column: pl.Series) -> pl.Series:
    """JSON has no bytes, so they are text where they can be and base64 otherwise."""
    try:
        return column.cast(_in_json(column.dtype))
    except pl.exceptions.PolarsError:
        return column.bin.encode("base64") if column.dtype == pl.Binary else pl.Series(column.name).clear(len(column))


def _in_json(dtype: Any) -> Any:
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_in_json(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _in_json(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.Map):
        return pl.Map(_in_json(dtype.key), _in_json(dtype.value))
    return pl.String if dtype == pl.Binary else pl.Float64 if dtype.is_float() else dtype
