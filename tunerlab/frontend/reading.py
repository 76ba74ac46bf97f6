"""From what a user passes to `tl.start` or `tl.open` to a workload.

`frontend.models` and TVM take seconds to import, so each is imported only when it is needed.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from tunerlab.core import sizes
from tunerlab.frontend import layers, stored_tensors
from tunerlab.frontend.arguments import as_arguments, as_tuple, module_of
from tunerlab.frontend.workloads import (
    LayerWorkload,
    ModelWorkload,
    UntracedWorkload,
    Workload,
    of_computation,
)
from tunerlab.operators import dims
from tunerlab.operators.base import Computation
from tunerlab.operators.builtin import Builtin
from tunerlab.pytorch import torch_private
from tunerlab.pytorch.isolation import isolated
from tunerlab.pytorch.modules import LeftToPyTorchError, cause_of


def read(source: Any, example_inputs: Any, dynamic_shapes: Any = None) -> Workload:
    """Read a module, an exported program or its file, a `PrimFunc`, or a computation."""
    source = _opened(source)
    if isinstance(source, Workload):
        return source
    if isinstance(source, nn.Module):
        with suppress(LeftToPyTorchError):
            layer = layers.read(source, as_tuple(example_inputs), dynamic_shapes)
            return LayerWorkload(layer, module=source)
    if isinstance(source, nn.Module | ExportedProgram):
        return _read_model(source, example_inputs, dynamic_shapes)
    return _read_computation(source, example_inputs, dynamic_shapes)


def read_like(source: Any, stored: Workload, folder: Path) -> Workload:
    """Read a workload on the inputs of the one that is stored in a session's folder."""
    source = _opened(source)
    if not isinstance(source, nn.Module | ExportedProgram):
        return read(source, None)
    if isinstance(stored, ModelWorkload):
        from tunerlab.frontend import models

        example = stored_tensors.read_example(folder)
        return _or_untraced(source, lambda: models.read_like(module_of(source), stored, *example))
    if isinstance(source, ExportedProgram):
        return read(source, None)
    if isinstance(stored, LayerWorkload):
        return _or_untraced(
            source, lambda: LayerWorkload(layers.read_like(source, stored.layer), module=source)
        )
    reason = stored.reason if isinstance(stored, UntracedWorkload) else "it is a module"
    return UntracedWorkload(type(source).__name__, reason, module=source)


def _opened(source: Any) -> Any:
    """Load a .pt2 file, and take a module out of what `torch.compile` wrapped it in."""
    if isinstance(source, str | os.PathLike) and str(source).lower().endswith(".pt2"):
        return _load_exported(source)
    is_path = isinstance(source, str | os.PathLike)
    if (is_path and str(source).lower().endswith((".onnx", ".ort"))) or type(
        source
    ).__name__ == "ModelProto":
        raise ValueError(
            "TunerLab tunes PyTorch models, and does not read ONNX. Pass the module that it was "
            "exported from, or a .pt2 file from torch.export.save. With only the ONNX file, "
            "first convert it to a module, as the package onnx2torch does"
        )
    if not isinstance(source, nn.Module):
        return source
    if any(map(nn.parameter.is_lazy, (*source.parameters(), *source.buffers()))):
        raise ValueError(f"{type(source).__name__} has lazy parameters; call it once first")
    return torch_private.uncompiled(source)


def _load_exported(path: str | os.PathLike[str]) -> ExportedProgram:
    with Path(path).expanduser().open("rb") as file, isolated():
        try:
            return torch.export.load(file)
        except Exception as error:
            raise ValueError(
                f"{path} is not a whole file from torch.export.save ({cause_of(error)})"
            ) from None


def _or_untraced(source: nn.Module | ExportedProgram, attempt: Callable[[], Workload]) -> Workload:
    try:
        return attempt()
    except LeftToPyTorchError as reason:
        module = module_of(source)
        return UntracedWorkload(type(module).__name__, str(reason), module=module)


def _read_model(source: nn.Module | ExportedProgram, inputs: Any, dynamic_shapes: Any) -> Workload:
    from tunerlab.frontend import models

    if isinstance(source, ExportedProgram):
        return _or_untraced(source, lambda: models.read_exported(source, inputs, dynamic_shapes))
    return _or_untraced(source, lambda: models.read(source, as_arguments(inputs), dynamic_shapes))


def _read_computation(source: Any, example_inputs: Any, dynamic_shapes: Any) -> Workload:
    if "tvm" in sys.modules and isinstance(source, sys.modules["tvm"].runtime.Object):
        from tunerlab.spaces.functions.describing import describe

        source = describe(source)
    if not isinstance(source, Computation):
        raise TypeError(
            f"cannot tune a {type(source).__name__}; expected a torch.nn.Module, an operator "
            "from tl.ops, a tl.template, a TVM PrimFunc, or an ExportedProgram or the path of its "
            ".pt2 file"
        )
    if dynamic_shapes is not None:
        source = _with_ranges(source, dynamic_shapes)
    workload = of_computation(source)
    if example_inputs is not None:
        shapes = tuple(tuple(getattr(x, "shape", ())) for x in as_tuple(example_inputs))
        if sizes.solve(workload.input_shapes, shapes) is None:
            raise ValueError(
                f"example_inputs have shapes {shapes}, and {workload.name} takes "
                f"{workload.input_shapes}. An operator needs none; its weights go to compile()"
            )
    return workload


def _with_ranges(operator: Computation, dynamic_shapes: Any) -> Builtin:
    if not isinstance(operator, Builtin) or operator.ranges:
        raise ValueError(f"{operator.name} cannot take dynamic_shapes=; leave that out")
    patterns, changed = (
        dims.symbolic_shapes(dynamic_shapes, operator.input_shapes),
        dict[str, Any](),
    )
    for names, pattern in zip(operator.axes, patterns, strict=True):
        changed |= {n: s for n, s in zip(names, pattern, strict=True) if sizes.ranges([s])}
    return replace(operator, **changed)
