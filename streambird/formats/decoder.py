"""The decoder turns records into events and rejects, by the same rules for files, Kafka and Python objects."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from time import time_ns
from typing import Any

import numpy as np
import polars as pl

from streambird.columns import blobs
from streambird.errors import InputError, JobError
from streambird.formats.messages.access_log import AccessLog, Request
from streambird.formats.messages.format import Format, Function, Json, Line, Lines
from streambird.formats.messages.registry import Registry
from streambird.formats.rejects import ROW, TIME, Decoded, Faults, short_repr
from streambird.formats.schema import python_values, times, zones
from streambird.formats.schema.convert import columns_of, convert
from streambird.formats.schema.fields import Raw, Scalar, record_of
from streambird.formats.text import screen

_DEFAULT_FORMATS = {Request: AccessLog(), Line: Lines()}
OBJECTS_AT_ONCE = 256
"""Objects are decoded in chunks this small so that a generator's are freed before they trigger garbage collection."""

MIN_REAL_TIMESTAMP_MS = 10**10
"""A Kafka timestamp below this many milliseconds (April 1970) is not real: it is -1 or 0, or counts seconds."""


class Decoder:
    """A decoder turns records into rejects and into columns that have the types of a dataclass's fields.

    It keeps no state between calls, so threads can share one.

    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class View:
    ...     ts: datetime
    ...     ms: float
    >>> decoded = Decoder(View, time="ts").objects([{"ts": "2026-01-01", "ms": 3}, {"ts": 1767225600, "ms": "slow"}])
    >>> decoded.events["ms", TIME].rows()
    [(3.0, 1767225600000000)]
    >>> decoded.rejects.rows()
    [(1, 'type', "field 'ms': 'slow' is not a float")]
    """

    def __init__(
        self,
        event: type,
        *,
        format: Format | Callable[[bytes], object] | None = None,
        time: str | None = None,
        tz: str = "UTC",
    ) -> None:
        self.record = record_of(event, tz)
        self.schema = pl.Schema({member.name: member.type.dtype for member in self.record.members})
        if ROW in self.schema or TIME in self.schema:
            raise JobError(
                f"the field names {ROW} and {TIME} are reserved; rename the field and use sb.Field(name=...)"
            )
        self.time = time
        self.format = _format_for(event, format)
        self._time_type = None if time is None else self._check_time(time)
        names = self.format.names()
        if names is not None and (missing := self._missing_fields(names)):
            raise JobError(f"{type(self.format).__name__} gives no {missing}, only {', '.join(names)}")

    def describe(self) -> object:
        """Return plain data that changes whenever decoding would.

        Stored jobs hold a hash of it, so it must stay the same from one release to the next.
        """
        time = [self.time, self._time_type.describe()] if self._time_type else []
        return {"fields": self.record.describe(), "format": self.format.describe(), "time": time}

    def using(self, registry: Registry) -> Decoder:
        """Return a copy of this decoder whose format looks schemas up in `registry`."""
        return self._with(self.format.using(registry))

    def for_text(self) -> Decoder:
        """Return the decoder to use on a text file.

        Avro and Protobuf messages do not come in lines, so their sources read a text file as JSON.
        """
        return self._with(Json()) if self.format.binary else self

    def messages(
        self, values: pl.Series, rows: pl.Series, *, received: pl.Series | None = None, file: str | None = None
    ) -> Decoded:
        """Decode a Binary column of messages. Null ones are skipped, as are blank ones in a text format.

        `rows` numbers the messages, and `received` gives the time at which each arrived, in epoch milliseconds.
        """
        values, rows, kept, faults = screen(values.cast(pl.Binary), rows, binary=self.format.binary)
        arrival = None if received is None else blobs.fill(received.cast(pl.Int64), -1).to_numpy()
        arrival = arrival if arrival is None or kept.all() else arrival[kept]
        return self._finish(self.format.fields(values, self.record, faults, file), rows, faults, arrival)

    def objects(self, events: Iterable[Any] | pl.DataFrame) -> Decoded:
        """Decode dicts, dataclasses or the rows of a DataFrame, and number them from 0 in `ROW`."""
        faults = Faults()
        if isinstance(events, pl.DataFrame):
            if events.width:
                self.require(events.columns, "the DataFrame")
            return self.table(events, pl.Series(np.arange(events.height)), faults)
        remaining, count, fields = iter(events), 0, [list[Any]() for _ in self.record.members]
        while chunk := list(islice(remaining, OBJECTS_AT_ONCE)):
            found = python_values.members(chunk, self.record, "", faults.among(np.arange(count, count + len(chunk))))
            for field, values in zip(fields, found, strict=True):
                field += values
            count += len(chunk)
        return self._finish(list(fields), pl.Series(np.arange(count)), faults, None)

    def table(self, frame: pl.DataFrame, rows: pl.Series, faults: Faults, received: int | None = None) -> Decoded:
        """Decode records that are already in columns, whether those hold text or typed values."""
        arrival = None if received is None else np.broadcast_to(np.int64(received), len(rows))
        return self._finish(columns_of(frame, self.record), rows, faults, arrival)

    def dicts(self, records: list[Any], rows: pl.Series, faults: Faults, received: int | None = None) -> Decoded:
        """Decode records that a file's own reader has made into dicts."""
        arrival = None if received is None else np.broadcast_to(np.int64(received), len(rows))
        return self._finish(python_values.members(records, self.record, "", faults), rows, faults, arrival)

    def require(self, columns: list[str], where: str) -> None:
        """Raise one error for a table that lacks a required column, in place of a reject for each row."""
        if missing := self._missing_fields(columns):
            present = ", ".join(map(short_repr, columns[:50])) + ", ..." * (len(columns) > 50)
            raise InputError(
                f"{where} has no column {missing}; its columns are {present}. "
                "To read a field from a column of another name, use sb.Field(name=...)"
            )

    def _with(self, format: Format) -> Decoder:
        decoder = copy.copy(self)
        decoder.format = format
        return decoder

    def _missing_fields(self, columns: Iterable[str]) -> str:
        """Name the required fields that these columns lack, for an error message. The text is empty if none do."""
        found = self.record.match(columns)
        required = [member for member in self.record.members if not member.optional or member.name == self.time]
        return " or ".join(repr(member.source) for member in required if member not in found)

    def _check_time(self, name: str) -> Scalar:
        member = next((member for member in self.record.members if member.name == name), None)
        if member is None:
            raise JobError(f"time={name!r} is not a field; the fields are {', '.join(self.schema)}")
        if not isinstance(member.type, Scalar) or member.type.python not in (datetime, date, int, float):
            raise JobError(f"time={name!r} is a {member.type.dtype}; declare that field as datetime")
        return member.type

    def _finish(self, fields: list[Raw], rows: pl.Series, faults: Faults, received: np.ndarray | None) -> Decoded:
        """Convert the raw fields to their types, add `ROW` and `TIME`, and separate the events from the rejects."""
        events = pl.DataFrame([convert(*pair, faults) for pair in zip(fields, self.record.members, strict=True)])
        if self.time is not None and self._time_type is not None:
            micros = _event_times(events[self.time], self._time_type, faults)
            _reject_future(micros, received, self.time, faults)
        else:
            micros = pl.Series(np.zeros(len(rows), np.int64) if received is None else _or_now(received) * 1000)
        return faults.separate(events.hstack([rows.cast(pl.Int64).alias(ROW), micros.alias(TIME)]))


