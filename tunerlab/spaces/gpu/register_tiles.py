"""A thread's share of a block's product: how each kind of unit multiplies the staged panels.

Where a function takes an `axis`, 0 is m and the left operand, and 1 is n and the right.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tunerlab.core.sizes import Index, Size
from tunerlab.plans.plan import Buffer, Intrinsic, Loop, Nest, Node, Store, nest
from tunerlab.spaces.gpu.blocking import (
    FRAGMENT,
    THREAD_SHARE,
    WARP_SHAPE,
    WARPGROUP_SHAPE,
    WIDE_RUN,
    Blocking,
)
from tunerlab.targets.gpus import VECTOR_BYTES

_WARP, _WARPS_IN_GROUP = 32, 4
_THREAD_ELEMENTS = 8  # of a fragment


class Block(NamedTuple):
    """What the threads of a block have to multiply with."""

    blocking: Blocking
    threads: tuple[Loop, Loop]
    shared: tuple[Buffer, Buffer]
    sums: Buffer

    @property
    def thread(self) -> Index:
        return self.threads[0] * self.threads[1].extent + self.threads[1]


class Outputs(NamedTuple):
    """Under `loops`, a thread has `lanes` neighbouring columns at a place in the block."""

    loops: tuple[Loop, ...]
    lanes: Size
    sum_at: Callable[[Index], Index]  # from a lane to its position among the thread's sums
    row: Index
    column: Index


class RegisterTile(NamedTuple):
    multiply: Callable[[Index], Nest]  # adds the panels in one of the shared buffers to the sums
    outputs: Outputs
    settle: tuple[Node, ...] = ()  # waits until the sums may be read


def register_tile(block: Block) -> RegisterTile:
    return {"plain": _plain, "tensor": _by_warps, "warpgroup": _by_warpgroups}[block.blocking.unit](
        block
    )


def _k_loops(blocking: Blocking) -> tuple[tuple[Loop, Loop], Index]:
    """Return the loops through one step's `tile_k`, `blocking.depth` at a time, and their index."""
    unroll, depth = blocking.unroll, blocking.depth
    rolled = Loop("k", blocking.tile_k // depth // unroll, reduce=True)
    flat = Loop("unroll", unroll, "unroll", reduce=True)
    return (rolled, flat), (rolled * unroll + flat) * depth


def _plain(block: Block) -> RegisterTile:
    """A thread's rows come in runs, between which lie the other threads'. So a warp reads
    neighbouring vectors, from different banks."""
    blocking, panels, depth = block.blocking, block.blocking.panels, block.blocking.depth
    k_loops, k = _k_loops(blocking)
    runs = [blocking.run(panel) for panel in panels]
    registers = [
        Buffer(
            name, (panel.tile, depth) if panel.shared_along_k else (depth, panel.tile), "register"
        )
        for name, panel in zip(("own_m", "own_n"), panels, strict=True)
    ]
    i, j = Loop("tile_m", panels[0].tile, "unroll"), Loop("tile_n", panels[1].tile, "unroll")
    inner = (Loop("depth", depth, "unroll", reduce=True),) if blocking.is_pipelined else ()
    deep: Index = inner[0] if inner else 0

    def in_block(axis: int, in_tile: Index) -> Index:
        run, thread = runs[axis], block.threads[axis]
        return (in_tile // run * panels[axis].threads + thread) * run + in_tile % run

    def load(axis: int, slot: Index) -> Nest:
        run, shared, held = runs[axis], block.shared[axis], registers[axis]
        vector = Loop("run", panels[axis].tile // run, "unroll")
        if panels[axis].shared_along_k:
            lane = Loop("lane", depth, "vector")
            source = shared[slot, in_block(axis, vector), k + lane]
            return nest("take", (vector, lane), Store(held[vector, lane], source))
        lane = Loop("lane", run, "vector")
        source = shared[slot, k + deep, in_block(axis, vector * run) + lane]
        return nest("take", (*inner, vector, lane), Store(held[deep, vector * run + lane], source))

    def multiply(slot: Index) -> Nest:
        left, right = (
            held[index, deep] if panel.shared_along_k else held[deep, index]
            for held, panel, index in zip(registers, panels, (i, j), strict=True)
        )
        total = block.sums[i * j.extent + j]
        outer_product = nest("product", (*inner, i, j), Store(total, total + left * right))
        return nest("depth", k_loops, load(0, slot), load(1, slot), outer_product)

    lanes = np.minimum(runs[1], blocking.product.max_vector)
    vector = Loop("run", j.extent // lanes, "unroll")
    first, row, column = i * j.extent + vector * lanes, in_block(0, i), in_block(1, vector * lanes)
    return RegisterTile(multiply, Outputs((i, vector), lanes, lambda n: first + n, row, column))


def _by_warps(block: Block) -> RegisterTile:
    """A warp has a grid of fragments. PTX lays down which of their elements a thread holds."""
    blocking = block.blocking
    k_loops, k = _k_loops(blocking)
    warp, lane = block.thread // _WARP, block.thread % _WARP
    warps_across = blocking.right.threads // WARP_SHAPE[1]
    i = Loop("tile_m", blocking.left.tile // THREAD_SHARE[0], "unroll")
    j = Loop("tile_n", blocking.right.tile // THREAD_SHARE[1], "unroll")
    registers = (
        Buffer("own_m", (i.extent, _THREAD_ELEMENTS), "register"),
        Buffer("own_n", (j.extent, _THREAD_ELEMENTS), "register"),
    )
    # Where fragment (i, j) begins: in the block, and among the thread's sums.
    corner = (
        (warp // warps_across * i.extent + i) * FRAGMENT,
        (warp % warps_across * j.extent + j) * FRAGMENT,
    )
    first_sum = (i * j.extent + j) * _THREAD_ELEMENTS

    def load(axis: int, fragment: Loop, slot: Index) -> Nest:
        row, column = corner[axis] + lane % FRAGMENT, k + lane // FRAGMENT * _THREAD_ELEMENTS
        source = block.shared[axis][slot, row, column]
        return nest("take", (fragment,), Intrinsic("take", (registers[axis][fragment, 0], source)))

    def multiply(slot: Index) -> Nest:
        mma = Intrinsic("mma", (block.sums[first_sum], registers[0][i, 0], registers[1][j, 0]))
        return nest("depth", k_loops, load(0, i, slot), load(1, j, slot), nest("mma", (i, j), mma))

    if blocking.is_pipelined:
        first_column = warp % warps_across * j.extent * FRAGMENT
        return RegisterTile(multiply, _wide_outputs(block, i, corner[0], first_column))
    # A thread holds a pair of neighbouring columns in each 8 by 8 quarter of a fragment.
    lanes = min(2, blocking.product.max_vector)
    vector = Loop("run", _THREAD_ELEMENTS // lanes, "unroll")
    element = vector * lanes
    row = corner[0] + lane // WARP_SHAPE[1] + element // 2 % 2 * 8
    column = corner[1] + lane % WARP_SHAPE[1] * 2 + element // 4 * 8 + element % 2
    outputs = Outputs((i, j, vector), lanes, lambda n: first_sum + element + n, row, column)
    return RegisterTile(multiply, outputs)


def _by_warpgroups(block: Block) -> RegisterTile:
    """Four warps multiply 64 rows by all their columns at once, straight from shared memory.

    They do not wait for a step's products until they have begun the next step's.
    """
    blocking, sums = block.blocking, block.sums
    k_loops, k = _k_loops(blocking)
    warp = block.thread // _WARP
    group, groups_across = warp // _WARPS_IN_GROUP, blocking.right.threads // WARPGROUP_SHAPE[1]
    i = Loop("tile_m", blocking.left.tile // THREAD_SHARE[0], "unroll")
    columns = blocking.right.tile * WARPGROUP_SHAPE[1]
    first_row = (group // groups_across * i.extent + i) * _WARPS_IN_GROUP * FRAGMENT
    first_column = group % groups_across * columns

    def await_sums(pending: int) -> Intrinsic:
        return Intrinsic("await_sums", (sums[0],), (pending, blocking.sums))

    def multiply(slot: Index) -> Nest:
        operands = block.shared[0][slot, first_row, k], block.shared[1][slot, first_column, k]
        first_sum = sums[i * THREAD_SHARE[0] * blocking.right.tile]
        mma = Intrinsic("group_mma", (first_sum, *operands), (columns,))
        products = nest("depth", (*k_loops, i), mma)
        return nest("products", (), Intrinsic("begin_sums"), products, await_sums(1))

    outputs = _wide_outputs(block, i, first_row + warp % _WARPS_IN_GROUP * FRAGMENT, first_column)
    return RegisterTile(multiply, outputs, (await_sums(0),))


def _wide_outputs(block: Block, i: Loop, first_row: Index, first_column: Index) -> Outputs:
    """Tensor cores give a thread two columns in every eight. The right operand's rows were staged
    in such an order (`staging.dealt`) that four of those pairs are neighbours in the output."""
    blocking, lane = block.blocking, block.thread % _WARP
    itemsize = 4 if np.any(blocking.split_k > 1) else blocking.itemsize
    lanes = min(VECTOR_BYTES // itemsize, blocking.product.max_vector)
    half = Loop("half", THREAD_SHARE[0], "unroll")
    j = Loop("tile_n", blocking.right.tile // WIDE_RUN, "unroll")
    vector = Loop("run", WIDE_RUN // lanes, "unroll")

    def sum_at(n: Index) -> Index:
        element = vector * lanes + n
        pair = (i * j.extent + j) * (WIDE_RUN // 2) + element // 2
        return (pair * THREAD_SHARE[0] + half) * 2 + element % 2

    row = first_row + half * WARP_SHAPE[0] + lane // WARP_SHAPE[1]
    column = first_column + (j * WARP_SHAPE[1] + lane % WARP_SHAPE[1]) * WIDE_RUN + vector * lanes
    return Outputs((i, half, j, vector), lanes, sum_at, row, column)
