"""From a plan to a TVM schedule.

The plan's statements become TensorIR blocks under plain serial loops. A `Schedule` then splits
off each reduction's start, reorders, parallelises, unrolls and vectorises.
"""

import itertools
from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import tvm
from tvm import s_tir, tirx

from tunerlab.compiler import masks
from tunerlab.compiler.activations import Functions
from tunerlab.compiler.indexing import INDEX, Integer, Scope, integer
from tunerlab.compiler.statements import StatementWriter, sequence, transpose
from tunerlab.core.arrays import ALIGNMENT
from tunerlab.core.sizes import Expr, Index, Op, bounds, may_exceed
from tunerlab.plans import plan as p

_STACK_BYTES = 16 << 10

# Writes the body of some loops, given its scope and those of the loops that were not left out.
type BodyWriter = Callable[[Scope, list[p.Loop]], tirx.Stmt]


class _Block(NamedTuple):
    """A block that is to be scheduled, and the innermost loops around it."""

    name: str
    loops: list[p.Loop]
    is_reduction: bool


def schedule(
    plan: p.Plan, stages: tuple[p.Nest, ...], arguments: Sequence[p.Buffer]
) -> s_tir.Schedule:
    """Schedule some of a plan's stages for a CPU.

    The function takes `arguments` and a size for each range, and allocates any other buffers.
    """
    return TensorIRWriter(plan).schedule(stages, arguments)


def _apply_loop_kinds(sch: s_tir.Schedule, scheduled: _Block) -> None:
    block = sch.get_sblock(scheduled.name)
    innermost = list(sch.get_loops(block))[-len(scheduled.loops) :]
    handles = dict(zip(scheduled.loops, innermost, strict=True))
    tile = [loop for loop in handles if loop.kind == "unroll" and not loop.reduce]
    if scheduled.is_reduction and len(tile) == 2:
        outer, inner = tile
        # The inner loop's operands stay in registers, so that should be the shorter side.
        if may_exceed(inner.extent, outer.extent):
            sch.reorder(handles[inner], handles[outer])
    for loop, handle in handles.items():
        if loop.kind == "unroll":
            sch.unroll(handle)
        elif loop.kind == "vector":
            sch.vectorize(handle)
        elif loop.kind == "parallel":
            sch.parallel(handle)
    if scheduled.is_reduction:
        sch.decompose_reduction(block, next(handles[loop] for loop in handles if loop.reduce))


