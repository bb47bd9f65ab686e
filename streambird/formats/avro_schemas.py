"""Avro schemas, made ready to read records with."""

import functools
import json
from collections.abc import Callable
from typing import IO, Any

Reader = Callable[[IO[bytes]], Any]


def parse(*texts: str, strict: bool = True) -> list[Any]:
    """Each schema may name the types of those before it. Unless `strict`, a default may be of the wrong type."""
    import fastavro

    named: dict[str, Any] = {}
    return [fastavro.parse_schema(json.loads(text), named, _ignore_default_error=not strict) for text in texts]


@functools.lru_cache(maxsize=1000)
def reader(written: tuple[str, ...], wanted: str | None) -> Reader:
    """Reads one record of the last `written` schema, resolved to the `wanted` one if there is any."""
    from fastavro import _read_py, schemaless_reader

    schemas = parse(*written, strict=False)  # Java's writers allow such defaults, and a writer's are never used.
    resolved = parse(wanted)[0] if wanted and written != (wanted,) else None
    # The compiled reader has no limit on depth, so a deep record would overflow the stack and end the process.
    read = _read_py.schemaless_reader if _is_recursive(schemas) else schemaless_reader
    return lambda data: read(data, schemas[-1], resolved)


@functools.lru_cache
def skipper(written: str) -> Reader:
    """Passes over one record without looking at its values."""
    return reader((written,), json.dumps(json.loads(written) | {"fields": []}))


def _is_recursive(schema: Any, within: frozenset[str] = frozenset()) -> bool:
    if isinstance(schema, str):
        return schema in within
    if isinstance(schema, list):
        return any(_is_recursive(part, within) for part in schema)
    if "fields" in schema:
        return _is_recursive(schema["fields"], within | {schema["name"]})
    return _is_recursive([schema[key] for key in ("type", "items", "values") if key in schema], within)
