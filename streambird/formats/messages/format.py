"""Formats: how one message, or one line of a file, gives an event's fields."""

import abc
import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from streambird.errors import JobError, StreambirdError
from streambird.formats.messages.registry import Registry
from streambird.formats.rejects import Faults, shown
from streambird.formats.schema import json_text, python_values
from streambird.formats.schema.convert import columns_of
from streambird.formats.schema.fields import Raw, Record
from streambird.formats.text import to_text


@dataclass(frozen=True)
class Format(abc.ABC):
    """A format only finds the fields. Their types are checked afterwards, by the same code for all formats."""

    binary: ClassVar[bool] = False
    """Whether any bytes may be in a message. Then a blank one is a record too, and a line cannot hold one."""

    runs_python: ClassVar[bool] = False

    @abc.abstractmethod
    def fields(self, values: pl.Series, event: Record, faults: Faults, file: str | None) -> list[Raw]:
        """One column for each member of `event`, as long as the Binary `values`, whose nulls already have a fault."""

    def names(self) -> Collection[str] | None:
        """The only fields that it can give, if those are known."""
        return None

    def using(self, registry: Registry) -> "Format":
        """The same format, with a schema registry if it has a use for one."""
        return self

    def describe(self) -> object:
        return [type(self).__name__, *(getattr(self, field.name) for field in dataclasses.fields(self))]


@dataclass(frozen=True)
class Json(Format):
    """One JSON object in each message or line.

    >>> from streambird.formats import Decoder
    >>> @dataclass
    ... class Click:
    ...     x: int
    >>> decoded = Decoder(Click, format=Json()).messages(pl.Series([b'{"x": 1}', b"{}"]), pl.Series([7, 8]))
    >>> decoded.events["x"].to_list(), decoded.rejects["kind"].to_list()
    ([1], ['missing'])
    """

    def fields(self, values: pl.Series, event: Record, faults: Faults, file: str | None) -> list[Raw]:
        return json_text.messages(values, event, faults)


@dataclass
class Line:
    """A line of text, and the file that it is from."""

    line: str
    file: str | None = None


@dataclass(frozen=True)
class Lines(Format):
    """Each message or line is one `Line`.

    >>> from streambird.formats import Decoder
    >>> Decoder(Line).messages(pl.Series([b"to be"]), pl.Series([1]), file="a.txt").events["line", "file"].rows()
    [('to be', 'a.txt')]
    """

    def fields(self, values: pl.Series, event: Record, faults: Faults, file: str | None) -> list[Raw]:
        return columns_of(to_text(values, faults).to_frame("line").with_columns(file=pl.lit(file, pl.String)), event)

    def names(self) -> Collection[str]:
        return ["line", "file"]


@dataclass(frozen=True)
class Regex(Format):
    r"""The named groups of a pattern are the fields. The syntax is Polars', which has no look-around.

    >>> from streambird.formats import Decoder
    >>> @dataclass
    ... class Timing:
    ...     ms: float
    >>> decoder = Decoder(Timing, format=Regex(r"took (?P<ms>\S+) ms"))
    >>> decoder.messages(pl.Series([b"INFO took 1.5 ms"]), pl.Series([1])).events["ms"].to_list()
    [1.5]
    """

    pattern: str

    def __post_init__(self) -> None:
        if not isinstance(self.pattern, str):
            raise JobError(f"Regex takes the pattern as a str, not {self.pattern!r}")
        try:
            names = self.names()
        except pl.exceptions.PolarsError as error:
            raise JobError(f"Regex({self.pattern!r}) is not a valid pattern: {error}") from error
        if all(name.isdigit() for name in names):
            raise JobError(f"Regex({self.pattern!r}) needs a named group for each field, as in (?P<status>\\d+)")

    def fields(self, values: pl.Series, event: Record, faults: Faults, file: str | None) -> list[Raw]:
        return columns_of(groups(to_text(values, faults), self.pattern, faults, "does not match the pattern"), event)

    def names(self) -> Collection[str]:
        return pl.Series([""]).str.extract_groups(self.pattern).struct.fields


@dataclass(frozen=True)
class Function(Format):
    """A user's function from bytes to a dict, a dataclass, or None to skip the message."""

    function: Callable[[bytes], object]

    runs_python = True

    def fields(self, values: pl.Series, event: Record, faults: Faults, file: str | None) -> list[Raw]:
        events: list[object] = []
        for position, value in enumerate(values.to_list()):
            try:
                found = None if value is None else self.function(value)
            except Exception as error:
                faults.add(position, "decode", f"the format's function raised {shown(error)} on {shown(value)}")
                found = None
            if found is None:
                faults.skip(position)
            events.append({} if found is None else found)
        return python_values.members(events, event, "", faults)


def one_by_one(
    values: pl.Series, read: Callable[[bytes], object], event: Record, faults: Faults, complaint: str
) -> list[Raw]:
    """The fields of messages that a library reads one at a time. Bad bytes can make it raise nearly anything."""
    events: list[object] = []
    for position, value in enumerate(values.to_list()):
        try:
            events.append({} if value is None else read(value))
        except StreambirdError:
            raise  # No fault of the record's.
        except Exception as error:
            faults.add(position, "decode", f"{shown(value)} {complaint}: {shown(str(error) or error)}")
            events.append({})
    return python_values.members(events, event, "", faults)


def groups(text: pl.Series, pattern: str, faults: Faults, complaint: str) -> pl.DataFrame:
    """The groups of a pattern as columns, with a fault for each text that does not match."""
    found = text.str.extract_groups(pattern).struct.unnest()
    if all(group.has_nulls() for group in found):
        faults.add_where(~text.str.contains(pattern), "decode", text, lambda line: f"{shown(line)} {complaint}")
    return found
