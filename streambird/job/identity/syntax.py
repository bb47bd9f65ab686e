"""Describes the syntax of the user's functions and modules, ignoring comments, formatting and docstrings."""

import ast
import linecache
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from streambird.job.identity.digests import hash_text
from streambird.job.identity.origins import Origins

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_params", "returns"}
_TAG = ".definition "
_parsing = threading.Lock()  # Some versions of Python 3.11 and 3.12 fail if two threads are in ast.parse.


def parse(source: bytes | str) -> ast.Module:
    with _parsing, warnings.catch_warnings(action="ignore"):  # Python warned when it imported the module.
        return ast.parse(source)


def definition_of(function: FunctionType) -> Definition | None:
    """Return a function's syntax, or None unless its file still compiles to the very code that is running."""
    file = function.__code__.co_filename
    try:
        source: bytes | str = Path(file).read_bytes()
    except OSError:
        source = "".join(linecache.getlines(file, function.__globals__))  # It may be in a zip file or a notebook.
    return _definitions(source).get(function.__code__)


@lru_cache(256)
def _definitions(source: bytes | str) -> dict[CodeType, Definition]:
    """Map the code of each function in a module to its syntax.

    A line number is not enough, since a line can hold several lambdas. So the module is compiled twice, the second time
    with a numbered parameter added to each function.
    """
    try:
        tree = parse(source)
        nodes = [node for node in ast.walk(tree) if isinstance(node, Definition)]
        plain = _compile(tree)
        for number, node in enumerate(nodes):
            node.args.kwonlyargs.append(ast.copy_location(ast.arg(f"{_TAG}{number}"), node))
            node.args.kw_defaults.append(None)
        tagged = _compile(tree)
        for node in nodes:
            del node.args.kwonlyargs[-1], node.args.kw_defaults[-1]
        return {
            code: nodes[int(name.removeprefix(_TAG))]
            for code, twin in zip(plain, tagged, strict=True)
            for name in twin.co_varnames
            if name.startswith(_TAG)
        }
    except (SyntaxError, ValueError):
        return {}


def _compile(tree: ast.Module) -> list[CodeType]:
    with _parsing, warnings.catch_warnings(action="ignore"):
        return list(codes_in(compile(tree, "<job>", "exec", dont_inherit=True)))


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and all those that are nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def body_of(definition: Definition) -> list[ast.AST]:
    return [definition.body] if isinstance(definition, ast.Lambda) else list(definition.body)


def describe_function(definition: Definition) -> object:
    """Describe a function's syntax without its decorators and defaults, whose objects are inspected."""
    given = definition.args
    groups = given.posonlyargs, given.args, [given.vararg], given.kwonlyargs, [given.kwarg]
    parameters = [[parameter.arg for parameter in group if parameter] for group in groups]
    return type(definition).__name__, parameters, _describe(body_of(definition))


def digest(nodes: object) -> str:
    return hash_text(repr(_describe(nodes)))


def _describe(root: object) -> list[str]:
    """Flatten a syntax tree to words. Unlike `ast.dump`, this is the same in each Python, and works at any depth."""
    words, waiting = [], [root]
    while waiting:
        match node := waiting.pop():
            case ast.Constant():
                words.append(ascii(node.value))
            case ast.arg():
                words.append(node.arg)
            case ast.AST():
                fields = {k: v for k, v in ast.iter_fields(node) if k not in _IGNORED_FIELDS and v not in (None, [])}
                words.append(f"{type(node).__name__}({','.join(fields)})")
                waiting += fields.values()
            case list():
                empty = "" if any(isinstance(item, ast.FormattedValue) for item in node) else object()
                items = [item for item in node if not _does_nothing(item, empty)]
                words.append(f"[{len(items)}]")
                waiting += items
            case _:
                words.append(ascii(node))
    return words


def _does_nothing(node: object, empty: object) -> bool:
    """Return whether a node is a docstring, `pass`, or an empty part that some Pythons put in an f-string."""
    if isinstance(node, ast.Constant):
        return node.value == empty
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


class ModuleSyntax(NamedTuple):
    """This holds what is read from the source of one of the user's modules."""

    digest: str
    imports: list[str]
    """These are the names that the module may import outside its functions."""
    names: set[str]
    """These are the names of all the module's variables and attributes."""
    strings: set[str]


def text_digest(modules: Iterable[ModuleType], origins: Origins) -> str | None:
    """Return a digest of `own_modules`, or None if the source of one of them cannot be read."""
    found = own_modules(modules, origins)
    if not found or None in found:
        return None
    return hash_text(" ".join(sorted(module.digest for module in found if module)))


def own_modules(modules: Iterable[ModuleType], origins: Origins) -> list[ModuleSyntax | None]:
    """Return the syntax of the user's modules among these, and of those that they import as they load.

    None stands for a module that has no source.
    """
    waiting, found = list(modules), dict[int, ModuleSyntax | None]()
    while waiting:
        module = waiting.pop()
        if id(module) in found or not origins.of_module(module).own:
            continue
        file = vars(module).get("__file__")
        if not file and "__path__" in vars(module):
            continue
        try:
            found[id(module)] = parsed = _module_syntax(Path(file or "").read_bytes())
        except (OSError, SyntaxError, ValueError):
            found[id(module)] = None
            continue
        for name in parsed.imports:
            with suppress(ImportError):
                parts = resolve_name(name, module.__package__).split(".")
                names = (".".join(parts[: end + 1]) for end in range(len(parts)))
                waiting += filter(None, map(sys.modules.get, names))
        held = [value for value in vars(module).values() if isinstance(value, ModuleType)]
        waiting += [value for value in held if not value.__name__.startswith(f"{module.__name__}.")]
    return list(found.values())


@lru_cache(256)
def _module_syntax(source: bytes) -> ModuleSyntax:
    tree = parse(source)
    found = ModuleSyntax(digest(tree), [], set(), set())
    waiting: list[tuple[ast.AST, bool]] = [(tree, False)]
    while waiting:
        node, in_function = waiting.pop()
        match node:
            case ast.Import() if not in_function:
                found.imports.extend(alias.name for alias in node.names)
            case ast.ImportFrom() if not in_function:
                start = "." * node.level + (f"{node.module}." if node.module else "")
                found.imports.extend(start + alias.name for alias in node.names)
            case ast.Name(id=name) | ast.Attribute(attr=name):
                found.names.add(name)
            case ast.Constant(value=str() as text):
                found.strings.add(text)
        waiting += [(child, in_function or isinstance(node, Definition)) for child in ast.iter_child_nodes(node)]
    return found
