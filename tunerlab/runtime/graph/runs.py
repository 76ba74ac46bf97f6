"""Consecutive kernels of a model, bound for one shape into one native call."""

from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any

import torch

from tunerlab.core import arrays
from tunerlab.core.sizes import Sizes
from tunerlab.runtime import guard
from tunerlab.runtime.executable import OtherPathError
from tunerlab.runtime.graph.native import CallTable, NativeCall, Operand, Verdict
from tunerlab.runtime.graph.steps import KernelCall
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.reporting import Fallbacks

Values = list[Any]  # indexed by `Value.number`
_TEMPLATE = torch.empty(0, dtype=torch.float32, device="cpu")  # `new_empty` is the quickest way


def run_in_pytorch(step: KernelCall, sizes: Sizes, values: Values) -> None:
    operator = step.operator.at(sizes)
    operator.write(values[step.target], *(values[n] for n in step.inputs), **step.weights)


class KernelRun:
    """Call it with a call's values. It serves one call at a time.

    `shapes` has those of each step's parameters. What `initial_values` lacks differs in each call.
    Of that, the values in `fresh` are allocated here, and the others are checked, as kernels check
    nothing. A step with no kernel set must be alone in its run, and goes to PyTorch.
    """

    def __init__(
        self,
        steps: Sequence[KernelCall],
        kernel_sets: Mapping[int, KernelSet],
        sizes: Sizes,
        shapes: Mapping[int, Sequence[tuple[int, ...]]],
        initial_values: Values,
        fresh: Collection[int],
        fallbacks: Fallbacks,
    ) -> None:
        self._steps, self._sizes, self._fallbacks = steps, sizes, fallbacks
        by_step = [
            _native_calls(step, kernel_sets[step.output], sizes)
            for step in steps
            if step.output in kernel_sets
        ]
        self._step_of_call = [i for i, calls in enumerate(by_step) for _ in calls]
        self._table = CallTable([call for calls in by_step for call in calls]) if by_step else None
        slots = self._table.slots if self._table is not None else {}
        self._outputs: dict[int, tuple[int, tuple[int, ...], int]] = {}
        self._inputs: dict[int, tuple[int, int, int]] = {}
        for step in steps:
            for number, shape in zip((*step.inputs, step.target), shapes[step.output], strict=True):
                slot = slots.get(number, 0)
                if (tensor := initial_values[number]) is not None:
                    _require_length(tensor, prod(shape))
                    if self._table is not None:
                        self._table.words[slot] = tensor.const_data_ptr()
                elif number == step.target and number in fresh:
                    self._outputs[number] = number, shape, slot
                elif number not in self._outputs:
                    self._inputs[number] = number, prod(shape), slot

    def __call__(self, values: Values) -> None:
        if (table := self._table) is None:
            self.step(0, values)
            return
        self.prepare(values)
        end = len(self._step_of_call)
        if (stopped := table.run(0, end)) != end:
            self._go_on(values, stopped, end)

    @property
    def unguarded_table(self) -> CallTable | None:
        return self._table if len(self._step_of_call) == len(self._steps) else None

    def prepare(self, values: Values) -> None:
        """Allocate this call's results, and note the addresses of all that is new in it."""
        words = self._table.words if self._table is not None else [0]
        for number, length, slot in self._inputs.values():
            tensor = values[number]
            words[slot] = address = tensor.const_data_ptr()
            if tensor.numel() != length or not address:
                _require_length(tensor, length)
                raise OtherPathError("an input has no memory of its own")
        for number, shape, slot in self._outputs.values():
            values[number] = tensor = _TEMPLATE.new_empty(shape)
            words[slot] = tensor.const_data_ptr()

    def step(self, position: int, values: Values) -> None:
        """Run one of its steps, so that it can be timed."""
        if position == 0:
            self.prepare(values)
        if self._table is None:
            run_in_pytorch(self._steps[0], self._sizes, values)
            return
        first = self._step_of_call.index(position)
        end = first + self._step_of_call.count(position)
        self._go_on(values, self._table.run(first, end), end)

    def _go_on(self, values: Values, stopped: int, end: int) -> None:
        """Have PyTorch redo each step that a guard refuses, and run the kernels after it."""
        assert self._table is not None
        while stopped != end:
            step = self._steps[self._step_of_call[stopped]]
            self._fallbacks.note(step.layer, guard.REASON)
            run_in_pytorch(step, self._sizes, values)
            stopped = self._table.run(stopped + 1, end)


def _require_length(tensor: torch.Tensor, length: int) -> None:
    if tensor.numel() != length:
        raise OtherPathError("on this shape a layer gets another shape than it traced")


def _native_calls(step: KernelCall, kernels: KernelSet, sizes: Sizes) -> list[NativeCall]:
    """Return the call of a step's kernel, and then that of its guard if it has one."""
    position, ranges = kernels.position(sizes), kernels.operator.ranges
    code, extents = kernels.codes[position], [sizes[extent] for extent in ranges]
    code.callable(ranges)  # which raises if this CPU cannot run it
    operands = [Operand(number) for number in (*step.inputs, step.target)]
    calls = [NativeCall(code.kernel, [*operands, *kernels.aligned_constants[position], *extents])]
    if kernels.guard and (gains := kernels.guard.gains[position]) is not None:
        verdict = Verdict(kernels.guard.verdict_length)
        arguments: list[Any] = [
            operands[0],
            operands[-1],
            arrays.as_aligned(gains),
            verdict,
            *extents,
        ]
        calls.append(NativeCall(kernels.guard.code.kernel, arguments))
    return calls
