"""Build the kernels that configs stand for, to run in this process."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import numpy as np
import tvm
import tvm_ffi
from cachetools import LRUCache
from tvm import s_tir, tirx

from tunerlab.compiler import codegen, cross, gpu, lowering
from tunerlab.core.arrays import aligned
from tunerlab.core.sizes import Sizes, shape_at
from tunerlab.operators.base import Operator
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.defined import plain_source
from tunerlab.plans.plan import Buffer, Nest, Plan, buffers, stage_arguments
from tunerlab.runtime.tvm_kernel import Kernel, share
from tunerlab.runtime.tvm_target import tvm_target
from tunerlab.spaces.fixed.peak import peak_plan
from tunerlab.spaces.functions import describing
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.scheduled import ScheduledSpace
from tunerlab.spaces.space import Config, Space
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

Call = Callable[[], None]
_CACHED_STAGES = 64


def _schedule(plan: Plan) -> s_tir.Schedule:
    return lowering.schedule(plan, plan.stages, plan.arguments())


def _as_scheduled(space: Space) -> ScheduledSpace:
    if not isinstance(space, ScheduledSpace):
        raise TypeError(
            f"cannot build the configs of a {type(space).__name__}; "
            "expected a PlannedSpace or a ScheduledSpace"
        )
    return space


def planned(plan: Plan, cpu: CpuTarget) -> tvm.runtime.Module:
    """Compile a plan. Its function takes `plan.arguments()`, and a size for each range."""
    return codegen.build_planned(_schedule(plan).mod, cpu)


def checked_kernel(module: tvm.IRModule, cpu: CpuTarget) -> Kernel:
    """Compile any scheduled module with TVM's usual passes, so that calls check their arguments."""
    return Kernel(tirx.build(module, tvm_target(cpu)), cpu.threads)


def peak(cpu: CpuTarget, dtype: str) -> tuple[Call, float]:
    """Return a call that runs at the CPU's peak, and its floating-point operations."""
    plan, flops = peak_plan(cpu, dtype)
    tensors = [share(aligned(np.ones(buffer.shape, dtype))) for buffer in plan.arguments()]
    return partial(Kernel(planned(plan, cpu), cpu.threads), *tensors), flops


def plain_kernel(operator: Operator, cpu: CpuTarget) -> Kernel:
    """Compile, as it is, the `PrimFunc` that is an operator's reference."""
    if (source := plain_source(operator)) is None:
        raise ValueError(f"{operator.name} has no reference to check its kernels by")
    return checked_kernel(describing.as_module(tvm.ir.load_json(source)), cpu)


def build(space: Space, config: Config) -> tuple[tvm.runtime.Module, Plan | None]:
    """Compile a config for a CPU. Return its module, and its plan if it has one."""
    if isinstance(space, PlannedSpace):
        plan = space.plan(config)
        return planned(plan, space.cpu), plan
    module = _as_scheduled(space).schedule(config).mod
    if isinstance(space.operator, Builtin):  # its kernel runs on the caller's tensors, uncopied
        module = module.clone()
        module["main"] = _unaligned(module["main"])
    return tirx.build(module, tvm_target(space.cpu)), None