def _format_for(event: type, format: object) -> Format:
    if format is None:
        return _DEFAULT_FORMATS.get(event, Json())
    if isinstance(format, Format):
        return format
    if callable(format) and not (isinstance(format, type) and issubclass(format, Format)):
        return Function(format)
    raise JobError(f"format={format!r}: give a format such as sb.Json(), or a function of bytes")


def _event_times(column: pl.Series, scalar: Scalar, faults: Faults) -> pl.Series:
    """Return the time field as epoch microseconds, and add a fault for each record that has no valid time."""
    if scalar.python is datetime:
        micros = column.cast(pl.Int64)
    elif scalar.python is date:
        micros = zones.from_local(column.cast(pl.Int64) * times.DAY_US, scalar.tz)
    else:
        micros = times.from_numbers(column, scalar.unit)
    if micros.has_nulls():
        field = f"field {column.name!r}"
        faults.add_where(
            column.is_null(), "missing", column, lambda _: f"{field}, the event's time, is missing or null"
        )
        faults.add_where(micros.is_null(), "time", column, lambda n: f"{field}: {times.why_not(n, None, scalar.unit)}")
        return micros.fill_null(0)
    return micros


def _reject_future(micros: pl.Series, received: np.ndarray | None, name: str, faults: Faults) -> None:
    """Add a fault for each event whose time is over a day after its arrival, or after now if that is unknown."""

    def reason(value: int) -> str:
        when = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=value)
        then = "in the future" if received is None else "after the record was received"
        return f"field {name!r}: {when.isoformat()} is over a day {then}; check the sender's clock and the unit"

    limit = (_now_ms() if received is None else _or_now(received, MIN_REAL_TIMESTAMP_MS)) * 1000 + times.DAY_US
    faults.add_where(micros.to_numpy() > limit, "time", micros, reason)


def _or_now(received: np.ndarray, minimum: int = 0) -> np.ndarray:
    """Replace each timestamp below `minimum` with the current time. Kafka gives -1 for a record that has none."""
    return np.where(received < minimum, _now_ms(), received) if received.min(initial=minimum) < minimum else received


def _now_ms() -> int:
    return time_ns() // 10**6
