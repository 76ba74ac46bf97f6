"""`export_library`: a tuned layer or `PrimFunc` as a library that needs only TVM's runtime."""

import mmap
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import psutil

from tunerlab.compiler import cross
from tunerlab.compiler.library import link
from tunerlab.compiler.library_steps import Call, Dispatch, Fallback, Library, Pad, Step, View
from tunerlab.core.arrays import ALIGNMENT
from tunerlab.core.files import replacing
from tunerlab.core.user_warnings import warn
from tunerlab.deploy.direct_kernel import direct_kernel
from tunerlab.operators.base import Shape
from tunerlab.pytorch.isolation import isolated
from tunerlab.runtime.archive import NOISE_SUFFIX, require_no_real_weights
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.layer_executable import LayerExecutable
from tunerlab.runtime.layer_weights import Weights
from tunerlab.runtime.operator_executable import OperatorExecutable
from tunerlab.targets.cpus import INSTRUCTION_SETS, CpuTarget, triple

# It ends the report of a library with real weights, where a later export can find it.
WEIGHTS_SUFFIX = "; TunerLab exported it with the layer's weights"


def export_layer(
    executable: LayerExecutable, weights: Weights, path: str | os.PathLike[str]
) -> None:
    """Write a library whose `main` takes the layer's inputs and then its output."""
    file, (kernels, cpu), report = library_path(path), _for_cpu(executable), executable.report
    if report.endswith(NOISE_SUFFIX):
        _require_no_real_weights(file)
    elif weights:
        report += WEIGHTS_SUFFIX
    layer, operator = executable.layer, executable.operator
    shapes = zip(operator.parameters, (*layer.input_shapes, layer.output_shape), strict=True)
    parameters = [parameter._replace(shape=shape) for parameter, shape in shapes]
    tensors = [View(i, parameter.shape) for i, parameter in enumerate(operator.parameters)]
    scratch: list[tuple[Shape, str]] = []
    steps: list[Step] = []

    def allocate(shape: Shape) -> View:
        scratch.append((shape, operator.dtype))
        return View(len(parameters) + len(scratch) - 1, shape)

    if layer.border:
        tensors[0] = allocate(tensors[0].shape)
        steps.append(Pad(View(0, layer.input_shapes[0]), tensors[0].buffer, *layer.border))
    steps.append(dispatch(kernels, tensors, cpu, weights, allocate))
    alignment = np.dtype(operator.dtype).itemsize
    write(Library(parameters, scratch, steps, alignment, report), cpu, file)


def dispatch(
    kernels: KernelSet,
    tensors: Sequence[View | np.ndarray],
    cpu: CpuTarget,
    weights: Weights,
    allocate: Callable[[Shape], View],
) -> Dispatch:
    """Return the step that runs a shape's kernel, and a direct one where a guard refuses it."""
    operator = kernels.operator
    by_code: list[list[Step]] = [
        [Call(code.source, [*tensors, *constants, *operator.ranges])]
        for code, constants in zip(kernels.codes, kernels.constants, strict=True)
    ]
    if guard := kernels.guard:
        with isolated():
            code, constants = direct_kernel(kernels, cpu, weights)
        direct = Call(code.source, [*tensors, *constants, *operator.ranges])
        x, y, verdict = tensors[0], tensors[-1], allocate((guard.verdict_length,))
        for calls, gains in zip(by_code, guard.gains, strict=True):
            if gains is not None:
                check = Call(guard.code.source, [x, y, gains, verdict, *operator.ranges])
                calls += [check, Fallback(verdict.buffer, [direct])]
    runs = groupby(kernels.choices, key=lambda choice: choice[1])
    cases = [(max(limit for limit, _ in run), by_code[position]) for position, run in runs]
    return Dispatch(operator.work, cases)


def export_primfunc(executable: OperatorExecutable, path: str | os.PathLike[str]) -> None:
    """Write a library whose `main` takes the function's own arguments."""
    file, (kernels, cpu) = library_path(path), _for_cpu(executable)
    parameters = kernels.operator.parameters
    call = Call(kernels.codes[0].source, [View(i, p.shape) for i, p in enumerate(parameters)])
    write(Library(parameters, [], [call], ALIGNMENT, executable.report), cpu, file)


def library_path(path: str | os.PathLike[str]) -> Path:
    if (file := Path(path).expanduser()).suffix != ".so":
        raise ValueError(f"path={str(path)!r}: expected a name that ends in .so, as TVM needs that")
    if file.is_dir():
        raise IsADirectoryError(f"{file} is a folder; give the name of the library's file")
    return file


def _for_cpu(executable: OperatorExecutable) -> tuple[KernelSet, CpuTarget]:
    """Return the kernels and the CPU that they are for. Raise if they cannot be linked."""
    name, kernels = executable.name, executable.kernels
    if kernels is None:
        raise ValueError(
            f"{name} {executable.report}. So there is no kernel to export; "
            "compile(fallback=False) keeps the best one"
        )
    return kernels, linkable_cpu(name, kernels, executable.target)


def linkable_cpu(name: str, kernels: KernelSet, cpu: object) -> CpuTarget:
    """Return the CPU that kernels are for, where `cpu` may not say. Raise if none can link them."""
    code = kernels.codes[0]
    if code.isa not in INSTRUCTION_SETS:
        raise ValueError(
            f"{name} has a {code.isa} kernel, and only a CPU's can be exported as a library; "
            "save() it for tl.load, or tune it on a CPU"
        )
    if not re.search(r'^target triple = ".*-linux', code.source, re.MULTILINE):
        raise ValueError(
            f"{name} was compiled for {sys.platform}, and libraries are exported only for Linux; "
            "save() it for tl.load, or tune it on a Linux machine"
        )
    if not isinstance(cpu, CpuTarget):
        cpu = CpuTarget("this CPU", code.isa, code.threads)
    cpu = replace(cpu, triple=cpu.triple or triple(cpu.isa))
    cross.linker(cpu)  # which raises if there is none
    return cpu


def _require_no_real_weights(path: Path) -> None:
    """Raise if `path` is a library or a saved function whose weights noise must not overwrite."""
    require_no_real_weights(path)
    has_weights = False
    with (
        suppress(OSError, ValueError),  # there is no such file, or it is empty
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        has_weights = contents.find(WEIGHTS_SUFFIX.encode()) >= 0
    if has_weights:
        raise FileExistsError(
            f"{path} holds real weights, and these are seeded noise; give the weights "
            "(compile(weight=...)), or export to another file"
        )


def write(library: Library, cpu: CpuTarget, path: Path) -> None:
    contents, is_loaded = link(library, cpu), _is_loaded(path)
    with replacing(path) as partial:
        partial.write_bytes(contents)
    if is_loaded:
        warn(
            f"this process has loaded an earlier {path}, which load_module would return again; "
            "load the new one in another process, or export it under another name"
        )


def _is_loaded(path: Path) -> bool:
    if sys.platform != "linux":
        return False
    return str(path.resolve()) in (region.path for region in psutil.Process().memory_maps())
