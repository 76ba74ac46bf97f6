"""`export_library` for a model whose every step is one of our kernels."""

import os
from math import prod
from typing import Any

import numpy as np
import torch

from tunerlab.compiler.library_steps import Call, CheckIndices, Library, Step, View
from tunerlab.core.sizes import Size
from tunerlab.deploy import building, exporting
from tunerlab.frontend.graph.builder import GraphBuilder
from tunerlab.frontend.graph.emitter import Emitter
from tunerlab.frontend.graph.layouts import Strided
from tunerlab.operators.base import Parameter, Shape
from tunerlab.runtime.graph import memory
from tunerlab.runtime.graph.calling import Signature
from tunerlab.runtime.graph.coverage import step_coverage
from tunerlab.runtime.graph.executable import GraphExecutable
from tunerlab.runtime.graph.steps import KernelCall, TorchCall, Value, value_numbers
from tunerlab.targets.cpus import CpuTarget


def export_model(executable: GraphExecutable, path: str | os.PathLike[str]) -> None:
    """Write a library whose `main` takes the model's tensors, and then one for each output."""
    file = exporting.library_path(path)
    if not executable.kernel_sets:
        raise ValueError(f"{executable.name} {executable.report}. So there is no kernel to export")
    cpu = exporting.linkable_cpu(executable.name, next(iter(executable.kernel_sets.values())), None)
    exporting.write(_Exporter(executable, cpu).library(), cpu, file)


def _in_order_of_forward(signature: Signature) -> list[int]:
    """Return the numbers of a graph's inputs, which are sorted by name, as the model takes them."""
    named = signature.arguments([Value(i) for i in range(len(signature.dtypes))])
    return value_numbers(
        [named[name] for name in dict.fromkeys([*signature.names, *named]) if name in named]
    )


class _Exporter:
    def __init__(self, executable: GraphExecutable, cpu: CpuTarget) -> None:
        self.executable, self.graph, self.cpu = executable, executable.graph, cpu
        self.memory, interface = memory.plan(self.graph), executable.interface
        signature, inputs = interface.signature, _in_order_of_forward(interface.signature)
        self.parameters = [
            Parameter(interface.patterns[i], signature.dtypes[i], True, False) for i in inputs
        ]
        self.by_output = {step.output: step for step in self.graph.steps}
        self.buffers = {number: buffer for buffer, number in enumerate(inputs)}  # by value
        self.scratch: list[tuple[Shape, str]] = []
        self.steps: list[Step] = []
        self._slots: dict[int, int] = {}  # the buffer of each of the memory plan's
        self._known: list[Any] = []

    def library(self) -> Library:
        outputs = [self._output(output) for output in self.graph.outputs]
        views = {output.number for output in self.graph.outputs}
        self._precompute()
        for step in self.graph.steps:
            if step.output in self.memory.precomputed:
                continue
            if isinstance(step, KernelCall):
                self._kernel(step)
            elif not (step.output in views and step.target == "unpacked"):
                self._preparation(step)
        for buffer, tensor in filter(None, outputs):
            self._copy(tensor, buffer)
        report = self.executable.report + exporting.WEIGHTS_SUFFIX
        conditions = self.executable.interface.conditions
        return Library(self.parameters, self.scratch, self.steps, 4, report, conditions)

    def _refuse(self, why: str) -> ValueError:
        return ValueError(
            f"{self.executable.name} needs PyTorch, and so cannot be a library: {why}. "
            "Its coverage lists every such step; save() it for tl.load instead"
        )

    def _output(self, output: Any) -> tuple[int, Strided] | None:
        """Add an output's parameter. Unless a kernel fills it, return it and what to copy there."""
        step = self.by_output.get(output.number) if isinstance(output, Value) else None
        if isinstance(step, KernelCall):
            tensor = Strided.dense(output, step.operator.output_shape)
        elif step and step.target == "unpacked":
            tensor = Strided.dense(step.args[0], tuple(step.args[1])).permute(step.args[2])
        else:
            raise self._refuse("an output is no tensor of its own that a kernel writes")
        self.parameters.append(Parameter(tensor.shape, "float32", False, True))
        buffer, number = len(self.parameters) - 1, tensor.memory.value.number
        if not tensor.is_whole or number in self.buffers or number in self.memory.precomputed:
            return buffer, tensor
        self.buffers[number] = buffer
        return None

    def _precompute(self) -> None:
        """What follows from the shapes alone becomes a constant, which needs a single shape."""
        interface = self.executable.interface
        is_fixed = all(isinstance(n, int) for shape in interface.patterns for n in shape)
        if is_fixed:
            self._known = self.executable.workspace().bound({}).initial_values
        else:
            self._known = [self.graph.constants.get(n) for n in range(self.graph.count)]

    def _operand(self, number: int, shape: Shape) -> View | np.ndarray:
        if number not in self.memory.precomputed:
            return View(self.buffers[number], shape)
        if not isinstance(self._known[number], torch.Tensor):
            raise self._refuse(
                f"{self.by_output[number].layer} is computed for each shape; tune it for one shape"
            )
        return self._known[number].numpy()

    def _allocate(self, shape: Shape, dtype: str = "float32") -> View:
        self.scratch.append((shape, dtype))
        return View(len(self.parameters) + len(self.scratch) - 1, shape)

    def _place(self, number: int, length: Size) -> None:
        """Give a result scratch memory, which it shares as in a call from Python."""
        slot = self.memory.slots.get(number, -1 - number)
        if slot not in self._slots:
            self._slots[slot] = self._allocate((length,)).buffer
        self.buffers[number] = self._slots[slot]
        position = self._slots[slot] - len(self.parameters)
        self.scratch[position] = (np.maximum(self.scratch[position][0][0], length),), "float32"

    def _kernel(self, step: KernelCall) -> None:
        if (kernels := self.executable.kernel_sets.get(step.output)) is None:
            raise self._refuse(f"{step.layer} has no kernel")
        *inputs, output = step.operator.parameters
        if step.target not in self.buffers:
            self._place(step.target, prod(output.shape))
        tensors = [self._operand(n, p.shape) for n, p in zip(step.inputs, inputs, strict=True)]
        tensors.append(View(self.buffers[step.target], output.shape))
        self.steps.append(
            exporting.dispatch(kernels, tensors, self.cpu, step.weights, self._allocate)
        )

    def _preparation(self, step: TorchCall) -> None:
        """Do without a call of PyTorch that only checks what the library's `main` has checked."""
        source = step.args[0].number if step.args and isinstance(step.args[0], Value) else -1
        is_input = source in range(len(self.executable.interface.patterns))
        if (
            is_input
            and step.target == "indices"
            and self.parameters[self.buffers[source]].dtype == "int64"
        ):
            self.steps.append(CheckIndices(self.buffers[source], step.args[1]))
        elif not (
            is_input and step.target == "packed" and list(step.args[1]) == sorted(step.args[1])
        ):
            raise self._refuse(f"in {step.layer}, {step_coverage(step, False).reason}")
        self.buffers[step.output] = self.buffers[source]

    def _copy(self, tensor: Strided, buffer: int) -> None:
        builder = GraphBuilder(self.graph.count)
        Emitter(builder).copy(tensor, tuple(range(len(tensor.shape))))
        (step,) = builder.graph([]).steps
        assert isinstance(step, KernelCall)
        (code,) = building.fixed_kernel_set(step.operator, self.cpu, {}).codes
        source, shape = step.inputs[0], step.operator.output_shape
        arguments = self._operand(source, shape), View(buffer, shape), *step.operator.ranges
        self.steps.append(Call(code.source, arguments))
