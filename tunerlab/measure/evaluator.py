"""Inside a worker: build, check and time one task's candidates on this CPU."""

import time
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tunerlab.compiler import programs
from tunerlab.core import timing
from tunerlab.core.sizes import Sizes
from tunerlab.measure.cache_state import Call, InModelCall
from tunerlab.operators import cases
from tunerlab.operators.base import Computation, Operator
from tunerlab.operators.builtin import Builtin
from tunerlab.plans.packing import Packer
from tunerlab.runtime import tvm_kernel
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.space import Config, Space
from tunerlab.targets.cpus import CpuTarget


class _Sample:
    """The arrays that kernels run on for one sampled shape."""

    def __init__(self, operator: Computation, case: cases.Case) -> None:
        assert isinstance(operator, Operator)
        self.case, self._parameters = case, operator.parameters
        self._arrays = cases.arguments(self._parameters, case.inputs)
        self.arguments = list(map(tvm_kernel.share, self._arrays))
        pairs = zip(self._arrays, self._parameters, strict=True)
        self.outputs = [array for array, parameter in pairs if parameter.is_output]
        # What the outputs hold before a check. NaN shows up an output that a kernel fails to
        # write, but a bare function may read its outputs, so those get their first contents back.
        self._initial_outputs: list[np.ndarray | float] = (
            [np.nan] if isinstance(operator, Builtin) else [out.copy() for out in self.outputs]
        )

    def run_plain(self, operator: Operator, cpu: CpuTarget) -> tuple[Call, float]:
        """Take the expected outputs from the reference's plain build. Return its call and time."""
        call = partial(programs.plain_kernel(operator, cpu), *self.arguments)
        latency_s = timing.time_call(call)
        self.case = cases.with_expected(self.case, self.outputs, operator.reduction_extent)
        return call, latency_s

    def check(self, call: Call) -> tuple[float, str | None]:
        """Return the time of one call, and what was wrong with its outputs, if anything."""
        for output, initial in zip(self.outputs, self._initial_outputs, strict=True):
            output[...] = initial
        latency_s = timing.time_call(
            call.with_real_weights() if isinstance(call, InModelCall) else call
        )
        if mismatch := self.case.mismatch(self.outputs):
            # The kernel may have written over the inputs as well.
            originals = cases.arguments(self._parameters, self.case.inputs)
            for array, original in zip(self._arrays, originals, strict=True):
                array[...] = original
        return latency_s, mismatch


class Evaluator:
    """`kernels` has each candidate under its key, as a call for each sampled shape.

    Where a case has no expected outputs, the reference is a `PrimFunc`. Its plain build gives
    them, and is kept under the key None.
    """

    def __init__(self, space: Space, sample_cases: Sequence[cases.Case]) -> None:
        operator = space.operator
        assert isinstance(operator, Operator)
        self._space, self._packer = space, Packer(sample_cases[0].weights)
        self._samples = list(map(_Sample, (part.operator for part in space.parts), sample_cases))
        self._builder = programs.StagedBuilder(space.cpu)
        self.kernels: dict[Hashable, list[Call]] = {}
        self.unscheduled_s: float | None = None
        if not sample_cases[0].expected:
            call, self.unscheduled_s = self._samples[0].run_plain(operator, space.cpu)
            self.kernels[None] = [call]

    def build(self, key: Hashable, config: Config, keep: Collection[Hashable]) -> None:
        """Compile a config and keep it under `key`, and free all others but `keep`."""
        self.kernels = {other: calls for other, calls in self.kernels.items() if other in keep}
        if isinstance(self._space, PlannedSpace):
            self.kernels[key] = self._build_planned(self._space, config)
        else:
            self.kernels[key] = [self._build_scheduled(config)]

    def _build_planned(self, space: PlannedSpace, config: Config) -> list[Call]:
        plan, operator = space.plan(config), space.operator
        bind, pack_weights = self._builder.build(plan), partial(self._packer, plan)

        def call_for(sample: _Sample, sizes: Sizes) -> Call:
            def with_weights(weights: list[Any]) -> Call:
                return bind([*sample.arguments, *weights], sizes)

            if operator.chained:
                return InModelCall(
                    with_weights, sample.arguments, pack_weights, operator.streamed, space.cpu
                )
            return with_weights(list(map(tvm_kernel.share, pack_weights())))

        return list(map(call_for, self._samples, operator.samples))

    def _build_scheduled(self, config: Config) -> Call:
        module, _ = programs.build(self._space, config)
        kernel = tvm_kernel.Kernel(module, self._space.cpu.threads)
        return partial(kernel, *self._samples[0].arguments)

    def build_peak(self, key: Hashable) -> float:
        """Build the kernel that finds the CPU's peak, and return its floating-point operations."""
        call, flops = programs.peak(self._space.cpu, self._space.operator.dtype)
        self.kernels[key] = [call]
        return flops

    def measure(self, key: Hashable, bests_s: np.ndarray | float) -> tuple[list[float], str | None]:
        """Return a kernel's latency on each sampled shape, or else what was wrong with its output.

        The nearer a latency is to `bests_s`, the more carefully it is taken.
        """
        latencies_s, calls = [], self.kernels[key]
        bests_s = np.broadcast_to(bests_s, len(calls))
        for sample, call, best_s in zip(self._samples, calls, bests_s, strict=True):
            self._builder.fill_nan()
            first_s, mismatch = sample.check(call)
            if mismatch:
                return [], mismatch
            if isinstance(call, InModelCall) and not timing.is_hopeless(first_s, best_s):
                first_s = timing.time_call(call)  # the check did not have a model's cache state
            timer = partial(timing.latency, call)
            latencies_s.append(timing.adaptive_latency(timer, first_s, best_s, len(calls)))
        _wait_for_idle_threads()
        return latencies_s, None

    def time(self, key: Hashable, seconds: float, sample: int = 0) -> float:
        """Return a kernel's latency over as many calls as fit in `seconds`."""
        latency_s = timing.latency(self.kernels[key][sample], seconds)
        _wait_for_idle_threads()
        return latency_s

    def time_each(self, keys: Sequence[Hashable], seconds: float) -> list[float]:
        """Time some kernels for `seconds` each, with no pause between them."""
        with timing.pinned_threads():
            latencies_s = [timing.latency(self.kernels[key][0], seconds) for key in keys]
        _wait_for_idle_threads()
        return latencies_s

    def release_caches(self) -> None:
        self._packer.clear_cache()
        self._builder.clear_cache()


def plain_case(operator: Operator, case: cases.Case, cpu: CpuTarget) -> cases.Case:
    """Return a case with the outputs that the reference's plain build gives on this CPU."""
    sample = _Sample(operator, case)
    sample.run_plain(operator, cpu)
    return sample.case


def _wait_for_idle_threads() -> None:
    # A thread pool that is still spinning would take half a core from the next worker's timing.
    time.sleep(tvm_kernel.SPIN_S)
