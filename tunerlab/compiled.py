"""The tuned function of one layer: torch tensors in and out."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
import torch

from tunerlab import archive, arrays, sizes
from tunerlab.routine import Routine
from tunerlab.workloads.base import Builtin, Shape
from tunerlab.workloads.operators import Function
from tunerlab.workloads.workload import Weights, Workload

REMEMBERED_SHAPES = 4096
_CPU = torch.device("cpu")


class Compiled(torch.nn.Module):
    """Called like the layer, from any thread, and can take the layer's place in a model.

    `report` says what runs. `config` holds the kernel's knobs, or None where PyTorch runs; for a
    range of shapes they are those of the largest, and `config_for` gives any other's.
    """

    def __init__(
        self,
        workload: Workload,
        weights: Weights,
        routine: Routine | None,
        report: str = "",
        device: torch.device | None = None,
    ) -> None:
        super().__init__()
        self.weights, self.report = weights, report
        self._device = routine.codes[0].torch_device if routine else device or _CPU
        self.config = routine.codes[routine.choices[-1][1]].config if routine else None
        self._workload, self._routine = workload, routine
        operator = workload.operator
        parameters = operator.parameters if isinstance(operator, Builtin | Function) else ()
        self._signature = [(p, getattr(torch, p.dtype)) for p in parameters]
        self._dtypes = [dtype for p, dtype in self._signature if p.is_input]
        self._calls: dict[tuple[Shape, ...], Any] = {}
        if routine:
            routine.load()

    def __repr__(self) -> str:
        return f"<compiled {self._workload.operator.name}: {self.report}>"

    def __reduce__(self) -> tuple[Any, ...]:
        module = None if self._signature else self._workload.module
        workload = replace(self._workload, weights=None, module=module)
        return Compiled, (workload, self.weights, self._routine, self.report, self._device)

    @property
    def device(self) -> torch.device:
        """Where its inputs and outputs are."""
        return self._device

    def config_for(self, *shapes: Shape) -> dict[str, Any] | None:
        """The knobs of the kernel that runs inputs of these shapes."""
        routine, given = self._routine, solved(self._workload.input_shapes, shapes)
        return routine.codes[routine.position(given)].config if routine else None

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        if not self._signature:
            return self.reference(*inputs, **named)
        if named:
            if inputs or list(named) != ["input"]:
                raise TypeError(f"unexpected keywords {list(named)}; pass the tensors in order")
            inputs = (named["input"],)
        if len(inputs) != len(self._dtypes):
            hint = "; weights go to session.compile(weight=...)" * bool(self.weights)
            raise TypeError(f"got {len(inputs)} inputs, expected {len(self._dtypes)}{hint}")
        shapes = tuple(map(checked_shape, inputs, self._dtypes, repeat(self._device)))
        return (self._calls.get(shapes) or self._prepare(shapes))(*inputs)

    __call__ = forward  # a module's hooks would cost a small kernel a tenth of its time

    def reference(self, /, *inputs: Any, **named: Any) -> Any:
        """What PyTorch computes, with the same snapshot of the weights."""
        if isinstance(self._workload.operator, Builtin):
            return self._workload.reference(self.placed_weights, *inputs, *named.values())
        if self._workload.module is None:
            raise ValueError("a bare PrimFunc has no counterpart in PyTorch")
        return self._workload.module(*inputs, **named)

    @cached_property
    def placed_weights(self) -> Weights:
        """The weights, on the device that it runs on."""
        return {name: weight.to(self._device) for name, weight in self.weights.items()}

    def _prepare(self, shapes: tuple[Shape, ...]) -> Any:
        """The call for inputs of these shapes. Nothing is compiled here."""
        given = solved(self._workload.input_shapes, shapes)
        if self._routine is None:
            call: Any = self.reference
        elif isinstance(self._workload.operator, Function):
            call = self._run_function
        else:
            call = self._bound(self._routine, given)
        if len(self._calls) >= REMEMBERED_SHAPES:
            self._calls.clear()
        self._calls[shapes] = call
        return call

    def _bound(self, routine: Routine, given: sizes.Sizes) -> Any:
        workload, (code, kernel, rest) = self._workload, routine.bind(given)
        shape, empty = sizes.shape_at(workload.output_shape, given), torch.Tensor.new_empty
        planes = sizes.shape_at(self._signature[-1][0].shape, given)
        first = (slice(None), 0) if code.mixes_pixels else None
        ready = (lambda x: plain(workload.bordered(x))) if workload.border else plain

        def call(*inputs: torch.Tensor) -> torch.Tensor:
            output = empty(inputs[0], shape)
            kernel(*map(ready, inputs), output, *rest)
            if first and not np.isfinite(output.numpy().reshape(planes)[first]).all():
                return self.reference(*inputs)
            return output

        return call

    def _run_function(self, *inputs: torch.Tensor) -> Any:
        assert self._routine is not None
        given, arguments, outputs = map(plain, inputs), [], []
        for parameter, dtype in self._signature:
            if not parameter.is_input:
                tensor = torch.zeros(parameter.shape, dtype=dtype, device="cpu")
            elif (tensor := next(given)).data_ptr() % arrays.ALIGNMENT or parameter.is_output:
                tensor = tensor.clone()
            arguments.append(tensor)
            outputs += [tensor] * parameter.is_output
        self._routine.codes[0].kernel(*arguments)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the code and the weights to one file, for `tl.load`."""
        if not self._signature:
            raise ValueError("this is PyTorch's own module, untuned; save it with torch.save")
        file = archive.Writer()
        file.write(
            path,
            workload=self._workload.describe(),
            weights={name: file.tensor(weight) for name, weight in self.weights.items()},
            routine=self._routine and file.routine(self._routine),
            report=self.report,
            device=self._device.type,
        )


