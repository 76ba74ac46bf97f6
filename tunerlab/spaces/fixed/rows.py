"""Fixed plans that work along rows: layer norm, softmax and embeddings.

The rows are dealt to the threads, and the vectors run along a row.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from tunerlab.core.sizes import Index, Op, Size, bounds
from tunerlab.operators.auxiliary import Embedding, LayerNorm, Softmax
from tunerlab.operators.builtin import Builtin
from tunerlab.plans.plan import Access, Buffer, Loop, Nest, Plan, Store, nest, unpacked
from tunerlab.spaces.copies import copy_row
from tunerlab.spaces.tiling import CACHE_LINE
from tunerlab.targets.cpus import CpuTarget

_MIN_THREADED_ELEMENTS = 1 << 13  # below this, starting threads costs more than it saves


def lanes_within(extent: Size, cpu: CpuTarget, dtype: str) -> int:
    """Return the lanes of the CPU's widest vector that is no longer than `extent` can be."""
    return int(min(cpu.lanes(dtype), 1 << (bounds(extent)[1].bit_length() - 1)))


def parallel(op: Builtin, cpu: CpuTarget, **extents: Size) -> list[Loop]:
    """Return a parallel loop for each named extent. A small operator runs on one thread."""
    elements = max(bounds(prod(parameter.shape))[1] for parameter in op.parameters)
    threads = 1 if elements < _MIN_THREADED_ELEMENTS else cpu.threads
    return [Loop(name, extent, "parallel", threads=threads) for name, extent in extents.items()]


def input_and_output(op: Builtin) -> tuple[Buffer, Buffer]:
    return Buffer("x", op.input_shapes[0], "input"), Buffer("y", op.output_shape, "output")


class RowLoops:
    """Loops along a row: whole vectors, four at a time where they divide it, and then the rest."""

    def __init__(self, width: Size, cpu: CpuTarget, dtype: str) -> None:
        self.lanes = lanes = lanes_within(width, cpu, dtype)
        unroll = int(np.gcd(width // lanes, 4)) if isinstance(width, int) else 1
        self.step = Loop("step", width // lanes // unroll)
        self.v = Loop("vector", unroll, "unroll")
        self.lane = Loop("lane", lanes, "vector")
        self.rest = Loop("rest", width % lanes)
        self.column = (self.step * unroll + self.v) * lanes + self.lane
        self.rest_column = width - 1 - self.rest

    def each(self, name: str, write: Callable[[Index], Store]) -> Nest:
        """Return the nest that does `write(column)` for each column."""
        return nest(
            name,
            (),
            nest("vectors", (self.step, self.v, self.lane), write(self.column)),
            nest("rest", (self.rest,), write(self.rest_column)),
        )

    def reduce(
        self,
        name: str,
        combiner: str,
        start: float,
        term: Callable[[Index], Index],
        prefetch: Access | None = None,
    ) -> tuple[Nest, Access]:
        """Return the nest that reduces `term(column)` with `combiner`, and its result.

        Meanwhile it prefetches the row that begins at `prefetch`, which another core may hold.
        """
        step, v, lane = self.step, self.v, self.lane
        prefetches: tuple[Access, ...] = ()
        if prefetch is not None:
            prefetches = tuple(
                prefetch.buffer[prefetch.index[0], (step * v.extent + i) * self.lanes]
                for i in range(0, v.extent, max(CACHE_LINE // self.lanes, 1))
            )
        # The row is reduced to a few vectors, those to one vector, and that to a number.
        vectors = Buffer(f"{name}_parts", (v.extent, self.lanes), "register")
        vector = Buffer(f"{name}_lanes", (self.lanes,), "register")
        result = Buffer(name, (1,), "register")[0]
        element = Loop("lane", self.lanes, "unroll")

        def fold(loops: tuple[Loop, ...], target: Access, value: Index) -> Nest:
            return nest("fold", loops, Store(target, Op(combiner, (target, value))))

        along_row = fold((step, v, lane), vectors[v, lane], term(self.column))
        body = (
            nest("start", (v, lane), Store(vectors[v, lane], start)),
            nest("start", (lane,), Store(vector[lane], start)),
            nest("start", (), Store(result, start)),
            replace(along_row, prefetches=prefetches),
            fold((v, lane), vector[lane], vectors[v, lane]),
            fold((element,), result, vector[element]),
            fold((self.rest,), result, term(self.rest_column)),
        )
        return nest(name, (), *body), result


def layer_norm(op: LayerNorm, cpu: CpuTarget) -> Plan:
    """Make three passes over each row: for its mean, for its variance, and to write it."""
    x, y = input_and_output(op)
    (i,) = parallel(op, cpu, row=op.rows)
    row = RowLoops(op.width, cpu, op.dtype)
    weight = unpacked(Buffer("weight", (op.width,), "weight"))
    bias = unpacked(Buffer("bias", (op.width,), "weight"))
    # The mean is taken about the row's first element, or a large offset's rounding would be in it.
    first = Buffer("first", (1,), "register")[0]
    sum_values, mean = row.reduce("mean", "+", 0.0, lambda j: x[i, j] - first, prefetch=x[i + 2, 0])

    def centred(j: Index) -> Index:
        return x[i, j] - first - mean

    sum_squares, scale = row.reduce(
        "scale", "+", 0.0, lambda j: centred(j) * centred(j), prefetch=y[i + 1, 0]
    )

    def store(j: Index) -> Store:
        value = centred(j) * scale * weight[j]
        return Store(y[i, j], value + bias[j] if op.bias else value)

    body = (
        nest("first", (), Store(first, x[i, 0])),
        sum_values,
        nest("mean", (), Store(mean, mean / float(op.width))),
        sum_squares,
        nest("scale", (), Store(scale, Op("rsqrt", (scale / float(op.width) + op.eps,)))),
        row.each("store", store),
    )
    return Plan((x,), y, (nest("layer_norm", (i,), *body),), op.ranges)


def softmax(op: Softmax, cpu: CpuTarget) -> Plan:
    x, y = input_and_output(op)
    (i,) = parallel(op, cpu, row=op.rows)
    row = RowLoops(op.width, cpu, op.dtype)
    find_largest, largest = row.reduce("largest", "max", -np.inf, lambda j: x[i, j])
    sum_values, scale = row.reduce("scale", "+", 0.0, lambda j: y[i, j])
    body = (
        find_largest,
        row.each("exp", lambda j: Store(y[i, j], Op("exp", (x[i, j] - largest,)))),
        sum_values,
        nest("scale", (), Store(scale, 1.0 / scale)),
        row.each("store", lambda j: Store(y[i, j], y[i, j] * scale)),
    )
    return Plan((x,), y, (nest("softmax", (i,), *body),), op.ranges)


def embedding(op: Embedding, cpu: CpuTarget) -> Plan:
    """Copy a row of the table for each index. The caller must have checked the indices."""
    x = Buffer("x", op.input_shapes[0], "input", dtype="int64")
    y = Buffer("y", op.output_shape, "output")
    table = unpacked(Buffer("weight", (op.count, op.width), "weight"))
    (i,) = parallel(op, cpu, row=op.rows)
    lanes = cpu.lanes(op.dtype)
    copy = copy_row("copy", (), op.width, lanes, lambda j: y[i, j], lambda j: table[x[i], j])
    return Plan((x,), y, (nest("embedding", (i,), copy),), op.ranges)
