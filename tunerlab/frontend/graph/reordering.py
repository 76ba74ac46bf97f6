"""Run a dense layer ahead of the enlarging that feeds it, where there are fewer pixels.

Both are linear, and one mixes only channels and the other only pixels. A decoder's head often
enlarges several images, concatenates them and mixes their channels.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from tunerlab.frontend.graph.fusion import MayFuse
from tunerlab.frontend.graph.in_place import window_of_copy
from tunerlab.operators.auxiliary import Resize
from tunerlab.operators.elementwise import Elementwise
from tunerlab.operators.products import Dense
from tunerlab.runtime.graph.steps import Graph, KernelCall, Step, value_numbers

type _Columns = tuple[int, slice]  # a value, and the columns of a layer's input that it fills


def mixed_before_enlarged(graph: Graph, may_fuse: MayFuse) -> Graph:
    """The steps that this makes dead are left for the caller to drop."""
    reads = Counter(number for step in graph.steps for number in step.inputs)
    reads.update(value_numbers(graph.outputs))
    private = {
        s.output: s for s in graph.steps if isinstance(s, KernelCall) and reads[s.output] == 1
    }
    numbers, steps = count(graph.count), list[Step]()
    for step in graph.steps:
        reordered = _reordered(step, private, numbers) if isinstance(step, KernelCall) else []
        layers = [new.operator for new in reordered if isinstance(new.operator, Dense)]
        steps += reordered if layers and all(map(may_fuse, layers)) else [step]
    return replace(graph, steps=steps, count=next(numbers))


def _parts(number: int, width: int, private: dict[int, KernelCall]) -> list[_Columns]:
    """Return the values that a layer's input consists of. None, if one is not a whole value."""
    join = private.get(number)
    if join is None or not isinstance(op := join.operator, Elementwise):
        return [(number, slice(0, width))]
    parts = []
    for piece in op.pieces:
        if (window := window_of_copy(op, piece)) is None or window[2] != width:
            return []
        parts.append((join.inputs[piece.reads[0].tensor], slice(window[0], sum(window[:2]))))
    return parts


def _reordered(
    layer: KernelCall, private: dict[int, KernelCall], numbers: Iterator[int]
) -> list[KernelCall]:
    """Return steps that each add one part's share of a layer's result; none if that is slower."""
    op = layer.operator
    if not isinstance(op, Dense) or op.windows or op.residual or op.epilogue:
        return []

    def enlarging(part: _Columns) -> Resize | None:
        resize = private[part[0]].operator if part[0] in private else None
        if not (isinstance(resize, Resize) and resize.channels == part[1].stop - part[1].start):
            return None
        grows = resize.rows[0] * resize.columns[0] > resize.height * resize.width
        return resize if grows and op.n <= 2 * resize.channels and not resize.windows else None

    parts = sorted(_parts(layer.inputs[0], op.k, private), key=lambda part: not enlarging(part))
    if not (parts and enlarging(parts[0])):
        return []
    steps: list[KernelCall] = []
    for part in parts:
        (source, columns), total = part, [step.output for step in steps[-1:]]
        weights = {"weight": layer.weights["weight"][:, columns]}
        if op.bias and not total:  # an output's weights add up to 1, so enlarging keeps a bias
            weights["bias"] = layer.weights["bias"]
        share = Dense(op.m, op.n, columns.stop - columns.start, bias="bias" in weights)
        if resize := enlarging(part):
            share = replace(share, m=resize.batch * resize.height * resize.width)
            small = KernelCall(share, private[source].inputs, next(numbers), layer.layer, weights)
            resize = replace(resize, channels=op.n, residual=bool(total))
            inputs = [small.output, *total]
            steps += [
                small,
                replace(private[source], operator=resize, inputs=inputs, output=next(numbers)),
            ]
        else:
            share = replace(share, residual=True)
            steps.append(KernelCall(share, [source, *total], next(numbers), layer.layer, weights))
    last = replace(steps[-1].operator, activation=op.activation)
    return [*steps[:-1], replace(steps[-1], operator=last, output=layer.output)]
