"""From a module and its example to a graph of PyTorch's operators, through `torch.export`."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import reduce
from io import StringIO
from typing import Any

import torch
from torch import fx, nn
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from tunerlab import sizes
from tunerlab.graph import calling
from tunerlab.graph.calling import Signature
from tunerlab.graph.nodes import arguments
from tunerlab.graph.symbols import Symbols, UnknownSizeError
from tunerlab.sizes import Size
from tunerlab.workloads import dims
from tunerlab.workloads.base import Shape
from tunerlab.workloads.layers import LeftToPyTorchError

_SIZE_CHECKS = ("_assert_tensor_metadata", "sym_constrain_range_for_size", "sym_constrain_range")


@dataclass(frozen=True)
class Captured:
    module: nn.Module
    signature: Signature
    examples: list[torch.Tensor]
    patterns: tuple[Shape, ...]
    exported: torch.export.ExportedProgram
    symbols: Symbols
    conditions: list[Size]
    frame: bytes  # what it returns, without the tensors

    def constants(self) -> dict[str, torch.Tensor]:
        """The weights as they are now, by the names of the graph's placeholders."""
        wrapper, held = nn.ModuleDict({"model": self.module}), self.exported.constants
        now: dict[Any, Any] = dict(held)
        now.update(wrapper.named_parameters(remove_duplicate=False))
        now.update(wrapper.named_buffers(remove_duplicate=False))
        specs = self.exported.graph_signature.input_specs
        return {s.arg.name: now[s.target].detach() for s in specs if s.kind != InputKind.USER_INPUT}


def _part(spec: Any, key: Any) -> Any:
    return spec.get(key.key) if isinstance(spec, Mapping) else spec and key.get(spec)


def patterns_of(
    signature: Signature, examples: Sequence[torch.Tensor], given: Any, order: Sequence[str]
) -> tuple[Shape, ...]:
    """Each tensor's shape under `dynamic_shapes`. `order` has the names of the arguments."""
    last = given[-1] if isinstance(given, tuple | list) and given else None
    if order and order[-1].isdigit() and isinstance(last, tuple | list):
        is_nested = any(isinstance(own, Mapping | tuple | list) for own in last)
        given = (*given[:-1], *last) if is_nested else given  # torch.export gives *args one entry
    if isinstance(given, tuple | list) and len(given) == len(order):
        given = dict(zip(order, given, strict=True))
    if not (given is None or (isinstance(given, Mapping) and set(given) <= set(order))):
        raise ValueError(
            f"dynamic_shapes={given!r}: expected an entry for each of the arguments {list(order)}, "
            "in a tuple or by name"
        )
    patterns = []
    for path, x in pytree.tree_leaves_with_path(signature.arguments(examples)):
        if isinstance(x, torch.Tensor):
            spec = reduce(_part, path, given)
            name = "".join(filter(str.isalnum, pytree.keystr(path)))
            axes = enumerate(dims.axes(spec, x.dim()))
            patterns.append(tuple(dims.size(f"{name}{i}", own, x.shape[i]) for i, own in axes))
    if sizes.solve(patterns, [x.shape for x in examples]) is None:
        raise ValueError(
            f"the examples have shapes {[tuple(x.shape) for x in examples]}, and dynamic_shapes "
            f"says {patterns}{sizes.limits(patterns)}"
        )
    return tuple(patterns)


def resized(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A fresh tensor, cut short or repeated along each axis."""
    for axis, size in enumerate(shape):
        x = x.index_select(axis, torch.arange(size) % max(x.shape[axis], 1))
    return x.contiguous().clone()


@contextmanager
def quietly() -> Iterator[None]:
    """A failed export prints its whole graph, and the report gives the cause."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)


def cause_of(error: Exception) -> str:
    return f"{type(error).__name__}: " + str(error).strip().partition("\n")[0][:200]


def capture(
    module: nn.Module,
    signature: Signature,
    examples: list[torch.Tensor],
    patterns: tuple[Shape, ...],
) -> Captured:
    frames = []

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
            frame, leaves = calling.taken_apart(signature.call(self.model, tensors))
            frames.append(frame)
            return leaves

    # torch.export takes an axis of size 1 for a fixed one.
    given = sizes.solve(patterns, [x.shape for x in examples]) or {}
    given = {own: max(size, 2) for own, size in given.items()}
    traced = [resized(x, sizes.shape_at(p, given)) for x, p in zip(examples, patterns, strict=True)]
    auto = torch.export.Dim.AUTO
    dynamic = [{i: auto for i, n in enumerate(p) if sizes.ranges([n])} for p in patterns]
    try:
        with quietly(), torch.no_grad(), torch.autocast("cpu", enabled=False):
            exported = torch.export.export(Flat(), (traced,), dynamic_shapes=(dynamic,))
            if any(map(_needs_rewriting, exported.graph.nodes)):
                exported = exported.run_decompositions({})
    except Exception as error:
        with torch.no_grad():
            signature.call(module, traced)  # if the example does not suit the model, say just that
        raise LeftToPyTorchError(
            f"torch.export cannot trace it ({cause_of(error)}); "
            "torch.compile(backend='tunerlab') can tune its parts"
        ) from None
    _require_pure(module, exported)
    for node in list(exported.graph.nodes):
        if getattr(node.target, "_opname", "") in _SIZE_CHECKS:
            exported.graph.erase_node(node)
    inputs = set(exported.graph_signature.user_inputs)
    symbols = Symbols([n.meta["val"] for n in exported.graph.nodes if n.name in inputs], patterns)
    try:
        conditions = symbols.conditions()
    except UnknownSizeError as error:
        raise LeftToPyTorchError(f"its path depends on whether {error}") from None
    return Captured(
        module, signature, examples, patterns, exported, symbols, conditions, frames[-1]
    )


def _needs_rewriting(node: fx.Node) -> bool:
    """Whether it writes in place, or holds a graph of its own."""
    schema = getattr(node.target, "_schema", None)
    return node.op == "get_attr" or bool(schema and schema.is_mutable)


def _require_pure(module: nn.Module, exported: torch.export.ExportedProgram) -> None:
    for node in exported.graph.nodes:
        name = getattr(node.target, "_opname", "")
        given = arguments(node) if name else {}
        is_off = given.get("train") is False or 0 in (given.get("dropout_p"), given.get("dropout"))
        is_off |= "dropout" in name and given.get("p") == 0
        if name and torch.Tag.nondeterministic_seeded in node.target.tags and not is_off:
            if any(part.training for part in module.modules()) and "rand" not in name:
                raise ValueError(f"{type(module).__name__} is in training mode; call .eval() first")
            raise LeftToPyTorchError(f"it draws random numbers, in {name}")
        if _needs_rewriting(node) or name == "as_strided":
            raise LeftToPyTorchError(f"its graph has {name or 'branches or loops'}")
    if any(s.kind != OutputKind.USER_OUTPUT for s in exported.graph_signature.output_specs):
        raise LeftToPyTorchError("it changes its inputs or its own buffers as it runs")
    kinds = (InputKind.CUSTOM_OBJ, InputKind.TOKEN)
    if any(spec.kind in kinds for spec in exported.graph_signature.input_specs):
        raise LeftToPyTorchError("it calls objects or operators that keep state")
