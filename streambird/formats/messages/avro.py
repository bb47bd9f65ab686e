"""Avro messages, in Confluent's framing or bare."""

import copy
import functools
import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from streambird.errors import JobError, UsageError
from streambird.formats.messages import avro_schemas
from streambird.formats.messages.format import Format, one_by_one
from streambird.formats.messages.registry import Registry
from streambird.formats.rejects import Faults
from streambird.formats.schema.fields import Raw, Record

FRAME = 5
"""Confluent's framing: a zero byte, and the schema's id in four more."""


@dataclass(frozen=True, init=False)
class Avro(Format):
    r"""Avro records. `schema` is a dict or its JSON.

    With `--schema-registry`, each message names the schema that it was written with, and `schema` is the one to read it
    as. Without, each message is a bare record of `schema`.

    >>> from streambird.formats import Decoder
    >>> @dataclass
    ... class Click:
    ...     x: int
    >>> schema = {"type": "record", "name": "Click", "fields": [{"name": "x", "type": "long"}]}
    >>> Decoder(Click, format=Avro(schema)).messages(pl.Series([b"\x0a"]), pl.Series([1])).events["x"].to_list()
    [5]
    """

    schema: str | None
    registry: Registry | None = field(default=None, repr=False, compare=False)

    binary = runs_python = True

    def __init__(self, schema: Mapping[str, Any] | str | None = None) -> None:
        object.__setattr__(self, "schema", None if schema is None else _checked(schema))

    def using(self, registry: Registry) -> Format:
        bound = copy.copy(self)
        object.__setattr__(bound, "registry", registry)
        return bound

    def describe(self) -> object:
        return ["Avro", self.schema]

    def fields(self, values: pl.Series, event: Record, faults: Faults, file: str | None) -> list[Raw]:
        if self.registry is not None:
            reader_of = functools.cache(functools.partial(self._reader, self.registry))
            return one_by_one(values, lambda data: _framed(data, reader_of), event, faults, "is not valid Avro")
        if self.schema is None:
            raise UsageError("sb.Avro() needs --schema-registry URL; for messages with no framing, use sb.Avro(schema)")
        read = avro_schemas.reader((self.schema,), None)
        complaint = "is no bare record of the schema (if it is framed, pass --schema-registry)"
        return one_by_one(values, lambda data: _whole(data, read), event, faults, complaint)

    def _reader(self, registry: Registry, number: int) -> avro_schemas.Reader | None:
        written = registry.schemas(number)
        return avro_schemas.reader(tuple(written), self.schema) if written else None


def _checked(schema: Mapping[str, Any] | str) -> str:
    try:
        text = json.dumps(json.loads(schema) if isinstance(schema, str) else schema, sort_keys=True)
        (parsed,) = avro_schemas.parse(text)
    except Exception as error:
        raise JobError(f"Avro takes a schema as a dict or as JSON text: {type(error).__name__}: {error}") from error
    if not isinstance(parsed, dict) or "fields" not in parsed:
        raise JobError("Avro takes the schema of a record")
    return text


def _framed(data: bytes, reader_of: Callable[[int], avro_schemas.Reader | None]) -> object:
    if len(data) < FRAME or data[0]:
        raise ValueError("it does not start with a zero byte and a schema id")
    number = int.from_bytes(data[1:FRAME], "big", signed=True)
    if number < 0 or (read := reader_of(number)) is None:
        raise ValueError(f"the registry has no Avro schema {number}")
    return _whole(data[FRAME:], read)


def _whole(data: bytes, read: avro_schemas.Reader) -> object:
    stream = io.BytesIO(data)
    record = read(stream)
    if stream.tell() < len(data):
        raise ValueError("bytes are left after the record")
    return record
