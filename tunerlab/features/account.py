"""The analytic cost of one config, divided among its causes so that the parts add up to it.

Units work at the same time, so no division is the only right one. Here arithmetic is charged in
full, and each other unit only for the time that does not hide behind it.
"""

from typing import Any

import numpy as np

from tunerlab.features import cpu_cost, gpu_cost
from tunerlab.plans.plan import Plan
from tunerlab.spaces.gpu.blocking import Blocking
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.space import Config
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

CPU_CAUSES = ("arithmetic", "copies", "spills", "l1", "l2", "l3", "idle_threads", "launches")
GPU_CAUSES = ("arithmetic", "instructions", "shared", "global", "memory", "idle_cores")
_UNLIMITED_REGISTERS = 1 << 20


def cycles_by_cause(space: PlannedSpace, config: Config) -> dict[str, float]:
    """Return the cycles of each of `CPU_CAUSES`, or of `GPU_CAUSES`.

    For a range of shapes, the total is the geometric mean over the samples, as a latency is, and
    each cause has its mean share of that.
    """
    table = np.array([_of_one_shape(part, config) for part in space.parts], float)
    totals = table.sum(axis=1, keepdims=True)
    cycles = (table / totals).mean(axis=0) * np.exp(np.log(totals).mean())
    causes = GPU_CAUSES if isinstance(space, GpuSpace) else CPU_CAUSES
    return dict(zip(causes, cycles.tolist(), strict=True))


def _of_one_shape(space: PlannedSpace, config: Config) -> np.ndarray:
    if isinstance(space, GpuSpace):
        return _on_gpu(space.blocking(config), space.hardware)
    return _on_cpu(space.plan(config), space.cpu, np.dtype(space.operator.dtype).itemsize)


def _divided(cycles: Any, weights: Any) -> np.ndarray:
    weights = np.array(weights, float)
    return cycles * weights / (weights.sum() or 1)


def _on_cpu(plan: Plan, cpu: CpuTarget, itemsize: int) -> np.ndarray:
    cycles = np.zeros(len(CPU_CAUSES))
    stages = cpu_cost.stage_costs(plan, cpu, itemsize, cpu.registers)
    unspilled_stages = cpu_cost.stage_costs(plan, cpu, itemsize, _UNLIMITED_REGISTERS)
    for stage, unspilled in zip(stages, unspilled_stages, strict=True):
        arithmetic = sum(cost.cycles for cost in unspilled.statements if cost.is_reduction)
        copies = unspilled.computing - arithmetic
        spills = stage.computing - unspilled.computing
        misses = _divided(stage.work - stage.computing, stage.waits)
        idle = stage.work * (stage.slowest_share - 1 / cpu.threads)
        cycles += np.r_[np.r_[arithmetic, copies, spills, misses] / cpu.threads, idle, stage.launch]
    if plan.stalls_on_constants is not None:
        total = cpu_cost.cycles(plan, cpu, itemsize)["total"]
        cycles[CPU_CAUSES.index("l3")] += total - cycles.sum()
    return np.maximum(cycles, 0)  # a difference may be rounded to below zero


def _on_gpu(blocking: Blocking, gpu: GpuTarget) -> np.ndarray:
    total, *core_cycles, _ = gpu_cost.cycles(blocking, gpu)
    arithmetic, *units, memory, idle = np.array(core_cycles, float) / gpu.cores
    busy = total - idle
    delays = _divided(busy - arithmetic, np.power(units, 4))  # as the model's soft maximum has it
    memory = np.clip(memory - busy, 0, idle)
    return np.maximum(np.r_[arithmetic, delays, memory, idle - memory], 0)
