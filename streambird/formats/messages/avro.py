"""This module reads Avro messages, with or without Confluent's framing."""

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
from streambird.formats.schema.fields import Raw, RecordType

FRAME_BYTES = 5
"""Confluent's framing puts a zero byte and a four-byte schema id before each message."""


@dataclass(frozen=True, init=False)
class Avro(Format):
    r"""A format that reads each message as one Avro record. `schema` is a dict, or the same as JSON text.

    With `--schema-registry`, each message names the schema that it was written with, and is then resolved to `schema`
    if one is given. Without a registry, each message must be a bare (unframed) record of `schema`.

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
        object.__setattr__(self, "schema", None if schema is None else _normalize_schema(schema))

    def using(self, registry: Registry) -> Format:
        bound = copy.copy(self)
        object.__setattr__(bound, "registry", registry)
        return bound

    def describe(self) -> object:
        return ["Avro", self.schema]

    def fields(self, values: pl.Series, event: RecordType, faults: Faults, file: str | None) -> list[Raw]:
        if self.registry is not None:
            reader_of = functools.cache(functools.partial(self._reader, self.registry))
            return one_by_one(values, lambda data: _read_framed(data, reader_of), event, faults, "is not valid Avro")
        if self.schema is None:
            raise UsageError("sb.Avro() needs --schema-registry URL; for messages with no framing, use sb.Avro(schema)")
        read = avro_schemas.reader((self.schema,), None)
        complaint = "is no bare record of the schema (if it is framed, pass --schema-registry)"
        return one_by_one(values, lambda data: _read_bare(data, read), event, faults, complaint)

    def _reader(self, registry: Registry, schema_id: int) -> avro_schemas.Reader | None:
        writer_schemas = registry.schemas(schema_id)
        return avro_schemas.reader(tuple(writer_schemas), self.schema) if writer_schemas else None


def _normalize_schema(schema: Mapping[str, Any] | str) -> str:
    """Check that a schema describes a record, and return it as JSON with sorted keys."""
    try:
        text = json.dumps(json.loads(schema) if isinstance(schema, str) else schema, sort_keys=True)
        (parsed,) = avro_schemas.parse(text)
    except Exception as error:
        raise JobError(f"Avro takes a schema as a dict or as JSON text: {type(error).__name__}: {error}") from error
    if not isinstance(parsed, dict) or "fields" not in parsed:
        raise JobError("Avro takes the schema of a record")
    return text


def _read_framed(data: bytes, reader_of: Callable[[int], avro_schemas.Reader | None]) -> object:
    """Read a message in Confluent's framing, with the reader for the schema id that it names."""
    if len(data) < FRAME_BYTES or data[0]:
        raise ValueError("it does not start with a zero byte and a schema id")
    schema_id = int.from_bytes(data[1:FRAME_BYTES], "big", signed=True)
    if schema_id < 0 or (read := reader_of(schema_id)) is None:
        raise ValueError(f"the registry has no Avro schema {schema_id}")
    return _read_bare(data[FRAME_BYTES:], read)


def _read_bare(data: bytes, read: avro_schemas.Reader) -> object:
    """Read one record, which must use all of `data`."""
    stream = io.BytesIO(data)
    record = read(stream)
    if stream.tell() < len(data):
        raise ValueError("bytes are left after the record")
    return record