class TensorIRWriter:
    """Writes one function for a CPU: its buffers, its loops and its blocks."""

    def __init__(self, plan: p.Plan) -> None:
        self._plan = plan
        sizes = {extent: tirx.Var(f"size{i}", INDEX) for i, extent in enumerate(plan.ranges)}
        self._root = Scope(None, sizes, self._buffer)
        self._blocks: list[_Block] = []
        self._block_numbers = itertools.count()
        self._buffers: dict[p.Buffer, tirx.Buffer] = {}
        self._patched_extents: dict[p.Loop, int] = {}  # in the copy that is being written

    def schedule(self, stages: tuple[p.Nest, ...], arguments: Sequence[p.Buffer]) -> s_tir.Schedule:
        # The checks would refuse tiles that overlap; every result is checked by running it instead.
        sch = s_tir.Schedule(self._function(stages, arguments), enable_check=False)
        for block in self._blocks:
            _apply_loop_kinds(sch, block)
        return sch

    def _function(self, stages: tuple[p.Nest, ...], arguments: Sequence[p.Buffer]) -> tirx.PrimFunc:
        parameters = [self._buffer(buffer, is_argument=True) for buffer in arguments]
        body = sequence([self._stage(stage) for stage in stages])
        shared = [buffer for buffer in p.buffers(stages, "shared") if buffer not in arguments]
        root = self._root.block("root", body, allocations=map(self._buffer, shared))
        flags = {"tirx.noalias": True, "s_tir": True, masks.FLAG: bool(self._plan.ranges)}
        attrs = tvm.ir.make_node("ir.DictAttrs", global_symbol="main", **flags)
        return tirx.PrimFunc([*parameters, *self._root.sizes.values()], root, attrs=attrs)

    # Buffers

    def _dtype_of(self, buffer: p.Buffer) -> str:
        return self._plan.dtype_of(buffer)

    def _buffer(self, buffer: p.Buffer, is_argument: bool = False) -> tirx.Buffer:
        """Return TVM's flat buffer for one of the plan's."""
        if buffer not in self._buffers:
            length = prod(buffer.shape)
            if self._fits_stack(buffer):
                length = bounds(length)[1]
            elif is_argument and isinstance(length, Expr):
                length = 1  # nothing looks at an argument's length
            self._buffers[buffer] = self._declare(buffer, integer(self._root.index(length)))
        return self._buffers[buffer]

    def _declare(self, buffer: p.Buffer, length: tirx.Expr) -> tirx.Buffer:
        dtype, alignment = self._dtype_of(buffer), ALIGNMENT
        if buffer.scope in ("input", "output"):  # the caller's tensors may start at any element
            alignment = min(_itemsize(dtype), _itemsize(self._plan.dtypes.storage))
        return tirx.decl_buffer(
            (length,), dtype, buffer.name, data_alignment=alignment, layout=None
        )

    def _fits_stack(self, buffer: p.Buffer) -> bool:
        longest = bounds(prod(buffer.shape))[1]
        return bool(longest * _itemsize(self._dtype_of(buffer)) <= _STACK_BYTES)

    def _allocate(self, buffer: p.Buffer) -> tirx.Stmt:
        # Small buffers go on the stack, where LLVM can turn them into registers.
        on_stack = {"disable_lower_builtin": tirx.const(True)} if self._fits_stack(buffer) else {}
        return tirx.AllocBuffer(self._buffer(buffer), annotations=on_stack)

    # Loops

    def _stage(self, stage: p.Nest) -> tirx.Stmt:
        """Fuse the parallel loops into a count of tasks, and give each thread an even run."""
        parallel = tuple(loop for loop in stage.loops if loop.kind == "parallel")
        rest = p.Nest(stage.name, stage.loops[len(parallel) :], stage.body)
        scratch = [b for b in p.buffers((stage,), "thread", "register") if prod(b.shape)]
        tasks = prod(loop.extent for loop in parallel)
        threads = min(parallel[0].threads, bounds(tasks)[1]) if parallel else 1
        thread = p.Loop("thread", threads, "parallel")
        first_task, task = p.even_share("task", thread, tasks)

        def task_body(scope: Scope, _: list[p.Loop]) -> tirx.Stmt:
            bindings = self._unfuse(first_task + task, parallel, scope)
            return sequence([*bindings, self._nest(rest, scope)])

        def thread_body(outer: Scope, loops: list[p.Loop]) -> tirx.Stmt:
            scope = outer.nested()
            allocations = list(map(self._allocate, scratch))
            body = sequence([*allocations, self._loops((task,), scope, task_body)])
            return scope.block(self._new_block(stage.name, loops), body)

        return self._loops((thread,), self._root.nested(), thread_body)

    def _unfuse(self, fused: Index, loops: Sequence[p.Loop], scope: Scope) -> list[tirx.Stmt]:
        """Bind the variables of `loops` from the index of their fused loop."""
        moving, bindings = [loop for loop in loops if may_exceed(loop.extent, 1)], []
        scope.values |= dict.fromkeys(loops, 0)
        for loop in reversed(moving):
            index = fused if loop is moving[0] else fused % loop.extent
            scope.values[loop] = tirx.Var(loop.name, INDEX)
            bindings.append(tirx.Bind(scope.values[loop], integer(scope.index(index))))
            fused = fused // loop.extent
        return bindings

    def _extent(self, loop: p.Loop, scope: Scope) -> Integer:
        if loop in self._patched_extents:
            return self._patched_extents[loop]
        if loop.limit is not None:
            return scope.index(p.at_most(loop.limit, loop.extent))
        if loop.kind in ("unroll", "vector"):  # `_store` guards the iterations past the extent
            return int(bounds(loop.extent)[1])
        return scope.index(loop.extent)

    def _loops(
        self,
        loops: tuple[p.Loop, ...],
        scope: Scope,
        body: BodyWriter,
        prefetches: Sequence[p.Access] = (),
    ) -> tirx.Stmt:
        """Return serial loops around `body`, without those of one iteration."""
        kept: list[tuple[p.Loop, tirx.Var, Integer]] = []
        for loop in loops:
            extent = self._extent(loop, scope)
            if isinstance(extent, int) and extent == 1:
                scope.values[loop] = 0
            else:
                scope.values[loop] = variable = tirx.Var(loop.name, INDEX)
                kept.append((loop, variable, extent))
        statement = body(scope, [loop for loop, _, _ in kept])
        for loop, variable, extent in reversed(kept):
            if prefetches and loop.kind == "serial":
                statement = sequence([*(_prefetch(at, scope) for at in prefetches), statement])
                prefetches = ()
            statement = serial_loop(variable, extent, statement)
        return statement

    def _nest(self, nest: p.Nest, outer: Scope) -> tirx.Stmt:
        def body(scope: Scope, loops: list[p.Loop]) -> tirx.Stmt:
            parts = []
            for node in nest.body:
                if not isinstance(node, p.Nest):
                    parts.append(self._statement(node, nest.name, scope, loops))
                elif all(loop.extent for loop in node.loops):
                    parts.append(self._nest(node, scope))
            return sequence(parts)

        def copies(scope: Scope, loops: list[p.Loop], level: int = 0) -> tirx.Stmt:
            """Write the body for each extent of the patched loops, and choose by their limits."""
            if level == len(nest.patched):
                return body(scope, loops)
            loop, choice = nest.patched[level], None
            for extent in range(int(loop.shortest), int(loop.extent) + 1):
                self._patched_extents[loop] = extent
                copy = copies(scope, loops, level + 1)
                limit = integer(scope.index(loop.limit))
                choice = copy if choice is None else tirx.IfThenElse(limit >= extent, copy, choice)
            return choice

        return self._loops(nest.loops, outer, copies, nest.prefetches)

    # Blocks

    def _new_block(self, name: str, loops: list[p.Loop], is_reduction: bool = False) -> str:
        """Return a unique name for a block, and note the loops that are to be scheduled by it."""
        name = f"{name}_{next(self._block_numbers)}"
        if loops:
            self._blocks.append(_Block(name, loops, is_reduction))
        return name

    def _new_functions(self) -> Functions:
        return Functions.of(self._plan.dtypes.arithmetic)

    def _statement(
        self, node: p.Statement, name: str, outer: Scope, loops: list[p.Loop]
    ) -> tirx.Stmt:
        """Return a statement's block. `loops` are those of the nest that holds it."""
        scope = outer.nested()
        if isinstance(node, p.Store):
            return self._store(node, name, scope, loops)
        if isinstance(node, p.Combine):
            writer = StatementWriter(self._plan, self._dtype_of, scope, self._new_functions())
            return scope.block(self._new_block(name, loops), writer.combine(node))
        if isinstance(node, p.Intrinsic):
            raise ValueError(f"the intrinsic {node.name!r} needs a GPU")
        size, tile = int(node.tile.shape[0]), self._buffer(node.tile)
        if size == 1:
            return tirx.Evaluate(0)
        return scope.block("flip", transpose(tile, size, self._dtype_of(node.tile)))

    def _store(self, node: p.Store, name: str, scope: Scope, loops: list[p.Loop]) -> tirx.Stmt:
        # An unrolled or vector loop of symbolic extent runs to its bound, under a condition.
        conditions = {
            loop.kind: integer(scope[loop]) < scope.index(loop.extent)
            for loop in loops
            if isinstance(loop.extent, Expr) and loop.kind in ("unroll", "vector")
        }
        functions, mask = self._new_functions(), conditions.get("vector")
        writer = StatementWriter(self._plan, self._dtype_of, scope, functions, mask)
        is_reduction = node.start is not None and any(loop.reduce for loop in loops)
        value, init = node.value, None
        if is_reduction:
            name, value = f"sum_{name}", node.target + value
            init = writer.assign(node.target, node.start)
        elif node.start is not None:  # a sum of one term
            value = Op("+", (node.start, value))
        assignment = writer.assign(node.target, value)
        body = sequence([*functions.statements, assignment])
        if "unroll" in conditions:
            body = tirx.IfThenElse(conditions["unroll"], body, None)
        return scope.block(self._new_block(name, loops, is_reduction), body, init)


def serial_loop(variable: tirx.Var, extent: Integer, body: tirx.Stmt) -> tirx.Stmt:
    return tirx.For(variable, integer(0), integer(extent), tirx.ForKind.SERIAL, body)


def _prefetch(access: p.Access, scope: Scope) -> tirx.Stmt:
    address = tirx.address_of(scope.load(access))
    for_reading, to_l2, as_data = (tirx.const(n, "int32") for n in (0, 2, 1))
    call = tirx.call_intrin("void", "tirx.prefetch", address, for_reading, to_l2, as_data)
    return tirx.Evaluate(call)


def _itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize
