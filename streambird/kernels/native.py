"""The `@kernel` decorator has Numba compile a function once on each machine.

Numba takes a second and 120 MB to start, even with a cache of its own. So it runs in another process, and only the
machine code is kept and loaded.

A kernel takes integers and arrays, returns an integer, and releases the GIL. It allocates nothing and cannot raise.
Nothing checks its indexes, so the tests also run each one as Python, where a wrong index does raise.
"""

import ctypes
import functools
import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib.resources import files
from typing import Any, ParamSpec

import numpy as np
import xxhash
from numpy.typing import NDArray

from streambird.errors import StreambirdError
from streambird.kernels.cache import cached

log = logging.getLogger(__name__)

P = ParamSpec("P")
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

ELEMENTS = {Bytes: "uint8", Ints: "int64"}
_loading = threading.Lock()


def kernel(function: Callable[P, int]) -> Callable[P, int]:
    """Make a function run as machine code, which is loaded at its first call.

    The function may use constants, and may call plain functions that keep to the rules for kernels.
    """

    @functools.cache
    def compiled() -> Any:
        hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
        types = [ctypes.c_int64 if h is int else np.ctypeslib.ndpointer(ELEMENTS[h], flags="C") for h in hints]
        with _loading:
            address = engine(function.__module__).get_function_address(function.__name__)
        return ctypes.CFUNCTYPE(ctypes.c_int64, *types)(address)

    @functools.wraps(function)
    def call(*arguments: P.args, **named: P.kwargs) -> int:
        return int(compiled()(*arguments, **named))

    return call


def target() -> Any:
    """Return an LLVM target for any processor of this family, so that compiled code runs wherever its image does."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=3, jit=True)


@functools.cache
def engine(module: str) -> Any:
    """Load the machine code of a module's kernels, and return the LLVM engine that holds it."""
    from llvmlite import __version__
    from llvmlite import binding as llvm

    machine = target()
    sources = sorted((file.name, file.read_bytes()) for file in files(__package__).iterdir() if file.is_file())
    build = xxhash.xxh3_64_hexdigest(repr((sources, machine.triple, __version__)).encode())
    loaded = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    loaded.add_object_file(llvm.ObjectFileRef.from_data(cached(module, build, _compile)))
    loaded.finalize_object()
    return loaded


def _compile(module: str) -> bytes:
    """Compile a module's kernels in another process, and return the object file."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    log.info("compiling %s; this takes some seconds, once on each machine", module)
    done = subprocess.run(
        [sys.executable, "-P", "-m", "streambird.kernels.compiler", module],
        env=environment | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "NUMBA_OPT": "0"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode:
        raise StreambirdError(f"Numba cannot compile {module}: {done.stderr.decode(errors='replace')[-1000:]}")
    return done.stdout
