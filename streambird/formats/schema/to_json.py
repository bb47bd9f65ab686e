"""This module writes the rows of a table as JSON objects."""

from typing import Any

import polars as pl


def to_json(frame: pl.DataFrame, names: dict[str, str]) -> pl.Series:
    """Return each row as a JSON object. `names` renames columns, and a renamed column displaces any of its new name."""
    replaced = set(names.values()) - set(names)
    columns = [
        _writable(column).alias(names.get(column.name, column.name)) for column in frame if column.name not in replaced
    ]
    return pl.DataFrame(columns).to_struct("value").struct.json_encode()


def _writable(column: pl.Series) -> pl.Series:
    """Convert a column to types that JSON has.

    Bytes become text if the whole column is UTF-8, and base64 otherwise. Any other column that cannot be converted
    becomes null.
    """
    try:
        return column.cast(_json_dtype(column.dtype))
    except pl.exceptions.PolarsError:
        return column.bin.encode("base64") if column.dtype == pl.Binary else pl.Series(column.name).clear(len(column))


def _json_dtype(dtype: Any) -> Any:
    if isinstance(dtype, pl.List | pl.Array):
        return pl.List(_json_dtype(dtype.inner))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _json_dtype(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.Map):
        return pl.Map(_json_dtype(dtype.key), _json_dtype(dtype.value))
    return pl.String if dtype == pl.Binary else pl.Float64 if dtype.is_float() else dtype
