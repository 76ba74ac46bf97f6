"""The rule for a block that is like a matrix product: a register tile, with packed operands.

    parallel over tiles:
      for each reduction axis:
        unrolled outer_rows, rows:
          sums[outer_row, row, 0:width] += ...      # vectors along `vector_axis`
      store the sums, through any elementwise block that follows

An operand that has the vector axis is copied to panels of that `width`. With `order="panels"`, a
thread packs a panel just before it uses it. Otherwise the whole operand is packed first.
"""

from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from tunerlab.spaces.functions.config import TemplateConfig, divisors
from tunerlab.spaces.functions.stages import (
    Read,
    ScheduleError,
    Stage,
    axis_loops,
    stage_of,
    vectorize,
)
from tunerlab.targets.cpus import CpuTarget

# isort: split
# This comes after `stages`, which imports TVM as it must be imported.
from tvm import s_tir, tirx
from tvm.s_tir.schedule import LoopRV, SBlockRV

_MAX_VECTORS, _MAX_OUTER_ROWS, _MAX_UNROLLED = 8, 4, 16
_MAX_BODY = 256  # multiply-adds in a loop body; the time to compile grows with them
_MIN_REUSE = 4


class Tiling(NamedTuple):
    """`sizes` has the register tile's extent along some axes, of which the last is the vector's."""

    sizes: dict[int, int]
    order: str
    pack: bool
    unroll: int  # steps of the reduction


def _reuse(stage: Stage, read: Read) -> int:
    """Return how many outputs use each element of an operand."""
    return prod(stage.extents[axis] for axis in stage.spatial if not read.uses(axis))


def is_product(stage: Stage) -> bool:
    """Return whether a block sums over operands that are each used by several outputs."""
    is_sum = bool(stage.reduced) and stage.outputs == 1 and len(stage.reads) > 1
    is_plain = set(stage.write.plain) >= {a for a in stage.spatial if stage.extents[a] > 1}
    reused = sum(_reuse(stage, read) >= _MIN_REUSE for read in stage.reads)
    # A window over an image reuses the image too, though no axis is missing from its index.
    return is_sum and is_plain and reused >= (2 if len(stage.reduced) == 1 else 1)


