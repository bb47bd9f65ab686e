"""`python -m tests.kernels.cross_compile FOLDER TRIPLE...` writes each module's object file for each target.

It is a program of its own because Numba reads its settings when it is imported, as it does in `native._compile`.
"""

import sys
from pathlib import Path

from llvmlite import binding as llvm

if __name__ == "__main__":
    from streambird.kernels import compiler
    from streambird.kernels.__main__ import MODULES

    folder, *triples = sys.argv[1:]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for module in MODULES:
        intermediate = compiler.llvm_ir(f"streambird.kernels.{module}")
        for triple in triples:
            machine = llvm.Target.from_triple(triple).create_target_machine(opt=3, jit=True)
            Path(folder, f"{module}-{triple}.o").write_bytes(compiler.machine_code(intermediate, machine))
