"""The analytic cost of a GPU config. Only the order that it puts configs in matters.

A core is limited by its busiest unit or, with too few blocks at a time, by the wait for memory.
The constants are nominal rates and latencies. Neither they nor the order that they give have been
compared with a measurement.
"""

from typing import NamedTuple

import numpy as np

from tunerlab.core.sizes import Size, ceil_div
from tunerlab.spaces.gpu.blocking import FRAGMENT, Blocking
from tunerlab.targets.gpus import GpuTarget

_CPU_CYCLES = 2  # a GPU's cycle, in those of the nominal CPU that costs are counted in
_TENSOR_RATE, _WARPGROUP_RATE = 1024, 2048  # a core's multiply-adds in a cycle
_SCHEDULERS = 4  # each issues a warp's instruction in a cycle
_SHARED_RATE, _L2_RATE, _MEMORY_RATE = 128, 32, 10  # bytes a cycle, for one core
_SECTOR_BYTES = 32  # the least that a load brings in
_GLOBAL_LATENCY, _SHARED_LATENCY, _BARRIER_CYCLES, _LAUNCH_CYCLES = 450, 25, 40, 3000


class _Copying(NamedTuple):
    """What it takes to copy both panels in one step."""

    instructions: Size  # of a thread
    l2_bytes: Size  # that the block reads from L2
    shared_bytes: Size  # that the block writes to shared memory


class _Multiplying(NamedTuple):
    """What it takes to multiply the panels in one step."""

    instructions: Size  # of a thread
    shared_cycles: Size  # of a warp's reads of shared memory
    arithmetic_cycles: Size  # of the block


def cycles(blocking: Blocking, gpu: GpuTarget) -> list[Size]:
    """Return the estimate and its parts, as in `cpu_cost.TERMS`. Shared memory stands for L1."""
    steps, blocks = blocking.steps, blocking.blocks
    copying, multiplying = _copying(blocking), _multiplying(blocking, gpu)
    warps = ceil_div(blocking.threads, gpu.warp)
    iterations = blocking.tile_k / blocking.depth / blocking.unroll
    instructions = multiplying.instructions + copying.instructions + 3 * iterations + 10

    # The cycles for which one step of one block occupies each unit of a core.
    units = (
        multiplying.arithmetic_cycles,
        warps * instructions / _SCHEDULERS,
        warps * multiplying.shared_cycles + copying.shared_bytes / _SHARED_RATE,
        copying.l2_bytes / _L2_RATE,
    )
    busy = _soft_max(*units)
    storing = blocking.threads * blocking.sums * 4 / _L2_RATE
    blocks_per_core = ceil_div(blocks, gpu.cores)
    throughput_bound = blocks_per_core * (steps * busy + storing)

    # The cycles that a step takes when no other block hides its waits.
    thread = instructions * np.maximum(4 / blocking.sums, 1.2) + _SHARED_LATENCY * iterations
    alone = np.maximum(busy, thread)
    step = np.where(
        blocking.buffers > 1,
        _soft_max(alone, _GLOBAL_LATENCY / np.maximum(blocking.steps_ahead, 1)),
        alone + _GLOBAL_LATENCY + _BARRIER_CYCLES,
    )
    resident = gpu.resident_blocks(blocking.threads, blocking.registers, blocking.shared_bytes)
    wave = (
        steps * (step + _BARRIER_CYCLES)
        + _GLOBAL_LATENCY * np.minimum(blocking.buffers, 2)
        + storing
    )
    latency_bound = ceil_div(blocks_per_core, resident) * wave

    memory_bound = _memory_cycles(blocking, gpu)
    total = _soft_max(throughput_bound, latency_bound, memory_bound) + _LAUNCH_CYCLES
    total = total + _adding_cycles(blocking, gpu)
    idle = total * gpu.cores - busy * steps * blocks
    terms = (total, *(unit * steps * blocks for unit in units), memory_bound * gpu.cores, idle)
    spills = 0  # a config that would spill does not exist
    return [*(_CPU_CYCLES * term for term in terms), spills]


def _soft_max(*limits: Size) -> Size:
    """Return a little more than the largest: two units that are nearly full delay each other."""
    return sum((1.0 * limit) ** 4 for limit in limits) ** (1 / 4)


def _copying(blocking: Blocking) -> _Copying:
    instructions = l2_bytes = shared_bytes = 0
    for panel in blocking.panels:
        is_transposed = panel.along_k != panel.shared_along_k
        addressing = 9 if panel.operand.gathers else 3
        stores = panel.vector if is_transposed else 1
        size = panel.rows * blocking.tile_k * blocking.itemsize
        line_bytes = (blocking.tile_k if panel.along_k else panel.rows) * blocking.itemsize
        overfetch = np.maximum(_SECTOR_BYTES / line_bytes, 1) if panel.operand.read else 1
        instructions = instructions + panel.copies * (addressing + stores)
        l2_bytes = l2_bytes + size * overfetch
        shared_bytes = shared_bytes + (2 * size if is_transposed else size)
    return _Copying(instructions, l2_bytes, shared_bytes)


def _multiplying(blocking: Blocking, gpu: GpuTarget) -> _Multiplying:
    tile_k, sums = blocking.tile_k, blocking.sums
    work = np.maximum(blocking.threads, gpu.warp) * sums * tile_k
    if blocking.by_warpgroups:
        products = blocking.left.tile / 2 * tile_k / FRAGMENT
        size = (64 + 4 * blocking.right.tile) * FRAGMENT * blocking.itemsize
        return _Multiplying(
            8 * products, products * size / _SHARED_RATE / 4, work / _WARPGROUP_RATE
        )
    if blocking.on_tensor_cores:
        loads = (blocking.left.tile / 2 + blocking.right.tile / 4) * tile_k / FRAGMENT
        return _Multiplying(loads + sums / 4 * tile_k / FRAGMENT, 4 * loads, work / _TENSOR_RATE)
    warp_width = np.minimum(blocking.right.threads, gpu.warp)
    loads, shared_cycles = 0.0, 0.0
    # Threads that read the same vector share one read.
    for panel, distinct in zip(blocking.panels, (gpu.warp / warp_width, warp_width), strict=True):
        vector = blocking.depth if panel.shared_along_k else blocking.run(panel)
        count, size = panel.tile / vector * tile_k, vector * blocking.itemsize
        per_load = np.maximum(distinct * size / _SHARED_RATE, np.maximum(size / 8, 1))
        loads, shared_cycles = loads + count, shared_cycles + count * per_load
    return _Multiplying(loads + sums * tile_k, shared_cycles, work / gpu.lanes(blocking.dtype))


def _memory_cycles(blocking: Blocking, gpu: GpuTarget) -> Size:
    """Return the cycles to move each tensor once, or none if they all stay in L2."""
    product = blocking.product
    operands = product.reduction_extent * (product.left.extent + product.right.extent)
    size = product.batch * (operands + blocking.outputs) * blocking.itemsize
    return size / (gpu.cores * _MEMORY_RATE) if size > gpu.l2_bytes else 0.0


def _adding_cycles(blocking: Blocking, gpu: GpuTarget) -> Size:
    """Return the cycles of the kernel that adds the parts of a split reduction."""
    size = 4 * (blocking.split_k + 1) * blocking.product.batch * blocking.outputs
    return np.where(blocking.split_k > 1, _LAUNCH_CYCLES + size / (gpu.cores * _L2_RATE), 0.0)
