"""Takes the user's classes and their instances apart."""

import dataclasses
import enum
import functools
import re
import sys
from collections import defaultdict
from types import FunctionType
from typing import Any

from streambird.algebra.monoid import Monoid
from streambird.algebra.value import Value
from streambird.job.identity.origins import Origins
from streambird.job.identity.syntax import codes_in

CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "model_post_init", "__init_subclass__", "__set_name__"}
_ONLY_READ = {Monoid: {"present"}, Value: {"present", "report", "inspect", "objects", "as_of", "read", "typed"}}
_DECLARATIONS = {"__match_args__", "__pydantic_fields__", "__private_attributes__", "__attrs_attrs__"}
_BOOKKEEPING = {"_abc_impl", "_is_protocol", "_is_runtime_protocol", "__pydantic_fields_set__", "__orig_class__"}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def is_exported(thing: Any, origins: Origins) -> bool:
    """Return whether this is a library's function or class that can be found by its name.

    The name and the library's release then describe it in full.
    """
    module = getattr(thing, "__module__", None)
    if not isinstance(module, str) or origins.of_module(module).own:
        return False
    found = sys.modules.get(module)
    for name in str(getattr(thing, "__qualname__", None) or getattr(thing, "__name__", "")).split("."):
        found = getattr(found, name, None)
    return found is thing or getattr(found, "__func__", None) is thing


def is_library_class(cls: type, origins: Origins) -> bool:
    """Return whether a class is a library's. One made at the user's call, as by `make_dataclass`, is not."""
    if not cls.__flags__ & _HEAP_TYPE or cls.__flags__ & _IMMUTABLE_TYPE or is_exported(cls, origins):
        return True
    return not origins.of_module(cls.__module__).own and cls.__module__ not in ("types", "abc")


def only_read(cls: type) -> set[str]:
    """Return the methods that are called only to present an answer, and so change nothing that is stored."""
    return {name for base, names in _ONLY_READ.items() if issubclass(cls, base) for name in names}


def function_in(member: Any) -> FunctionType | None:
    """Return the function under a method's decorators, or None if the member is not a method."""
    for _ in range(20):
        if isinstance(member, property):
            member = member.fget
        elif isinstance(member, functools.cached_property | functools.partialmethod | functools.singledispatchmethod):
            member = member.func
        elif callable(member) or isinstance(member, classmethod):
            if isinstance(member, type) or not hasattr(member, "__wrapped__"):
                break
            member = member.__wrapped__
    return member if isinstance(member, FunctionType) else None


def members(cls: type, origins: Origins) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    """Return a class's constants and its methods. Each name has all its definitions, since `super()` reaches them."""
    constants: dict[str, list[Any]] = defaultdict(list)
    methods: dict[str, list[Any]] = defaultdict(list)
    for base in cls.__mro__:
        for name, member in {} if is_library_class(base, origins) else vars(base).items():
            if name.startswith("__annotate"):  # From Python 3.14, annotations are made by a function.
                continue
            if function := function_in(member):
                if not _is_generated(function, base, origins):
                    methods[name].append(member)
            elif name == "__dataclass_fields__":
                constants[name].append([_field(field) for field in member.values()])
            elif name == "__dataclass_params__":
                constants[name].append((member.eq, member.order, member.frozen))
            elif name in _DECLARATIONS or not _is_bookkeeping(name, member, base):
                constants[name].append(member)
    if "__required_keys__" in vars(cls):  # A TypedDict is nothing but its annotations, which validators read.
        constants["__annotations__"].append((cls.__annotations__, vars(cls)["__required_keys__"]))
    if issubclass(cls, enum.Enum):
        constants["__members__"].append(dict(cls.__members__))
    return constants, methods


def _field(field: dataclasses.Field[Any]) -> object:
    defaults = [None if given is dataclasses.MISSING else (given,) for given in (field.default, field.default_factory)]
    return field.name, defaults, field.init, field.repr, field.compare, dict(field.metadata)


def _is_generated(function: FunctionType, cls: type, origins: Origins) -> bool:
    """Return whether a method follows from the fields, as those that dataclasses and enums are given do."""
    file = function.__code__.co_filename
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields") or issubclass(cls, enum.Enum):
        return file == "<string>" or origins.of_file(file) == origins.of_module("dataclasses")
    return file.startswith("<attrs generated")


def _is_bookkeeping(name: str, member: object, cls: type) -> bool:
    if name in _BOOKKEEPING or (issubclass(cls, enum.Enum) and (name in cls.__members__ or re.match("_.*_$", name))):
        return True
    if type(member).__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter"):
        return True
    return name.startswith("__") and name.endswith("__") and not isinstance(member, functools.partial)


def attributes(instance: object, origins: Origins) -> dict[str, Any]:
    """Return an instance's `__dict__` and slots, including any that its class would leave out of a pickle."""
    state: Any = object.__getstate__(instance)
    parts = state if isinstance(state, tuple) else [state]
    found = {name: value for part in parts if part for name, value in part.items() if name not in _BOOKKEEPING}
    if isinstance(instance, enum.Enum):
        return {name: value for name, value in found.items() if not re.match("_.*_$", name)}
    if isinstance(instance, Value):
        # Keep the attributes that the user's methods name. The rest are streambird's, and `recipe` covers those.
        methods = [function_in(method) for same in members(type(instance), origins)[1].values() for method in same]
        named = {name for method in methods if method for code in codes_in(method.__code__) for name in code.co_names}
        named |= set(getattr(instance, "__dataclass_fields__", ()))
        dynamic = named & {"getattr", "setattr", "vars", "__dict__"}
        return {name: found[name] for name in found if name in named or (dynamic and name != "functions")}
    return found