@dataclass(frozen=True)
class ProductRule:
    """`suffix` tells its knobs from those of the function's other products."""

    stage: Stage
    cpu: CpuTarget
    lanes: int
    suffix: str = ""

    def ask(self, cfg: TemplateConfig) -> Tiling:
        """Each knob lists its most promising value first, and an empty config gets that."""
        stage = self.stage

        def knob(name: str, values: Any) -> Any:
            return cfg.knob(name + self.suffix, values)

        axes = sorted(self._long_axes, key=lambda axis: -self._promise(axis, self._widths(axis)[0]))
        labels = [f"{axis}: {stage.axis_names[axis]}" for axis in axes]
        vector = axes[labels.index(knob("vector_axis", labels))]
        width = knob("width", self._widths(vector))
        sizes, room = dict[int, int](), self._room(width)
        for name, axis in zip(("rows", "outer_rows"), self._row_axes(vector), strict=False):
            sizes[axis] = knob(name, self._heights(axis, room, is_outer=bool(sizes)))
            room //= sizes[axis]
        can_pack = any(vector in read.plain for read in stage.reads)
        pack = can_pack and knob("pack", [True, False])
        orders = ["panels", "columns", "rows"] if pack else ["rows", "columns"]
        if pack and self._panels(vector, width) % self.cpu.threads:
            orders.reverse()
        order = knob("order", orders)
        steps = [1]
        for axis in reversed(stage.reduced):
            steps += [steps[-1] * n for n in divisors(stage.extents[axis])[1:]]
        unpacked = (r for r in stage.reads if r.uses(vector) and not (pack and vector in r.plain))
        is_contiguous = all(vector in read.axes[-1] for read in unpacked)
        tile = prod(sizes.values()) * (-(-width // self.lanes) if is_contiguous else width)
        most = min(_MAX_UNROLLED, max(_MAX_BODY // tile, 1))
        unroll = knob("steps_unrolled", [n for n in steps if n <= most])
        return Tiling(dict(reversed(sizes.items())) | {vector: width}, order, pack, unroll)

    @property
    def _long_axes(self) -> list[int]:
        return [axis for axis in self.stage.spatial if self.stage.extents[axis] > 1]

    def _row_axes(self, vector: int) -> list[int]:
        """Return the other axes, the innermost first. Those that reuse a vector go ahead."""
        vectors = [read for read in self.stage.reads if read.uses(vector)]
        others = [axis for axis in reversed(self._long_axes) if axis != vector]
        return sorted(others, key=lambda axis: all(read.uses(axis) for read in vectors))

    def _room(self, width: int) -> int:
        """Return the rows of sums that fit in the registers, beside one of operands."""
        return max((self.cpu.registers - 1) // -(-width // self.lanes) - 1, 1)

    def _heights(self, axis: int, room: int, is_outer: bool) -> list[int]:
        most = min(_MAX_OUTER_ROWS if is_outer else self.cpu.registers, max(2 * room, 1))
        heights = [n for n in divisors(self.stage.extents[axis]) if n <= most]
        return sorted(heights, key=lambda n: (n > room, abs(n - room)))

    def _widths(self, axis: int) -> list[int]:
        extent = self.stage.extents[axis]
        widths = [n for n in divisors(extent) if n <= _MAX_VECTORS * self.lanes]
        return sorted(widths, key=lambda width: -self._promise(axis, width))

    def _promise(self, vector: int, width: int) -> float:
        """Return a rough share of the peak, for the best register tile of a width."""
        stage, vectors, room, rows = self.stage, -(-width // self.lanes), self._room(width), 1
        for position, axis in enumerate(self._row_axes(vector)[:2]):
            rows *= self._heights(axis, room // rows, is_outer=position > 0)[0]
        share = width / (vectors * self.lanes) * min(rows * vectors / 8, 1)
        share /= 1 + (rows + vectors) / (rows * vectors) / 2
        for read in (read for read in stage.reads if read.uses(vector)):
            if vector in read.plain:  # it is packed, at a cost that its reuse shares out
                is_contiguous = read.plain[-1] == vector
                share /= 1 + (2 if is_contiguous else self.lanes) / _reuse(stage, read)
            else:
                share *= 0.8 if vector in read.axes[-1] else 0.1
        if vector != stage.last_axis:  # the sums are stored one at a time
            share /= 1 + self.lanes / prod(stage.extents[axis] for axis in stage.reduced)
        return share

    def _batch_axes(self, vector: int) -> list[int]:
        """Return the other axes of the operands that are packed."""
        packed = [read for read in self.stage.reads if vector in read.plain]
        others = (axis for axis in self.stage.spatial if axis != vector)
        return [axis for axis in others if any(read.uses(axis) for read in packed)]

    def _panels(self, vector: int, width: int) -> int:
        extents = self.stage.extents
        return extents[vector] // width * prod(extents[axis] for axis in self._batch_axes(vector))

    def apply(self, sch: s_tir.Schedule, tiling: Tiling, is_parallel: bool) -> None:
        block = sch.get_sblock(self.stage.name)
        stage = stage_of(sch, block)  # a block that pads may have been inlined since
        vector, width = list(tiling.sizes.items())[-1]
        write_back = self._cache_sums(sch, block, stage, vector)
        packs = self._pack(sch, block, stage, vector, width) if tiling.pack else []

        outer, tile = dict(enumerate(axis_loops(sch, block))), []
        for axis, size in tiling.sizes.items():
            outer[axis], inner = sch.split(outer[axis], [None, size])
            tile.append(inner)
        batch = self._batch_axes(vector) if tiling.order != "rows" else []
        rest = [axis for axis in stage.spatial if axis not in (*batch, vector)]
        axes = [*rest, vector] if tiling.order == "rows" else [*batch, vector, *rest]
        steps, unrolled = _split_off(sch, [outer[axis] for axis in stage.reduced], tiling.unroll)
        sch.reorder(*(outer[axis] for axis in axes), *steps, *unrolled, *tile)

        count = len(batch) + 1 if tiling.order == "panels" else len(axes)
        tasks = sch.fuse(*(outer[axis] for axis in axes[:count]))
        innermost = outer[axes[-1]] if axes[count:] else tasks
        sch.reverse_compute_at(write_back, innermost, preserve_unit_loops=True)
        self._vectorize_copy(sch, write_back)
        for copy, dimension in packs:
            self._place_pack(
                sch, copy, dimension, width, tasks if tiling.order == "panels" else None
            )
            if is_parallel and tiling.order != "panels":
                sch.parallel(sch.get_loops(copy)[0])
        for loop in (*unrolled, *tile[:-1]):
            sch.unroll(loop)
        vectorize(sch, tile[-1], self.lanes)
        if is_parallel:
            sch.parallel(tasks)
        sch.decompose_reduction(block, [*steps, *unrolled][0])

    def _cache_sums(
        self, sch: s_tir.Schedule, block: SBlockRV, stage: Stage, vector: int
    ) -> SBlockRV:
        """Keep the sums in a local buffer, with the vector axis last. Return what stores them."""
        consumers = sch.get_consumers(block)
        write_back = sch.cache_write(block, 0, "local")
        if len(consumers) == 1 and len(sch.get_producers(consumers[0])) == 1:
            with suppress(ScheduleError):
                sch.reverse_compute_inline(consumers[0])
        if (last := stage.write.plain.index(vector)) != len(stage.write.plain) - 1:
            _move_last(sch, block, last, stage.extents[vector])
        return write_back

    def _pack(
        self, sch: s_tir.Schedule, block: SBlockRV, stage: Stage, vector: int, width: int
    ) -> list[tuple[SBlockRV, int]]:
        """Return each block that packs an operand, and which dimension is the vector's."""
        packs = []
        for position, read in enumerate(stage.reads):
            if sum(vector in axes for axes in read.axes) == 1 and vector in read.plain:
                at, copy = read.plain.index(vector), sch.cache_read(block, position, "global")
                _move_last(sch, copy, at, width)
                packs.append((copy, at))
        return packs

    def _place_pack(
        self,
        sch: s_tir.Schedule,
        copy: SBlockRV,
        dimension: int,
        width: int,
        panel: LoopRV | None,
    ) -> None:
        if panel is not None:
            sch.compute_at(copy, panel, preserve_unit_loops=True)
        loops = axis_loops(sch, copy)
        panels, lanes = sch.split(loops.pop(dimension), [None, width])
        sch.reorder(panels, *loops, lanes)
        if panel is None and loops:
            sch.fuse(panels, loops[0])
        vectorize(sch, lanes, self.lanes)

    def _vectorize_copy(self, sch: s_tir.Schedule, copy: SBlockRV) -> None:
        loops = [loop for loop in axis_loops(sch, copy) if sch.get(loop).extent.value > 1]
        if loops:
            vectorize(sch, loops[-1], self.lanes)


def _move_last(sch: s_tir.Schedule, block: SBlockRV, dimension: int, width: int) -> None:
    """Lay a block's output out in panels of `width` along one dimension, which becomes the last."""
    shape = sch.get(block).writes[0].source.shape
    index = [tirx.Var(f"i{n}", size.ty) for n, size in enumerate(shape)]
    others, moved = index[:dimension] + index[dimension + 1 :], index[dimension]
    is_whole = width == int(shape[dimension])
    layout = [*others, moved] if is_whole else [moved // width, *others, moved % width]
    sch.transform_layout(block, ("write", 0), tirx.IndexMap(index, layout, None))


def _split_off(
    sch: s_tir.Schedule, loops: list[LoopRV], steps: int
) -> tuple[list[LoopRV], list[LoopRV]]:
    """Divide some loops into the outer ones, and the innermost that have so many steps in all."""
    inner: list[LoopRV] = []
    while steps > 1:
        loop = loops.pop()
        if (extent := int(sch.get(loop).extent)) > steps:
            rest, loop = sch.split(loop, [None, steps])
            loops.append(rest)
        inner.insert(0, loop)
        steps //= extent
    return loops, inner
