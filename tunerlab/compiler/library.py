"""Link kernels, their constants and a `main` into one shared library for TVM's runtime."""

import re
import tempfile
from pathlib import Path

import tvm_ffi

from tunerlab.compiler.cross import run_cc
from tunerlab.compiler.entry import EntryWriter
from tunerlab.compiler.library_steps import Library
from tunerlab.core.arrays import ALIGNMENT
from tunerlab.targets.cpus import CpuTarget

# The assembler includes a constant from the file of its name, as compiling it from C takes minutes.
_CONSTANT = """
.section .rodata
.balign {alignment}
.globl {symbol}
{symbol}: .incbin "{symbol}"
"""
_NO_EXECUTABLE_STACK = '.section .note.GNU-stack, "", %progbits\n'


def link(library: Library, cpu: CpuTarget) -> bytes:
    """Return the shared library for Linux on a CPU, whose `triple` must be set."""
    entry = EntryWriter(library, cpu)
    assembly = [_CONSTANT.format(symbol=name, alignment=ALIGNMENT) for name in entry.constants]
    files = {
        "main.c": entry.source.encode(),
        "constants.s": "".join([*assembly, _NO_EXECUTABLE_STACK]).encode(),
    }
    with tempfile.TemporaryDirectory() as folder:
        for symbol, source in entry.kernels.items():
            files[f"{symbol}.o"] = _object_file(source, Path(folder, symbol))
        for symbol, array in entry.constants.items():
            array.tofile(Path(folder, symbol))
        return run_cc(cpu, files, "-shared", "-s", "-O2", "-I", folder, "-lm")


def _object_file(source: str, stem: Path) -> bytes:
    """Compile a kernel's LLVM IR for the CPU that it names, with `main` named after the file."""
    ir_path, object_path = stem.with_suffix(".ll"), stem.with_suffix(".o")
    ir_path.write_text(re.sub(r"@__tvm_ffi_main\b", f"@{stem.name}", source), encoding="utf-8")
    tvm_ffi.load_module(ir_path, keep_module_alive=False).write_to_file(str(object_path))
    return object_path.read_bytes()