def _unaligned(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Let a function's tensors start at any element. TVM otherwise assumes a cache line."""
    parameters = {}
    for buffer in function.params:
        dtype = str(buffer.dtype)
        parameters[buffer] = tirx.decl_buffer(
            buffer.shape, dtype, buffer.name, data_alignment=np.dtype(dtype).itemsize, layout=None
        )
    body = tvm_ffi.structural_map(function.body, (tirx.Var, lambda var: parameters.get(var, var)))
    return tirx.PrimFunc(list(parameters.values()), body, function.ret_type, function.attrs)


def schedule(space: Space, config: Config) -> s_tir.Schedule:
    """Return a config's schedule. A GPU's plan of two kernels has a function for each."""
    if not isinstance(space, PlannedSpace):
        return _as_scheduled(space).schedule(config)
    plan = space.plan(config)
    if not isinstance(space.target, GpuTarget):
        return _schedule(plan)
    first, *others = (gpu.schedule(plan, stage) for stage in plan.stages)
    if not others:
        return first
    named = zip((stage.name for stage in plan.stages), (first, *others), strict=True)
    functions = {name: sch.mod["main"].with_attr("global_symbol", name) for name, sch in named}
    return s_tir.Schedule(tvm.IRModule(functions), enable_check=False)


def listing(space: Space, config: Config, assembly: bool) -> str:
    """Return a config's scheduled TensorIR, or its assembly without the assembler's directives.

    For a GPU, `assembly` gives the CUDA or OpenCL source.
    """
    if not assembly:
        return "\n".join(f.script() for f in schedule(space, config).mod.functions.values())
    if isinstance(space.target, GpuTarget):
        return "\n".join(launch.code for launch in cross.program(space, config).launches)
    lines = build(space, config)[0].inspect_source("asm").splitlines()
    return "\n".join(line for line in lines if not line.startswith(("\t.", ".Ltmp")))


def fingerprint(space: PlannedSpace, config: Config) -> str:
    """Return a digest of a config's scheduled program, which changes when its template does."""
    plan = space.plan(config)
    if isinstance(space.target, GpuTarget):
        functions = [gpu.schedule(plan, stage).mod["main"] for stage in plan.stages]
    else:
        functions = [_schedule(plan).mod["main"]]
    return "-".join(f"{tvm_ffi.structural_hash(function):x}" for function in functions)


class StagedBuilder:
    """Builds plans a stage at a time, since most candidates share all their stages but one."""

    def __init__(self, cpu: CpuTarget) -> None:
        self._cpu = cpu
        self._kernels: LRUCache[int, Kernel] = LRUCache(_CACHED_STAGES)
        self._scratch: dict[tuple[str, str], np.ndarray] = {}  # by a buffer's name and dtype

    def build(self, plan: Plan) -> Callable[[Sequence[object], Sizes], Call]:
        """Compile a plan, and return a function that binds it into a call.

        That function takes a tensor for each of `plan.arguments()`, and the sizes of the ranges.
        """
        stages = [self._build_stage(plan, stage) for stage in plan.stages]
        arguments, shared = plan.arguments(), buffers(plan.stages, "shared")

        def bind(tensors: Sequence[object], sizes: Sizes) -> Call:
            values = dict(zip(arguments, tensors, strict=True))
            for buffer in shared:
                values[buffer] = self._scratch_for(buffer, plan.dtype_of(buffer), sizes)
            calls = [
                partial(kernel, *map(values.get, used), *sizes.values()) for kernel, used in stages
            ]

            def call() -> None:
                for stage in calls:
                    stage()

            return call

        return bind

    def _build_stage(self, plan: Plan, stage: Nest) -> tuple[Kernel, list[Buffer]]:
        """Return a stage's kernel, and the buffers that it takes."""
        used = stage_arguments(stage)
        module = lowering.schedule(plan, (stage,), used).mod
        key = tvm_ffi.structural_hash(module)
        if key not in self._kernels:
            self._kernels[key] = Kernel(codegen.build_planned(module, self._cpu), self._cpu.threads)
        return self._kernels[key], used

    def _scratch_for(self, buffer: Buffer, dtype: str, sizes: Sizes) -> object:
        """Return memory for a buffer between stages, which all candidates reuse."""
        key, length = (buffer.name, dtype), prod(shape_at(buffer.shape, sizes))
        if len(self._scratch.get(key, ())) < length:
            self._scratch[key] = aligned(np.full(length, np.nan, dtype))
        return share(self._scratch[key][:length])

    def clear_cache(self) -> None:
        """Empty the cache of compiled stages. Calls that have been built keep theirs."""
        self._kernels.clear()

    def fill_nan(self) -> None:
        """Fill the buffers between stages with NaN, so that no kernel passes on leftover values."""
        for scratch in self._scratch.values():
            scratch.fill(np.nan)
