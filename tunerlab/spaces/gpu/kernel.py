"""The plan of a GPU config: one kernel that multiplies, and for a split reduction one that adds.

    blocks batch, split_k, block_m, block_n:
      threads thread_m, thread_n:
        sums = 0
        for step:                       # tile_k of the reduction
          copy both operands' panels to shared memory, between barriers
          for k:
            load the thread's tile_m rows and tile_n columns from shared memory
            sums[i, j] += row[i] * column[j]      # or `mma` on fragments, with tensor cores
        store activation(sums + bias), or the partial sums
    blocks, threads:                    # if split_k > 1
      store activation(sum(partial sums) + bias)

With `buffers=2`, each step loads the next step's panels while it multiplies. With more, the copies
are asynchronous, and several steps' are under way at once.

Nothing has to divide. A block that overhangs an edge reads zeros there and stores nothing.
"""

from collections.abc import Callable

import numpy as np

from tunerlab.core.sizes import Index, ceil_div
from tunerlab.operators.builtin import Builtin
from tunerlab.plans.dtypes import Dtypes
from tunerlab.plans.plan import Buffer, Intrinsic, Loop, Nest, Node, Plan, Store, nest, unpacked
from tunerlab.spaces.gpu.blocking import Blocking
from tunerlab.spaces.gpu.guards import edge_guards, guarded
from tunerlab.spaces.gpu.register_tiles import Block, Outputs, register_tile
from tunerlab.spaces.gpu.staging import StagedOperand, shifted
from tunerlab.spaces.tiling import activate

_BARRIER = Intrinsic("barrier")
_ADD_THREADS = 128  # in a block of the kernel that adds


def plan(operator: Builtin, blocking: Blocking) -> Plan:
    product, stages = blocking.product, _KernelBuilder(operator, blocking).stages()
    return Plan(
        product.inputs, product.output, stages, operator.ranges, dtypes=Dtypes.of(operator.dtype)
    )


