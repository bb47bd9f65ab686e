"""Finds what a function reads from outside the program: files, environment variables, and what cannot be inspected."""

import ast
import importlib
import os
import re
import socket
import sys
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

from streambird.job.identity import objects, syntax
from streambird.job.identity.digests import ABSENT, add_facts, hash_file, hash_secret
from streambird.job.identity.scope import UNKNOWN, NotImported, Scope

# These match the top-level package and the last name of a function, as in "os.exists" for os.path.exists.
READS_FILE = re.compile(
    r"(?!webbrowser)\w+\.(open|open_database|loadtxt|genfromtxt|fromfile|from_pretrained)|(numpy|joblib|torch)\.load"
    r"|(polars|pandas|pyarrow|geopandas|duckdb)\.(read|scan)_\w+|\w+\.(Zip|Gzip|Tar|BZ2|LZMA)File|io\.FileIO"
    r"|(os|posix|nt|genericpath)\.(listdir|scandir|walk|stat|exists|isfile|isdir|getsize|getmtime)|glob\.i?glob"
    r"|sqlite3\.connect|linecache\.getlines?|fileinput\.input|runpy\.run_path"
)
READS_EXTERNAL = re.compile(
    r"(subprocess|requests|httpx|urllib3|aiohttp|redis|psycopg2?|pymysql|pymongo|sqlalchemy|boto3|botocore|grpc|dns)"
    r"\.(?!\w*(Error|Exception|quote|parse_url|URL|QueryParams)$)\w+|ftplib\.FTP\w*|urllib\.url(open|retrieve)|http\.HTTPS?Connection"
    r"|socket\.(socket|create_connection|gethost\w+|getaddrinfo|getnameinfo|getfqdn)|(os|posix|nt)\.(system|popen)"
    r"|builtins\.(eval|exec|input|__import__)|importlib\.(import_module|files|read_\w+|open_\w+|spec_from_\w+)"
    r"|pkgutil\.\w+|os\.(getenvb?|expandvars)|posixpath\.expandvars"
)
_PATH_READS = {"read_text", "read_bytes", "open", "iterdir", "glob", "rglob"}
_PATH_TESTS = {"exists", "is_file", "is_dir", "stat"}
_WRITES_FILE = re.compile(r"(save|dump$|write|sink_|to_(csv|parquet|json|pickle)|print$)")
_OWN_PATH = re.compile(r"(self|cls)\.(\w*_)?(path|file|filename|filepath)")
_LOGS = {"debug", "info", "warning", "error", "exception", "critical"}
_LOGGER = re.compile(r"((self|cls)\.)?_?log(ger)?")
_IN_MEMORY = {"io.BytesIO", "io.StringIO"}


def short_name(thing: Any) -> str:
    """Return the top-level package and the last name of a library's function or class, as in "numpy.load"."""
    if isinstance(thing, NotImported):
        package, name = thing.name, thing.name.rpartition(".")[2]
    else:
        package, name = getattr(thing, "__module__", ""), getattr(thing, "__name__", "")
    return f"{str(package).partition('.')[0].lstrip('_')}.{name}"


