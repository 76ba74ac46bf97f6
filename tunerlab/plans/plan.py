"""Plans: the loop nests that a config stands for.

The TVM schedule, the features and the analytic cost are all read from a plan. A `Size` is an
integer in the plan of one config, a NumPy column in the joint plan of many, and symbolic in a
plan for a range of shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tunerlab.core.sizes import Expr, Index, Op, Range, Size, Symbolic, ceil_div
from tunerlab.operators.base import Window
from tunerlab.plans.dtypes import Dtypes

_FLOAT32 = Dtypes.of("float32")


def at_most(index: Index, bound: Size) -> Index:
    return np.minimum(index, bound)


@dataclass(eq=False)
class Loop(Expr):
    """A loop and its variable. A loop of extent 0 leaves its body out of the program.

    On a CPU, a stage's parallel loops are fused and divided evenly among the `threads` of the
    first. On a GPU they count the blocks, and the `thread` loops count a block's threads. A vector
    of symbolic extent is masked.
    """

    name: str
    extent: Size
    kind: Literal["serial", "parallel", "thread", "unroll", "vector"] = "serial"
    reduce: bool = False  # whether a `Store` with a `start` sums over it
    limit: Index = None  # ends the loop early; it may depend on outer loops
    mean: Size = None  # the average trip count of a loop with a limit
    threads: Size = 1
    shortest: Size = None  # the smallest limit of a loop in `Nest.patched`

    @property
    def trips(self) -> Size:
        return self.extent if self.mean is None else self.mean


def even_share(name: str, block: Loop, total: Size) -> tuple[Index, Loop]:
    """Divide `total` items evenly among the iterations of `block`.

    Return the first item of an iteration, and a loop over its items.
    """
    first = (block * total) // block.extent
    count = ((block + 1) * total) // block.extent - first
    return first, Loop(name, ceil_div(total, block.extent), limit=count, mean=total / block.extent)


@dataclass(eq=False)
class Buffer:
    """An array. Its `scope` says where it lives.

    - `input` and `output` are the caller's tensors.
    - `weight` is one of the operator's weights or, with `derive`, is computed from them. A kernel
      reads it only through a constant.
    - `constant` is filled once, before any call: its element `loops` is `source`, which reads a
      weight.
    - `shared` passes from one stage to the next.
    - `block` is a GPU's shared memory.
    - `thread` is one thread's scratch memory, and `register` is scratch that fits in registers.
    """

    name: str
    shape: tuple[Size, ...]
    scope: Literal["input", "output", "weight", "constant", "shared", "block", "thread", "register"]
    loops: tuple[Loop, ...] = ()
    source: Access | None = None
    derive: Callable[[Mapping[str, np.ndarray]], np.ndarray] | None = None
    dtype: str | None = None  # overrides the dtype that the plan would give it
    window: Window | None = None  # where its elements lie, if it is a part of the caller's tensor

    def __getitem__(self, index: Index) -> Access:
        return Access(self, index if isinstance(index, tuple) else (index,))


@dataclass(eq=False)
class Access(Expr):
    """An element of a buffer."""

    buffer: Buffer
    index: tuple[Index, ...]


def constant(name: str, loops: tuple[Loop, ...], source: Access) -> Buffer:
    """Return a constant that lays weights out in the order of `loops`."""
    return Buffer(name, tuple(loop.extent for loop in loops), "constant", loops, source)


def unpacked(weight: Buffer) -> Buffer:
    """Return a constant that holds `weight` in its original layout."""
    loops = tuple(Loop("axis", extent) for extent in weight.shape)
    return constant(weight.name, loops, weight[loops])


@dataclass(eq=False)
class Store:
    """`target = value`.

    With `start`, `target = start + sum(value)` over the reduce loops of the nest that holds it.
    The running sum is kept in `target`, so only a scratch buffer gives it the accumulator's dtype.
    """

    target: Access
    value: Index
    start: Index = None


@dataclass(eq=False)
class Combine:
    """`target[row] = sum(matrix[row, column] * value[column])`, unrolled and without the zeros."""

    target: Access
    value: Index
    row: Loop
    column: Loop
    matrix: Callable[[], np.ndarray]


@dataclass(eq=False)
class Transpose:
    """Transpose a square tile of vector registers in place."""

    tile: Buffer


@dataclass(eq=False)
class Intrinsic:
    """A GPU instruction: a `barrier`, or one of those that compiler/ptx.py defines.

    Each argument is the first element of a vector or a fragment. The `constants` choose among the
    instruction's variants. A `copy` reads only where its `guard` is positive.
    """

    name: str
    arguments: tuple[Access, ...] = ()
    constants: tuple[Size, ...] = ()
    guard: Index = None


@dataclass(eq=False)
class Nest:
    """Loops, outermost first, around a body.

    `patched` are unrolled loops in the body that have limits. The body is compiled once for each
    length that they can have, and the kernel picks one as it runs. `prefetches` are elements to
    prefetch in each iteration of the innermost serial loop.
    """

    name: str
    loops: tuple[Loop, ...]
    body: tuple[Node, ...]
    patched: tuple[Loop, ...] = ()
    prefetches: tuple[Access, ...] = ()


type Statement = Store | Combine | Transpose | Intrinsic
type Node = Nest | Statement


def nest(name: str, loops: tuple[Loop, ...], *body: Node) -> Nest:
    return Nest(name, loops, body)


@dataclass(eq=False)
class Plan:
    """Stages that run one after another. A stage's parallel loops are its outermost.

    The kernel takes `arguments()`, and then a size for each of `ranges`.
    """

    inputs: tuple[Buffer, ...]
    output: Buffer
    stages: tuple[Nest, ...]
    ranges: tuple[Range, ...] = ()
    # For constants that are in no cache: 1 if no work overlaps with loading them, and 0 otherwise.
    stalls_on_constants: Size = None
    dtypes: Dtypes = _FLOAT32

    def statements(self) -> Iterator[tuple[tuple[Loop, ...], Statement]]:
        """Yield the loops around each statement, and the statement."""
        for stage in self.stages:
            yield from statements(stage)

    def constants(self) -> list[Buffer]:
        return buffers(self.stages, "constant")

    def arguments(self) -> list[Buffer]:
        """Return the buffers that the kernel takes: the inputs, the output and the constants."""
        return [*self.inputs, self.output, *self.constants()]

    def dtype_of(self, buffer: Buffer) -> str:
        if buffer.dtype:
            return buffer.dtype
        if buffer.scope in ("input", "output", "weight", "constant"):
            return self.dtypes.storage
        return self.dtypes.accumulator if buffer in self._sums else self.dtypes.arithmetic

    def precision_of(self, value: Index) -> str:
        """Return the dtype in which a value is computed: the accumulator's if it reads a sum."""
        if self._sums and any(access.buffer in self._sums for access in reads(value)):
            return self.dtypes.accumulator
        return self.dtypes.arithmetic

    @cached_property
    def _sums(self) -> frozenset[Buffer]:
        """The buffers that hold sums, if those have a dtype of their own."""
        if self.dtypes.accumulator == self.dtypes.arithmetic:
            return frozenset()
        return _buffers_of_sums([statement for _, statement in self.statements()])


