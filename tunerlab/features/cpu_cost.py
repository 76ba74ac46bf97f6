"""The analytic cost of a plan, in cycles of a typical out-of-order core.

Instructions are counted per unrolled loop body, and memory traffic per cache level from the
footprint of each loop. Only the order that it puts configs in matters.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from tunerlab.core.sizes import ARITHMETIC, Index, Op, Size, ceil_div
from tunerlab.features.access import AccessPattern
from tunerlab.features.main_statement import is_reduction, main_statement
from tunerlab.operators.activations import ACTIVATIONS
from tunerlab.plans.plan import (
    Access,
    Buffer,
    Combine,
    Intrinsic,
    Loop,
    Nest,
    Node,
    Plan,
    Statement,
    Transpose,
    reads,
    statements,
)
from tunerlab.targets.cpus import CpuTarget

TERMS = ("total", "multiply", "other", "l1_misses", "l2_misses", "l3_misses", "idle", "spills")
_FILL_RATES = (64, 20, 9)  # bytes a cycle into L1, L2 and L3, for one core
_MEMORY_RATE = 12  # bytes a cycle, for all the cores together
_USABLE_FRACTION = 0.8  # of a cache
_LINE_BYTES = 64
_FMA_LATENCY = 4
_LAUNCH_CYCLES = 3000  # to start and join the threads of a stage
_STAGE_CYCLES = 200  # to enter a stage on one thread
_FUNCTION_INSTRUCTIONS = 30  # for each vector, in a function that is not an activation

Footprint = dict[Buffer, Size]  # the bytes touched in each buffer


class StatementCost(NamedTuple):
    """What a statement takes with all its data in L1."""

    is_reduction: bool
    cycles: Size
    spills: Size


class StageCost(NamedTuple):
    """What a stage takes, in cycles that are summed over its threads."""

    statements: list[StatementCost]
    misses: list[Size]  # the bytes that miss each cache
    waits: list[Size]  # the cycles that it takes to fetch them
    computing: Size
    work: Size  # computing and waiting, which overlap
    slowest_share: Size  # of the work, that the slowest thread does
    forking: Size  # to start and join the threads

    @property
    def launch(self) -> Size:
        return self.forking + _STAGE_CYCLES


def stage_costs(
    plan: Plan, hardware: CpuTarget, itemsize: int, registers: int
) -> Iterator[StageCost]:
    """Yield the cost of each stage, on a core that has so many vector registers."""
    caches = _CacheModel(hardware, itemsize)
    traffics = [caches.traffic(stage, ()) for stage in plan.stages]
    footprint: Footprint = {}
    for traffic in traffics:
        footprint |= traffic.footprints[0]
    working_set = sum(footprint.values())

    for stage, traffic in zip(plan.stages, traffics, strict=True):
        threads, slowest_share = _load_balance(stage)
        costs = [
            StatementCost(is_reduction(placed[1]), *_compute_cycles(*placed, hardware, registers))
            for placed in statements(stage)
        ]
        compulsory, misses = sum(traffic.footprints[0].values()), []
        for level, capacity in enumerate(caches.capacities):
            # What fits stays from one call to the next. Each core has an L1 and an L2 to itself.
            stays = working_set <= capacity * (threads if level < 2 else 1)
            misses.append(np.where(stays, 0, np.maximum(traffic.misses[level], compulsory)))
        waits = [missed / rate for missed, rate in zip(misses, _FILL_RATES, strict=True)]
        computing = sum(cost.cycles for cost in costs)
        work = (computing**3 + sum(waits) ** 3) ** (1 / 3)  # prefetching hides most of the smaller
        forking = _LAUNCH_CYCLES * (threads > 1)
        yield StageCost(costs, misses, waits, computing, work, slowest_share, forking)


def cycles(plan: Plan, hardware: CpuTarget, itemsize: int) -> dict[str, Size]:
    """Return the estimate (`total`) and its parts, by the names in `TERMS`."""
    terms: dict[str, Size] = dict.fromkeys(TERMS, 0.0)
    for stage in stage_costs(plan, hardware, itemsize, hardware.registers):
        for cost in stage.statements:
            terms["multiply" if cost.is_reduction else "other"] += cost.cycles
            terms["spills"] = np.maximum(terms["spills"], cost.spills)
        for level, missed in enumerate(stage.misses, 1):
            terms[f"l{level}_misses"] += missed
        terms["idle"] += stage.work * (stage.slowest_share - 1 / hardware.threads)
        terms["total"] += stage.work * stage.slowest_share + stage.forking + _STAGE_CYCLES

    if plan.stalls_on_constants is not None:  # the constants come from memory at each call
        loading = sum(prod(buffer.shape) for buffer in plan.constants()) * itemsize / _MEMORY_RATE
        terms["l3_misses"] += loading * _MEMORY_RATE
        overlapped = (terms["total"] ** 4 + loading**4) ** (1 / 4)
        terms["total"] = overlapped + 0.5 * plan.stalls_on_constants * loading
    return terms


def _load_balance(stage: Nest) -> tuple[Size, Size]:
    """Return the threads that a stage uses, and the fraction of its work that the slowest does."""
    parallel = [loop for loop in stage.loops if loop.kind == "parallel"]
    if not parallel:
        return 1, 1.0
    iterations = prod(loop.extent for loop in parallel)
    threads = np.minimum(parallel[0].threads, iterations)
    per_thread = ceil_div(iterations, threads)
    # The thread with the larger blocks finishes last. `Tiling` names its loops over a block so.
    loops, _ = main_statement(statements(stage))
    excess = prod(loop.extent / loop.trips for loop in loops if loop.name in ("outer", "inner"))
    return threads, np.minimum(per_thread / iterations * (1 + (excess - 1) / per_thread), 1)


def _compute_cycles(
    loops: tuple[Loop, ...], statement: Statement, hardware: CpuTarget, registers: int
) -> tuple[Size, Size]:
    """Return the cycles that a statement takes with all its data in L1, and its spills."""
    # How often its unrolled body runs, and how often a loop around that is entered.
    runs, loop_entries = 1.0, 0.0
    for loop in loops:
        if loop.kind in ("serial", "parallel"):
            loop_entries = loop_entries + runs * (loop.extent > 1)
            runs = runs * loop.trips
    if isinstance(statement, Transpose):
        size = statement.tile.shape[0]
        return runs * 0.4 * size * np.log2(size), 0

    assert not isinstance(statement, Intrinsic)
    unrolled = [loop for loop in loops if loop.kind == "unroll"]
    stores = _memory_instructions(statement.target, loops)
    loads = sum(_memory_instructions(access, loops) for access in reads(statement.value))
    arithmetic, latency, spills = prod(loop.trips for loop in unrolled), 0, 0
    if isinstance(statement, Combine):
        arithmetic = arithmetic * 0.55  # the matrix's zeros are skipped
    elif statement.start is not None:
        steps = prod(loop.extent for loop in unrolled if loop.reduce)
        spills = np.maximum(_registers_needed(unrolled) - registers, 0)
        loads, stores = loads + 2 * spills * steps, spills * steps * 2
        latency = _FMA_LATENCY * steps
        arithmetic = arithmetic * (1 if hardware.instructions.fused else 1.5)
        loop_entries = loop_entries * 6
    else:
        arithmetic = arithmetic * _function_instructions(statement.value)
    issue = (arithmetic + loads + stores + 2) / 4.5
    # A soft maximum: two units that are both nearly full do delay each other.
    limits = (arithmetic / 2, loads / 2, stores, latency, issue)
    body = sum((1.0 * limit) ** 8 for limit in limits) ** (1 / 8)
    return runs * body + 4 * loop_entries * (runs > 0), spills


def _memory_instructions(access: Access, loops: tuple[Loop, ...]) -> Size:
    """Return the loads or stores of an access in one unrolled body. Strided vectors take more."""
    if access.buffer.scope == "register":
        return 0
    pattern = AccessPattern(access, loops)
    count = prod(loop.trips for loop in loops if loop.kind == "unroll" and pattern.depends_on(loop))
    vector = next((loop for loop in loops if loop.kind == "vector"), None)
    if vector is None:
        return count
    stride = pattern.stride(vector)
    return count * np.where(stride > 2, 2 * vector.extent, np.where(stride > 1, 3, 1))


def _registers_needed(unrolled: list[Loop]) -> Size:
    """Return the registers for a tile of sums and for its operands."""
    sides = [loop.extent for loop in unrolled if not loop.reduce] or [1]
    # With a single column of sums, LLVM moves them from register to register as it goes.
    return prod(sides) + np.minimum(sides[0], sides[-1]) + np.where(sides[-1] > 1, 1, 5)


def _function_instructions(value: Index) -> int:
    """Return the instructions of a value's outermost function. Arithmetic hides behind loads."""
    if not isinstance(value, Op) or value.name in ARITHMETIC:
        return 0
    if value.name in ACTIVATIONS:
        return ACTIVATIONS[value.name].instructions
    return _FUNCTION_INSTRUCTIONS


