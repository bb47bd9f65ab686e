"""Inspects all that a piece of a job reaches. Each object is either described in full or named as unseen."""

import enum
import functools
import os
import sys
import typing
import warnings
from collections import ChainMap, OrderedDict, defaultdict, deque
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass, field
from datetime import datetime, time
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MappingProxyType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
    UnionType,
)
from typing import Any, NamedTuple

import polars as pl
import xxhash

from streambird.job.identity import caches, classes, objects, syntax
from streambird.job.identity.digests import LIBRARY_OBJECTS, Identity, add_facts, hash_file
from streambird.job.identity.expressions import Expression
from streambird.job.identity.functions import LOOKUP_METHODS, Function
from streambird.job.identity.origins import Origin, Origins, stable_name
from streambird.job.identity.outside import ASKS_OTHERS, READS_FILE, short_name
from streambird.job.identity.paths import Paths

_SCALARS = (str, bytes, int, float)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_CONTAINERS = (list, tuple, set, frozenset, dict, deque, OrderedDict, defaultdict, MappingProxyType, *_DICT_VIEWS)
_CACHED_FUNCTION = type(functools.cache(abs))
_LABELS = {"__name__", "__qualname__", "__doc__"}
_REFLECTION = {"vars", "__dict__", "asdict", "astuple"}
_MAX_DEPTH = 6


@dataclass
class _Names:
    """The globals and attributes that the inspected functions name."""

    all: set[str] = field(default_factory=set)
    in_order: set[str] = field(default_factory=set)
    """Those of which some function does more than look up keys."""
    of_dicts: set[str] = field(default_factory=set)
    """The attributes that were found to hold a dict."""

    def only_looked_up(self, name: str) -> bool:
        return name in self.all and name not in self.in_order and not self.all & {"getattr", *_REFLECTION}


class _Method(NamedTuple):
    cls: type
    name: str
    definitions: list[Any]


def inspect(thing: object, origins: Origins, paths: Paths) -> Identity:
    """How some objects are described depends on what the functions do with them, which may take a second pass."""
    names = _Names()
    with warnings.catch_warnings(action="ignore"):
        identity = _Walk(origins, paths, names, _Names()).run(thing)
        if names.all & {*_LABELS, *_REFLECTION, "__subclasses__"} or any(map(names.only_looked_up, names.of_dicts)):
            identity = _Walk(origins, paths, _Names(), names).run(thing)
    return identity


def _is_filled(cell: CellType) -> bool:
    return cell != CellType()  # An empty cell is equal only to another, and no contents are compared.


