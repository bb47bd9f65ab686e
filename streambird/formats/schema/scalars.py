"""This module converts a column of single values from any type to the declared one, in the same way for all formats."""

import re
from datetime import date, datetime
from decimal import Decimal

import polars as pl

from streambird.formats.rejects import Faults, Kind, short_repr
from streambird.formats.schema import times, zones
from streambird.formats.schema.fields import Scalar
from streambird.formats.text import to_text

_BOOLS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)
_NUMBER = r"^[+-]?(?P<whole>[0-9]*)\.?(?P<fraction>[0-9]*)(?:[eE](?P<exponent>[+-]?[0-9]{1,9}))?$"


def to_scalar(values: pl.Series, scalar: Scalar, path: str, faults: Faults) -> pl.Series:
    """Convert a column to the type `scalar`.

    A value that does not fit becomes null and gets a fault. Blank text and NaN become null without a fault.
    """
    if values.dtype == pl.Binary:
        values = to_text(values, faults, f"field {path!r}: ")
    elif values.dtype in (pl.Categorical, pl.Enum):
        values = values.cast(pl.String)
    elif values.dtype.is_float():
        values = values.cast(pl.Float64).fill_nan(None)
    typed = _convert(values, scalar)
    if typed.null_count() > values.null_count():
        wrong = typed.is_null() & values.is_not_null()
        if values.dtype == pl.String:
            rows = wrong.arg_true()
            wrong.scatter(rows, ~values[rows].str.contains(r"^\s*(?i:nan)?\s*$"))
        kind: Kind = "time" if scalar.python in (datetime, date) else "type"
        if values.dtype.is_temporal() or values.dtype.is_nested():
            # These are not quoted, since Python cannot hold every time that Polars can.
            reason = f"field {path!r}: this {values.dtype} is not a valid {scalar.python.__name__}"
            faults.add_where(wrong, kind, wrong, lambda _: reason)
        else:
            faults.add_where(wrong, kind, values, lambda value: f"field {path!r}: {_why_not(value, scalar)}")
    return typed


def _convert(values: pl.Series, scalar: Scalar) -> pl.Series:
    dtype = values.dtype
    if dtype == pl.Date and scalar.python in (date, str):
        return (times.from_temporal(values) // times.DAY_US).cast(pl.Date).cast(scalar.dtype)
    is_time = scalar.python in (datetime, date)
    if dtype.is_nested() or dtype in (pl.Null, pl.Duration, pl.Time) or (dtype.is_temporal() and not is_time):
        return pl.Series(dtype=scalar.dtype).clear(len(values))
    if is_time:
        micros = _micros(values, scalar)
        if scalar.python is date:
            return (zones.to_local(micros, scalar.tz) // times.DAY_US).cast(pl.Date)
        return micros.cast(pl.Datetime("us", scalar.tz))
    if scalar.python is float:
        return _floats(values)
    if dtype == scalar.dtype:
        return values
    if scalar.python is int and dtype.is_integer():
        return values.cast(pl.Int64, strict=False)
    text = values.cast(pl.String)
    if scalar.python is int:
        return _integers(text)
    if scalar.python is Decimal:
        return _decimals(text.str.strip_chars(), scalar.scale)
    if scalar.python is bool:
        return text.str.strip_chars().str.to_lowercase().replace_strict(_BOOLS, default=None, return_dtype=pl.Boolean)
    return text


def _micros(values: pl.Series, scalar: Scalar) -> pl.Series:
    dtype = values.dtype
    if isinstance(dtype, pl.Datetime | pl.Date):
        micros = times.from_temporal(values)
        return micros if isinstance(dtype, pl.Datetime) and dtype.time_zone else zones.from_local(micros, scalar.tz)
    if scalar.format is None and (dtype.is_integer() or dtype.is_float()):
        return times.from_numbers(values if dtype.is_float() else values.cast(pl.Int64, strict=False), scalar.unit)
    return times.from_text(values.cast(pl.String), scalar.tz, scalar.format, scalar.unit)


def _integers(text: pl.Series) -> pl.Series:
    integers = text.cast(pl.Int64, strict=False)
    if integers.null_count() == text.null_count():
        return integers
    unread = (integers.is_null() & text.is_not_null()).arg_true()
    return integers.scatter(unread, _decimals(text.gather(unread).str.strip_chars(), 0).cast(pl.Int64, strict=False))


def _floats(values: pl.Series) -> pl.Series:
    if not (values.dtype.is_integer() or values.dtype.is_float()):
        values = values.cast(pl.String)
    floats = values.cast(pl.Float64, strict=False)
    if floats.null_count() > values.null_count():
        floats = values.str.strip_chars().cast(pl.Float64, strict=False)
    # One infinity or NaN would spoil a sum for good.
    finite = floats.is_finite()
    return floats if finite.all() else floats.set(~finite, None)


def _decimals(text: pl.Series, scale: int) -> pl.Series:
    """Convert text to decimals. A number with more places than `scale` becomes null, where Polars would round it."""
    decimals = text.cast(pl.Decimal(38, scale), strict=False)
    maybe_rounded = text.str.contains(rf"[eE]|\.[0-9]{{{scale}}}0*[1-9]").arg_true()
    if maybe_rounded.is_empty():
        return decimals
    digits = pl.col("whole") + pl.col("fraction")
    significant = digits.str.strip_chars_end("0").str.len_bytes().cast(pl.Int64)
    point = pl.col("whole").str.len_bytes() + pl.col("exponent").cast(pl.Int64).fill_null(0)
    exact = ((significant == 0) | (significant - point <= scale)).fill_null(False)
    parts = text.gather(maybe_rounded).str.extract_groups(_NUMBER).struct.unnest()
    return decimals.scatter(maybe_rounded.filter(parts.select(~exact).to_series()), None)


def _why_not(value: object, scalar: Scalar) -> str:
    """Explain why a value does not fit its type, and what to do about it."""
    if scalar.python in (datetime, date):
        return times.why_not(value, scalar.format, scalar.unit)
    text = str(value).strip()
    if scalar.python in (int, Decimal) and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
        if scalar.python is int:
            return (
                f"{short_repr(value)} is not a whole number of at most 64 bits; declare the field as float or Decimal"
            )
        return (
            f"{short_repr(value)} does not fit 38 digits with {scalar.scale} decimal places; change sb.Field(scale=...)"
        )
    if scalar.python in (int, float, Decimal) and re.fullmatch(r"[+-]?\d[\d,.'\s]*", text):
        return f"{short_repr(value)} is not a plain number; write a decimal point, and no thousands separators"
    return f"{short_repr(value)} is not {'an' if scalar.python is int else 'a'} {scalar.python.__name__}"
