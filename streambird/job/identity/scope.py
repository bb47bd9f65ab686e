"""Finds what the names in a function stand for, as far as that is known without calling it."""

import ast
import builtins
import dis
import importlib
import importlib.util
import inspect
import operator
import os
import sys
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from streambird.job.identity.digests import ABSENT, OWN
from streambird.job.identity.origins import Origins
from streambird.job.identity.syntax import Definition, body_of, codes_in

UNKNOWN: Any = type("Unknown", (), {})()

_IN_OS_PATH = ("join", "dirname", "basename", "abspath", "realpath", "normpath", "expanduser")
_PATH_FUNCTIONS = (str, Path, PurePath, os.fspath, *(getattr(os.path, name) for name in _IN_OS_PATH))
_PATH_METHODS = {"resolve", "absolute", "expanduser", "joinpath", "with_name", "with_suffix", "as_posix", "format"}


class NotImported(NamedTuple):
    """This stands for a third-party or missing module that a function imports, or for a name in one.

    Inspection does not import such modules.
    """

    name: str


class Scope:
    """A scope holds one function's syntax nodes and bytecode, and resolves the names in them."""

    def __init__(self, function: FunctionType, definition: Definition | None, origins: Origins) -> None:
        self.function, self.definition, self.origins = function, definition, origins
        self.nodes = [node for part in body_of(definition) for node in ast.walk(part)] if definition else []
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.instructions = [
            instruction for code in codes_in(function.__code__) for instruction in dis.get_instructions(code)
        ]
        self.globals = {
            instruction.argval
            for instruction in self.instructions
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        }

        self.outer = {name: function.__globals__[name] for name in self.globals & function.__globals__.keys()}
        """This holds the global and enclosed variables that the function names."""
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                self.outer[name] = cell.cell_contents

        self.facts: dict[str, str] = {}
        self.imported: dict[str, list[Any]] = defaultdict(list)
        """This holds what the function's imports bind. A name has several values if one import is a fallback."""
        self.own_imports: list[ModuleType] = []
        for node in self.nodes:
            self._bind_imports(node)
        self._assigned = self._assigned_once(definition)

    def import_module(self, name: str) -> ModuleType | NotImported:
        """Import a module if it is the user's or Python's. Of a third-party one, only record the release."""
        with suppress(ImportError):
            name = importlib.util.resolve_name(name, self.function.__globals__.get("__package__"))
        parts = name.split(".")
        try:
            for start in (".".join(parts[: end + 1]) for end in range(len(parts))):
                if start in sys.modules:
                    origin = self.origins.of_module(start)
                elif (spec := importlib.util.find_spec(start)) and spec.has_location:
                    origin = self.origins.of_file(str(spec.origin))
                else:
                    origin = self.origins.of_module(start)
                if origin.third_party:
                    self.facts |= origin.facts | {f"import {name}": "library"}
                    return NotImported(name)
                module = importlib.import_module(start)
        except (Exception, SystemExit):
            self.facts[f"import {name}"] = ABSENT
            return NotImported(name)
        if origin.own:
            self.facts[f"import {name}"] = OWN
            self.own_imports.append(module)
        return module

    def member(self, module: ModuleType | NotImported, name: str) -> Any:
        """Return an attribute of a module. It may be a submodule that nothing has imported yet."""
        if isinstance(module, NotImported):
            return NotImported(f"{module.name}.{name}")
        with suppress(Exception):
            found = getattr(module, name)
            if not (isinstance(found, ModuleType) and found.__name__ == f"{module.__name__}.{name}"):
                return found
        return self.import_module(f"{module.__name__}.{name}") if "__path__" in vars(module) else UNKNOWN

    def value(self, node: ast.AST | None, depth: int = 0) -> Any:
        """Return the value of an expression that is made of constants, settings and paths, or else UNKNOWN."""
        try:
            return self._value(node, depth + 1) if depth < 20 else UNKNOWN
        except Exception:
            return UNKNOWN

    def source_of(self, node: ast.AST) -> ast.AST:
        """Return the expression that a local variable is set to if it is set only once, or else the node itself."""
        return self._assigned.get(node.id, node) if isinstance(node, ast.Name) else node

    def _value(self, node: ast.AST | None, depth: int) -> Any:
        def known(part: ast.AST) -> Any:
            if (value := self.value(part, depth)) is UNKNOWN:
                raise LookupError
            return value

        match node:
            case ast.Constant():
                return node.value
            case ast.Name(id=name) if name in self.imported:
                return self.imported[name][0]
            case ast.Name(id=name) if name in self._assigned:
                return known(self._assigned[name])
            case ast.Name(id=name) if name in self.globals or name in self.outer:
                shadowed = name in self._stored
                return UNKNOWN if shadowed else self.outer.get(name, vars(builtins).get(name, UNKNOWN))
            case ast.Attribute(attr=name):
                return self._attribute(known(node.value), name)
            case ast.Subscript():
                holder, key = known(node.value), known(node.slice)
                if holder is os.environ:
                    return os.environ.get(key, "")
                if type(holder) in (dict, list, tuple) or (
                    isinstance(node.value, ast.Attribute) and node.value.attr == "parents"
                ):
                    return holder[key]
            case ast.BinOp(op=ast.Add() | ast.Div()):
                left, right = known(node.left), known(node.right)
                if isinstance(left, str | PurePath):
                    return (operator.add if isinstance(node.op, ast.Add) else operator.truediv)(left, right)
            case ast.JoinedStr():
                return "".join(str(known(part)) for part in node.values)
            case ast.FormattedValue(conversion=-1, format_spec=None):
                return value if isinstance(value := known(node.value), str | int | PurePath) else UNKNOWN
            case ast.Call(keywords=[]):
                return self._call(known(node.func), list(map(known, node.args)))
        return UNKNOWN

    def _attribute(self, holder: Any, name: str) -> Any:
        if isinstance(holder, ModuleType | NotImported):
            return self.member(holder, name)
        if isinstance(holder, PurePath | str) or holder is os.environ:
            return getattr(holder, name)
        found = inspect.getattr_static(holder, name)  # Properties are not run.
        if inspect.ismemberdescriptor(found) or isinstance(holder, tuple) or isinstance(found, classmethod):
            return getattr(holder, name)
        return UNKNOWN if inspect.isdatadescriptor(found) else found

    def _call(self, function: Any, arguments: list[Any]) -> Any:
        if not all(isinstance(argument, str | PurePath) for argument in arguments):
            return UNKNOWN
        holder, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
        if function is os.getenv or (holder is os.environ and name == "get"):
            return os.environ.get(*arguments) or ""
        if function is importlib.import_module:
            return self.import_module(*arguments)
        is_pure = any(function is known for known in _PATH_FUNCTIONS)
        if is_pure or (isinstance(holder, PurePath | str) and name in _PATH_METHODS):
            return function(*arguments)
        return UNKNOWN

    def _bind_imports(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module, top = self.import_module(alias.name), alias.name.partition(".")[0]
                if not alias.asname:
                    module = sys.modules[top] if isinstance(module, ModuleType) else NotImported(top)
                self.imported[alias.asname or top].append(module)
        elif isinstance(node, ast.ImportFrom):
            module = self.import_module("." * node.level + (node.module or ""))
            for alias in node.names:
                self.imported[alias.asname or alias.name].append(self.member(module, alias.name))

    def _assigned_once(self, definition: Definition | None) -> dict[str, ast.AST]:
        nodes = [*self.nodes, *(ast.walk(definition.args) if definition else ())]
        self._stored = Counter(node.arg for node in nodes if isinstance(node, ast.arg))
        self._stored.update(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        assigned: dict[str, ast.AST] = {}
        for node in self.nodes:
            match node:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=ast.AST() as value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.AST() as value)
                    | ast.withitem(optional_vars=ast.Name(id=name), context_expr=ast.AST() as value)
                ) if self._stored[name] == 1 and name not in self.outer:
                    assigned[name] = value
        return assigned
