"""From any schedule that binds threads to a GPU's program, through TVM's usual passes."""

from math import prod
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from tunerlab.compiler import gpu
from tunerlab.core.program import Launch, Program
from tunerlab.runtime.tvm_target import tvm_target
from tunerlab.targets.gpus import GpuTarget

_KINDS = ("block", "thread")
_UNBOUND = (
    "on a GPU, each block must lie within loops that are bound to threads, as in "
    "sch.bind(outer, 'blockIdx.x') and sch.bind(inner, 'threadIdx.x')"
)
_DYNAMIC_SHARED = "tirx.use_dyn_shared_memory"


@tvm.instrument.pass_instrument
class _WithoutPackedApi:
    """Leaves the host's function as a plain list of allocations and launches."""

    def should_run(self, module: tvm.IRModule, info: Any) -> bool:
        return not info.name.endswith(("MakePackedAPI", "StorageLegalize"))  # which needs it


def program(module: tvm.IRModule, hardware: GpuTarget) -> Program:
    """Return the launches of `main`. They take its parameters, and then its scratch buffers."""
    target = tvm_target(hardware)
    pipeline, _, finalize = tirx.get_tir_pipeline("s_tir")
    try:
        with tvm.transform.PassContext(instruments=[_WithoutPackedApi()]):
            lowered = pipeline(tirx.transform.BindTarget(target)(module))
    except RuntimeError as error:
        if "Memory verification failed" not in str(error):
            raise
        raise ValueError(_UNBOUND) from None
    host = _Host(lowered["main"])
    launches = [host.launch(call, lowered, finalize(), hardware) for call in host.calls]
    return Program(launches, host.scratch)


class _Host:
    """What the host's function does. It must only allocate and launch."""

    def __init__(self, function: tirx.PrimFunc) -> None:
        self._positions = {buffer: position for position, buffer in enumerate(function.params)}
        self._parameter_count = len(self._positions)
        self.scratch: list[tuple[int, str]] = []
        self.calls: list[tvm.ir.Call] = []
        self._read(function.body)

    def _read(self, node: tirx.Stmt) -> None:
        if isinstance(node, tirx.SeqStmt):
            for child in node.seq:
                self._read(child)
        elif isinstance(node, tirx.AllocBuffer):
            self._positions[node.buffer] = self._parameter_count + len(self.scratch)
            self.scratch.append((prod(map(int, node.buffer.shape)), str(node.buffer.dtype)))
        elif isinstance(node, tirx.DeclBuffer):  # a view of another buffer
            self._positions[node.buffer] = self._position(node.data)
        elif isinstance(node, tirx.Evaluate) and isinstance(node.value, tvm.ir.Call):
            self.calls.append(node.value)
        else:
            raise ValueError(_UNBOUND)

    def _position(self, address: tirx.Expr) -> int:
        found: list[tirx.Var] = []
        tvm_ffi.structural_walk(address, (tirx.Var, found.append))
        return next(self._positions[buffer] for buffer in found if buffer in self._positions)

    def launch(
        self, call: tvm.ir.Call, module: tvm.IRModule, finalize: Any, hardware: GpuTarget
    ) -> Launch:
        name, *arguments = call.args
        kernel = module[name.value]
        count, axes = len(kernel.params), map(str, kernel.attrs["tirx.kernel_launch_params"])
        sizes = dict(zip(axes, map(int, arguments[count:]), strict=True))
        blocks, threads = ([sizes.get(f"{kind}Idx.{axis}", 1) for axis in "xyz"] for kind in _KINDS)
        if prod(threads) > hardware.block_threads:
            raise ValueError(
                f"a block has {prod(threads):,} threads, and {hardware.name} allows "
                f"{hardware.block_threads:,}; leave such configs out with cfg.require"
            )
        alone = tvm.IRModule({gpu.KERNEL: kernel.with_attr("global_symbol", gpu.KERNEL)})
        return Launch(
            gpu.generated(finalize(alone), hardware),
            list(map(self._position, arguments[:count])),
            blocks[0],
            threads[0],
            sizes.get(_DYNAMIC_SHARED, 0),
            more_blocks=(blocks[1], blocks[2]),
            more_threads=(threads[1], threads[2]),
        )
