"""What TunerLab needs to know of a TVM function: its tensors, its work and its longest sum."""

import inspect
from math import prod
from typing import Any

import tvm_ffi

from tunerlab.operators.base import MAX_ELEMENTS, Parameter, Shape
from tunerlab.operators.primfunc import PrimFuncOperator
from tunerlab.runtime.tvm_import import tvm

# isort: split
# These come after `tvm_import`, which must be the first to import TVM.
from tvm import s_tir, tirx

_LAYOUT_FREE = "layout_free_buffers"
SCHEDULE_CONSTRUCTOR = inspect.unwrap(s_tir.Schedule.__init__).__code__


def as_function(source: Any) -> tirx.PrimFunc:
    """Return a `PrimFunc`, or the only one of a module."""
    if isinstance(source, tvm.IRModule):
        if len(source.functions) != 1:
            raise ValueError(f"the module has {len(source.functions)} functions; pass one of them")
        source = next(iter(source.functions.values()))
    if not isinstance(source, tirx.PrimFunc):
        raise TypeError(f"cannot tune a TVM {type(source).__name__}; expected a PrimFunc")
    return source


def as_workload(source: Any) -> tvm.IRModule:
    """Return a function as MetaSchedule looks it up in a database."""
    function = as_function(source)
    name = function.attrs.get("global_symbol", "main")
    function = function.with_attr("global_symbol", name).with_attr("tirx.noalias", True)
    return tvm.IRModule({"main": function})


def as_module(source: Any) -> tvm.IRModule:
    """Return a function as it is built: called `main`, with tensors that do not overlap."""
    return as_workload(as_function(source).with_attr("global_symbol", "main"))


def original(operator: PrimFuncOperator) -> tirx.PrimFunc:
    """Reverse `describe`."""
    function = tvm.ir.load_json(operator.source).with_attr("global_symbol", operator.name)
    if operator.layout_free is None:
        return function
    return function.with_attr(_LAYOUT_FREE, list(operator.layout_free))


def as_schedule(result: Any, template: str) -> s_tir.Schedule:
    """Return what a template returned, as a schedule of a function called `main`."""
    if not isinstance(result, s_tir.Schedule | tirx.PrimFunc | tvm.IRModule):
        raise TypeError(
            f"{template} returned {type(result).__name__}; expected its Schedule, or a PrimFunc"
        )
    if not isinstance(result, s_tir.Schedule):
        return s_tir.Schedule(as_module(result))
    names = [name.name_hint for name in result.mod.get_global_vars()]
    return result if names == ["main"] else s_tir.Schedule(as_module(result.mod))


def tensors(function: tirx.PrimFunc) -> list[tuple[Shape, str]]:
    """Return the shape and the dtype of each parameter."""
    for buffer in function.params:
        is_buffer = tirx.is_buffer_var(buffer)
        if not (is_buffer and all(isinstance(size, tirx.IntImm) for size in buffer.shape)):
            raise ValueError(
                f"parameter {buffer.name} is not a buffer of fixed shape; specialize it"
            )
    return [(tuple(map(int, buffer.shape)), str(buffer.dtype)) for buffer in function.params]


def describe(source: tirx.PrimFunc | tvm.IRModule) -> PrimFuncOperator:
    """Return the operator for a `PrimFunc`, or for a module of one."""
    function = as_function(source)
    usage = _Usage(function)
    parameters = tuple(map(usage.parameter, function.params, tensors(function)))
    if not any(parameter.is_output for parameter in parameters):
        raise ValueError("the PrimFunc writes none of its parameters, so it has no result to check")
    name = str(function.attrs.get("global_symbol", "main"))
    # Weights that MetaSchedule may lay out afresh would no longer be the caller's tensors.
    free = function.attrs.get(_LAYOUT_FREE)
    layout_free = None if free is None else tuple(map(int, free))
    function = function.without_attr(_LAYOUT_FREE).with_attr("global_symbol", "main")
    source, flops = tvm.ir.save_json(function), s_tir.analysis.estimate_tir_flops(function.body)
    return PrimFuncOperator(
        name, source, flops, usage.reduction_extent, parameters, layout_free=layout_free
    )


class _Usage:
    """Which buffers a function reads and writes, and the extent of its longest reduction."""

    def __init__(self, function: tirx.PrimFunc) -> None:
        self.reduction_extent = 1
        self._first_use: dict[tirx.Buffer, str] = {}
        self._written: set[tirx.Buffer] = set()
        # With each reduction's start moved ahead of it, a sum does not look like an input.
        lowered = s_tir.transform.LowerInitBlock()(tvm.IRModule({"main": function}))["main"]
        kinds = (tirx.BufferStore, tvm.ir.TensorLoad, s_tir.SBlock)
        tvm_ffi.structural_walk(lowered.body, (kinds, self._visit), order="post")

    def _visit(self, node: object) -> None:
        if isinstance(node, tirx.BufferStore):
            self._first_use.setdefault(node.buffer, "write")
            self._written.add(node.buffer)
        elif isinstance(node, tvm.ir.TensorLoad):
            self._first_use.setdefault(node.source, "read")
        elif isinstance(node, s_tir.SBlock):
            axes = [axis for axis in node.iter_vars if axis.iter_type == axis.CommReduce]
            extents = [axis.dom.extent for axis in axes]
            terms = prod(int(extent) for extent in extents if isinstance(extent, tirx.IntImm))
            self.reduction_extent = max(self.reduction_extent, terms)

    def parameter(self, buffer: tirx.Var, tensor: tuple[Shape, str]) -> Parameter:
        shape, dtype = tensor
        if prod(shape) > MAX_ELEMENTS:
            raise ValueError(
                f"{buffer.name} {shape} is over the limit of {MAX_ELEMENTS:,} elements"
            )
        is_input = self._first_use.get(buffer) != "write"
        return Parameter(shape, dtype, is_input, buffer in self._written)