class Outside:
    """This looks through one function's syntax. `facts` and `unseen` are as `outside` and `unseen` in `Identity`."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.where = scope, scope.function.__qualname__
        self.facts: dict[str, str] = {}
        self.unseen: list[str] = []
        self.handled: set[ast.AST] = set()
        """These nodes need no more inspection, such as the path of a file whose contents are among the facts."""
        self.modules: list[ModuleType] = []
        """The function may use any part of these modules."""
        for node in scope.nodes:  # Outer nodes come first.
            if isinstance(node, ast.Call):
                self._call(node)
            if isinstance(node, ast.Name | ast.Attribute) and node not in self.handled:
                self._name(node)

    def _library_name(self, thing: Any) -> str:
        if not isinstance(thing, NotImported):
            if not callable(thing) or self.scope.origins.of_module(getattr(thing, "__module__", None)).own:
                return ""
            if isinstance(getattr(thing, "__self__", None), PurePath):
                return ""
        return short_name(thing)

    def _call(self, call: ast.Call) -> None:
        callee, first = self.scope.value(call.func), _first_argument(call)
        name = self._library_name(callee)
        if callee is os.getenv:
            self._variable(first, call.func)
        elif callee is globals:
            self._module(sys.modules.get(self.scope.function.__globals__.get("__name__", "")), call)
        elif callee is importlib.import_module:
            self._module(self.scope.value(call), call)
        elif READS_FILE.fullmatch(name):
            self.handled.add(call.func)
            if not self._writes(call, 1):
                self._file(first, call)
        elif isinstance(call.func, ast.Attribute) and self._is_path_read(call.func):
            if call.func.attr in ("iterdir", "glob", "rglob"):
                self._report_unseen(call)
            elif not (call.func.attr == "open" and self._writes(call, 0)):
                self._file(call.func.value, call)
        else:
            self._files_among_arguments(call, callee)

    def _is_path_read(self, method: ast.Attribute) -> bool:
        holder = self.scope.value(method.value)
        if holder is UNKNOWN:
            reads = _PATH_READS | _PATH_TESTS if self._makes_path(method.value) else _PATH_READS
            return method.attr in reads and not self._is_stream(method.value)
        return isinstance(holder, PurePath) and method.attr in _PATH_READS | _PATH_TESTS

    def _makes_path(self, node: ast.AST) -> bool:
        match self.scope.source_of(node):
            case ast.BinOp(op=ast.Div()):
                return True
            case ast.Call(func=function):
                return self.scope.value(function) is Path
        return bool(_OWN_PATH.fullmatch(ast.unparse(node)))

    def _is_stream(self, node: ast.AST) -> bool:
        """Return whether a node is a buffer in memory, or an open file, whose `open` call is handled apart."""
        node = self.scope.source_of(node)
        if not isinstance(node, ast.Call):
            return False
        name = self._library_name(self.scope.value(node.func))
        is_method = isinstance(node.func, ast.Attribute) and node.func.attr == "open"
        return name in _IN_MEMORY or is_method or bool(READS_FILE.fullmatch(name))

    def _writes(self, call: ast.Call, position: int) -> bool:
        modes = [*call.args[position : position + 1], *(given.value for given in call.keywords if given.arg == "mode")]
        mode = self.scope.value(modes[0]) if modes else None
        return isinstance(mode, str) and bool(re.fullmatch("[wax][bt]?", mode))

    def _file(self, path: ast.AST | None, call: ast.Call) -> None:
        value = self.scope.value(path)
        if (path is not None and self._is_stream(path)) or value == ":memory:":
            return
        if path is None or not isinstance(value, str | PurePath) or re.search(r"://|[*?]", str(value)):
            self._report_unseen(call)
            return
        self.handled.update(ast.walk(path))
        if os.path.exists(value) and not os.path.isfile(value):  # noqa: PTH110, PTH113 (these two never raise)
            self._report_unseen(call)
        self._note_file(path, value)

    def _files_among_arguments(self, call: ast.Call, callee: Any) -> None:
        """A library may read any file that it is given, as `Reader("cities.mmdb")` does, and so may a helper."""
        origin = self.scope.origins.of_module(getattr(callee, "__module__", None))
        by_library = isinstance(callee, NotImported) or origin.third_party
        by_user = isinstance(callee, FunctionType) and origin.own
        names = [getattr(call.func, "attr", None) or getattr(call.func, "id", "")]
        if any(map(_WRITES_FILE.match, [*names, *(callee.__code__.co_names if by_user else ())])):
            return
        for argument in [*call.args, *(given.value for given in call.keywords)]:
            value = self.scope.value(argument)
            if isinstance(value, str | PurePath) and os.path.isfile(value):  # noqa: PTH113
                if by_library or (by_user and Path(value).suffix) or re.match("read|load|parse", names[0]):
                    self._note_file(argument, value)
            elif by_library and isinstance(argument, ast.Attribute) and _OWN_PATH.fullmatch(ast.unparse(argument)):
                self._report_unseen(call)

    def _note_file(self, path: ast.AST, value: str | PurePath) -> None:
        """Record a digest of a file's contents.

        The fact's key is the place in the function, since the file's own name may differ from machine to machine.
        """
        place = syntax.digest([*syntax.body_of(self.scope.definition), path] if self.scope.definition else path)
        digest = self._hash_secret(hash_file(Path(value))) if os.path.isfile(value) else ABSENT  # noqa: PTH113
        add_facts(self.facts, {f"file {place}": digest})

    def _hash_secret(self, text: str) -> str:
        """Hash a text that may be secret. The salt is the function's syntax, which the store does not hold."""
        return hash_secret(text, repr(self.scope.definition and syntax.describe_function(self.scope.definition)))

    def _module(self, module: object, call: ast.Call) -> None:
        if isinstance(module, ModuleType):
            self.modules.append(module)
        if isinstance(module, ModuleType | NotImported):
            self.handled.add(call.func)

    def _name(self, node: ast.Name | ast.Attribute) -> None:
        value, parent = self.scope.value(node), self.scope.parents.get(node)
        if value is os.environ:
            match parent, self.scope.parents.get(parent or node):
                case ast.Subscript(slice=key), _:
                    self._variable(key, node)
                case ast.Compare(left=key, ops=[ast.In() | ast.NotIn()]), _:
                    self._variable(key, node)
                case ast.Attribute(attr="get"), ast.Call(args=[key, *_]):
                    self._variable(key, node)
                case _:
                    self._variable(None, node)
        elif (type(value) in (str, int, float) or value is socket.gethostname) and self._is_only_logged(node):
            self.handled.add(node)
        elif value is sys.argv or value is sys.modules or value is sys.stdin:
            self._report_unseen(node)
        elif isinstance(parent, ast.Attribute) and isinstance(value, NotImported):
            return
        elif READS_FILE.fullmatch(name := self._library_name(value)) or READS_EXTERNAL.fullmatch(name):
            self._report_unseen(node)
            self.handled.add(node)

    def _variable(self, key: ast.AST | None, node: ast.AST) -> None:
        self.handled.add(node)
        if self._is_only_logged(node):
            return
        if isinstance(name := self.scope.value(key), str):
            self.facts[f"variable {name}"] = self._hash_secret(os.environ[name]) if name in os.environ else ABSENT
        else:
            self._report_unseen(node)

    def _is_only_logged(self, node: ast.AST) -> bool:
        """Return whether a node's value goes only into a log message.

        Such a value is left out, since a message may name the host, which differs from one worker to the next.
        """
        while (parent := self.scope.parents.get(node)) and not isinstance(parent, ast.stmt):
            is_argument = isinstance(parent, ast.Call) and node is not parent.func
            if isinstance(parent, ast.NamedExpr) or (is_argument and not self._only_passes_on(parent)):
                return False
            node = parent
        return isinstance(parent, ast.Expr) and isinstance(node, ast.Call) and self._logs(node)

    def _only_passes_on(self, call: ast.AST) -> bool:
        return isinstance(call, ast.Call) and (self._logs(call) or self.scope.value(call.func) is str)

    def _logs(self, call: ast.Call) -> bool:
        match call.func:
            case ast.Attribute(value=holder, attr=name) if name in _LOGS:
                found = self.scope.value(holder)
                if found is UNKNOWN or isinstance(found, NotImported):
                    return bool(_LOGGER.fullmatch(ast.unparse(holder)))
                module = found.__name__ if isinstance(found, ModuleType) else type(found).__module__
                return objects.is_module_without_effect(module)
        streams = [self.scope.value(given.value) for given in call.keywords if given.arg == "file"]
        return self.scope.value(call.func) is print and all(stream is sys.stderr for stream in streams)

    def _report_unseen(self, node: ast.AST) -> None:
        """Report a read that cannot be inspected. Only names are shown: an argument may hold a password."""
        shown = node.func if isinstance(node, ast.Call) else node
        name = ast.unparse(shown)
        name = name if re.fullmatch(r"[\w.]+", name) else getattr(shown, "attr", "a call")
        self.unseen.append(f"what {self.where} reads through {name}, in line {getattr(node, 'lineno', '?')}")


def _first_argument(call: ast.Call) -> ast.AST | None:
    named = [given.value for given in call.keywords if re.match("file|path|source|fname|database|key", given.arg or "")]
    return next(iter([*call.args, *named]), None)
