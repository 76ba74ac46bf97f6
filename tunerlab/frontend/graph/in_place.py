"""Concatenate without copies: a kernel writes its result straight into the wider tensor."""

from collections import defaultdict
from dataclasses import replace

from tunerlab.core.factors import product, quotient
from tunerlab.operators.base import Window
from tunerlab.operators.elementwise import Elementwise, Piece
from tunerlab.runtime.graph import memory
from tunerlab.runtime.graph.steps import Graph, KernelCall, Step


def concatenated_in_place(graph: Graph) -> Graph:
    steps: dict[int, Step] = {step.output: step for step in graph.steps}
    readers: dict[int, set[int]] = defaultdict(set)
    for step in graph.steps:
        for number in step.inputs:
            readers[number].add(step.output)
    returned = memory.returned(graph)
    for join in graph.steps:
        if not (isinstance(join, KernelCall) and isinstance(op := join.operator, Elementwise)):
            continue
        pieces = op.pieces
        if len(pieces) == 1 or join.output in returned:
            continue
        for piece in op.pieces:
            if (window := window_of_copy(op, piece)) is None:
                continue
            tensor = piece.reads[0].tensor
            source = join.inputs[tensor]
            is_only_use = sum(read.tensor == tensor for p in pieces for read in p.reads) == 1
            users = [steps.get(number) for number in {source, *readers[source]} - {join.output}]
            moved = [_moved(step, source, join.output, window) for step in users]
            if is_only_use and source not in returned and all(moved):
                steps |= {step.output: step for step in moved if step}
                pieces.remove(piece)
        if pieces:
            steps[join.output] = _with_pieces(join, op, pieces)
        else:
            del steps[join.output]
    return replace(graph, steps=list(steps.values()))


def window_of_copy(op: Elementwise, piece: Piece) -> Window | None:
    """Return the columns of the output that a piece fills, if it copies the whole of an input."""
    if piece.formula != "[]" or len(piece.shape) > 2:
        return None
    (read,), (rows, width) = piece.reads, (1, *piece.shape)[-2:]
    start, pitch = piece.write.offset, quotient(op.length, rows)
    if not all(isinstance(n, int) for n in (start, width, pitch)):
        return None
    rank = len(piece.shape)
    is_whole = (read.offset, op.inputs[read.tensor]) == (0, (product(piece.shape), "float32"))
    has_rows = (read.strides, piece.write.strides) == ((width, 1)[-rank:], (pitch, 1)[-rank:])
    return (start, width, pitch) if is_whole and has_rows else None  # type: ignore[return-value]


def _moved(step: Step | None, source: int, target: int, window: Window) -> KernelCall | None:
    """Return a step with a window of `target` in place of `source`, if its kernel can have that."""
    if not isinstance(step, KernelCall) or (step.output == source and step.into is not None):
        return None
    operands, op = [*step.inputs, step.output], step.operator
    windows = list(op.windows or [None] * len(operands))
    for i in (i for i, number in enumerate(operands) if number == source):
        if windows[i] or op.row_lengths[i] != window[1]:
            return None
        windows[i] = window
    return replace(
        step,
        operator=replace(op, windows=tuple(windows)),
        inputs=[target if number == source else number for number in step.inputs],
        into=target if step.output == source else step.into,
    )


def _with_pieces(step: KernelCall, op: Elementwise, pieces: list[Piece]) -> KernelCall:
    """Return the step with only these pieces, and only the inputs that they read."""
    used = sorted({read.tensor for piece in pieces for read in piece.reads})
    renumbered = tuple(
        piece._replace(reads=tuple(r._replace(tensor=used.index(r.tensor)) for r in piece.reads))
        for piece in pieces
    )
    operator = replace(op, inputs=tuple(op.inputs[i] for i in used), stored_pieces=renumbered)
    return replace(step, operator=operator, inputs=[step.inputs[i] for i in used])
