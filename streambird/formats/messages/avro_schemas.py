"""Avro schemas, made ready to read records with."""

import functools
import json
from collections.abc import Callable
from typing import IO, Any

Reader = Callable[[IO[bytes]], Any]

MOST_WEIGHTLESS = 1000
"""Nulls and empty records take no bytes, so only this bounds how many a record or a file's block can claim to hold."""


def parse(*texts: str, strict: bool = True) -> list[Any]:
    """Each schema may name the types of those before it. Unless `strict`, a default may be of the wrong type."""
    import fastavro

    named: dict[str, Any] = {}
    return [fastavro.parse_schema(json.loads(text), named, _ignore_default_error=not strict) for text in texts]


@functools.lru_cache(maxsize=1000)
def reader(written: tuple[str, ...], wanted: str | None) -> Reader:
    """Reads one record of the last `written` schema, resolved to the `wanted` one if there is any."""
    from fastavro import schemaless_reader

    from streambird.formats.messages import avro_python

    schemas = parse(*written, strict=False)  # Java's writers allow such defaults, and a writer's are never used.
    resolved = parse(wanted)[0] if wanted and written != (wanted,) else None
    bounded = functools.partial(avro_python.read, max_empty_items=MOST_WEIGHTLESS)
    read: Any = bounded if _is_unbounded(schemas, {}) else schemaless_reader
    return lambda data: read(data, schemas[-1], resolved)


@functools.lru_cache
def skipper(written: str) -> Reader:
    """Passes over one record without looking at its values."""
    return reader((written,), json.dumps(json.loads(written) | {"fields": []}))


def _is_unbounded(schema: Any, named: dict[str, bool | None]) -> bool:
    """Whether it is recursive, or has an array of items that take no bytes.

    `named` is filled in with whether each record takes none, and has None for those that are still open.
    """
    if isinstance(schema, str):
        return named.get(schema, False) is None
    if isinstance(schema, list):
        return any(_is_unbounded(part, named) for part in schema)
    if "fields" in schema:
        named[schema["name"]], types = None, [field["type"] for field in schema["fields"]]
        if _is_unbounded(types, named):
            return True
        named[schema["name"]] = all(_is_weightless(part, named) for part in types)
        return False
    if _is_unbounded([schema[key] for key in ("type", "items", "values") if key in schema], named):
        return True
    return "items" in schema and _is_weightless(schema["items"], named)


def _is_weightless(schema: Any, named: dict[str, bool | None]) -> bool:
    name = schema["name" if "fields" in schema else "type"] if isinstance(schema, dict) else schema
    return isinstance(name, str) and (name == "null" or bool(named.get(name)))
