"""Run and save the kernel of a `PrimFunc`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from tunerlab.core import arrays
from tunerlab.core.sizes import Sizes
from tunerlab.operators.base import Operator, Parameter
from tunerlab.operators.registry import describe_workload
from tunerlab.runtime.archive import ArchiveWriter
from tunerlab.runtime.inputs import plain
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.operator_executable import OperatorExecutable
from tunerlab.runtime.reporting import CoverageRow


@dataclass(eq=False, kw_only=True)
class PrimFuncExecutable(OperatorExecutable):
    """It takes the function's inputs, and returns its output, or a tuple if it has several."""

    kernels: KernelSet
    fills_outputs: bool = False  # so that they need not start as zeros

    @property
    def operator(self) -> Operator:
        return self.kernels.operator

    @property
    def coverage(self) -> list[CoverageRow]:
        return [CoverageRow(self.name, "tvm", "", self.latency_s)]

    def bind(self, at: Sizes) -> Callable[..., Any]:
        allocate = partial(torch.empty if self.fills_outputs else torch.zeros, device=self.device)
        return partial(_run, self.kernels.codes[0].callable(()), self.operator.parameters, allocate)

    def save(self, path: str | os.PathLike[str], module: nn.Module | None) -> None:
        op = self.operator
        workload = describe_workload(op.describe(), op.input_shapes, op.output_shape)
        self._write(
            ArchiveWriter(), path, workload=workload, weights={}, fills_outputs=self.fills_outputs
        )


def _run(
    kernel: Callable[..., None],
    parameters: Sequence[Parameter],
    allocate: Callable[..., torch.Tensor],
    *inputs: torch.Tensor,
) -> Any:
    """A `PrimFunc` takes all its buffers as arguments, and each must be aligned."""
    remaining, arguments, outputs = map(plain, inputs), [], []
    for parameter in parameters:
        if not parameter.is_input:
            dtype = getattr(torch, parameter.dtype)
            tensor = allocate(parameter.shape, dtype=dtype)
        elif (tensor := next(remaining)).data_ptr() % arrays.ALIGNMENT or parameter.is_output:
            tensor = tensor.clone()
        arguments.append(tensor)
        if parameter.is_output:
            outputs.append(tensor)
    kernel(*arguments)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
