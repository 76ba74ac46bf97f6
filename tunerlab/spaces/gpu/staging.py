"""Cooperative fetching: how a block's threads copy an operand's panel to shared memory."""

from dataclasses import replace
from functools import reduce

import numpy as np

from tunerlab.core.sizes import Index
from tunerlab.plans.plan import Access, Buffer, Intrinsic, Loop, Nest, Store, constant, nest
from tunerlab.spaces.gpu.blocking import WARP_SHAPE, WIDE_RUN, Blocking, Panel
from tunerlab.spaces.gpu.guards import edge_guards, guarded
from tunerlab.spaces.gpu.products import GuardedRead, Weights


def shifted(access: Access, lane: Index) -> Access:
    """Return the element that is `lane` further along the last axis."""
    return replace(access, index=(*access.index[:-1], access.index[-1] + lane))


def dealt(column: Index) -> Index:
    """Return the row of shared memory for a column, so that each thread gets a run of columns.

    Tensor cores deal pairs of rows to four threads in turn.
    """
    threads = WARP_SHAPE[1]
    run, pair = column // WIDE_RUN, column % WIDE_RUN // 2
    return run // threads * threads * WIDE_RUN + (pair * threads + run % threads) * 2 + column % 2


class StagedOperand:
    """Copies a panel in two halves, between which other work can hide the wait for memory.

    `to_registers` loads a thread's vectors from global memory, and `to_shared` stores them. A
    pipeline has `straight_to_shared` instead.
    """

    def __init__(
        self, axis: str, blocking: Blocking, panel: Panel, batch: Loop, thread: Index
    ) -> None:
        self._blocking, self.panel, self._batch = blocking, panel, batch
        self.block = Loop(f"block_{axis}", panel.blocks, "parallel", threads=panel.blocks)
        self.shared = Buffer(f"shared_{axis}", (blocking.buffers, *panel.shape), "block")
        self._is_dealt = axis == "n" and blocking.on_tensor_cores
        self._registers = Buffer(f"held_{axis}", (panel.copies, panel.vector), "register")
        self._copy = Loop("copy", panel.copies, "unroll")

        # Neighbouring threads take neighbouring vectors, so that their loads coalesce.
        vectors = panel.rows * blocking.tile_k // panel.vector
        vector = self._copy * blocking.threads + thread
        if np.any(vectors % blocking.threads):
            vector = vector % vectors  # the spare threads copy a vector twice
        vectors_per_line = (blocking.tile_k if panel.along_k else panel.rows) // panel.vector
        line, offset = vector // vectors_per_line, vector % vectors_per_line * panel.vector
        self._row, self._k = (line, offset) if panel.along_k else (offset, line)
        self._packed = None if panel.operand.read else self._pack_weights()

    def _pack_weights(self) -> Buffer:
        """Return the weights, padded with zeros and laid out one panel after another."""
        panel, tile_k = self.panel, self._blocking.tile_k
        steps = self._blocking.split_k * self._blocking.steps
        shape = (self._batch.extent, panel.blocks * panel.rows, steps * tile_k)

        def pad(weights: Weights) -> np.ndarray:
            assert panel.operand.matrix
            matrix = panel.operand.matrix(weights)
            return np.pad(matrix, [(0, n - m) for n, m in zip(shape, matrix.shape, strict=True)])

        batch, block = Loop("batch", shape[0]), Loop("block", panel.blocks)
        step, row, k = Loop("step", steps), Loop("row", panel.rows), Loop("k", tile_k)
        padded = Buffer("weight", shape, "weight", derive=pad)
        element = padded[batch, block * panel.rows + row, step * tile_k + k]
        inner = (row, k) if panel.along_k else (k, row)
        return constant("packed", (batch, block, step, *inner), element)

    def _read(self, step: Index) -> GuardedRead:
        """Return the first element of the thread's vector in global memory."""
        blocking, panel, row, k = self._blocking, self.panel, self._row, self._k
        if self._packed:
            inner = (row, k) if panel.along_k else (k, row)
            return GuardedRead(self._packed[self._batch, self.block, step, *inner], [])
        assert panel.operand.read
        row, tile_k = self.block * panel.rows + row, blocking.tile_k
        access, guards = panel.operand.read(self._batch, row, step, tile_k, k)
        guards += edge_guards(row, panel.operand.extent, panel.rows)
        guards += edge_guards(
            step * tile_k + k, blocking.product.reduction_extent, tile_k * blocking.split_k
        )
        return GuardedRead(access, guards)

    def to_registers(self, step: Index) -> Nest:
        """Load the thread's vectors of one step's panel, with zeros beyond an edge."""
        source, guards = self._read(step)
        target = self._registers[self._copy, 0]
        body = []
        if guards:
            element = Loop("lane", self.panel.vector, "unroll")
            body.append(nest("clear", (element,), Store(shifted(target, element), 0.0)))
        lane = Loop("lane", self.panel.vector, "vector")
        load = nest("load", (lane,), Store(shifted(target, lane), shifted(source, lane)))
        return nest("fetch", (self._copy,), *body, guarded(guards, load))

    def to_shared(self, slot: Index) -> Nest:
        """Store those vectors in one of the shared buffers, transposed if the cores need that."""
        along_k, shared_along_k = self.panel.along_k, self.panel.shared_along_k
        lane = Loop("lane", self.panel.vector, "vector" if shared_along_k == along_k else "unroll")
        row, k = (self._row, self._k + lane) if along_k else (self._row + lane, self._k)
        target = self.shared[slot, row, k] if shared_along_k else self.shared[slot, k, row]
        return nest("stash", (self._copy, lane), Store(target, self._registers[self._copy, lane]))

    def straight_to_shared(self, step: Index, slot: Index) -> Nest:
        """Start copying the thread's vectors of one step's panel, with zeros beyond an edge."""
        blocking, (source, guards) = self._blocking, self._read(step)
        row = dealt(self._row) if self._is_dealt else self._row
        place = (row, self._k) if self.panel.along_k else (self._k, row)
        constants = self.panel.vector * blocking.itemsize, blocking.by_warpgroups
        guard = reduce(np.minimum, guards) if guards else 1
        copy = Intrinsic("copy", (self.shared[slot, *place], source), constants, guard)
        return nest("fetch", (self._copy,), copy)
