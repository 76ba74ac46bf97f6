"""Check, time and print hand-written schedules of a matrix product, outside any session."""

import re
import textwrap
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tunerlab.core import arrays
from tunerlab.inspection import turns
from tunerlab.targets import cpus

_TOLERANCE = 1e-4  # of the largest output


class MatmulSchedules:
    """Schedules of `a @ b`, for random square float32 matrices of one `size`, on this CPU."""

    def __init__(self, size: int) -> None:
        self._cpu = cpus.detect()
        self.a, self.b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
        self.lanes = self._cpu.lanes("float32")
        self._calls: dict[str, Callable[[], Any]] = {}

    def add(self, name: str, schedule: Any, b: np.ndarray | None = None) -> None:
        """Compile a TVM schedule, and raise `ValueError` unless it computes what NumPy does.

        `b` is the right operand, if the schedule wants it laid out in another way.
        """
        from tunerlab.compiler import programs  # these import TVM
        from tunerlab.runtime import tvm_kernel

        expected = self.a @ self.b
        left, right = arrays.aligned(self.a), arrays.aligned(self.b if b is None else b)
        output = arrays.aligned(np.full_like(expected, np.nan))
        kernel = programs.checked_kernel(schedule.mod, self._cpu)
        call = partial(kernel, *map(tvm_kernel.share, (left, right, output)))
        call()
        if mismatch := arrays.mismatch(output, expected, _TOLERANCE * arrays.largest(expected)):
            raise ValueError(f"{name!r} does not compute a @ b: {mismatch}")
        self._calls[name] = call

    def gflops(self) -> dict[str, float]:
        """Time all the schedules, interleaved, and return their speeds by name."""
        gigaflops = 2e-9 * len(self.a) ** 3
        latencies_s = turns.latencies_s(self._calls)
        return {name: gigaflops / latency_s for name, latency_s in latencies_s.items()}


def loops(schedule: Any) -> str:
    """Return a schedule's TensorIR as it is compiled: no blocks, and buffers at their true size."""
    from tvm.s_tir import transform

    module = schedule.mod
    for make_pass in (
        transform.LowerInitBlock,
        transform.PlanAndUpdateBufferAllocationLocation,
        transform.ConvertBlocksToOpaque,
        transform.CompactBufferAllocation,
        transform.LowerOpaqueBlock,
        transform.StmtSimplify,
    ):
        module = make_pass()(module)
    script = module["main"].script()
    body = script.partition("\ndef ")[2].partition("\n")[2]
    body = re.sub(r" *T\.func_attr.*\n", "", body)
    return textwrap.dedent(re.sub(r", annotations=\{.*?\}", "", body))
