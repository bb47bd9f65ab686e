"""Encodes the state of a user's monoid as JSON, shaped and checked by the state's annotation. Nothing is pickled."""

import base64
import dataclasses
import json
import numbers
import typing
from collections import Counter
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, NamedTuple

from streambird.errors import JobError

_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Codec(NamedTuple):
    """A codec converts states of one type to bytes and back.

    `dump` turns a state into data that JSON can hold, and raises TypeError for a state of another type. `load` is its
    inverse. `name` describes the type in the stored definition.

    >>> codec = Codec.of(dict[str, list[date]])
    >>> codec.name, codec.encode({"b": [], "a": [date(2026, 1, 31)]})
    ('dict(str, list(date))', b'[["a",["2026-01-31"]],["b",[]]]')
    """

    name: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]

    def encode(self, state: Any) -> bytes:
        return _dumps(self.dump(state)).encode()

    def decode(self, data: bytes) -> Any:
        return self.load(json.loads(data.decode()))

    @classmethod
    def of(cls, hint: Any, within: tuple[type, ...] = ()) -> "Codec":
        """Return the codec for an annotation. `within` holds the enclosing record types, to refuse recursive ones."""
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if hint in _SCALARS:
            return _checked(hint.__name__.lower(), *_SCALARS[hint])
        if (fields := fields_of(hint)) and hint not in within:
            return _record(hint, {name: cls.of(field, (*within, hint)) for name, field in fields.items()})
        parts = [cls.of(argument, within) for argument in arguments if argument not in (NoneType, ...)]
        if origin in (typing.Union, UnionType) and len(parts) == 1:
            return _optional(parts[0])
        if origin in (dict, Counter) and len(parts) == (2 if origin is dict else 1):
            return _mapping(origin, *[*parts, cls.of(int)][:2])
        if origin in (list, set, frozenset) or (origin is tuple and ... in arguments):
            return _collection(origin, parts[0])
        if origin is tuple:
            return _tuple(parts)
        raise JobError(
            f"a monoid's state cannot hold {hint!r}; use str, int, float, bool, bytes, Decimal, datetime, date, "
            "list[T], set[T], tuple[A, B], dict[K, V], T | None, or a dataclass that does not contain itself"
        )


def fields_of(hint: Any) -> dict[str, Any]:
    """Return the annotation of each field of a dataclass or a named tuple. Any other type has no fields."""
    if not isinstance(hint, type):
        return {}
    names = (
        [f.name for f in dataclasses.fields(hint)] if dataclasses.is_dataclass(hint) else getattr(hint, "_fields", ())
    )
    hints = typing.get_type_hints(hint) if names else {}
    return {name: hints.get(name) for name in names}


def build(cls: Any, fields: dict[str, Any]) -> Any:
    """Return a dataclass or a named tuple with exactly these fields.

    The dataclass's constructor is skipped, because `__post_init__` already ran when the state was first made.
    """
    if issubclass(cls, tuple):
        return cls(**fields)
    record = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def _checked(name: str, types: Any, dump: Callable[[Any], Any], load: Callable[[Any], Any]) -> Codec:
    def checked(state: Any) -> Any:
        if not isinstance(state, types):
            raise TypeError(f"expected {name}, not {state!r:.80}")
        return dump(state)

    return Codec(name, checked, load)


_SCALARS: dict[object, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    str: (str, str, str),
    bool: (bool, bool, bool),
    int: ((int, numbers.Integral), int, int),
    float: ((float, numbers.Real), float, float),
    Decimal: ((Decimal, int), str, Decimal),
    bytes: ((bytes, bytearray), lambda data: base64.b64encode(data).decode(), base64.b64decode),
    datetime: (datetime, datetime.isoformat, datetime.fromisoformat),
    date: (date, date.isoformat, date.fromisoformat),
}


def _optional(inner: Codec) -> Codec:
    return Codec(
        f"optional({inner.name})",
        lambda state: None if state is None else inner.dump(state),
        lambda data: None if data is None else inner.load(data),
    )


def _collection(cls: Any, item: Codec) -> Codec:
    ordered = cls in (list, tuple)
    return _checked(
        f"{'list' if ordered else 'set'}({item.name})",
        (list, tuple) if ordered else (set, frozenset),
        lambda state: list(map(item.dump, state)) if ordered else sorted(map(item.dump, state), key=_dumps),
        lambda data: cls(map(item.load, data)),
    )


def _mapping(cls: Any, key: Codec, value: Codec) -> Codec:
    return _checked(
        f"dict({key.name}, {value.name})",
        dict,
        lambda state: sorted(([key.dump(k), value.dump(v)] for k, v in state.items()), key=lambda p: _dumps(p[0])),
        lambda data: cls({key.load(k): value.load(v) for k, v in data}),
    )


def _tuple(parts: list[Codec]) -> Codec:
    return _checked(
        f"tuple({', '.join(part.name for part in parts)})",
        (list, tuple),
        lambda state: [part.dump(item) for part, item in zip(parts, state, strict=True)],
        lambda data: tuple(part.load(item) for part, item in zip(parts, data, strict=True)),
    )


def _record(cls: type, fields: dict[str, Codec]) -> Codec:
    return _checked(
        f"record({', '.join(f'{name}: {field.name}' for name, field in fields.items())})",
        cls,
        lambda state: [field.dump(getattr(state, name)) for name, field in fields.items()],
        lambda data: build(cls, {name: f.load(item) for (name, f), item in zip(fields.items(), data, strict=True)}),
    )
