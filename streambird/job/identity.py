"""A digest of what a piece of a job does. Comments, formatting and the file's place change nothing."""

import ast
import dataclasses
import dis
import enum
import functools
import inspect
import io
import json
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import polars as pl
import xxhash

TOOLCHAIN = f"python {sys.version_info.major}.{sys.version_info.minor}, polars {pl.__version__}"
"""Digests rest on bytecode and on Polars' serial form, so they compare only within one toolchain."""

_PLAIN = (str, bytes, int, float, complex, Decimal, date, time, timedelta, range, enum.Enum, type(None), pl.DataType)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def hash_text(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="backslashreplace"))


def file_digest(file: Path) -> str | None:
    """A digest of a module's syntax, which holds from one toolchain to the next."""
    try:
        return hash_text(ast.unparse(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError):
        return None


def digest(recipe: object, file: Path) -> str:
    """`file` is the job's own. It stands in for what cannot be looked into, and its functions are always followed."""
    return hash_text(repr(_Describer(file).describe(recipe)))


class _Describer:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.open: list[int] = []

    def describe(self, thing: Any) -> object:
        if isinstance(thing, _PLAIN):
            return repr(thing)
        if id(thing) in self.open:
            return "itself"
        self.open.append(id(thing))
        try:
            return self._describe(thing)
        finally:
            self.open.pop()

    def _describe(self, thing: Any) -> object:
        match thing:
            case pl.Expr():
                return self._expression(thing)
            case list() | tuple():
                return [self.describe(item) for item in thing]
            case set() | frozenset():
                return sorted(repr(self.describe(item)) for item in thing)
            case Mapping():
                return sorted(repr(self.describe(pair)) for pair in thing.items())
            case re.Pattern():
                return thing.pattern, thing.flags
            case functools.partial():
                return self.describe([thing.func, thing.args, thing.keywords])
            case MethodType():
                return self.describe([thing.__func__, thing.__self__])
            case CodeType():
                return list(self._instructions(thing))
            case FunctionType() if self._is_users(thing.__code__.co_filename):
                return self.describe([thing.__code__, thing.__defaults__, thing.__kwdefaults__, _used_by(thing)])
            case type():
                members = {name: getattr(member, "fget", member) for name, member in vars(thing).items()}
                return self.describe({name: member for name, member in members.items() if self._is_method(member)})
            case ModuleType():
                return thing.__name__
        if hasattr(thing, "__wrapped__"):
            return self.describe(thing.__wrapped__)
        if dataclasses.is_dataclass(thing):
            return self.describe([type(thing), [getattr(thing, field.name) for field in dataclasses.fields(thing)]])
        if any(map(self._is_method, vars(type(thing)).values())):
            return self.describe([type(thing), getattr(thing, "__dict__", None)])
        return getattr(thing, "__qualname__", type(thing).__qualname__)

    def _is_users(self, filename: str) -> bool:
        return filename == str(self.file) or not filename.startswith((*_LIBRARIES, "<frozen", "<string>"))

    def _is_method(self, member: object) -> bool:
        return isinstance(member, FunctionType) and self._is_users(member.__code__.co_filename)

    def _instructions(self, code: CodeType) -> Iterator[object]:
        """Line breaks leave NOPs, which move the targets of jumps; so jumps are described without a target."""
        for step in dis.get_instructions(code):
            if step.opname not in ("NOP", "EXTENDED_ARG"):
                yield (
                    step.opname,
                    step.is_jump_target,
                    None if step.opcode in dis.hasjrel else self.describe(step.argval),
                )

    def _expression(self, expression: pl.Expr) -> object:
        if "python_udf" in (text := str(expression)) or ".map_" in text or "fold(" in text or "reduce(" in text:
            return text, file_digest(self.file)
        return json.loads(expression.meta.serialize(format="json"), object_hook=_settle)


def _settle(node: dict[str, Any]) -> object:
    """Take out of a serialised expression what differs from one process or machine to the next."""
    node.pop("lib", None)  # The path of a plugin.
    if isinstance(data := node.get("List"), list) and data[:4] == [255] * 4:
        return {"List": pl.read_ipc_stream(io.BytesIO(bytes(data))).to_series().to_list()}
    if "function" in node and re.search("IsIn|ContainsAny", str(node["function"])):  # Often given a set.
        values = node["input"][1].get("Literal", {}).get("Scalar", {}).get("List", [])
        values.sort(key=repr)
    return node


def _used_by(function: FunctionType) -> dict[str, object]:
    """The globals and the enclosed variables that a function names, and what it takes from the modules among them."""
    names = set(_names(function.__code__))
    used = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    used.update(inspect.getclosurevars(function).nonlocals)
    for label, module in list(used.items()):
        if isinstance(module, ModuleType) and not str(getattr(module, "__file__", _LIBRARIES[0])).startswith(
            _LIBRARIES
        ):
            used.update({f"{label}.{name}": vars(module)[name] for name in names & vars(module).keys()})
    return {name: value for name, value in used.items() if not name.startswith("__")}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
