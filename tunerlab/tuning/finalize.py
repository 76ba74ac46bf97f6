"""`Session.compile` and `Session.apply`: name the winners if need be, and deploy them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from torch import nn

from tunerlab.core.dispatch import Choice
from tunerlab.core.sizes import ranges
from tunerlab.core.user_warnings import warn
from tunerlab.deploy import operators
from tunerlab.deploy.layer_recipe import LayerRecipe
from tunerlab.deploy.primfunc_recipe import PrimFuncRecipe
from tunerlab.frontend.workloads import LayerWorkload, ModelWorkload, UntracedWorkload, Workload
from tunerlab.history.records import Ranking
from tunerlab.measure import cpu_lock
from tunerlab.measure.interface import DeviceLostError
from tunerlab.pytorch import snapshot
from tunerlab.pytorch.isolation import isolated
from tunerlab.pytorch.modules import LeftToPyTorchError, require_eval
from tunerlab.runtime.applied import Applied, Tuned, private_copy
from tunerlab.runtime.archive import NOISE_SUFFIX
from tunerlab.runtime.compiled import Compiled
from tunerlab.runtime.compiled_operator import CompiledOperator
from tunerlab.runtime.inputs import CPU
from tunerlab.runtime.parts_executable import PartsExecutable
from tunerlab.targets.cpus import CpuTarget
from tunerlab.tuning.driver import Driver
from tunerlab.tuning.task_tuner import TaskTuner

if TYPE_CHECKING:
    from tunerlab.deploy.graph.assembly import Assembled
    from tunerlab.deploy.graph.kernels import Winners
    from tunerlab.frontend.parts import Part
    from tunerlab.operators.builtin import Builtin


def compile_workload(
    driver: Driver, workload: Workload, task_name: str | None, fallback: bool
) -> Compiled:
    """`task_name` is given if the workload is one task of the driver's model."""
    if isinstance(workload, ModelWorkload):
        return _compile_model(driver, workload, fallback)
    if isinstance(workload, UntracedWorkload):
        if not fallback:
            raise RuntimeError(f"there is no kernel: {workload.reason}")
        return Compiled(snapshot.copy_of(_module_of(workload)), workload.reason)
    assert driver.scheduler is not None
    tuner = driver.scheduler.tuners[task_name or workload.name]
    if isinstance(workload, LayerWorkload):
        return compile_layer(driver, tuner, workload, fallback)
    with driver.writing():
        choices, ranking = winners_of(driver, tuner)
        if not choices:
            raise RuntimeError(f"there is no kernel: {tuner.why_no_winner()}")
        executable = operators.for_primfunc(
            tuner.space, choices[0], ranking, tuner.device.is_remote, tuner.device.index
        )
    return CompiledOperator(None, executable, PrimFuncRecipe())


def winners_of(driver: Driver, tuner: TaskTuner) -> tuple[list[Choice], Ranking | None]:
    """Return what to run, best first, and the re-measurement that says so if there is one."""
    try:
        if not tuner.has_winner:
            driver.begin_outside_run()
            # If nothing has been measured here, the best predicted are.
            while not tuner.search.trials.ok.any() and not tuner.run_round(None):
                pass
            tuner.select_winner(tuner.final_seconds(None))
    except DeviceLostError:
        if not tuner.search.trials.ok.any():
            raise
        return tuner.choices_by_first_timings(), None
    return tuner.choices(), tuner.ranking() if tuner.has_winner else None


def compile_layer(
    driver: Driver, tuner: TaskTuner, workload: LayerWorkload, fallback: bool
) -> CompiledOperator:
    if any(len(ranges([n])) > 1 for shape in workload.input_shapes for n in shape):
        raise ValueError(f"{workload.name} runs only within its model; compile that")
    (layer, module), space = workload.snapshot(), tuner.space
    with driver.writing():
        choices, ranking = winners_of(driver, tuner)
        if choices and tuner.device.is_remote:
            built = operators.for_remote_layer(layer, module, space, choices[0], ranking, fallback)
        elif choices:
            index = tuner.device.index
            with cpu_lock.locked():
                built = operators.for_layer(layer, module, space, choices, fallback, index)
        elif fallback:
            built = operators.in_pytorch(layer, tuner.why_no_winner(), workload.home)
        else:
            raise RuntimeError(f"there is no kernel: {tuner.why_no_winner()}")
    if workload.lacks_weights:
        built = replace(built, report=built.report + NOISE_SUFFIX)
    recipe = LayerRecipe(workload.home or CPU, space if built.kernels else None)
    return CompiledOperator(module, built, recipe)


def _module_of(workload: Workload) -> nn.Module:
    if workload.module is None:
        raise ValueError(f"{workload.name} is not stored; pass it again: tl.open(path, model)")
    return workload.module


def apply_workload(driver: Driver, workload: Workload, fallback: bool) -> Applied:
    if (module := workload.module) is None:
        raise ValueError(
            f"{workload.name} has no module to change; call compile() for a function, or open a "
            "stored session with its model: tl.open(path, model)"
        )
    if isinstance(workload, ModelWorkload):
        return _apply_to_model(driver, workload, fallback)
    function = compile_workload(driver, workload, None, fallback)
    executable, recipe = function.executable, function.recipe
    if executable and recipe and getattr(executable, "kernels", None):
        return Applied(module, {"": Tuned(executable, recipe)})
    return Applied(module, {}, f"It {function.report}")


def _apply_to_model(driver: Driver, workload: ModelWorkload, fallback: bool) -> Applied:
    from tunerlab.deploy.graph.decoding import with_decoding
    from tunerlab.frontend import decoding, models, parts

    module, found, note = _module_of(workload), workload.parts, ""
    for part in module.modules():
        require_eval(part)
    tuned: dict[str, Tuned] = {}
    if workload.captured is None:
        note = f"As a whole it runs in PyTorch, because {workload.reason}"
    elif isinstance(built := _assembled(driver, workload, private_copy(module), fallback), str):
        note = f"As a whole it runs in PyTorch, because {built}"
    elif built.executable.replaces_module:
        tuned[""] = Tuned(built.executable, built.recipe)
    else:
        note = f"As a whole it {built.executable.report}"
    example, cpu = workload.example, driver.device.hardware
    assert example is not None
    assert isinstance(cpu, CpuTarget)
    if decoding.generates(module):
        try:
            with cpu_lock.locked():
                tuned[""] = with_decoding(module, tuned.get(""), example, cpu, fallback)
        except LeftToPyTorchError as reason:
            note = f"{note}\nThe steps of generate() run in PyTorch, because {reason}".strip()
    if not (found or tuned):
        with isolated():
            found = models.with_tasks(parts.find(module, example))
    return Applied(
        module, tuned | _assembled_parts(driver, workload, module, found, fallback), note
    )


def _compile_model(driver: Driver, workload: ModelWorkload, fallback: bool) -> Compiled:
    module = snapshot.freeze(snapshot.copy_of(_module_of(workload)))
    if (trace := workload.captured) is None:
        tuned = _assembled_parts(driver, workload, module, workload.parts, fallback)
        return Compiled(
            module, PartsExecutable(tuned, workload.reason) if tuned else workload.reason
        )
    for path, part in module.named_modules():  # it may be back in training since it was tuned
        part.training = part.training and path not in trace.in_eval
    if isinstance(built := _assembled(driver, workload, module, fallback), str):
        if not trace.is_final:
            warn(f"{workload.name} is left to PyTorch: {built}")
        return Compiled(module, built)
    return Compiled(module, built.executable, built.recipe)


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


def _assembled(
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


def _assembled_parts(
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