class _KernelBuilder:
    def __init__(self, operator: Builtin, blocking: Blocking) -> None:
        self._operator, self._blocking = operator, blocking
        product, split_k = blocking.product, blocking.split_k
        self._batch = Loop("batch", product.batch, "parallel", threads=product.batch)
        self._part = Loop("split_k", split_k, "parallel", threads=split_k)
        self._threads = (
            Loop("thread_m", blocking.left.threads, "thread"),
            Loop("thread_n", blocking.right.threads, "thread"),
        )
        thread = self._threads[0] * blocking.right.threads + self._threads[1]
        self._operands = (
            StagedOperand("m", blocking, blocking.left, self._batch, thread),
            StagedOperand("n", blocking, blocking.right, self._batch, thread),
        )
        self._sums = Buffer("sums", (blocking.sums,), "register", dtype=blocking.sum_dtype)
        self._partial = None
        if np.any(split_k > 1):
            shape = (split_k, product.batch, product.left.extent, product.right.extent)
            self._partial = Buffer("partial", shape, "shared", dtype=blocking.sum_dtype)
        self._bias = None
        if operator.bias:
            self._bias = unpacked(Buffer("bias", operator.weight_shapes["bias"], "weight"))

    def stages(self) -> tuple[Nest, ...]:
        blocking, (left, right) = self._blocking, self._operands
        tile = register_tile(
            Block(blocking, self._threads, (left.shared, right.shared), self._sums)
        )
        steps = self._pipelined_steps if blocking.is_pipelined else self._steps
        element = Loop("sum", blocking.sums, "unroll")
        clear = nest("clear", (element,), Store(self._sums[element], 0.0))
        blocks = (self._batch, self._part, left.block, right.block)
        body = (clear, *steps(tile.multiply), *tile.settle, self._epilogue(tile.outputs))
        multiply = nest("multiply", (*blocks, *self._threads), *body)
        return (multiply, self._add_parts(self._partial)) if self._partial else (multiply,)

    def _steps(self, multiply: Callable[[Index], Nest]) -> tuple[Node, ...]:
        """Return the loop over the block's part of the reduction, after its prologue if any."""
        steps = self._blocking.steps
        step, first = Loop("step", steps, reduce=True), self._part * steps
        body: tuple[Node, ...]
        if np.all(self._blocking.buffers == 1):
            body = (*self._to_registers(first + step), _BARRIER, *self._to_shared(0), _BARRIER)
            return (nest("steps", (step,), *body, multiply(0)),)
        prologue: tuple[Node, ...] = (*self._to_registers(first), *self._to_shared(0), _BARRIER)
        load_next = guarded([steps - 1 - step], *self._to_registers(first + step + 1))
        body = (load_next, multiply(step % 2), *self._to_shared((step + 1) % 2), _BARRIER)
        return (*prologue, nest("steps", (step,), *body))

    def _pipelined_steps(self, multiply: Callable[[Index], Nest]) -> tuple[Node, ...]:
        """Each step commits one group of copies, if only an empty one, so that they are counted."""
        blocking, ahead = self._blocking, self._blocking.steps_ahead

        def copy(step: Index) -> tuple[Node, ...]:
            at = self._part * blocking.steps + step, step % blocking.buffers
            copies = (operand.straight_to_shared(*at) for operand in self._operands)
            return guarded([blocking.steps - step], *copies), Intrinsic("commit_copies")

        early, step = Loop("early", ahead), Loop("step", blocking.steps, reduce=True)
        arrived = Intrinsic("await_copies", (), (ahead - 1, blocking.by_warpgroups))
        body = (arrived, _BARRIER, *copy(step + ahead), multiply(step % blocking.buffers))
        return nest("fill", (early,), *copy(early)), nest("steps", (step,), *body)

    def _to_registers(self, step: Index) -> list[Nest]:
        return [operand.to_registers(step) for operand in self._operands]

    def _to_shared(self, slot: Index) -> list[Nest]:
        return [operand.to_shared(slot) for operand in self._operands]

    def _epilogue(self, outputs: Outputs) -> Nest:
        left, right = self._operands
        row = left.block * left.panel.rows + outputs.row
        column = right.block * right.panel.rows + outputs.column
        guards = edge_guards(row, left.panel.operand.extent, left.panel.rows)
        guards += edge_guards(column, right.panel.operand.extent, right.panel.rows)
        element, lane = Loop("lane", outputs.lanes, "unroll"), Loop("lane", outputs.lanes, "vector")
        value: Index = self._sums[outputs.sum_at(element)]
        if self._partial:
            target = self._partial[self._part, self._batch, row, column]
        else:
            target = self._blocking.product.output_at(self._batch, row, column)
            value = self._bias_and_activate(value, self._batch, row, column + element)
        results = Buffer("ready", (outputs.lanes,), "register", dtype=target.buffer.dtype)
        finish = nest("finish", (element,), Store(results[element], value))
        store = nest("store", (lane,), Store(shifted(target, lane), results[lane]))
        return nest("outputs", outputs.loops, guarded(guards, finish, store))

    def _bias_and_activate(self, total: Index, batch: Index, row: Index, column: Index) -> Index:
        if self._bias:
            total = total + self._bias[self._blocking.product.bias_index(batch, row, column)]
        return activate(total, self._operator.activation)

    def _add_parts(self, partial: Buffer) -> Nest:
        """Add the partial sums in a fixed order, so that a result is the same at each call."""
        parts, batches, rows, columns = partial.shape
        outputs = batches * rows * columns
        block = Loop("block", ceil_div(outputs, _ADD_THREADS), "parallel", threads=_ADD_THREADS)
        thread, part = Loop("thread", _ADD_THREADS, "thread"), Loop("split_k", parts, "unroll")
        flat = block * _ADD_THREADS + thread
        index = flat // columns // rows, flat // columns % rows, flat % columns
        total = Buffer("total", (1,), "register", dtype=partial.dtype)[0]
        body = (
            Store(total, 0.0),
            nest("parts", (part,), Store(total, total + partial[part, 0, 0, flat])),
            Store(self._blocking.product.output_at(*index), self._bias_and_activate(total, *index)),
        )
        guards = edge_guards(flat, outputs, _ADD_THREADS)
        return nest("add", (block, thread), guarded(guards, *body))