def plain(x: torch.Tensor) -> torch.Tensor:
    """A tensor that a kernel can read as one run of memory."""
    is_plain = x.is_contiguous() and not x.requires_grad and not x.is_neg()
    return x if is_plain else x.detach().resolve_neg().contiguous()


def checked_shape(x: Any, dtype: torch.dtype, device: torch.device = _CPU) -> Shape:
    """The shape of an input, if a tuned function can take it."""
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"the input is a {type(x).__name__}; expected a torch.Tensor")
    if x.dtype is not dtype:
        raise TypeError(f"the input has dtype {x.dtype}; this function was tuned for {dtype}")
    if x.device != device:
        where = "the CPU" if device == _CPU else device
        raise ValueError(f"the input is on {x.device}; this function runs on {where}")
    if x.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            "the input requires grad, and a tuned function has no backward pass; "
            "call it under torch.no_grad(), or pass x.detach()"
        )
    return x.shape


def solved(patterns: tuple[Shape, ...], shapes: tuple[Shape, ...]) -> sizes.Sizes:
    """The sizes of the ranges in a call, or an error that names them."""
    if (found := sizes.solve(patterns, shapes)) is not None:
        return found
    ranges = sizes.limits(patterns)
    given, tuned = (" and ".join(str(tuple(s)) for s in own) for own in (shapes, patterns))
    raise ValueError(
        f"the input has shape {given}; this function was tuned for {tuned}"
        f"{ranges}. Tune again with "
        + ("a wider range" if ranges else "an example of that shape, or with dynamic_shapes=")
    )


def load(path: str | os.PathLike[str]) -> Any:
    """A function written by `save`. It is a program: load only files that you trust."""
    file = archive.Reader(path)
    if "network" in (about := file.about):
        from tunerlab.graph import network

        return network.load(file)
    weights = {name: file.tensor(stored) for name, stored in about["weights"].items()}
    routine = about["routine"] and file.routine(about["routine"])
    device = torch.device("cuda", 0) if about.get("device") == "cuda" else None
    workload = Workload.from_description(about["workload"])
    return Compiled(workload, weights, routine, about["report"], device)
