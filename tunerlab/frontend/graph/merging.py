"""Fuse a lowered step into the one that it reads, whatever views the model had between them."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import fields, replace
from math import prod

import torch

from tunerlab.frontend.graph.fusion import MayFuse, activation_of
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.elementwise import Elementwise
from tunerlab.operators.formulas import is_smooth
from tunerlab.operators.products import BatchMatmul, Conv2d, Dense, ExpandedDepthwise
from tunerlab.runtime.graph.steps import Graph, KernelCall, Step, value_numbers

_MAX_EPILOGUE_STEPS = 12
_MIN_EXPANDED_ELEMENTS = 1 << 16  # a smaller result stays in the cache anyway

# Takes a step and the only one that reads it. Returns one step for both, if there is one.
type _Merge = Callable[[KernelCall, KernelCall], KernelCall | None]


def merged(graph: Graph, may_fuse: MayFuse) -> Graph:
    def expanded(first: KernelCall, second: KernelCall) -> KernelCall | None:
        both = _with_expansion(first, second)
        return both if both and may_fuse(both.operator) else None

    return _merged(_merged(graph, _with_epilogue), expanded)


def _merged(graph: Graph, merge: _Merge) -> Graph:
    reads = Counter(number for step in graph.steps for number in step.inputs)
    reads.update(value_numbers(graph.outputs))
    steps: dict[int, Step] = {}
    for step in graph.steps:
        for number in sorted(step.inputs, reverse=True):  # the latest is likeliest to be cached
            source = steps.get(number)
            if reads[number] > 1 or not (
                isinstance(source, KernelCall) and isinstance(step, KernelCall)
            ):
                continue
            if both := merge(source, step):
                del steps[number]
                step = both
                break
        steps[step.output] = step
    return replace(graph, steps=list(steps.values()))


def _with_epilogue(layer: KernelCall, step: KernelCall) -> KernelCall | None:
    """Take in a formula of a layer's result and of one more such tensor, which is the residual."""
    op, formula = layer.operator, step.operator
    if isinstance(op, BatchMatmul) or not (op.has_epilogue and isinstance(formula, Elementwise)):
        return None
    (piece, *others), whole = formula.pieces, (formula.length, "float32")
    is_plain = not others and len(piece.reads) == len(step.inputs) <= 2
    if not is_plain or any(tensor != whole for tensor in formula.inputs):
        return None
    if any(place[1:] != (0, (1,)) for place in (*piece.reads, piece.write)):
        return None
    if op.activation or op.epilogue or (op.residual and len(step.inputs) > 1):
        return None
    steps, residual = json.loads(piece.formula), [n for n in step.inputs if n != layer.output]
    if step.inputs[0] != layer.output:
        steps = [[name, [], {k: _swapped(x) for k, x in named.items()}] for name, _, named in steps]
    if not steps or (finished := _finished(op, steps, bool(residual))) is None:
        return None
    if residual and op.windows:
        finished = replace(finished, windows=(*op.windows, None))
    return replace(layer, operator=finished, inputs=[*layer.inputs, *residual], output=step.output)


def _swapped(argument: object) -> object:
    """Exchange a formula's two reads."""
    is_read = isinstance(argument, dict) and argument["value"] < 2
    return {"value": 1 - argument["value"]} if is_read else argument  # type: ignore[index]


def _finished(op: Builtin, steps: list[list[object]], has_residual: bool) -> Builtin | None:
    """Return a layer that ends with these steps: by its own options if they are enough."""
    sums = [
        ["add", [], {"self": {"value": i}, "other": {"value": 1 - i}, "alpha": 1}] for i in (0, 1)
    ]
    if not has_residual or steps[0] in sums:
        rest = steps[has_residual:]
        activation = activation_of(rest[0][0], rest[0][2]) if len(rest) == 1 else None  # type: ignore[arg-type]
        if not rest or activation:
            return replace(op, residual=op.residual or has_residual, activation=activation)
    # Winograd's guard knows how the named activations change an error, and no other function.
    may_have_winograd = isinstance(op, Conv2d) and not op.is_depthwise
    if may_have_winograd or op.residual or len(steps) > _MAX_EPILOGUE_STEPS:
        return None
    epilogue = json.dumps(steps)  # if it jumps, a layer's rounding could not be told from a fault
    return replace(op, epilogue=epilogue, residual=has_residual) if is_smooth(epilogue) else None


def _with_expansion(dense: KernelCall, step: KernelCall) -> KernelCall | None:
    """Compute a depthwise convolution's input within it, a few rows at a time."""
    first, op = dense.operator, step.operator
    if not (isinstance(first, Dense) and type(op) is Conv2d and op.is_depthwise):
        return None
    if first.residual or first.epilogue or first.windows or op.windows:
        return None
    if step.inputs[0] != dense.output or first.n != op.in_channels:
        return None
    image = op.height, op.width, op.in_channels
    if not all(isinstance(n, int) for n in image) or prod(image) < _MIN_EXPANDED_ELEMENTS:
        return None
    options = {field.name: getattr(op, field.name) for field in fields(op)}
    both = ExpandedDepthwise(
        **options, source_channels=first.k, expansion_activation=first.activation
    )
    expansion = (
        dense.weights["weight"],
        dense.weights.get("bias", torch.zeros(first.n, dtype=torch.float32)),
    )
    weights = step.weights | dict(zip(both.expansion_names, expansion, strict=True))
    return replace(step, operator=both, inputs=[*dense.inputs, *step.inputs[1:]], weights=weights)
