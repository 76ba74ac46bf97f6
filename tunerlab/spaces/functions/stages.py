"""A function's blocks as the rules see them, once all that is cheap to recompute is inlined."""

from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import tvm_ffi

from tunerlab.runtime.tvm_import import tvm

# isort: split
# These come after `tvm_import`, which must be the first to import TVM.
from tvm import s_tir, tirx
from tvm.s_tir.schedule import LoopRV, SBlockRV

ScheduleError = s_tir.ScheduleError
_CONDITION = "if_then_else"
_INSTRUCTIONS = {"sqrt", "rsqrt", "fabs", "floor", "ceil", "round", "trunc", "nearbyint", "fma"}


class Read(NamedTuple):
    """For each dimension of a buffer, the axes that move its index, and the one that is it."""

    axes: tuple[frozenset[int], ...]
    plain: tuple[int | None, ...]

    def uses(self, axis: int) -> bool:
        return any(axis in moving for moving in self.axes)


@dataclass(frozen=True)
class Stage:
    """One block. Its axes are numbered as its `iter_vars` are."""

    name: str
    axis_names: tuple[str, ...]
    extents: tuple[int, ...]
    spatial: tuple[int, ...]
    reduced: tuple[int, ...]
    reads: tuple[Read, ...]
    write: Read
    outputs: int  # the buffers that it writes
    loads: int  # in its body
    has_condition: bool
    calls: frozenset[str]  # the functions that it calls, such as exp
    has_consumers: bool

    @property
    def calls_library(self) -> bool:
        """Whether it calls a function that has no vector instruction."""
        return bool(self.calls - _INSTRUCTIONS)

    @property
    def pads(self) -> bool:
        return self.has_condition and self.has_consumers and not self.reduced

    @property
    def iterations(self) -> int:
        return prod(self.extents)

    @property
    def last_axis(self) -> int | None:
        """The innermost axis of its output that has several elements."""
        axes = (axis for axis in reversed(self.write.plain) if axis is not None)
        return next((axis for axis in axes if self.extents[axis] > 1), None)


def stage_of(sch: s_tir.Schedule, handle: SBlockRV) -> Stage:
    block = sch.get(handle)
    axes = list(block.iter_vars)
    positions = {axis.var: position for position, axis in enumerate(axes)}

    def read(region: tirx.BufferRegion) -> Read:
        spans = list(region.region)
        used = [tirx.analysis.undefined_vars(span.min) for span in spans]
        is_plain = [
            isinstance(s.min, tirx.Var) and getattr(s.extent, "value", 0) == 1 for s in spans
        ]
        return Read(
            tuple(frozenset(positions[v] for v in each if v in positions) for each in used),
            tuple(
                positions.get(s.min) if p else None for s, p in zip(spans, is_plain, strict=True)
            ),
        )

    nodes: list[object] = []
    tvm_ffi.structural_walk(
        block.body, ((tvm.ir.Call, tirx.Select, tvm.ir.TensorLoad), nodes.append)
    )
    calls = [
        getattr(node.op, "name", "").rpartition(".")[2]
        for node in nodes
        if isinstance(node, tvm.ir.Call)
    ]
    return Stage(
        block.name_hint,
        tuple(axis.var.name.removeprefix("v_") for axis in axes),
        tuple(int(axis.dom.extent) for axis in axes),
        tuple(i for i, axis in enumerate(axes) if axis.iter_type == axis.DataPar),
        tuple(i for i, axis in enumerate(axes) if axis.iter_type == axis.CommReduce),
        tuple(map(read, block.reads)),
        read(block.writes[0]),
        outputs=len(block.writes),
        loads=sum(isinstance(node, tvm.ir.TensorLoad) for node in nodes),
        has_condition=_CONDITION in calls or any(isinstance(node, tirx.Select) for node in nodes),
        calls=frozenset(calls) - {_CONDITION},
        has_consumers=bool(sch.get_consumers(handle)),
    )


def blocks(sch: s_tir.Schedule) -> list[SBlockRV]:
    return list(sch.get_child_blocks(sch.get_sblock("root")))


