"""The CPU template of dense layers and batched matrix products.

With `vector_axis="n"`, it is `Tiling`'s product as it stands:

    parallel batch, block_m, block_n:
      for each register tile:
        sums[i, v, lane] = bias + sum(x[batch, row, k] * right[vector, lane, k] for k)
        y[batch, row, vector * lanes + lane] = activation(sums[i, v, lane] + residual)

`pack` says how the right operand is read: from weights packed ahead of time (`once`), from a panel
that each block copies (`block`), or where it lies (`none`).

With `vector_axis="k"`, a "vector" of the tiling is one column, and the lanes run along k. Each
output is then a dot product, whose lanes are added up in the epilogue.
"""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from tunerlab.core.sizes import Index, Size, ceil_div, may_exceed
from tunerlab.operators.products import BatchMatmul, Dense
from tunerlab.plans.plan import Access, Buffer, Loop, Nest, Plan, Store, at_most, nest, unpacked
from tunerlab.spaces.copies import transpose
from tunerlab.spaces.template import Form, Template
from tunerlab.spaces.tiling import Extents, Tiling, finish, utilisation, vector_start

_CACHED_BYTES = 4 << 20  # a larger batch is prefetched, a matrix at a time


class Matmul(Template):
    """Rows are m and columns are n. The vectors run along n or along k."""

    operator: Dense | BatchMatmul

    def __init__(self, operator: Dense | BatchMatmul) -> None:
        pack = "once" if isinstance(operator, Dense) else "block"
        forms = [{"vector_axis": "n", "pack": pack}]
        if not (operator.residual or operator.streamed):
            forms.append({"vector_axis": "n", "pack": "none"})
            if _is_transposed(operator):
                forms.append({"vector_axis": "k", "pack": "none"})
        super().__init__(operator, forms)

    def extents(self, form: Form, knobs: Mapping[str, Size]) -> Extents:
        op, lanes = self.operator, knobs["lanes"]
        if form["vector_axis"] == "k":
            return Extents(op.m, op.n, (np.maximum(op.k // lanes, 1),), _batch_size(op))
        vectors = ceil_div(op.n, lanes)
        return Extents(op.m, vectors, (op.k,), _batch_size(op), utilisation(op.n, lanes))

    def widest(self, form: Form) -> int | None:
        op = self.operator
        if form["vector_axis"] == "k":
            return op.k
        if form["pack"] == "once" or (form["pack"] == "block" and _is_transposed(op)):
            return None  # these pack the operand element by element, or row by row
        return op.n

    def build(self, form: Form, knobs: Mapping[str, Size], tiling: Tiling) -> Plan:
        return _PlanBuilder(self.operator, form, tiling).plan()


def _batch_size(op: Dense | BatchMatmul) -> Size:
    return op.batch if isinstance(op, BatchMatmul) else 1


def _is_transposed(op: Dense | BatchMatmul) -> bool:
    """Return whether the right operand is stored as (n, k)."""
    return isinstance(op, Dense) or op.transpose_b


def _outgrows_cache(op: BatchMatmul) -> bool:
    if op.batch <= 2:
        return False
    elements = sum(prod(parameter.shape) for parameter in op.parameters)
    return elements * np.dtype(op.dtype).itemsize > _CACHED_BYTES


class _PlanBuilder:
    def __init__(self, op: Dense | BatchMatmul, form: Form, tiling: Tiling) -> None:
        self.op, self.form, self.tiling = op, form, tiling
        batch_size = _batch_size(op)
        self.batch = tiling.parallel("batch", batch_size)
        self.x = Buffer("x", (batch_size, op.m, op.k), "input")
        self.y = Buffer("y", (batch_size, op.m, op.n), "output")
        self.residual = Buffer("residual", self.y.shape, "input")
        self.bias = Buffer("bias", (op.n,), "weight")
        shape = (op.n, op.k) if _is_transposed(op) else (op.k, op.n)
        if isinstance(op, BatchMatmul):
            self.right = Buffer("b", (batch_size, *shape), "input")
        else:
            weight = Buffer("weight", (1, *shape), "weight")
            self.right = unpacked(weight) if form["pack"] == "none" else weight

    def plan(self) -> Plan:
        op, tiling, inputs = self.op, self.tiling, [self.x]
        if isinstance(op, BatchMatmul):
            inputs.append(self.right)
            if _outgrows_cache(op.largest):
                tiling.prefetch_next_matrices(self.batch, self.x, self.right, self.y)
        if op.residual:
            inputs.append(self.residual)
        block = self._along_k() if self.form["vector_axis"] == "k" else self._along_n()
        stage = nest("multiply", (self.batch, tiling.block_m, tiling.block_n), block)
        return Plan(tuple(inputs), self.y, (stage,))

    def _read_right(self, column: Index, k: Index) -> Access:
        batch = self.batch if isinstance(self.op, BatchMatmul) else 0
        if _is_transposed(self.op):
            return self.right[batch, column, k]
        return self.right[batch, k, column]

    def _column(self, vector: Index, lane: Index) -> Index:
        """Return the column that a lane reads. Lanes beyond a narrow matrix repeat its last."""
        lanes, n = self.tiling.lanes, self.op.n
        column = vector_start(vector, lanes, n) + lane
        return at_most(column, n - 1) if may_exceed(lanes, n) else column

    def _along_n(self) -> Nest:
        op, tiling = self.op, self.tiling

        def source(vector: Index, lane: Index, k: Index) -> Access:
            return self._read_right(self._column(vector, lane), k)

        def store(lane: Index, total: Index) -> Store:
            index = self.batch, tiling.row, vector_start(tiling.vector, tiling.lanes, op.n) + lane
            return Store(self.y[index], finish(op, total, self.residual[index]))

        prepare: tuple[Nest, ...] = ()
        if self.form["pack"] == "once":
            right = tiling.packed_columns("packed", source, prefetch=op.streamed)
        elif self.form["pack"] == "block":
            panel, right = tiling.panel()
            prepare = (self._fill_panel(panel, source),)
        else:
            right = source(tiling.vector, tiling.lane, *tiling.k)
        start: Index = 0.0
        if op.bias:
            start = tiling.packed_columns(
                "bias", lambda vector, lane: self.bias[self._column(vector, lane)], has_k=False
            )
        term = self.x[self.batch, tiling.row, tiling.k[0]] * right
        return tiling.multiply(term, tiling.store(store, op.n), start, *prepare)

    def _fill_panel(self, panel: Buffer, source: Callable[..., Access]) -> Nest:
        """Copy the right operand to the panel, transposing it if it is contiguous along k."""
        op, tiling = self.op, self.tiling
        if not _is_transposed(op):
            return tiling.fill_panel(panel, source)
        width = np.minimum(tiling.lanes, tiling.min_k_length)  # along k, of one transposed tile
        steps = ceil_div(tiling.max_k_shape[0], width)
        step = Loop("step", steps, limit=ceil_div(tiling.k_length, width))
        k = at_most(step * width, tiling.k_length - width)
        local_tile = tiling.column_tile_loop
        v = tiling.vector_loop(tiling.first_column_tile + local_tile)
        vector = tiling.vector_of(tiling.first_column_tile + local_tile, v)
        column = vector_start(vector, tiling.lanes, op.n)
        return transpose(
            (local_tile, v, step),
            tiling.lanes,
            lambda a, b: self._read_right(at_most(column + a, op.n - 1), tiling.first_k + k + b),
            lambda a, b: panel[local_tile, k + b, v, a],
            columns=width,
        )

    def _along_k(self) -> Nest:
        """Sum whole vectors along k. The epilogue adds up their lanes, and the rest of k."""
        op, tiling = self.op, self.tiling
        i, v, column = tiling.i, tiling.v, tiling.vector
        total = Buffer("total", (i.extent, v.extent), "register")[i, v]
        lane = Loop("lane", tiling.lanes, "unroll", reduce=True)
        rest = Loop("rest", op.k % tiling.lanes)
        start: Index = unpacked(self.bias)[column] if op.bias else 0.0

        def term(k: Index) -> Index:
            return self.x[self.batch, tiling.row, k] * self._read_right(column, k)

        def epilogue(sums: Buffer) -> Nest:
            index = self.batch, tiling.row, column
            return nest(
                "total",
                (),
                nest("lanes", (lane, i, v), Store(total, sums[i, v, lane], start)),
                nest("rest", (rest, i, v), Store(total, total + term(op.k - 1 - rest))),
                nest(
                    "store", (i, v), Store(self.y[index], finish(op, total, self.residual[index]))
                ),
            )

        return tiling.multiply(term(tiling.k[0] * tiling.lanes + tiling.lane), epilogue)
