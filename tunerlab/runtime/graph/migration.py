"""Bring the models in files of earlier formats up to date. Their kernels stay as they are."""

from math import prod
from typing import Any

from tunerlab.core import sizes
from tunerlab.operators.elementwise import Elementwise, Piece, Place, Reduction
from tunerlab.runtime.graph import memory
from tunerlab.runtime.graph.steps import Graph, TorchCall, Value


def migrated(description: dict[str, Any]) -> dict[str, Any]:
    """Describe an operator of format 1 or 2 as the one that has taken its place."""
    old = {name: sizes.from_json(value) for name, value in description.items()}
    if old["kind"] == "Mean":
        batch, pixels, channels = old["batch"], old["pixels"], old["channels"]
        image, read = (
            (batch * pixels * channels, "float32"),
            Place(0, 0, (pixels * channels, channels, 1)),
        )
        return Reduction(
            (image,), "[]", (read,), (batch,), (pixels,), (channels,), "mean"
        ).describe()
    if old["kind"] != "Pointwise":
        return description
    shape = old["shape"]
    shapes = [
        [n if has else 1 for n, has in zip(shape, span, strict=True)] for span in old["spans"]
    ]

    def place(tensor: int, extents: Any) -> Place:
        strides = (0 if n == 1 else prod(extents[i + 1 :]) for i, n in enumerate(extents))
        return Place(tensor, 0, tuple(strides))

    reads = tuple(place(i, extents) for i, extents in enumerate(shapes))
    inputs = tuple((prod(extents), "float32") for extents in shapes)
    piece = Piece(old["formula"], shape, reads, place(0, shape))
    return Elementwise(inputs, (piece,), prod(shape)).describe()


def with_outputs_copied(graph: Graph, input_count: int) -> Graph:
    """Copy each output that may alias an input or an earlier output, as format 1 failed to."""
    roots, seen = memory.roots(graph), set(range(input_count))
    steps, outputs = list(graph.steps), list(graph.outputs)
    for i, output in enumerate(graph.outputs):
        if isinstance(output, Value):
            aliases = roots.get(output.number, {output.number})
            if not seen.isdisjoint(aliases):
                outputs[i] = Value(graph.count + i)
                steps.append(TorchCall("copied", [output], {}, graph.count + i, "output"))
            seen |= aliases
    return Graph(steps, graph.constants, outputs, graph.count + len(outputs))
