"""Encodes answers as JSON, in the same way for the command line and for HTTP."""

import base64
import json
import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

import polars as pl

from streambird.algebra import results
from streambird.errors import UsageError


def plain(value: Any) -> Any:
    """Return a value in a form that JSON can hold: times in ISO 8601, and decimals and infinities as strings."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, set | frozenset) or is_dataclass(value):
        value = results.plain(value)
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else str(value)


def dumps(value: object) -> str:
    return json.dumps(plain(value), separators=(",", ":"))


def key_from_json(value: object, dtype: pl.DataType | None) -> object:
    """Turn a key from a JSON answer back into one that can be asked for.

    Only bytes need decoding, from base64. Keys of other types are parsed from text later.
    """
    if dtype != pl.Binary or not isinstance(value, str):
        return value
    try:
        return base64.b64decode(value, validate=True)
    except ValueError:
        raise UsageError(f"a key of bytes is written in base64, unlike {value!r}") from None
