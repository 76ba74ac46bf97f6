"""Drop the taps of a convolution that only ever meet its padding, as wide dilations make them."""

from dataclasses import replace

from tunerlab.frontend.graph.fusion import MayFuse
from tunerlab.frontend.graph.matching import convolution
from tunerlab.operators.products import Conv2d
from tunerlab.runtime.graph.steps import Graph, KernelCall, Step


def without_idle_taps(graph: Graph, may_fuse: MayFuse) -> Graph:
    def trimmed(step: Step) -> Step:
        new = _trimmed(step) if isinstance(step, KernelCall) else None
        return new if new and may_fuse(new.operator) else step

    return replace(graph, steps=list(map(trimmed, graph.steps)))


def _trimmed(step: KernelCall) -> KernelCall | None:
    op = step.operator
    if not isinstance(op, Conv2d) or op.windows or op.is_depthwise:
        return None
    if not (isinstance(op.height, int) and isinstance(op.width, int)):
        return None
    weight, sides = step.weights["weight"], list(op.padding)
    for axis, length in enumerate((op.height, op.width)):
        spacing, last_start = op.dilation[axis], (op.output_size[axis] - 1) * op.stride[axis]
        before, after = op.padding[2 * axis : 2 * axis + 2]
        # A tap is idle if it is in the padding even for the window that lies furthest inside.
        first = max(-((last_start - before) // spacing), 0)
        end = min((before + length - 1) // spacing + 1, op.kernel[axis])
        sides[2 * axis] = before - first * spacing
        sides[2 * axis + 1] = after - (op.kernel[axis] - end) * spacing
        if first >= end or min(sides) < 0:
            return None
        weight = weight.narrow(2 + axis, first, end - first)
    if weight.shape == step.weights["weight"].shape or not step.weights["weight"].isfinite().all():
        return None
    shape = op.batch, op.in_channels, op.height, op.width
    weights = step.weights | {"weight": weight}
    smaller, weights = convolution(shape, weights, op.stride, sides, op.dilation, op.groups)
    finished = replace(smaller, residual=op.residual, activation=op.activation)
    return replace(step, operator=finished, weights=weights)
