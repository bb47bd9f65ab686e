"""A format says how one message, or one line of a file, gives an event's fields. The text formats are here too."""

import abc
import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from streambird.errors import JobError, StreambirdError
from streambird.formats.messages.registry import Registry
from streambird.formats.rejects import Faults, short_repr
from streambird.formats.schema import json_text, python_values
from streambird.formats.schema.convert import columns_of
from streambird.formats.schema.fields import Raw, RecordType
from streambird.formats.text import to_text


@dataclass(frozen=True)
class Format(abc.ABC):
    """The base class of formats, which find an event's fields in a record.

    A format does not check types. The decoder does that afterwards, with the same code for all formats.
    """

    binary: ClassVar[bool] = False
    """A binary format's messages may hold any bytes, so a blank one is a record too, and they cannot come in lines."""

    runs_python: ClassVar[bool] = False
    """This is true if the format calls Python for each record, so that threads cannot speed it up."""

    @abc.abstractmethod
    def fields(self, values: pl.Series, event: RecordType, faults: Faults, file: str | None) -> list[Raw]:
        """Return one raw column for each member of `event`, as long as the Binary column `values`.

        A record that cannot be parsed gets a fault in `faults`. A null in `values` already has one.
        """

    def names(self) -> Collection[str] | None:
        """Return the names of the only fields that this format can give, or None if they depend on the data."""
        return None

    def using(self, registry: Registry) -> "Format":
        """Return this format bound to a schema registry, or unchanged if it has no use for one."""
        return self

    def describe(self) -> object:
        """Return the format's name and options. Stored jobs hold a hash of them, so they must not be renamed."""
        return [type(self).__name__, *(getattr(self, field.name) for field in dataclasses.fields(self))]


@dataclass(frozen=True)
class Json(Format):
    """A format that reads each message or line as one JSON object. It is the default.

    >>> from streambird.formats import Decoder
    >>> @dataclass
    ... class Click:
    ...     x: int
    >>> decoded = Decoder(Click, format=Json()).messages(pl.Series([b'{"x": 1}', b"{}"]), pl.Series([7, 8]))
    >>> decoded.events["x"].to_list(), decoded.rejects["kind"].to_list()
    ([1], ['missing'])
    """

    def fields(self, values: pl.Series, event: RecordType, faults: Faults, file: str | None) -> list[Raw]:
        return json_text.messages(values, event, faults)


@dataclass
class Line:
    """One line of text, as an event. A source of this type reads the format `sb.Lines()` by default.

    `file` is the path of the file that the line came from, and is None for a Kafka message.

    >>> job = sb.Job("lines")
    >>> _ = job.source("text", sb.Line).sum_by_key("files", key="file", values={"lines": sb.Count()})
    >>> sb.run(job, [sb.Line("to be", "a.txt"), sb.Line("or not", "a.txt")])["files"].rows()
    [('a.txt', 2)]
    """

    line: str
    file: str | None = None


@dataclass(frozen=True)
class Lines(Format):
    """A format that reads each message or line as one `sb.Line`, without parsing it.

    >>> from streambird.formats import Decoder
    >>> decoder = Decoder(sb.Line, format=sb.Lines())
    >>> decoder.messages(pl.Series([b"to be"]), pl.Series([1]), file="a.txt").events["line", "file"].rows()
    [('to be', 'a.txt')]
    """

    def fields(self, values: pl.Series, event: RecordType, faults: Faults, file: str | None) -> list[Raw]:
        return columns_of(to_text(values, faults).to_frame("line").with_columns(file=pl.lit(file, pl.String)), event)

    def names(self) -> Collection[str]:
        return ["line", "file"]


@dataclass(frozen=True)
class Regex(Format):
    r"""A format that takes an event's fields from the named groups of a regular expression.

    The syntax is that of Polars, which has no look-around. A record that does not match is a reject.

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

    def fields(self, values: pl.Series, event: RecordType, faults: Faults, file: str | None) -> list[Raw]:
        return columns_of(groups(to_text(values, faults), self.pattern, faults, "does not match the pattern"), event)

    def names(self) -> Collection[str]:
        return pl.Series([""]).str.extract_groups(self.pattern).struct.fields


@dataclass(frozen=True)
class Function(Format):
    """A format that calls a user's function on each record's bytes.

    The function returns a dict, a dataclass, or None to skip the record.
    """

    function: Callable[[bytes], object]

    runs_python = True

    def fields(self, values: pl.Series, event: RecordType, faults: Faults, file: str | None) -> list[Raw]:
        events: list[object] = []
        for position, value in enumerate(values.to_list()):
            try:
                found = None if value is None else self.function(value)
            except Exception as error:
                faults.add(
                    position, "decode", f"the format's function raised {short_repr(error)} on {short_repr(value)}"
                )
                found = None
            if found is None:
                faults.skip(position)
            events.append({} if found is None else found)
        return python_values.members(events, event, "", faults)


def one_by_one(
    values: pl.Series, read: Callable[[bytes], object], event: RecordType, faults: Faults, problem: str
) -> list[Raw]:
    """Return the raw fields of messages that a library reads one at a time.

    Bad bytes can make a library raise nearly anything, so any error but streambird's own makes the message a reject.
    """
    events: list[object] = []
    for position, value in enumerate(values.to_list()):
        try:
            events.append({} if value is None else read(value))
        except StreambirdError:
            raise  # The record is not at fault: the schema registry may be unavailable, for example.
        except Exception as error:
            faults.add(position, "decode", f"{short_repr(value)} {problem}: {short_repr(str(error) or error)}")
            events.append({})
    return python_values.members(events, event, "", faults)


def groups(text: pl.Series, pattern: str, faults: Faults, problem: str) -> pl.DataFrame:
    """Return a pattern's groups as columns, and add a fault for each text that does not match."""
    found = text.str.extract_groups(pattern).struct.unnest()
    if all(group.has_nulls() for group in found):
        faults.add_where(~text.str.contains(pattern), "decode", text, lambda line: f"{short_repr(line)} {problem}")
    return found