class _Walk:
    """Objects are numbered as they are met, and each is described once, so cycles and long chains do no harm."""

    def __init__(self, origins: Origins, paths: Paths, names: _Names, earlier: _Names) -> None:
        self.origins, self.paths, self.names, self.earlier = origins, paths, names, earlier
        self.exact, self.portable = xxhash.xxh3_64(), xxhash.xxh3_64()
        self.outside: dict[str, str] = {}
        self.unseen: list[str] = []
        self.numbers: MutableMapping[tuple[int, bool], tuple[int, object]] = {}  # Holding an object keeps its id.
        self.count = self.depth = 0
        self.waiting: deque[tuple[Any, bool, str]] = deque()
        self.methods: list[_Method] = []
        self.constructed: set[type] = set()
        self.where = "the job"
        self.in_library = False
        self.quiet = False
        """True while describing methods that no event can call. What they read is no reason to ask for a version."""

    def run(self, thing: object) -> Identity:
        self._write(self._ref(thing))
        self._drain()
        while called := [method for method in self.methods if self._may_be_called(method)]:
            self._describe_methods(called)
        self.quiet = True
        while rest := [method for method in self.methods if method.name not in classes.only_read(method.cls)]:
            self._describe_methods(rest)
        return Identity(self.exact.hexdigest(), self.portable.hexdigest(), self.outside, tuple(self.unseen))

    def _write(self, record: object, *, portable: bool = True) -> None:
        data = ascii(record).encode() + b"\n"
        self.exact.update(data)
        if portable:
            self.portable.update(data)

    def _refuse(self, *phrases: str) -> None:
        self.unseen += () if self.quiet else phrases

    def _ref(self, thing: Any, where: str | None = None, *, unordered: bool = False, as_type: bool = False) -> object:
        """A plain value's description, or the number of an object that is described in its turn."""
        if (text := objects.describe_plain(thing, self.paths)) is not None:
            return text
        if type(thing) is tuple:  # Whether two equal tuples are one object depends on how their module was loaded.
            return [self._ref(item, where) for item in thing]
        if issubclass(type(thing), type) and not as_type:
            self.constructed.update(thing.__mro__)
        key = id(thing), unordered and isinstance(thing, dict)
        if key not in self.numbers or type(thing) is frozenset:
            self.numbers[key], self.count = (self.count, thing), self.count + 1
            self.waiting.append((thing, key[1], where or self.where))
        return self.numbers[key][0]

    def _refs(self, things: Iterable[Any]) -> list[object]:
        return [self._ref(thing) for thing in things]

    def _drain(self) -> None:
        while self.waiting:
            thing, unordered, self.where = self.waiting.popleft()
            try:
                self._write(self._describe(thing, unordered))
            except (Exception, pl.exceptions.PanicException):
                self._write(self._opaque(thing))

    def _opaque(self, thing: object) -> object:
        cls = type(thing)
        self._refuse(f"{self.where}, which holds a {cls.__module__}.{cls.__qualname__}".replace(" builtins.", " "))
        return "unseen", cls.__name__

    def _apart(self, thing: object, *, in_library: bool = False) -> Identity:
        """Describe something by itself, so that it does not change the numbers of the objects that come after it."""
        if self.depth >= _MAX_DEPTH:
            raise RecursionError
        walk = _Walk(self.origins, self.paths, self.names, self.earlier)
        walk.numbers, walk.count, walk.depth = ChainMap({}, self.numbers), self.count, self.depth + 1
        walk.where, walk.quiet, walk.in_library = self.where, self.quiet, self.in_library or in_library
        return walk.run(thing)

    def _take(self, found: Identity) -> None:
        self._write(found.exact, portable=False)
        add_facts(self.outside, found.outside)
        self.unseen += found.unseen

    def _describe(self, thing: Any, unordered: bool) -> object:
        cls = type(thing)
        if cls in _CONTAINERS:
            return cls.__name__, self._items(thing, unordered)
        match thing:
            case pl.Expr():
                return self._expression(thing)
            case FunctionType():
                return self._function(thing)
            case ModuleType():
                return self._module(thing)
            case _ if typing.get_origin(thing) is not None and thing is not typing.Generic:
                origin = None if typing.get_origin(thing) in (typing.Union, UnionType) else typing.get_origin(thing)
                return "generic", self._refs([origin, *typing.get_args(thing)])
            case type():
                return self._class(thing)
            case MethodType() | BuiltinFunctionType() | MethodWrapperType():
                return self._bound(thing)
        if not classes.is_library_class(cls, self.origins):
            return self._instance(thing)
        if objects.has_no_effect(thing):
            return "no effect"
        if (parts := self._parts(thing)) is not None:
            return cls.__name__, self._ref(parts)
        return self._library_object(thing)

    def _parts(self, thing: Any) -> tuple[Any, ...] | None:
        """The parts of the objects that wrap a function, and of others that every toolchain takes apart alike."""
        match thing:
            case property():
                return thing.fget, thing.fset, thing.fdel
            case staticmethod() | classmethod() | _CACHED_FUNCTION():
                return (thing.__wrapped__,)
            case functools.cached_property():
                return (thing.func,)
            case functools.partial():
                return thing.func, thing.args, tuple(thing.keywords.items())
            case SimpleNamespace():
                return (vars(thing),)
            case datetime() | time() if type(thing) in (datetime, time):
                return thing.replace(tzinfo=None).isoformat(), thing.fold, thing.tzinfo
        if type(thing).__module__.startswith("numba") and hasattr(thing, "py_func"):  # Its pickle has a random id.
            return (thing.py_func,)
        return objects.contents(thing)

    def _items(self, container: Any, unordered: bool) -> object:
        container = caches.first_contents(container)
        if isinstance(container, set | frozenset):
            return self._set(container)
        if not isinstance(container, dict | MappingProxyType):
            return self._refs(container), getattr(container, "maxlen", None)
        keys = [objects.describe_plain(key, self.paths) for key in container]
        pairs: list[tuple[Any, Any]] = list(zip(keys, container.items(), strict=True))
        if unordered and all(text or isinstance(key, enum.Enum) for text, (key, _) in pairs):
            pairs.sort(key=lambda pair: pair[0] or repr(pair[1][0]))  # It may have been made from a set.
        described = [(text or self._ref(key), self._ref(value)) for text, (key, value) in pairs]
        return described, self._ref(getattr(container, "default_factory", None))

    def _set(self, items: Iterable[Any]) -> object:
        texts = [(objects.describe_plain(item, self.paths), item) for item in items]
        others = [item for text, item in texts if text is None]
        for cls in sorted(set(map(type, others)), key=lambda cls: cls.__qualname__):
            self._ref(cls, as_type=True)  # So that it is described once, and not with each item.
        found = sorted(map(self._apart, others), key=lambda one: (one.portable, one.exact, sorted(one.outside.items())))
        for one in found:
            self._take(one)
        return sorted(text for text, _ in texts if text is not None), [one.portable for one in found]

    def _expression(self, expression: pl.Expr) -> object:
        parts = Expression(expression)
        self._write(parts.root, portable=False)
        if parts.wrappers:
            self._take(self._apart(parts.wrappers))
        for plugin in parts.plugins:
            self._compiled(str(plugin))
        return "expression", parts.literals, self._refs(parts.functions)

    def _compiled(self, file: str) -> None:
        origin = self.origins.of_file(file)
        add_facts(self.outside, {"library of your own": hash_file(Path(file))} if origin.own else origin.facts)

    def _function(self, function: FunctionType) -> object:
        if classes.is_exported(function, self.origins) and not self.origins.of_file(function.__code__.co_filename).own:
            return self._library_name(function)
        if {"registry", "dispatch", "__wrapped__"} <= vars(function).keys():  # From functools.singledispatch.
            return "dispatch", self._ref(dict(vars(function)["registry"]))
        settings = function.__defaults__, tuple((function.__kwdefaults__ or {}).items()), tuple(vars(function).items())
        origin = self.origins.of_file(function.__code__.co_filename)
        if not origin.own:  # A library made it for the user, as a decorator does.
            cells = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
            return self._library_state(origin, (function.__code__.co_qualname, settings, cells))
        parts = Function(function, self.origins)
        self._write(parts.bytecode, portable=False)
        self._refuse(*parts.unseen)
        add_facts(self.outside, parts.facts)
        if not self.quiet:
            self.names.all |= parts.names
        self.names.in_order |= parts.in_order
        self.paths.consult(syntax.own_modules(parts.scope.own_imports, self.origins))
        name, reached = function.__qualname__, []
        for label, thing in parts.reached.items():
            unordered, as_type = label not in parts.in_order, label == "__class__"
            reached.append((label, self._ref(thing, f"{label} in {name}", unordered=unordered, as_type=as_type)))
        if parts.scope.own_imports:  # Under another toolchain, their expressions can only be compared by their text.
            self.portable.update(str(syntax.text_digest(parts.scope.own_imports, self.origins)).encode())
        return parts.syntax, reached, self._ref(settings, f"a default of {name}"), self._labels(function)

    def _labels(self, thing: Any) -> object:
        """Names and docstrings count only if some function reads them."""
        return [getattr(thing, label, None) for label in sorted(_LABELS & self.earlier.all)]

    def _bound(self, method: Any) -> object:
        holder = method.__self__
        if holder is None or isinstance(holder, ModuleType):
            if holder is not None and self.origins.of_module(holder).own:
                self._compiled(str(holder.__file__))
            return self._library_name(method)
        if isinstance(method, MethodType):
            return "method", self._ref(method.__func__), self._ref(holder)
        return "method", method.__name__, self._ref(holder, unordered=method.__name__ in LOOKUP_METHODS)

    def _module(self, module: ModuleType) -> object:
        """One of the user's modules is described whole, since any part of it may be used."""
        origin = self.origins.of_module(module)
        if not origin.own and objects.is_module_without_effect(module.__name__):
            return "no effect"
        if not origin.own:
            return self._library_state(origin, module.__name__) if origin.third_party else stable_name(module)
        file = str(vars(module).get("__file__"))
        if file.endswith((".so", ".pyd")):
            self._compiled(file)
            return module.__name__
        named = {name: part for name, part in vars(module).items() if name[:2] != "__" or name == "__getattr__"}
        return "module", self._attributes(named, module.__name__)

    def _attributes(self, named: dict[str, Any], owner: str) -> object:
        self.names.of_dicts.update(name for name, value in named.items() if isinstance(value, dict))
        order = list(named) if self.earlier.all & _REFLECTION else sorted(named)
        only_looked_up = self.earlier.only_looked_up
        return [(name, self._ref(named[name], f"{owner}.{name}", unordered=only_looked_up(name))) for name in order]

    def _class(self, cls: type) -> object:
        if classes.is_library_class(cls, self.origins):
            return self._library_name(cls)
        constants, methods = classes.members(cls, self.origins)
        names = list(methods) if self.earlier.all & _REFLECTION else sorted(methods)
        self.methods += [_Method(cls, name, methods[name]) for name in names]
        bases = [base for base in cls.__mro__ if classes.is_library_class(base, self.origins)]
        named = {name + "'" * n: value for name, values in constants.items() for n, value in enumerate(values)}
        kinds = [self._ref(base, as_type=True) for base in (*bases, type(cls))]
        if "__subclasses__" in self.earlier.all:  # Rules and plugins are often found that way.
            kinds.append(self._refs(type.__subclasses__(cls)))
        return "class", kinds, self._attributes(named, cls.__name__), self._labels(cls)

    def _may_be_called(self, method: _Method) -> bool:
        cls, name, _ = method
        if name in self.names.all:
            return True
        if name in classes.CONSTRUCTORS:
            return cls in self.constructed
        bases = [base for base in cls.__mro__ if classes.is_library_class(base, self.origins)]
        by_others = self.depth > 0 or name.startswith("__") or any(hasattr(base, name) for base in bases)
        return name not in classes.only_read(cls) and (by_others or "getattr" in self.names.all)

    def _describe_methods(self, methods: list[_Method]) -> None:
        taken = set(map(id, methods))
        self.methods = [method for method in self.methods if id(method) not in taken]
        for cls, name, definitions in methods:
            self.where = f"{cls.__name__}.{name}"
            self._write((self._ref(cls, as_type=True), name, self._refs(definitions)))
        self._drain()

    def _instance(self, thing: Any) -> object:
        """An instance of one of the user's classes. A base that is written in C may hold more than its attributes."""
        cls, more = type(thing), None
        native = [base for base in cls.__mro__[:-1] if isinstance(vars(base).get("__new__"), BuiltinFunctionType)]
        if isinstance(thing, enum.Enum):
            more = self._ref((thing.name, thing.value))
        elif isinstance(thing, _CONTAINERS):
            more = self._items(thing, unordered=False)
        elif isinstance(thing, _SCALARS):
            more = next(base.__repr__(thing) for base in _SCALARS if isinstance(thing, base))
        elif native:
            more = self._library_state(self.origins.of_module(native[0].__module__), objects.pickled_state(thing))
        return (
            self._ref(cls, as_type=True),
            self._attributes(classes.attributes(thing, self.origins), cls.__name__),
            more,
        )

    def _library_name(self, thing: Any) -> object:
        module, name = getattr(thing, "__module__", None), short_name(thing)
        if objects.is_module_without_effect(module):
            return "no effect"
        if not self.in_library and (READS_FILE.fullmatch(name) or ASKS_OTHERS.fullmatch(name)):
            self._refuse(f"what {self.where} reads through {thing.__name__}")
        origin, described = self.origins.of_module(module), (name, getattr(thing, "__qualname__", None))
        return self._library_state(origin, described) if origin.third_party else described

    def _library_object(self, thing: Any) -> object:
        cls = type(thing)
        if classes.is_exported(thing, self.origins):
            return self._library_name(thing)
        if thing is os.environ or isinstance(thing, pl.LazyFrame) or ASKS_OTHERS.fullmatch(short_name(cls)):
            return self._opaque(thing)
        origin, home = self.origins.of_module(cls.__module__), sys.modules.get(cls.__module__)
        if origin.own and home is not None:
            self._compiled(str(home.__file__))
        if isinstance(thing, enum.Enum):
            return self._library_state(origin, (cls, thing.name, thing.value))
        for module in (home, sys.modules.get(cls.__module__.partition(".")[0])):
            for name, value in vars(module).items() if module and not self.origins.of_module(module).own else ():
                if value is thing and not name.startswith("__"):  # One of a kind, as the generator behind `random`.
                    return self._library_state(origin, (cls, name))
        return self._library_state(origin, (cls, objects.pickled_state(thing)))

    def _library_state(self, origin: Origin, state: object) -> object:
        """Another release may lay out the same state differently, so it is kept out of the digests that must hold."""
        add_facts(self.outside, origin.facts)
        if self.in_library or (self.depth and not origin.third_party):
            return "state", self._ref(state)
        found = self._apart(state, in_library=origin.third_party)
        if origin.third_party:
            add_facts(self.outside, {LIBRARY_OBJECTS: found.exact})
            found = found._replace(exact="")
        self._take(found)
        return "state"