def _buffers_of_sums(program: list[Statement]) -> frozenset[Buffer]:
    """Return the buffers that are accumulated into, and those that are computed from them."""
    sums: set[Buffer] = set()
    sources: dict[Buffer, set[Buffer]] = {}
    for statement in program:
        if isinstance(statement, Store | Combine):
            target, *operands = (access.buffer for access in accesses(statement))
            sources.setdefault(target, set()).update(operands)
            if target in operands or (isinstance(statement, Store) and statement.start is not None):
                sums.add(target)
    while derived := {target for target in sources.keys() - sums if sources[target] & sums}:
        sums |= derived
    return frozenset(sums)


def buffers(nodes: tuple[Node, ...], *scopes: str) -> list[Buffer]:
    """Return the buffers of some scopes, in the order of their first use."""
    used = (
        access.buffer
        for node in nodes
        for _, statement in statements(node)
        for access in accesses(statement)
    )
    return [buffer for buffer in dict.fromkeys(used) if buffer.scope in scopes]


def stage_arguments(stage: Nest) -> list[Buffer]:
    """Return the buffers that a stage takes when it is built alone."""
    return buffers((stage,), "input", "output", "constant", "shared")


def statements(
    node: Node, around: tuple[Loop, ...] = ()
) -> Iterator[tuple[tuple[Loop, ...], Statement]]:
    """Yield the loops around each statement under `node`, and the statement."""
    if isinstance(node, Nest):
        for child in node.body:
            yield from statements(child, around + node.loops)
    elif isinstance(node, Combine):
        yield (*around, node.row, node.column), node
    else:
        yield around, node


def reads(value: Index) -> list[Access]:
    """Return the elements that a value reads, those that its indices read too."""
    if isinstance(value, Op) and not isinstance(value, Symbolic):
        return [access for arg in value.args for access in reads(arg)]
    if not isinstance(value, Access):
        return []
    return [value, *(index for index in value.index if isinstance(index, Access))]


def accesses(statement: Statement) -> list[Access]:
    """Return a statement's target, and then the elements that it reads."""
    if isinstance(statement, Transpose):
        return []
    if isinstance(statement, Intrinsic):
        return list(statement.arguments)
    start = statement.start if isinstance(statement, Store) else None
    return [statement.target, *reads(statement.value), *reads(start)]