class _Traffic(NamedTuple):
    """What a node of a plan asks of the caches."""

    footprints: list[Footprint]  # under each of the loops around it and, last, in one run of it
    misses: list[Size]  # the bytes that one run misses in each cache


class _CacheModel:
    def __init__(self, hardware: CpuTarget, itemsize: int) -> None:
        sizes = (hardware.l1_bytes, hardware.l2_bytes, hardware.l3_bytes)
        self.capacities = [_USABLE_FRACTION * size for size in sizes]
        self.itemsize = itemsize

    def traffic(self, node: Node, outer: tuple[Loop, ...]) -> _Traffic:
        """Return the traffic of a node that lies under the `outer` loops."""
        misses: list[Size] = [0.0] * len(self.capacities)
        if not isinstance(node, Nest):
            return _Traffic(self._footprints(node, outer), misses)

        loops = outer + node.loops
        footprints: list[Footprint] = [{} for _ in range(len(loops) + 1)]
        for child in node.body:
            traffic = self.traffic(child, loops)
            misses = [a + b for a, b in zip(misses, traffic.misses, strict=True)]
            for merged, footprint in zip(footprints, traffic.footprints, strict=True):
                for buffer, size in footprint.items():
                    merged[buffer] = np.maximum(merged[buffer], size) if buffer in merged else size

        iteration_bytes = sum(footprints[-1].values())
        for level in reversed(range(len(outer), len(loops))):
            loop, loop_bytes = loops[level], sum(footprints[level].values())
            if loop.kind in ("unroll", "vector"):
                misses = [loop_bytes] * len(misses)
            else:
                # If one iteration fits, whatever the next one shares with it is still there.
                misses = [
                    np.where(iteration_bytes <= capacity, loop_bytes, missed * loop.trips)
                    for capacity, missed in zip(self.capacities, misses, strict=True)
                ]
            iteration_bytes = loop_bytes

        # 0 for the configs in which a loop of extent 0 leaves the node out, and otherwise 1.
        is_present = prod(loop.extent > 0 for loop in node.loops if loop.kind == "serial")
        outer_footprints = [
            {buffer: size * is_present for buffer, size in footprint.items()}
            for footprint in footprints[: len(outer) + 1]
        ]
        return _Traffic(outer_footprints, [missed * is_present for missed in misses])

    def _footprints(self, statement: Statement, outer: tuple[Loop, ...]) -> list[Footprint]:
        footprints: list[Footprint] = [{} for _ in range(len(outer) + 1)]
        if isinstance(statement, Transpose | Intrinsic):
            return footprints
        loops, _ = next(statements(statement, outer))  # a `Combine` adds two of its own
        for access in (statement.target, *reads(statement.value)):
            if access.buffer.scope != "register":
                touched = AccessPattern(access, loops).touched(_LINE_BYTES // self.itemsize)
                for footprint, elements in zip(footprints, touched, strict=False):
                    footprint[access.buffer] = elements * self.itemsize
        return footprints
