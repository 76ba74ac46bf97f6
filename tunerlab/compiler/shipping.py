"""Build a plan for another device: source for a GPU, or a shared library for a CPU."""

import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi

from tunerlab.compiler import codegen, gpu, lowering
from tunerlab.gpu import Gpu
from tunerlab.hardware import Hardware
from tunerlab.program import Launch, Program
from tunerlab.spaces.plan import Plan, buffers
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.space import Config

_SIGNATURE = "int __tvm_ffi_{}(void* self, Value* given, int count, Value* result)"


def linker(cpu: Hardware) -> list[str]:
    """The C compiler's command for that CPU."""
    machine = cpu.triple.split("-")[0]
    is_native = (platform.system(), platform.machine()) == ("Linux", machine)
    usual = "cc" if is_native else f"{machine}-linux-gnu-gcc"
    command = shlex.split(os.environ.get("TUNERLAB_CC", usual))
    if not shutil.which(command[0]):
        raise OSError(
            f"code for {cpu.name} is linked by {command[0]}, which is not installed. Install it, "
            "or name another C compiler for that machine in TUNERLAB_CC"
        )
    return command


def linked(cpu: Hardware, source: str, objects: Sequence[bytes], *options: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        files = {"main.c": source.encode()} | {f"{i}.o": own for i, own in enumerate(objects)}
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        command = [*linker(cpu), "-shared", "-fPIC", "-s", "-o", "main.so", *files, *options]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed: {done.stderr.strip()[-400:]}")
        return Path(folder, "main.so").read_bytes()


class _Stage:
    """Equal to any other with the same TensorIR, as most candidates share all stages but one."""

    def __init__(self, function: Any) -> None:
        self.function, self.name = function, f"stage{tvm_ffi.structural_hash(function) % 2**64:x}"

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Stage) and self.name == other.name


@lru_cache(64)
def _object(stage: _Stage, cpu: Hardware) -> bytes:
    module = tvm.IRModule({stage.name: stage.function.with_attr("global_symbol", stage.name)})
    with tempfile.TemporaryDirectory() as folder:
        codegen.build_planned(module, cpu).write_to_file(str(path := Path(folder, "stage.o")))
        return path.read_bytes()


def _library(plan: Plan, dtype: str, cpu: Hardware, given: list[Any]) -> Launch:
    """Each stage is an object of its own, and a few lines of C call them in turn."""
    stages, calls = [], []
    for nest in plan.stages:
        used = buffers((nest,), "input", "output", "constant", "shared")
        stages.append(_Stage(lowering.schedule((nest,), used, plan.ranges, dtype).mod["main"]))
        own = [f"given[{given.index(value)}]" for value in (*used, *plan.ranges)]
        calls.append(
            f"__tvm_ffi_{stages[-1].name}(self, (Value[]){{{', '.join(own)}}}, {len(own)}, result)"
        )
    lines = [
        "typedef struct { long long kind, value; } Value;",
        *(f"{_SIGNATURE.format(stage.name)};" for stage in stages),
        f"{_SIGNATURE.format('main')} {{ return -({' || '.join(calls)}); }}",
    ]
    objects = [_object(stage, cpu) for stage in dict.fromkeys(stages)]
    return Launch(linked(cpu, "\n".join(lines), objects, "-nostdlib"), list(range(len(given))))


def _kernels(plan: Plan, dtype: str, target: Gpu, given: list[Any]) -> list[Launch]:
    launches = []
    for stage in plan.stages:
        text, used = gpu.source(stage, plan, dtype, target)
        launches.append(Launch(text, [given.index(own) for own in used], *gpu.launch(stage)))
    return launches


def program(space: PlannedSpace, config: Config) -> Program:
    plan, dtype, target = space.plan(config), space.operator.dtype, space.target
    scratch = buffers(plan.stages, "shared")
    given = [*plan.inputs, plan.output, *plan.constants(), *scratch, *plan.ranges]
    if isinstance(target, Gpu):
        launches = _kernels(plan, dtype, target, given)
    else:
        launches = [_library(plan, dtype, target, given)]
    return Program(launches, [(prod(own.shape), own.dtype or dtype) for own in scratch])


class Builder:
    """Inside a worker: one task's programs, compiled as far as they can be without running."""

    unscheduled_s = None

    def __init__(self, space: PlannedSpace, device: Any) -> None:
        self._space, self._compile = space, lru_cache(16)(device.compile)

    def build(self, config: Config) -> Program:
        return program(self._space, config).map(self._compile)

    def rest(self) -> None:
        self._compile.cache_clear()
