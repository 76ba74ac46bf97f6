"""The rule for every other block: vectors along the rows, threads across them, and fusion.

    parallel over groups of `tile_rows` rows:
      each block that feeds this one, for those rows          # with `fuse`
      for each run of `tile_columns`:
        for row, and then vectors of `lanes`:
          ...

A sum along a row is kept in `lanes` partial sums, which are added at the end.
"""

from contextlib import suppress
from dataclasses import dataclass
from math import gcd, inf, prod
from typing import NamedTuple

from tunerlab.spaces.functions.config import TemplateConfig, divisors
from tunerlab.spaces.functions.stages import (
    ScheduleError,
    Stage,
    axis_loops,
    blocks,
    stage_of,
    vectorize,
)

# isort: split
# This comes after `stages`, which imports TVM as it must be imported.
from tvm import s_tir
from tvm.s_tir.schedule import LoopRV, SBlockRV

_MAX_VECTORS, _MAX_ROWS, _MAX_UNROLLED = 8, 64, 32
_FOLDED_LANES, _SUMMED_ROWS = (16, 4), 4
_MIN_TASKS = 16  # with fewer rows, threads share a row
_MAX_RECOMPUTED = 1.3  # times a block's work, once it is fused
_Loops = dict[int, LoopRV]  # by axis


class Rows(NamedTuple):
    lanes: int  # 1 leaves the vectors to LLVM, which can handle a row of any length
    rows: int
    columns: int
    fuse: bool
    vector_calls: bool  # LLVM calls a function such as exp for one lane after another


def _summed_axis(stage: Stage) -> int | None:
    """Return the reduction axis along which a block's largest operand is contiguous, if any."""
    if not (stage.reduced and stage.reads):
        return None
    largest = max(stage.reads, key=lambda read: len(frozenset().union(*read.axes)))
    moving = [axes for axes in largest.axes if any(stage.extents[axis] > 1 for axis in axes)]
    return max(moving[-1]) if moving and moving[-1] <= set(stage.reduced) else None


def _vector_axis(stage: Stage) -> int | None:
    return stage.last_axis if _summed_axis(stage) is None else None


def _row_axis(stage: Stage) -> int | None:
    """Return the axis that is tiled beside the vector's: any that an operand is contiguous along,
    or else the innermost."""
    others = [a for a in stage.spatial if a != _vector_axis(stage) and stage.extents[a] > 1]
    return [None, *others, *_transposed(stage)][-1]


def _transposed(stage: Stage) -> list[int]:
    """Return the last axes of the operands that have the vector's axis elsewhere."""
    last = _vector_axis(stage)
    ends = (read.plain[-1] for read in stage.reads if last is not None and last in read.plain[:-1])
    return [axis for axis in ends if axis is not None and axis in stage.spatial and axis != last]


