"""The tiled matrix product at the heart of every CPU template.

A template says what its rows, columns and reduction are. `Tiling` gives it these loops:

    parallel block_m, block_n:        # cache blocks: split_m by split_n
      for block_k:                    # split_k parts of the reduction
        (pack an operand)
        for outer, inner:             # the block's register tiles, in the order "mn" or "nm"
          for k_loops:                # the innermost of them are unrolled
            unrolled i:               # tile_m rows
              unrolled v:             # tile_n / lanes vectors of columns
                vector lane:
                  sums[i, v, lane] += term(row, vector, lane, *k)
          (keep the partial sums or, after the last part, store the tile)

No size has to divide another, and nothing is masked. The rows are covered exactly, by tiles of
`tile_m` and of one row fewer: 53 = 8 * 6 + 5. A vector that would overhang the last column is
moved back, so that its overlap is stored twice, with the same bits.

For a range of shapes the cover is worked out as the kernel runs. Tiles may then be of any height
up to `tile_m`, and where the columns vary too, of any width up to `tile_n`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from tunerlab.core.sizes import (
    UNBOUNDED,
    Expr,
    Index,
    Op,
    Size,
    Symbolic,
    bounds,
    ceil_div,
    may_exceed,
    within,
)
from tunerlab.operators.builtin import Builtin
from tunerlab.plans.plan import (
    Access,
    Buffer,
    Loop,
    Nest,
    Node,
    Store,
    at_most,
    constant,
    even_share,
    nest,
)

Epilogue = Callable[[Buffer], Node]  # from a tile's finished sums to the code that stores them
CACHE_LINE = 16  # in float32 elements


@dataclass(frozen=True)
class Extents:
    """The size of a matrix product."""

    rows: Size
    vectors: Size  # the columns, counted in vectors
    reduction: tuple[Size, ...]  # the extent of each reduction axis
    batch: Size = 1  # independent products, which threads can take side by side
    utilisation: Size = 1.0  # the fraction of the lanes that do real work


class Tiling:
    """The loops of one product, as the module's docstring names them, and its index expressions.

    Inside the loops, `row`, `vector` and `k` (one for each reduction axis) index the whole
    product. An index whose name starts with `local_` counts from the start of the cache block.
    """

    def __init__(
        self, knobs: Mapping[str, Size], extents: Extents, columns_vary: bool = False
    ) -> None:
        """If `columns_vary`, the vectors are dealt evenly to tiles of two widths, as rows are."""
        self.extents, self.columns_vary = extents, columns_vary
        self.lanes, self.threads = knobs["lanes"], knobs["threads"]
        self._prefetches: tuple[Access, ...] = ()

        self.i = Loop("tile_m", knobs["tile_m"], "unroll")
        self.v = Loop("tile_n", knobs["tile_n"] // self.lanes, "unroll")
        self.lane = Loop("lane", self.lanes, "vector")
        self.row_tiles = ceil_div(extents.rows, self.i.extent)
        self.column_tiles = ceil_div(extents.vectors, self.v.extent)

        self._split_into_blocks(knobs["split_m"], knobs["split_n"])
        self._order_tiles(knobs["order"])
        self._shorten_tiles()
        self._split_reduction(knobs["split_k"], knobs["unroll"])
        self.row = self.row_of(self.row_tile) + self.i
        self.vector = self.vector_of(self.column_tile, self.v)

    @classmethod
    def within_task(
        cls, extents: Extents, lanes: int, tile_m: int, tile_n: int, unroll: int = 1
    ) -> Self:
        """Return the tiling of a small product that is one step of a thread's task.

        `tile_n` counts vectors. Pass what `multiply` returns to `in_task`.
        """
        knobs: dict[str, Size] = dict.fromkeys(("threads", "split_m", "split_n", "split_k"), 1)
        knobs |= {"lanes": lanes, "tile_m": tile_m, "tile_n": tile_n * lanes}
        columns_vary = isinstance(extents.vectors, Expr)
        return cls(knobs | {"order": "mn", "unroll": unroll}, extents, columns_vary)

    def in_task(self, name: str, block: Nest) -> Nest:
        return nest(name, (self.block_m, self.block_n), block)

    def _split_into_blocks(self, split_m: Size, split_n: Size) -> None:
        """Deal the register tiles evenly to the cache blocks."""
        self.block_m = self.parallel("split_m", split_m)
        self.block_n = self.parallel("split_n", split_n)
        self.first_row_tile, self.row_tile_loop = even_share("rows", self.block_m, self.row_tiles)
        self.first_column_tile, self.column_tile_loop = even_share(
            "columns", self.block_n, self.column_tiles
        )

    def _order_tiles(self, order: str | np.ndarray) -> None:
        """Nest the two loops over a block's tiles."""
        rows, columns = self.row_tile_loop, self.column_tile_loop
        # The loop order is arithmetic on extents, so that both orders share one joint plan.
        swap = np.asarray(order == "nm").astype(int)[()]
        self.outer = _select_loop("outer", swap, rows, columns)
        self.inner = _select_loop("inner", swap, columns, rows)
        self.local_row_tile = _select(swap, self.outer, self.inner)
        self.local_column_tile = _select(swap, self.inner, self.outer)
        self.row_tile = self.first_row_tile + self.local_row_tile
        self.column_tile = self.first_column_tile + self.local_column_tile
        # With rows outermost, the first row tile needs every panel, and so waits for memory.
        has_several_each_way = np.minimum((rows.extent - 1) * (columns.extent - 1), 1)
        self.stalls_on_constants = (1 - swap) * has_several_each_way

    def _shorten_tiles(self) -> None:
        """Limit the register tile's loops, where whole tiles would overhang the product."""
        rows, vectors = self.extents.rows, self.extents.vectors
        self._has_short_tiles = may_exceed(self.row_tiles * self.i.extent, rows)
        if self._has_short_tiles:
            self.i.limit = self.row_of(self.row_tile + 1) - self.row_of(self.row_tile)
            self.i.mean = rows / self.row_tiles
            self.i.shortest = _shortest_tile(rows, self.i.extent)
        if self.columns_vary:
            self.v.limit = self._width_of(self.column_tile)
            self.v.mean = vectors / self.column_tiles
            self.v.shortest = _shortest_tile(vectors, self.v.extent)

    def _split_reduction(self, split_k: Size, unroll: Size) -> None:
        """Deal the first reduction axis to `split_k` parts, and unroll the inside of each axis."""
        axes = self.extents.reduction
        factors = unroll_factors(unroll, axes)
        steps = axes[0] // factors[0]
        self.block_k = Loop("split_k", split_k)
        first_step, part = even_share("k", self.block_k, steps)
        part.reduce = True
        rolled = [part]
        rolled += [
            Loop(f"k{axis}", axes[axis] // factors[axis], reduce=True)
            for axis in range(1, len(axes))
        ]
        flat = [Loop(f"unroll{axis}", n, "unroll", reduce=True) for axis, n in enumerate(factors)]
        self.k_loops = (*rolled, *flat)

        self.first_k = first_step * factors[0]
        self.local_k = [ko * ki.extent + ki for ko, ki in zip(rolled, flat, strict=True)]
        self.k = [self.first_k + self.local_k[0], *self.local_k[1:]]
        # The length of the first axis in this part and in the shortest; the shape of the longest.
        self.k_length = part.limit * factors[0]
        self.min_k_length = steps // split_k * factors[0]
        self.max_k_shape = (part.extent * factors[0], *axes[1:])

    def parallel(self, name: str, extent: Size) -> Loop:
        """Return a parallel loop that runs on the config's threads."""
        return Loop(name, extent, "parallel", threads=self.threads)

    def row_of(self, tile: Index) -> Index:
        """Return a tile's first row. The short tiles are spread evenly among the others."""
        if not self._has_short_tiles:
            return tile * self.i.extent
        return (tile * self.extents.rows) // self.row_tiles

    def vector_of(self, tile: Index, v: Index) -> Index:
        """Return which of the product's vectors is a column tile's `v`th."""
        if self.columns_vary:
            return (tile * self.extents.vectors) // self.column_tiles + v
        return at_most(tile * self.v.extent + v, self.extents.vectors - 1)

    def _width_of(self, tile: Index) -> Index:
        """Return a column tile's width in vectors, or None if all tiles have the full width."""
        return self.vector_of(tile + 1, 0) - self.vector_of(tile, 0) if self.columns_vary else None

    def vector_loop(self, tile: Index) -> Loop:
        """Return a rolled loop over a column tile's vectors."""
        return Loop("tile_n", self.v.extent, limit=self._width_of(tile), mean=self.v.mean)

    @property
    def min_block_rows(self) -> Size:
        """The fewest rows that any cache block has."""
        return self.row_of(self.row_tiles // self.block_m.extent)

    @property
    def max_block_rows(self) -> Size:
        """The rows that a buffer needs in order to hold any cache block."""
        return self.row_tile_loop.extent * self.i.extent

    def block_rows(self) -> tuple[Index, Index]:
        """Return the cache block's first row, and how many rows it has."""
        first = self.row_of(self.first_row_tile)
        return first, self.row_of(self.first_row_tile + self.row_tile_loop.limit) - first

    def block_vectors(self) -> tuple[Index, Loop]:
        """Return the cache block's first vector of columns, and a loop over its vectors."""
        first, tiles = self.first_column_tile * self.v.extent, self.column_tile_loop
        limit = at_most(tiles.limit * self.v.extent, self.extents.vectors - first)
        mean = self.extents.vectors / self.block_n.extent
        return first, Loop("vector", tiles.extent * self.v.extent, limit=limit, mean=mean)

    def packed_columns(
        self,
        name: str,
        source: Callable[..., Access],
        *batch: Loop,
        has_k: bool = True,
        prefetch: bool = False,
    ) -> Access:
        """Pack the weights `source(vector, lane, *k)` ahead of time, and return the read of them.

        The constant is laid out in the order of use, with a leading axis for each of the `batch`
        loops. Without `has_k` it is a bias, and `source` takes no `k`.
        """
        tile, whole_k = Loop("panel", self.column_tiles), self._whole_k() if has_k else ()
        value = source(self.vector_of(tile, self.v), self.lane, *whole_k)
        buffer = constant(name, (*batch, tile, *whole_k, self.v, self.lane), value)
        if prefetch and not self._is_joint:
            self._prefetch_next_panel(buffer, batch)
        k = self.k if has_k else ()
        return buffer[*batch, self.column_tile, *k, self.v, self.lane]

    def packed_rows(
        self, name: str, source: Callable[..., Access], *batch: Loop, has_k: bool = True
    ) -> Access:
        """Do as `packed_columns` does, for the weights `source(row, *k)`."""
        tile, whole_k = Loop("panel", self.row_tiles), self._whole_k() if has_k else ()
        row = at_most(self.row_of(tile) + self.i, self.extents.rows - 1)
        buffer = constant(name, (*batch, tile, *whole_k, self.i), source(row, *whole_k))
        k = self.k if has_k else ()
        return buffer[*batch, self.row_tile, *k, self.i]

    def _whole_k(self) -> tuple[Loop, ...]:
        return tuple(Loop("k", extent) for extent in self.extents.reduction)

    def panel(self) -> tuple[Buffer, Access]:
        """Return a thread's buffer for the block's columns, and the product's read of it."""
        shape = (self.column_tile_loop.extent, *self.max_k_shape, self.v.extent, self.lanes)
        buffer = Buffer("panel", shape, "thread")
        return buffer, buffer[self.local_column_tile, *self.local_k, self.v, self.lane]

    def fill_panel(self, panel: Buffer, source: Callable[..., Access]) -> Nest:
        """Return the nest that fills `panel` from `source(vector, lane, *k)`."""
        tile = self.column_tile_loop
        if self.columns_vary:
            v = self.vector_loop(self.first_column_tile + tile)
            loops = (tile, v, *self.k_loops)
        else:
            v = self.v
            loops = (tile, *self.k_loops, v)
        value = source(self.vector_of(self.first_column_tile + tile, v), self.lane, *self.k)
        copy = Store(panel[tile, *self.local_k, v, self.lane], value)
        return nest("pack", (*loops, self.lane), copy)

    @property
    def _is_joint(self) -> bool:
        """Whether it stands for many configs. Such a plan is not compiled, so never prefetches."""
        return isinstance(self.lanes, np.ndarray)

    def _k_iteration(self) -> tuple[Index, Size]:
        """Return the current iteration of the rolled reduction loops, and how many there are."""
        return _fused([loop for loop in self.k_loops if loop.kind == "serial"])

    def prefetch_next_matrices(self, batch: Loop, *operands: Buffer) -> None:
        """Prefetch each operand's next matrix, at an even pace through the work on this one."""
        if self._is_joint:
            return
        tile, tiles = _fused([self.block_m, self.block_n, self.block_k, self.outer, self.inner])
        iteration, iterations = self._k_iteration()
        for operand in operands:
            stride = np.minimum(ceil_div(prod(operand.shape[1:]), iterations * tiles), CACHE_LINE)
            self._prefetches += (operand[batch + 1, 0, (tile * iterations + iteration) * stride],)

    def _prefetch_next_panel(self, packed: Buffer, batch: tuple[Loop, ...]) -> None:
        """While the row tiles work on one panel, have each prefetch its share of the next."""
        # After a block's last panel comes its first again, for the next part of the reduction;
        # and after the last part, for the next iteration of a serial `batch` loop.
        panels = within(self.column_tile_loop.limit, 1, UNBOUNDED)
        is_last = within((self.local_column_tile + 1) // panels, 0, 1)
        starts_part = is_last * within(at_most(self.block_k.extent - 1 - self.block_k, 1), 0, 1)
        next_panel = self.column_tile + 1 - starts_part * panels
        if batch and batch[-1].kind == "serial":
            next_panel = next_panel + (is_last - starts_part) * (self.column_tiles - panels)
        next_k = self.first_k * (1 - is_last) + (self.first_k + self.k_length) * starts_part

        unroll = prod(loop.extent for loop in self.k_loops if loop.kind == "unroll")
        elements = unroll * self.v.extent * self.lanes  # that one iteration reads
        stride = within(ceil_div(elements, self.row_tile_loop.limit), 1, elements)
        min_row_tiles = max(bounds(self.row_tiles // self.block_m.extent)[0], 2)
        lines = ceil_div(elements, CACHE_LINE * min_row_tiles)
        iteration, iterations = self._k_iteration()
        offset = (self.local_row_tile * iterations + iteration) * stride
        zeros = [0] * len(self.extents.reduction)
        self._prefetches = tuple(
            packed[*batch, next_panel, next_k, *zeros, offset + stride * line // lines]
            for line in range(lines)
        )

    def store(self, write: Callable[[Index, Index], Store], width: Size = None) -> Epilogue:
        """Return the epilogue that does `write(lane, total)` on no more than `width` lanes."""
        lanes = self.lanes if width is None else np.minimum(self.lanes, width)
        i, v, lane = self.i, self.v, Loop("lane", lanes, "vector")
        return lambda sums: nest("store", (i, v, lane), write(lane, sums[i, v, lane]))

    def multiply(self, term: Index, epilogue: Epilogue, start: Index = 0.0, *prepare: Node) -> Nest:
        """Return one cache block's nest, which sums `term` from `start` in registers.

        `prepare` runs ahead of each part of the reduction, and `epilogue` on each finished tile.
        """
        i, v, lane, block_k = self.i, self.v, self.lane, self.block_k
        sums = Buffer("sums", (i.extent, v.extent, self.lanes), "register")
        is_split = np.minimum(bounds(block_k.extent)[1] - 1, 1)  # 0 or 1, to serve as an extent
        shape = (self.row_tile_loop.extent * is_split, self.column_tile_loop.extent, *sums.shape)
        partials = Buffer("partial", shape, "thread")
        partial = partials[self.local_row_tile, self.local_column_tile, i, v, lane]
        if may_exceed(is_split, 0):
            start = Op("if", (block_k, partial, start))
        if_last_part = Loop("last", 1, limit=block_k + 2 - block_k.extent, mean=1 / block_k.extent)
        update = Store(sums[i, v, lane], term, start)
        body = (
            Nest("multiply", (*self.k_loops, i, v, lane), (update,), prefetches=self._prefetches),
            nest("keep", (Loop("split", is_split), i, v, lane), Store(partial, sums[i, v, lane])),
            nest("finish", (if_last_part,), epilogue(sums)),
        )
        patched = tuple(loop for loop in (i, v) if loop.limit is not None)
        tile = Nest("tile", (self.outer, self.inner), body, patched)
        return nest("block", (block_k,), *prepare, tile)


def _select(swap: Size, a: Index, b: Index) -> Index:
    """Return `a` where `swap` is 0, and `b` where it is 1."""
    return a * (1 - swap) + b * swap


def _select_loop(name: str, swap: Size, a: Loop, b: Loop) -> Loop:
    extent, limit = _select(swap, a.extent, b.extent), _select(swap, a.limit, b.limit)
    return Loop(name, extent, limit=limit, mean=_select(swap, a.mean, b.mean))


def _fused(loops: list[Loop]) -> tuple[Index, Size]:
    """Return the index and the extent that these loops would have if they were fused."""
    index: Index = 0
    extent: Size = 1
    for loop in loops:
        index, extent = index * loop.extent + loop, extent * loop.extent
    return index, extent


def _shortest_tile(extent: Size, tile: Size) -> Size:
    """Return the least that a tile gets when `extent` is dealt evenly to the fewest tiles."""
    if not isinstance(extent, Symbolic):
        return extent // ceil_div(extent, tile)
    extents = np.arange(extent.low, min(extent.high, extent.low + tile**2) + 1)
    return int((extents // ceil_div(extents, tile)).min())


def unroll_factors(unroll: Size, axes: tuple[Size, ...]) -> list[Size]:
    """Split an unroll factor into one for each reduction axis. The innermost chooses first."""
    factors: list[Size] = []
    for extent in reversed(axes):
        factors.insert(0, 1 if isinstance(extent, Expr) else np.gcd(unroll, extent))
        unroll = unroll // factors[0]
    return factors


def utilisation(extent: Size, tile: Size) -> Size:
    """Return the fraction that `extent` fills of the whole tiles, or vectors, that cover it."""
    return extent / (ceil_div(extent, tile) * tile)


def vector_start(vector: Index, lanes: Size, extent: Size) -> Index:
    """Return where a vector begins on an axis. The last one is moved back inside."""
    return at_most(vector * lanes, np.maximum(extent - lanes, 0))


def finish(op: Builtin, total: Index, residual: Access) -> Index:
    """Return an output from its sum. `residual` is read only if the operator has one."""
    terms = (total, residual) if op.residual else (total,)
    if op.epilogue:
        return Op("formula", (op.epilogue, *terms))
    return activate(total + residual if op.residual else total, op.activation)


def activate(value: Index, activation: str | None) -> Index:
    return Op(activation, (value,)) if activation else value
