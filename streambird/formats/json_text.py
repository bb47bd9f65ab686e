"""Takes JSON apart one level at a time, with DuckDB, which alone of the column readers survives a bad value.

Values come out as text. DuckDB's own conversions would round 1.5 into an integer and turn wrong types into nulls.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np
import polars as pl

from streambird.formats.fields import ListOf, Member, Raw, Record, Scalar
from streambird.formats.rejects import Faults, Kind, Positions, shown
from streambird.formats.text import without

MAX_DEPTH = 1000

_STRING = r'"(?:[^"\\]|\\.)*"'
_local = threading.local()


def messages(text: pl.Series, event: Record, faults: Faults) -> list[Raw]:
    """The event's fields from whole messages."""
    text = _refuse_deep(text, faults)
    exact = _quote_long_numbers(text) if any(member.holds(Decimal) for member in event.members) else text

    def reason(message: str) -> str:
        if message.strip().startswith("{") and not message.strip().endswith(("{", ",")):
            return f"{shown(message)} is not valid JSON"
        if message.strip() == "[" or message.lstrip().startswith("[{"):
            return f"{shown(message)} is not a JSON object; if the file is one array, end its name with .json"
        return f"{shown(message)} is not a JSON object; write one whole object in each line or message"

    return _members(exact, text, event, faults, "decode", reason)


def members(text: pl.Series, record: Record, path: str, faults: Faults) -> list[Raw]:
    return _members(text, text, record, faults, "type", lambda value: f"field {path!r}: {shown(value)} is no object")


def items(text: pl.Series, of: ListOf, path: str, faults: Faults) -> tuple[Positions, Raw]:
    """The length of each list, and the items of all."""
    if of.keyed:
        pairs = _query(_enclosed(text, "{", "}"), """to_json(map_entries(from_json(text, '"MAP(VARCHAR, JSON)"')))""")
        text = pairs.fill_null(text)
    arrays = _enclosed(text, "[", "]")
    lists = _query(arrays, """from_json(text, '["VARCHAR"]')""")
    expected = "object" if of.keyed else "list"
    faults.add_where(lists.is_null(), "type", text, lambda value: f"field {path!r}: {shown(value)} is no {expected}")
    lengths = lists.list.len().fill_null(0).to_numpy().astype(np.intp)
    values = lists.explode(empty_as_null=False, keep_nulls=False)
    if _is(of.item, str) and _looks_nested(values).any():
        raw = _query(arrays, """from_json(text, '["JSON"]')""").explode(empty_as_null=False, keep_nulls=False)
        _refuse_nested(raw, of.item, faults.among(np.repeat(np.arange(len(text)), lengths)))
    return lengths, values


def _members(
    text: pl.Series, original: pl.Series, record: Record, faults: Faults, kind: Kind, reason: Callable[[str], str]
) -> list[Raw]:
    text = _enclosed(text, "{", "}")
    fields = ", ".join(f"f{number} := found[{number + 1}]" for number in range(len(record.members)))
    as_struct = f"CASE WHEN found IS NOT NULL THEN struct_pack({fields}) END"  # Cheaper here than in Polars.
    objects = _query(text, _extract("json_extract_string", record.members), as_struct)
    if objects.has_nulls():
        faults.add_where(objects.is_null() & original.is_not_null(), kind, original, reason)
    columns = objects.struct.unnest().get_columns()
    for member, column in zip(record.members, columns, strict=True):
        if _is(member, str):
            doubtful = np.flatnonzero(_looks_nested(column))
            if len(doubtful):
                raw = _query(text.gather(doubtful), _extract("json_extract", [member])).list.first()
                _refuse_nested(raw, member, faults.among(doubtful))
    return list(columns)


def _is(member: Member, python: type) -> bool:
    return isinstance(member.type, Scalar) and member.type.python is python


def _looks_nested(text: pl.Series) -> np.ndarray:
    """As text, an object cannot be told from a string that holds one. That takes a second look."""
    value = pl.col("text").str
    nested = (value.starts_with("{") | value.starts_with("[")).fill_null(False)
    return text.to_frame("text").select(nested).to_series().to_numpy()


def _refuse_nested(raw: pl.Series, member: Member, faults: Faults) -> None:
    faults.add_where(
        _looks_nested(raw), "type", raw, lambda value: f"field {member.path!r}: {shown(value)} is not a str"
    )