@dataclass(frozen=True)
class RowRule:
    """All of a function's `stages` that are no products share its knobs."""

    stages: tuple[Stage, ...]
    lanes: int

    def ask(self, cfg: TemplateConfig) -> Rows:
        """Each knob lists its most promising value first, and an empty config gets that."""
        main = max(
            reversed(self.stages),
            key=lambda stage: (not stage.pads, stage.iterations, bool(stage.reduced)),
        )
        is_summed = _summed_axis(main) is not None
        axes = main.reduced if is_summed else [main.last_axis]
        length = prod(main.extents[axis] for axis in axes if axis is not None)
        # Each addition waits for the one before, so a sum needs several under way.
        usual = 4 * self.lanes if is_summed else self.lanes
        widths = [n for n in divisors(length) if n <= _MAX_VECTORS * self.lanes]
        widths.sort(key=lambda n: (n % self.lanes != 0, n != 1, n == length, abs(n - usual)))
        lanes = cfg.knob("lanes", widths)
        height = 1 if (row := _row_axis(main)) is None else main.extents[row]
        usual = self.lanes if _transposed(main) or any(s.pads for s in self.stages) else 1
        usual = max(usual, _SUMMED_ROWS) if is_summed else usual
        heights = [n for n in divisors(height) if n <= _MAX_ROWS]
        rows = cfg.knob("tile_rows", sorted(heights, key=lambda n: abs(n - usual)))
        runs = [n for n in divisors(length) if n % lanes == 0 and (n >= self.lanes or n == length)]
        columns = length
        if rows > 1 and not is_summed:
            columns = cfg.knob("tile_columns", runs if _transposed(main) else runs[::-1])
        has_several = len(self.stages) > 1 or is_summed
        fuse = has_several and cfg.knob("fuse", [True, False])
        has_calls = lanes > 1 and any(stage.calls_library for stage in self.stages)
        return Rows(
            lanes, rows, columns, fuse, has_calls and cfg.knob("vector_calls", [False, True])
        )

    def apply(self, sch: s_tir.Schedule, knobs: Rows, is_parallel: bool) -> None:
        """Schedule those of its blocks that are still there, from the last to the first."""
        names = {stage.name for stage in self.stages}
        pending: list[SBlockRV] = []
        for handle in blocks(sch):
            if sch.get(handle).name_hint in names:
                pending += [*_partial_sums(sch, handle, knobs.lanes), handle]
        while pending:
            root = pending.pop()
            outer, inner = self._tile(sch, root, knobs)
            depth, producers = _fusion(sch, outer, pending) if knobs.fuse else (len(outer), [])
            nests = [(root, inner)]
            for handle in producers:
                sch.compute_at(handle, outer[depth - 1], preserve_unit_loops=True)
                nests.append((handle, dict(enumerate(axis_loops(sch, handle)))))
                pending.remove(handle)
            starts = [self._vectorize(sch, *nest, knobs) for nest in nests]
            if outer and is_parallel:
                sch.parallel(sch.fuse(*outer[:depth]))
            for (handle, _), loop in zip(nests, starts, strict=True):
                if loop is not None:
                    sch.decompose_reduction(handle, loop)

    def _tile(
        self, sch: s_tir.Schedule, handle: SBlockRV, knobs: Rows
    ) -> tuple[list[LoopRV], _Loops]:
        """Return a block's loops over tiles, and its loops within a tile."""
        stage, loops = stage_of(sch, handle), dict(enumerate(axis_loops(sch, handle)))
        last, row = _vector_axis(stage), _row_axis(stage)
        sizes = {} if row is None else {row: gcd(knobs.rows, stage.extents[row])}
        others = [axis for axis in stage.spatial if axis not in (last, row)]
        if last is not None:
            length = stage.extents[last]
            if knobs.columns < length and length % knobs.columns == 0:
                sizes[last] = knobs.columns
            elif prod(stage.extents[axis] for axis in stage.spatial) < _MIN_TASKS * length:
                sizes[last] = length // gcd(length // gcd(knobs.lanes, length), _MIN_TASKS)
        outer = [loops.pop(axis) for axis in others]
        for axis, size in sizes.items():
            tiles, loops[axis] = sch.split(loops[axis], [None, size])
            outer.append(tiles)
        sch.reorder(*outer, *loops.values())
        return outer, loops

    def _vectorize(
        self, sch: s_tir.Schedule, handle: SBlockRV, loops: _Loops, knobs: Rows
    ) -> LoopRV | None:
        """Put a vector of the last axis innermost. Return the outermost loop that sums, if any."""
        stage = stage_of(sch, handle)
        lanes = knobs.lanes
        last, summing = _vector_axis(stage), [loops[axis] for axis in stage.reduced]
        spatial = [loop for axis, loop in loops.items() if axis in stage.spatial and axis != last]
        if last is None:
            sch.reorder(*spatial, *summing)
        elif (width := gcd(lanes, int(sch.get(loops[last]).extent))) < min(max(lanes, 2), 4):
            sch.reorder(*spatial, *summing, loops[last])
        else:
            vectors, vector = sch.split(loops[last], [None, width])
            sch.reorder(*spatial, vectors, *summing, vector)
            if stage.calls_library and not knobs.vector_calls:
                sch.unroll(vector)
            else:
                vectorize(sch, vector, self.lanes)
        if prod(stage.extents[axis] for axis in stage.reduced) <= _MAX_UNROLLED:
            for loop in summing:
                sch.unroll(loop)
        return summing[0] if summing else None


def _partial_sums(sch: s_tir.Schedule, handle: SBlockRV, lanes: int) -> list[SBlockRV]:
    """Split a block that keeps a vector of sums off a sum along a row, and return it.

    Blocks that fold that vector into shorter ones follow it, as adding lanes one by one is slow.
    """
    stage = stage_of(sch, handle)
    length = prod(stage.extents[axis] for axis in stage.reduced)
    if _summed_axis(stage) is None or not 1 < (width := gcd(lanes, length)) < length:
        return []

    def split(on: s_tir.Schedule) -> SBlockRV:
        loops = axis_loops(on, handle)
        _, inner = on.split(on.fuse(*(loops[axis] for axis in stage.reduced)), [None, width])
        return on.rfactor(inner, len(stage.write.plain))

    try:
        split(sch.copy())  # TVM knows only some reductions to be associative
    except ScheduleError:
        return []
    shorter = next((n for n in _FOLDED_LANES if n < width and width % n == 0), 1)
    return [split(sch), *_partial_sums(sch, handle, shorter)]


def _fusion(
    sch: s_tir.Schedule, outer: list[LoopRV], earlier: list[SBlockRV]
) -> tuple[int, list[SBlockRV]]:
    """Return under how many of the `outer` loops the most blocks can be computed, and those."""
    options: list[tuple[int, list[SBlockRV]]] = [(len(outer), [])]
    for depth in range(len(outer), 0, -1):
        if len(options[-1][1]) == len(earlier) or _trips(sch, outer[:depth]) < 2:
            break
        trial, fused = sch, []
        for handle in reversed(earlier):
            moved, before = trial.copy(), _trips(trial, trial.get_loops(handle))
            with suppress(ScheduleError):
                moved.compute_at(handle, outer[depth - 1], preserve_unit_loops=True)
                if _trips(moved, moved.get_loops(handle)) <= _MAX_RECOMPUTED * before:
                    trial = moved
                    fused.append(handle)
        options.append((depth, fused))
    return max(options, key=lambda option: len(option[1]))


def _trips(sch: s_tir.Schedule, loops: list[LoopRV]) -> float:
    """Return the iterations of a nest; infinity if that is not a constant."""
    return prod(getattr(sch.get(loop).extent, "value", inf) for loop in loops)
