"""From a GPU plan to TVM schedules, and from those to CUDA or OpenCL source."""

import re
from collections.abc import Sequence
from importlib import import_module
from math import prod

import numpy as np
import tvm
from tvm import s_tir, tirx

from tunerlab.compiler import lowering, ptx
from tunerlab.compiler.activations import Functions
from tunerlab.compiler.indexing import INDEX, Scope, integer
from tunerlab.compiler.statements import sequence
from tunerlab.core.sizes import Index, Range
from tunerlab.plans import plan as p
from tunerlab.runtime import tvm_kernel
from tunerlab.runtime.tvm_target import tvm_target
from tunerlab.targets.gpus import GpuTarget

_THREAD_AXES = {"parallel": "blockIdx.x", "thread": "threadIdx.x"}  # by the kind of loop
_MEMORY_SCOPES = {"block": "shared", "register": "local"}  # TVM's names for a plan's scopes
KERNEL = "main_kernel"

_LAUNCH_MEMORY = "extern __shared__ __align__(1024) char launch_memory[];"


def launch(stage: p.Nest) -> tuple[Index, int]:
    """Return a stage's number of blocks, and the number of threads in each."""
    blocks, threads = (
        prod(loop.extent for loop in stage.loops if loop.kind == kind) for kind in _THREAD_AXES
    )
    return blocks, int(threads)


def dynamic_shared_bytes(plan: p.Plan, stage: p.Nest) -> int:
    """Return the shared memory that a stage asks for at its launch. Only a pipeline does."""
    statements = (statement for _, statement in p.statements(stage))
    if not any(isinstance(s, p.Intrinsic) and s.name == "copy" for s in statements):
        return 0
    elements = sum(prod(buffer.shape) for buffer in p.buffers((stage,), "block"))
    return int(elements) * np.dtype(plan.dtypes.storage).itemsize


class _GpuWriter(lowering.TensorIRWriter):
    """Writes one stage as a GPU kernel."""

    def _dtype_of(self, buffer: p.Buffer) -> str:
        """On-chip memory is scarce, so a buffer there has the storage dtype unless it names one."""
        if buffer.scope in _MEMORY_SCOPES:
            return buffer.dtype or self._plan.dtypes.storage
        return super()._dtype_of(buffer)

    def _declare(self, buffer: p.Buffer, length: tirx.Expr) -> tirx.Buffer:
        scope = _MEMORY_SCOPES.get(buffer.scope, "global")
        options = {"scope": scope, "data_alignment": 16, "layout": None}
        return tirx.decl_buffer((length,), self._dtype_of(buffer), buffer.name, **options)

    def _new_functions(self) -> Functions:
        return Functions(self._plan.dtypes.arithmetic)

    def _stage(self, stage: p.Nest) -> tirx.Stmt:
        """Write one loop over the blocks and one over their threads, for the schedule to bind."""
        fused = [p.Loop(*pair) for pair in zip(_THREAD_AXES, launch(stage), strict=True)]
        outer = self._root.nested()
        outer.values |= {loop: tirx.Var(loop.name, INDEX) for loop in fused}
        scope = outer.nested()
        on_chip = p.buffers((stage,), *_MEMORY_SCOPES)
        body = [tirx.AllocBuffer(self._buffer(buffer)) for buffer in on_chip]
        for kind, index in zip(_THREAD_AXES, fused, strict=True):
            body += self._unfuse(index, [loop for loop in stage.loops if loop.kind == kind], scope)
        body.append(self._nest(p.Nest(stage.name, (), stage.body), scope))
        statement = scope.block("kernel", sequence(body))
        for loop in reversed(fused):
            statement = lowering.serial_loop(outer[loop], self._root.index(loop.extent), statement)
        return statement

    def _loops(
        self,
        loops: tuple[p.Loop, ...],
        scope: Scope,
        body: lowering.BodyWriter,
        prefetches: Sequence[p.Access] = (),
    ) -> tirx.Stmt:
        """Make each nest a block, by which the schedule finds its loops."""

        def block(outer: Scope, kept: list[p.Loop]) -> tirx.Stmt:
            inner = outer.nested()
            return inner.block(self._new_block("nest", kept), body(inner, []))

        return super()._loops(loops, scope, block)

    def _nest(self, nest: p.Nest, outer: Scope) -> tirx.Stmt:
        """A lone loop named `inside` is a bounds check: its body runs if its limit is positive."""
        if [loop.name for loop in nest.loops] != ["inside"]:
            return super()._nest(nest, outer)
        body = super()._nest(p.Nest(nest.name, (), nest.body), outer)
        return tirx.IfThenElse(integer(outer.index(nest.loops[0].limit)) > 0, body, None)

    def _statement(
        self, node: p.Statement, name: str, outer: Scope, loops: list[p.Loop]
    ) -> tirx.Stmt:
        if not isinstance(node, p.Intrinsic):
            return super()._statement(node, name, outer, loops)
        scope = outer.nested()
        if node.name == "barrier":
            call = tirx.call_intrin("int32", "tirx.tvm_storage_sync", "shared")
        else:
            arguments = [tirx.address_of(scope.load(access)) for access in node.arguments]
            if node.guard is not None:
                arguments.append(integer(scope.index(node.guard)))
            constants = ", ".join(str(int(constant)) for constant in node.constants)
            name = f"{node.name}<{constants}>" if constants else node.name
            call = tirx.call_extern("void", f"tunerlab_{name}", *arguments)
        return scope.block(self._new_block(node.name, loops), tirx.Evaluate(call))


def schedule(plan: p.Plan, stage: p.Nest) -> s_tir.Schedule:
    """Schedule one stage. The function takes `stage_arguments` and a size for each range."""
    sch = _GpuWriter(plan).schedule((stage,), p.stage_arguments(stage))
    loops = sch.get_loops(sch.get_sblock("kernel"))
    for loop, axis in zip(loops, _THREAD_AXES.values(), strict=True):
        sch.bind(loop, axis)
    return sch


def source(plan: p.Plan, stage: p.Nest, gpu: GpuTarget) -> tuple[str, list[p.Buffer | Range]]:
    """Return the source of a stage's `main_kernel`, and the buffers and ranges that it takes."""
    scheduled, buffers = schedule(plan, stage).mod, p.stage_arguments(stage)
    names = [f"{buffer.name}_ptr" for buffer in buffers]
    names += [size.name for size in scheduled["main"].params][len(buffers) :]
    arguments: list[p.Buffer | Range] = [*buffers, *plan.ranges]

    module = _lower(scheduled, tvm_target(gpu))
    text = generated(module, gpu)
    if dynamic_shared_bytes(plan, stage):
        text = _with_dynamic_shared(text)
    # TVM drops the parameters that the kernel does not use, and sorts the others.
    return text, [arguments[names.index(parameter.name)] for parameter in module[KERNEL].params]


def generated(module: tvm.IRModule, gpu: GpuTarget) -> str:
    """Return the source of a lowered module that holds only `KERNEL`."""
    import_module("tvm.backend.cuda.codegen")  # a worker starts without TVM's device backends
    build = tvm.get_global_func(f"target.build.{gpu.api}")
    # Without this setting, TVM would also compile the source on a machine that has a GPU.
    with tvm_kernel.environment({"TVM_COMPILE_FORCE_FALLBACK": "1"}):
        text = str(build(module, tvm_target(gpu)).inspect_source())
    return _standalone_cuda(text) if gpu.api == "cuda" else text


def _lower(module: tvm.IRModule, target: tvm.target.Target) -> tvm.IRModule:
    """Return a module that holds only the device's kernel."""
    passes = [
        tirx.transform.BindTarget(target),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.ForceNarrowIndexToInt32(),
        tirx.transform.VectorizeLoop(True),
        tirx.transform.UnrollLoop(),
        tirx.transform.SplitHostDevice(),
        tirx.transform.Filter(lambda function: function.attrs["global_symbol"] == KERNEL),
        tirx.transform.LowerIntrin(),
    ]
    return tvm.ir.transform.Sequential(passes)(module)


def _standalone_cuda(text: str) -> str:
    """Replace TVM's preamble, which needs CUDA's headers and compiles slower than the kernel."""
    start = re.search(r'^(extern "C"|.*__device__.* tvm_builtin_)', text, re.MULTILINE)
    assert start is not None
    kernel = text[start.start() :]  # with the helpers that TVM wrote for it
    # Unless the launch bounds say that one block a core will do, ptxas spills to fit a second.
    return ptx.preamble(kernel) + kernel.replace(f") {KERNEL}", f", 1) {KERNEL}")


def _with_dynamic_shared(text: str) -> str:
    """Lay the shared arrays end to end in the memory of the launch, which may be far larger.

    TVM's own pass for this would not align them as the warpgroups' instruction needs.
    """
    offset = 0
    for found in re.finditer(r"__shared__ alignas\(16\) (\w+) (\w+)\[(\d+)\];", text):
        element, name, length = found.groups()
        pointer = f"{element}* {name} = ({element}*)launch_memory + {offset};"
        if not offset:
            pointer = f"{_LAUNCH_MEMORY}\n  {pointer}"
        text, offset = text.replace(found[0], pointer), offset + int(length)
    return text