def _enclosed(text: pl.Series, opening: str, closing: str) -> pl.Series:
    """Null for all but objects, or arrays. This also spares DuckDB most broken messages, such as those cut short."""
    value = pl.col("text").str
    enclosed = value.starts_with(opening) & value.ends_with(closing)
    frame = text.to_frame("text")
    doubtful = frame.select(~enclosed).to_series().arg_true()
    if doubtful.is_empty():
        return text
    stripped = frame[doubtful].select(value.strip_chars(" \t\r\n\ufeff"))
    return text.clone().scatter(doubtful, stripped.select(pl.when(enclosed).then("text")).to_series())


def _refuse_deep(text: pl.Series, faults: Faults) -> pl.Series:
    long = np.flatnonzero(text.str.len_bytes().to_numpy() > 2 * MAX_DEPTH)
    if not len(long):
        return text
    doubtful = long[text.gather(long).str.count_matches(r"[\[{]").to_numpy() > MAX_DEPTH]
    deep = np.zeros(len(text), dtype=bool)
    for position, bare in zip(doubtful, text.gather(doubtful).str.replace_all(_STRING, ""), strict=True):
        codes = np.frombuffer(bare.encode(), np.uint8)
        steps = np.isin(codes, list(b"[{")).astype(np.int8) - np.isin(codes, list(b"]}"))
        deep[position] = steps.cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH
    faults.add_where(deep, "size", text, lambda value: f"{shown(value)} is nested over {MAX_DEPTH:,} levels deep")
    return without(text, deep)


def _quote_long_numbers(text: pl.Series) -> pl.Series:
    """Make strings of the numbers that a double would change, since DuckDB reads each fraction as one."""
    doubtful = text.str.contains(r"[0-9.]{16}|[eE]-[0-9]{3}").arg_true()
    if doubtful.is_empty():
        return text
    short = r"-?[0-9][0-9.]{0,14}(?:[eE][+-]?[0-9]{1,2})?[,\]}\s]"
    number = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
    # The number put at the end makes each search start where the last one ended, and so never inside a string.
    quoted = (text.gather(doubtful) + " 0").str.replace_all(f'((?:[^"0-9-]|{_STRING}|{short})*)({number})', '$1"$2"')
    return text.clone().scatter(doubtful, quoted.str.strip_suffix(' "0"'))


def _extract(function: str, members: Sequence[Member]) -> str:
    """SQL for the list of these members' values. In a JSON Pointer, any name can be written."""
    names = (member.source.replace("~", "~0").replace("/", "~1").replace("'", "''") for member in members)
    return "{}(text, [{}])".format(function, ", ".join(f"'/{name}'" for name in names))


def _query(text: pl.Series, expression: str, then: str = "found") -> pl.Series:
    """An SQL expression for each value of `text`, and null where that is not JSON. `then` knows it as `found`."""
    import duckdb

    if not hasattr(_local, "parser"):
        _local.parser = _Parser()
    parser: _Parser = _local.parser
    try:
        return parser.select(text, expression, then)
    except duckdb.InvalidInputException:
        # Checking first parses everything twice, so it waits until there is a need. try() is slower still.
        return parser.select(text, f"CASE WHEN json_valid(text) THEN {expression} END", then)


class _Parser:
    """One thread's connection. Building a query costs more than running it on a small batch, so queries are kept."""

    def __init__(self) -> None:
        import duckdb

        offline = {"autoload_known_extensions": False, "autoinstall_known_extensions": False}
        self._connection = duckdb.connect(config={"threads": 1, **offline})
        self._connection.execute("PRAGMA disable_optimizer; SET enable_progress_bar = false")
        self._input = _Input()
        self._queries: dict[tuple[str, str], duckdb.DuckDBPyRelation] = {}

    def select(self, text: pl.Series, expression: str, then: str) -> pl.Series:
        self._input.text = text
        try:
            if (expression, then) not in self._queries:
                found = self._connection.from_arrow(self._input).project(f"{expression} AS found")
                self._queries[expression, then] = found.project(then)
            return pl.Series(self._queries[expression, then].to_arrow_table().column(0))
        finally:
            self._input.text = text.clear()


class _Input:
    """A table that is whatever `text` is when a query runs."""

    text: pl.Series

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.text.to_frame("text").__arrow_c_stream__()
