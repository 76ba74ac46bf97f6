"""Build a plan for another device: source for a GPU, or a shared library for a CPU."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any, Protocol

import tvm
import tvm_ffi
from tvm import tirx

from tunerlab.compiler import codegen, gpu, gpu_functions, lowering
from tunerlab.core.program import Launch, Program
from tunerlab.core.sizes import Range
from tunerlab.plans.plan import Buffer, Plan, buffers, stage_arguments
from tunerlab.runtime.tvm_target import tvm_target
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.scheduled import ScheduledSpace
from tunerlab.spaces.space import Config, Space
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

_SIGNATURE = "int __tvm_ffi_{}(void* self, Value* args, int count, Value* result)"
# `agrees(result, expected, length, allowed)` checks an output on the device. A tensor arrives as a
# bare DLTensor (kind 7), or as an object, whose DLTensor follows a header of 24 bytes.
_AGREES = """
typedef struct { long long kind; union { long long whole; double real; char* at; }; } Value;
static Number* data(Value tensor) { return *(Number**)(tensor.at + (tensor.kind == 7 ? 0 : 24)); }
int __tvm_ffi_agrees(void* self, Value* args, int count, Value* result) {
  Number *a = data(args[0]), *b = data(args[1]), allowed = args[3].real;
  long long right = 0;
  for (long long i = 0; i < args[2].whole; i++)
    right += (a[i] - b[i] <= allowed) & (b[i] - a[i] <= allowed);
  *result = (Value){1, {right == args[2].whole}};
  return 0;
}
"""


def linker(cpu: CpuTarget) -> list[str]:
    """Return the command of the C compiler for a CPU."""
    machine = cpu.triple.split("-")[0]
    is_native = (platform.system(), platform.machine()) == ("Linux", machine)
    default = "cc" if is_native else f"{machine}-linux-gnu-gcc"
    command = shlex.split(os.environ.get("TUNERLAB_CC", default))
    if not shutil.which(command[0]):
        raise OSError(
            f"code for {cpu.name} is linked by {command[0]}, which is not installed. Install it, "
            "or name another C compiler for that machine in TUNERLAB_CC"
        )
    return command


def run_cc(cpu: CpuTarget, files: Mapping[str, bytes], *options: str) -> bytes:
    """Run the C compiler for a CPU on some files, and return the file that it writes."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        command = [*linker(cpu), "-fPIC", "-o", "output", *files, *options]
        process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if process.returncode:
            raise RuntimeError(f"{command[0]} failed: {process.stderr.strip()[-400:]}")
        return Path(folder, "output").read_bytes()


@dataclass(frozen=True)
class _Stage:
    """A cache key that compares TensorIR, as most candidates share all their stages but one."""

    name: str
    digest: int
    function: tirx.PrimFunc = field(compare=False)


@lru_cache(64)
def _stage_object(stage: _Stage, cpu: CpuTarget) -> bytes:
    module = tvm.IRModule({stage.name: stage.function.with_attr("global_symbol", stage.name)})
    return object_code(codegen.build_planned(module, cpu))


def object_code(module: tvm.runtime.Module) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "code.o")
        module.write_to_file(str(path))
        return path.read_bytes()


@lru_cache(64)
def _main_object(stages: tuple[tuple[int, ...], ...], dtype: str, cpu: CpuTarget) -> bytes:
    """Return the object file whose `main` calls each stage on the arguments at its positions."""
    lines = [f"typedef {'double' if dtype == 'float64' else 'float'} Number;", _AGREES]
    calls = []
    for i, positions in enumerate(stages):
        lines.append(_SIGNATURE.format(f"stage{i}") + ";")
        values = ", ".join(f"args[{position}]" for position in positions)
        calls.append(f"__tvm_ffi_stage{i}(self, (Value[]){{{values}}}, {len(positions)}, result)")
    lines.append(f"{_SIGNATURE.format('main')} {{ return -({' || '.join(calls)}); }}")
    return run_cc(cpu, {"main.c": "\n".join(lines).encode()}, "-c", "-O1")


def _cpu_launch(plan: Plan, cpu: CpuTarget, arguments: list[Buffer | Range]) -> Launch:
    objects, positions = {}, []
    for i, nest in enumerate(plan.stages):
        used = stage_arguments(nest)
        function = lowering.schedule(plan, (nest,), used).mod["main"]
        stage = _Stage(f"stage{i}", tvm_ffi.structural_hash(function), function)
        objects[f"{i}.o"] = _stage_object(stage, cpu)
        taken: list[Buffer | Range] = [*used, *plan.ranges]
        positions.append(tuple(map(arguments.index, taken)))
    files = {"main.o": _main_object(tuple(positions), plan.dtypes.storage, cpu)} | objects
    library = run_cc(cpu, files, "-shared", "-s", "-nostdlib")
    return Launch(library, list(range(len(arguments))))


def _gpu_launches(plan: Plan, target: GpuTarget, arguments: list[Buffer | Range]) -> list[Launch]:
    launches = []
    for stage in plan.stages:
        text, used = gpu.source(plan, stage, target)
        sizes = *gpu.launch(stage), gpu.dynamic_shared_bytes(plan, stage)
        launches.append(Launch(text, list(map(arguments.index, used)), *sizes))
    return launches


def _of_schedule(space: ScheduledSpace, config: Config) -> Program:
    updated = [i for i, parameter in enumerate(space.operator.parameters) if parameter.is_output]
    if isinstance(space.target, GpuTarget):
        launches = gpu_functions.program(space.schedule(config).mod, space.target)
        return replace(launches, updated=updated)
    module = tirx.build(space.schedule(config).mod, tvm_target(space.target))
    library = run_cc(space.target, {"main.o": object_code(module)}, "-shared", "-s", "-lm")
    return Program([Launch(library, range(len(space.operator.parameters)))], [], updated)


def program(space: Space, config: Config) -> Program:
    """Build a config for the space's target, in a form that needs no TVM there."""
    if isinstance(space, ScheduledSpace):
        return _of_schedule(space, config)
    assert isinstance(space, PlannedSpace)
    plan, target = space.plan(config), space.target
    scratch = buffers(plan.stages, "shared")
    arguments: list[Buffer | Range] = [*plan.arguments(), *scratch, *plan.ranges]
    if isinstance(target, GpuTarget):
        launches = _gpu_launches(plan, target, arguments)
    else:
        launches = [_cpu_launch(plan, target, arguments)]
    return Program(launches, [(prod(buffer.shape), plan.dtype_of(buffer)) for buffer in scratch])


class _Compiler(Protocol):
    def compile(self, code: Any, /) -> Any:
        """Turn a launch's code into what the device loads."""


class Builder:
    """Builds one task's programs in a worker, as far as that is possible without the device."""

    unscheduled_s = None  # a plan has no unscheduled function to time

    def __init__(self, space: Space, device: _Compiler) -> None:
        self._space, self._compile = space, lru_cache(16)(device.compile)

    def build(self, config: Config) -> Program:
        return program(self._space, config).map(self._compile)

    def release_caches(self) -> None:
        """Free the cache while the worker serves another task."""
        self._compile.cache_clear()
