"""The plans of formulas of views: elementwise ones, and reductions.

Each thread takes an even share of every piece, a few thousand elements at a time. The vectors run
along the last axis. An input that is contiguous along another is read in square tiles, which are
transposed in registers.
"""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tunerlab.core.sizes import Index, Op, Size, bounds, ceil_div
from tunerlab.operators.base import Shape
from tunerlab.operators.elementwise import Elementwise, Piece, Place, Reduction
from tunerlab.plans.plan import (
    Access,
    Buffer,
    Loop,
    Nest,
    Node,
    Plan,
    Store,
    Transpose,
    even_share,
    nest,
)
from tunerlab.spaces.fixed.rows import RowLoops, lanes_within, parallel
from tunerlab.spaces.tiling import vector_start
from tunerlab.targets.cpus import CpuTarget

_TASK_VECTORS = 64  # that a thread takes at a time
_MIN_TILE = 4  # a smaller one is quicker to read an element at a time
_RUN = 256  # terms in a partial sum, as one long sum would lose its last terms to rounding
_COLUMN_VECTORS = 4  # that are reduced side by side
_COMBINERS = {
    "sum": ("+", 0.0), "mean": ("+", 0.0), "amax": ("larger", -np.inf), "amin": ("smaller", np.inf),
}  # fmt: skip


def _inputs(op: Elementwise | Reduction) -> tuple[Buffer, ...]:
    return tuple(Buffer("x", (length,), "input", dtype=dtype) for length, dtype in op.inputs)


def _at(buffer: Buffer, place: Place, index: Sequence[Index]) -> Access:
    return buffer[sum((i * s for i, s in zip(index, place.strides, strict=True)), place.offset)]


def _unfused(fused: Index, extents: Shape) -> list[Index]:
    """Return the index on each axis, from a position among all their elements."""
    index = []
    for extent in reversed(extents[1:]):
        index.append(fused % extent)
        fused = fused // extent
    return [fused, *reversed(index)][: len(extents)]


def _lanes(length: Size, reads: Sequence[Place], inputs: Sequence[Buffer], cpu: CpuTarget) -> int:
    """Return the lanes of a vector on the last axis. A masked one can read only floats in a row."""
    can_mask = all(
        read.strides[-1] in (0, 1) and inputs[read.tensor].dtype == "float32" for read in reads
    )
    shortest = max(bounds(length)[0], 1)
    return cpu.lanes("float32") if can_mask else lanes_within(shortest, cpu, "float32")


def elementwise(op: Elementwise, cpu: CpuTarget) -> Plan:
    inputs, y = _inputs(op), Buffer("y", op.output_shape, "output")
    (probe,) = parallel(op, cpu, thread=1)
    thread = Loop("part", probe.threads, "parallel", threads=probe.threads)
    body = [_PieceBuilder(piece, inputs, y, thread, cpu).nest() for piece in op.pieces]
    return Plan(inputs, y, (nest("elementwise", (thread,), *body),), op.ranges)


