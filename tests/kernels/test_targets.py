"""The kernels compile for 64-bit ARM, on Linux and on macOS, and need no symbol from any library."""

import os
import struct
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from streambird.kernels.__main__ import MODULES

pytestmark = pytest.mark.slow


def name_at(data, at):
    return data[at : data.index(0, at)].decode()


def elf_symbols(data):
    """Yield the name of each global symbol of an aarch64 ELF object, and whether the object defines it."""
    assert (data[:6], struct.unpack_from("<H", data, 18)) == (b"\x7fELF\x02\x01", (183,))  # EM_AARCH64
    first, step, count = struct.unpack_from("<Q10xHH", data, 40)
    sections = [struct.unpack_from("<4xI16xQQI", data, first + n * step) for n in range(count)]
    ((_, start, size, strings),) = (section for section in sections if section[0] == 2)  # SHT_SYMTAB
    for name, info, section in struct.iter_unpack("<IBxH16x", data[start : start + size]):
        if info >> 4:  # The binding is not STB_LOCAL.
            yield name_at(data, sections[strings][1] + name), section != 0


def mach_o_symbols(data):
    """Yield the name of each external symbol of an arm64 Mach-O object, and whether the object defines it."""
    assert struct.unpack_from("<II", data) == (0xFEEDFACF, 0x0100000C)  # CPU_TYPE_ARM64
    at = 32
    while (command := struct.unpack_from("<II", data, at))[0] != 2:  # LC_SYMTAB
        at += command[1]
    start, count, strings = struct.unpack_from("<III", data, at + 8)
    for name, kind in struct.iter_unpack("<IB11x", data[start : start + 16 * count]):
        if kind & 1:  # N_EXT
            yield name_at(data, strings + name).removeprefix("_"), kind & 0x0E != 0


READERS = {"aarch64-unknown-linux-gnu": elf_symbols, "arm64-apple-darwin23.0.0": mach_o_symbols}


def test_each_object_defines_its_kernels_and_leaves_no_symbol_unresolved(tmp_path):
    command = [sys.executable, "-m", "tests.kernels.cross_compile", tmp_path, *READERS]
    subprocess.run(command, env=os.environ | {"NUMBA_OPT": "0"}, cwd=Path(__file__).parents[2], check=True, timeout=280)
    for module in MODULES:
        members = vars(import_module(f"streambird.kernels.{module}"))
        kernels = {name: True for name, member in members.items() if hasattr(member, "__wrapped__")}
        assert kernels
        for triple, symbols in READERS.items():
            assert dict(symbols((tmp_path / f"{module}-{triple}.o").read_bytes())) == kernels, (module, triple)
