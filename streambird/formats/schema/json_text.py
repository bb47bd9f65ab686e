"""This module takes JSON apart one level at a time. Values come out as text, so that no number gets rounded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from streambird.columns import blobs, views
from streambird.columns.blobs import Array
from streambird.columns.views import Views
from streambird.formats.rejects import Faults, Kind, Positions, short_repr
from streambird.formats.schema.fields import ListOf, Member, Raw, RecordType, Scalar
from streambird.formats.text import not_utf8
from streambird.kernels import json, json_children
from streambird.kernels.json_syntax import ARRAY, INVALID, MAX_DEPTH, OBJECT, TOO_DEEP


def messages(values: pl.Series, event: RecordType, faults: Faults) -> list[Raw]:
    """Return the event's raw fields from a Binary column of whole JSON messages."""
    return _members(values, event, faults, "decode", _why_not)


def members(text: pl.Series, record: RecordType, path: str, faults: Faults) -> list[Raw]:
    """Return the raw fields of a nested record from a column of JSON objects."""
    return _members(text, record, faults, "type", lambda value: f"field {path!r}: {short_repr(value)} is no object")


def items(text: pl.Series, of: ListOf, path: str, faults: Faults) -> tuple[Positions, Raw]:
    """Return the length of each JSON list, and the items of all lists as one column.

    A dict may be written as an object, or as a list of its entries.
    """
    expected, listed = "object" if of.keyed else "list", _children(text, ARRAY)
    named = _children(text, OBJECT) if of.keyed else listed
    statuses = np.where(listed.statuses == INVALID, named.statuses, listed.statuses)
    _add_faults(statuses, text, faults, "type", lambda value: f"field {path!r}: {short_repr(value)} is no {expected}")
    lengths = np.maximum(listed.statuses, 0)
    owners = np.repeat(np.arange(len(text)), lengths)
    values = listed.column(slice(len(owners)), of.item, faults.among(owners))
    if not (of.keyed and isinstance(entry := of.item.type, RecordType)):
        return lengths, values

    counts = np.maximum(named.statuses, 0) // 2
    rows = np.repeat(np.arange(len(text)), counts)
    own, names = faults.among(rows), [member.source for member in entry.members]
    pairs = [named.column(slice(n, 2 * len(rows), 2), member, own) for n, member in enumerate(entry.members)]
    twice = pl.DataFrame({"row": rows, "key": pairs[0]}).is_duplicated()
    own.add_where(twice, "type", pairs[0], lambda key: f"field {path!r} has the key {short_repr(key)} twice")
    entries = pl.DataFrame(pairs, names)
    if len(owners):
        entries = pl.concat([entries, pl.DataFrame(members(values, entry, path, faults.among(owners)), names)])
        entries = entries[np.argsort(np.concatenate([rows, owners]), kind="stable")]
    return lengths + counts, entries.to_struct()


def _children(text: pl.Series, opening: int) -> "_Parsed":
    return _Parsed.by(json_children.children, text, int(text.str.len_bytes().to_numpy().sum()) // 2 + 1, opening)


def _members(
    column: pl.Series, record: RecordType, faults: Faults, kind: Kind, reason: Callable[[Any], str]
) -> list[Raw]:
    count, names = len(column), list(dict.fromkeys(member.source.encode() for member in record.members))
    spelling = np.frombuffer(b"".join(names), np.uint8), blobs.edges(np.array(list(map(len, names)))), len(names)
    found = _Parsed.by(
        json.members, column, len(names) * count, *spelling, np.zeros(json.SEPARATOR_CACHE_BYTES, np.uint8)
    )
    _add_faults(found.statuses, column, faults, kind, reason)
    starts = {member: count * names.index(member.source.encode()) for member in record.members}
    return [found.column(slice(start, start + count), member, faults) for member, start in starts.items()]


class _Parsed(NamedTuple):
    """The buffers that a JSON kernel fills from a column.

    `statuses` has a number for each row, which is negative if the row cannot be parsed. For a list or an object whose
    children were asked for, it is their count. `views` locates each value in `out`, and `kinds` gives its JSON type.
    """

    statuses: Array
    out: Array
    views: Array
    kinds: Array

    @classmethod
    def by(cls, kernel: Callable[..., int], column: pl.Series, capacity: int, *arguments: object) -> "_Parsed":
        """Run a kernel on a column, with room for `capacity` values."""
        rows = Views.of(blobs.fill(column.cast(pl.Binary), b"{}"))
        out = np.empty(rows.sizes.sum() + 1, np.uint8)
        found = cls(np.empty(len(column), np.int64), out, views.blank(capacity), np.zeros(capacity, np.uint8))
        out.resize(kernel(*rows, len(column), *found, *arguments), refcheck=False)
        return found

    def column(self, slots: slice, member: Member, faults: Faults) -> pl.Series:
        """Return the values in these slots as text. For a `str` member, a nested value gets a fault."""
        kinds = self.kinds[slots]
        text = views.to_column(self.views[slots], self.out, kinds > json.NULL, text=True)
        if not (isinstance(member.type, Scalar) and member.type.python is str and (kinds > json.TEXT).any()):
            return text
        faults.add_where(
            kinds == json.NESTED, "type", text, lambda v: f"field {member.path!r}: {short_repr(v)} is not a str"
        )
        # Numbers are normalised, so that 1.50 in JSON gives the same key as the float 1.5 in any other format.
        fractions = (pl.Series(kinds == json.PLAIN) & text.str.contains("[0-9][.eE]")).arg_true()
        floats = text.gather(fractions).cast(pl.Float64)
        return text.scatter(fractions.filter(floats.is_finite()), floats.filter(floats.is_finite()).cast(pl.String))


def _add_faults(statuses: Array, column: pl.Series, faults: Faults, kind: Kind, reason: Callable[[Any], str]) -> None:
    """Add a fault for each row that the kernel found broken or too deeply nested."""
    if statuses.min(initial=0) < 0:
        deep = f"is nested over {MAX_DEPTH:,} levels deep"
        faults.add_where(statuses == TOO_DEEP, "size", column.cast(pl.Binary), lambda data: f"{_shown(data)} {deep}")
        faults.add_where(statuses == INVALID, kind, column, reason)


def _shown(message: bytes) -> str:
    return short_repr(message.decode(errors="replace"))


def _why_not(data: bytes) -> str:
    """Explain why a message is not a JSON object, and what to do about it."""
    try:
        message = data.decode()
    except UnicodeDecodeError:
        return not_utf8(data)
    if message.strip().startswith("{") and not message.strip().endswith(("{", ",")):
        return f"{short_repr(message)} is not valid JSON"
    if message.strip() == "[" or message.lstrip().startswith("[{"):
        return f"{short_repr(message)} is not a JSON object; if the file is one array, end its name with .json"
    return f"{short_repr(message)} is not a JSON object; write one whole object in each line or message"