class _PieceBuilder:
    def __init__(
        self, piece: Piece, inputs: Sequence[Buffer], y: Buffer, thread: Loop, cpu: CpuTarget
    ) -> None:
        self.piece, self.inputs, self.y, self.thread, self.cpu = piece, inputs, y, thread, cpu

    def nest(self) -> Nest:
        shape, reads = self.piece.shape, self.piece.reads
        across = [read.strides for read in reads if read.strides[-1] not in (0, 1)]
        for axis in range(len(shape) - 1):
            side = min(bounds(shape[axis])[0], bounds(shape[-1])[0])
            if side >= _MIN_TILE and any(strides[axis] == 1 for strides in across):
                return self._by_tiles(axis, lanes_within(side, self.cpu, "float32"))
        return self._by_rows()

    def _read(self, place: Place, index: Sequence[Index]) -> Access:
        return _at(self.inputs[place.tensor], place, index)

    def _store(self, index: Sequence[Index], values: Sequence[Access]) -> Store:
        value = Op("formula", (self.piece.formula, *values))
        return Store(_at(self.y, self.piece.write, index), value)

    def _tasks(self, extents: Shape) -> tuple[Loop, list[Index]]:
        """Return the loop over this thread's tasks, and a task's index on each axis."""
        first, task = even_share("task", self.thread, prod(extents))
        return task, _unfused(first + task, extents)

    def _by_rows(self) -> Nest:
        """A task is a part of a long row, or several short rows."""
        *outer, rows, length = (1, *self.piece.shape)
        lanes = _lanes(length, self.piece.reads, self.inputs, self.cpu)
        if self.piece.write.strides[-1] != 1:
            lanes = 1
        vectors = ceil_div(length, lanes)
        task_vectors = min(_TASK_VECTORS, bounds(vectors)[1])
        task_rows = min(
            _TASK_VECTORS // task_vectors, ceil_div(bounds(rows)[1], self.thread.extent)
        )
        extents = *outer, ceil_div(rows, task_rows), ceil_div(vectors, task_vectors)
        task, (*index, band, run) = self._tasks(extents)
        row = Loop("row", task_rows, limit=rows - band * task_rows)
        step = Loop("step", task_vectors, limit=vectors - run * task_vectors)
        lane = Loop("lane", np.minimum(lanes, length), "vector")
        column = vector_start(run * task_vectors + step, lanes, length) + lane
        index = [*index, band * task_rows + row, column][1:]
        store = self._store(index, [self._read(place, index) for place in self.piece.reads])
        return nest("formula", (task, row, step, lane), store)

    def _by_tiles(self, axis: int, side: int) -> Nest:
        """A task is a strip of tiles along the last axis, which is written in order."""
        *extents, length = self.piece.shape
        height, extents[axis] = extents[axis], ceil_div(extents[axis], side)
        tiles = ceil_div(length, side)
        task_tiles = min(_TASK_VECTORS // 2, bounds(tiles)[1])
        task, (*outer, run) = self._tasks((*extents, ceil_div(tiles, task_tiles)))
        step = Loop("step", task_tiles, limit=tiles - run * task_tiles)
        top = vector_start(outer[axis], side, height)
        left = vector_start(run * task_tiles + step, side, length)

        def index(row: Index, column: Index) -> list[Index]:
            return [*outer[:axis], top + row, *outer[axis + 1 :], left + column]

        line, lane = Loop("line", side, "unroll"), Loop("lane", side, "vector")
        row = Loop("row", side, "unroll" if self.piece.formula == "[]" else "serial")
        loads: list[Node] = []
        values = []
        for place in self.piece.reads:
            if place.strides[axis] == 1 and place.strides[-1] not in (0, 1):
                tile = Buffer("flipped", (side, side), "register")
                load = Store(tile[line, lane], self._read(place, index(lane, line)))
                loads += [nest("load", (line, lane), load), Transpose(tile)]
                values.append(tile[row, lane])
            else:
                values.append(self._read(place, index(row, lane)))
        store = nest("formula", (row, lane), self._store(index(row, lane), values))
        return nest("tile", (task, step), *loads, store)


def reduction(op: Reduction, cpu: CpuTarget) -> Plan:
    inputs, y = _inputs(op), Buffer("y", op.output_shape, "output")

    def term(*index: Index) -> Index:
        values = [_at(inputs[read.tensor], read, index) for read in op.reads]
        return Op("formula", (op.formula, *values))

    if op.inner:
        stage = _down_columns(op, cpu, term, y, _lanes(op.inner[-1], op.reads, inputs, cpu))
    else:
        stage = _along_rows(op, cpu, term, y)
    return Plan(inputs, y, (stage,), op.ranges)


def _finished(op: Reduction, total: Index) -> Index:
    return total / Op("float", (prod(op.reduced),)) if op.combiner == "mean" else total


def _along_rows(op: Reduction, cpu: CpuTarget, term: Callable[..., Index], y: Buffer) -> Nest:
    """The last axis is reduced, so each output is a sum across the lanes."""
    (output,), (combiner, start) = parallel(op, cpu, row=y.shape[0]), _COMBINERS[op.combiner]
    rows = tuple(Loop("k", extent) for extent in op.reduced[:-1])
    reduce_row, of_row = RowLoops(op.reduced[-1], cpu, op.dtype).reduce(
        "row", combiner, start, lambda j: term(*_unfused(output, op.outer), *rows, j)
    )
    total = Buffer("total", (1,), "register")[0]
    add_row = nest("add", (), Store(total, Op(combiner, (total, of_row))))
    return nest(
        "reduce",
        (output,),
        nest("start", (), Store(total, start)),
        nest("rows", rows, reduce_row, add_row),
        nest("store", (), Store(y[output, 0], _finished(op, total))),
    )


def _down_columns(
    op: Reduction, cpu: CpuTarget, term: Callable[..., Index], y: Buffer, lanes: int
) -> Nest:
    """The last axis is kept, so each lane has an output of its own."""
    (*inner, length), (combiner, start) = op.inner, _COMBINERS[op.combiner]
    vectors = ceil_div(length, lanes)
    v = Loop("vector", min(_COLUMN_VECTORS, bounds(vectors)[1]), "unroll")
    outer, row, strip = parallel(
        op, cpu, outer=y.shape[0], row=prod(inner), strip=ceil_div(vectors, v.extent)
    )
    lane = Loop("lane", np.minimum(lanes, length), "vector")
    column = vector_start(strip * v.extent + v, lanes, length) + lane
    total, partial = (Buffer(name, (v.extent, lanes), "register")[v, lane] for name in "tp")
    run = Loop("run", ceil_div(op.reduced[-1], _RUN))
    k = Loop("k", _RUN, limit=op.reduced[-1] - run * _RUN)
    others = tuple(Loop("k", extent) for extent in op.reduced[:-1])
    value = term(
        *_unfused(outer, op.outer), *others, run * _RUN + k, *_unfused(row, tuple(inner)), column
    )
    runs = nest(
        "runs",
        (*others, run),
        nest("start", (v, lane), Store(partial, start)),
        nest("fold", (k, v, lane), Store(partial, Op(combiner, (partial, value)))),
        nest("add", (v, lane), Store(total, Op(combiner, (total, partial)))),
    )
    store = nest("store", (v, lane), Store(y[outer, row * length + column], _finished(op, total)))
    return nest(
        "reduce", (outer, row, strip), nest("start", (v, lane), Store(total, start)), runs, store
    )
