"""Assemble a session's model, or its submodules, from the winners of its tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import nn

from tunerlab.frontend.workloads import ModelWorkload, Workload
from tunerlab.measure import cpu_lock
from tunerlab.pytorch.modules import LeftToPyTorchError
from tunerlab.runtime.applied import Tuned
from tunerlab.targets.cpus import CpuTarget
from tunerlab.tuning.driver import Driver

if TYPE_CHECKING:
    from tunerlab.deploy.graph.assembly import Assembled
    from tunerlab.deploy.graph.kernels import Winners
    from tunerlab.frontend.parts import Part
    from tunerlab.operators.builtin import Builtin


def module_of(workload: Workload) -> nn.Module:
    if workload.module is None:
        raise ValueError(f"{workload.name} is not stored; pass it again: tl.open(path, model)")
    return workload.module


# `deploy.graph` imports `torch.export`, which takes seconds, and which a layer does not need.


def _winners(driver: Driver, workload: ModelWorkload) -> dict[Builtin, Winners]:
    from tunerlab.deploy.graph.kernels import Winners

    scheduler = driver.scheduler
    tuners, winners = list(scheduler.tuners.values()) if scheduler else [], {}
    if scheduler and any(tuner.trials and not tuner.has_winner for tuner in tuners):
        driver.begin_outside_run()
        scheduler.select_winners(None)
    for task, tuner in zip(workload.tasks, tuners, strict=True):
        tuner.restore()
        winners[task.core] = Winners(task.name, tuner.choices(), bool(tuner.trials))
    return winners


def assembled(
    driver: Driver, workload: ModelWorkload, module: nn.Module, fallback: bool
) -> Assembled | str:
    """Assemble a private copy of the model, or return why it must be left to PyTorch."""
    from tunerlab.deploy.graph.assembly import ModelRecipe, assemble

    trace, cpu = workload.captured, driver.device.hardware
    assert trace is not None
    assert isinstance(cpu, CpuTarget)
    with driver.writing():
        example = trace.example.for_module(module)
        recipe = ModelRecipe(example, _winners(driver, workload), cpu, fallback)
        try:
            with cpu_lock.locked():
                built = assemble(module, recipe, trace if trace.is_final else None)
        except LeftToPyTorchError as reason:
            return str(reason)
        if built.profile and not driver.device.is_remote:  # it was timed here
            count = len(driver.journal.contents.trials_on(cpu.name))
            driver.record("profile", trials=count, **built.profile)
    return built


def assembled_parts(
    driver: Driver,
    workload: ModelWorkload,
    module: nn.Module,
    parts: Sequence[Part],
    fallback: bool,
) -> dict[str, Tuned]:
    from tunerlab.deploy.graph.parts import assemble_parts

    cpu = driver.device.hardware
    assert isinstance(cpu, CpuTarget)
    with driver.writing():
        winners = _winners(driver, workload) if workload.parts else {}
        with cpu_lock.locked():
            return assemble_parts(module, parts, winners, cpu, fallback)