def is_simple(module: tvm.IRModule) -> bool:
    """Return whether each block has a name and a nest to itself, with a loop for each axis."""
    if not isinstance(module["main"].body, s_tir.SBlockRealize):
        return False
    sch, names, nests = s_tir.Schedule(module), set(), set()
    for handle in blocks(sch):
        block, loops = sch.get(handle), [sch.get(loop) for loop in sch.get_loops(handle)]
        realize = loops[-1].body if loops else None
        if (
            not isinstance(realize, s_tir.SBlockRealize)
            or not block.writes
            or sch.get_child_blocks(handle)
            or len(loops) != len(block.iter_vars)
            or block.name_hint in names
            or loops[0] in nests
        ):
            return False
        for loop, axis, value in zip(loops, block.iter_vars, realize.iter_values, strict=True):
            is_plain = axis.iter_type in (axis.DataPar, axis.CommReduce)
            is_fixed = isinstance(loop.extent, tirx.IntImm) and loop.kind == tirx.ForKind.SERIAL
            if not (is_plain and is_fixed and (value.same_as(loop.loop_var) or loop.extent == 1)):
                return False
        names.add(block.name_hint)
        nests.add(loops[0])
    return bool(names)


def fills_outputs(module: tvm.IRModule) -> bool:
    """Return whether each block is sure to write every element of its buffers."""
    if not is_simple(module):
        return False
    sch = s_tir.Schedule(module)
    for handle in blocks(sch):
        realize, stage = sch.get(sch.get_loops(handle)[-1]).body, stage_of(sch, handle)
        block = realize.block
        if not (
            isinstance(block.body, tirx.BufferStore) and isinstance(realize.predicate, tirx.IntImm)
        ):
            return False
        axes = [axis for axis in stage.write.plain if axis is not None]
        written = prod(stage.extents[axis] for axis in set(axes))
        loops = prod(int(sch.get(loop).extent) for loop in sch.get_loops(handle))
        is_whole = written == prod(map(int, block.body.buffer.shape)) and loops == stage.iterations
        if not (is_whole and realize.predicate.value):
            return False
    return True


def inlined(module: tvm.IRModule) -> s_tir.Schedule:
    """Return a schedule with the elementwise blocks inlined.

    One that pads or calls a function stays, if its elements would each be computed several times.
    """
    sch = s_tir.Schedule(module, seed=1, error_render_level="fast")
    for handle in blocks(sch):
        stage, consumers = stage_of(sch, handle), sch.get_consumers(handle)
        if stage.reduced or not consumers:
            continue
        readers = [stage_of(sch, consumer) for consumer in consumers]
        uses = (
            sum(r.iterations * r.loads / max(len(r.reads), 1) for r in readers) / stage.iterations
        )
        is_cheap = not (stage.has_condition or stage.calls or stage.loads > 2)
        if uses < 2 or (is_cheap and not any(reader.reduced and uses > 8 for reader in readers)):
            with suppress(ScheduleError):
                sch.compute_inline(handle)
    return sch


def axis_loops(sch: s_tir.Schedule, handle: SBlockRV) -> list[LoopRV]:
    """Return the loop of each axis of a block that has not been split yet."""
    loops = list(sch.get_loops(handle))[-len(sch.get(handle).iter_vars) :]
    by_variable = {sch.get(loop).loop_var: loop for loop in loops}
    found = []
    for value in sch.get(loops[-1]).body.iter_values:
        used = (v for v in tirx.analysis.undefined_vars(value) if v in by_variable)
        found.append(by_variable.pop(next(used, None), None))
    unused = iter(by_variable.values())  # of one iteration, which TVM has replaced by 0
    return [next(unused) if loop is None else loop for loop in found]


def vectorize(sch: s_tir.Schedule, loop: LoopRV, lanes: int) -> None:
    """Make a loop whole vectors that are unrolled, or else a single vector of any width."""
    width = int(sch.get(loop).extent)
    if width > lanes and width % lanes == 0:
        vectors, loop = sch.split(loop, [None, lanes])
        sch.unroll(vectors)
    if width > 1:
        sch.vectorize(loop)
