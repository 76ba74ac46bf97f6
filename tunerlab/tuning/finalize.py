"""`Session.compile`: name the winners if need be, and deploy them."""

from dataclasses import replace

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
from tunerlab.runtime.archive import NOISE_SUFFIX
from tunerlab.runtime.compiled import Compiled
from tunerlab.runtime.compiled_operator import CompiledOperator
from tunerlab.runtime.inputs import CPU
from tunerlab.runtime.parts_executable import PartsExecutable
from tunerlab.tuning.assembling import assembled, assembled_parts, module_of
from tunerlab.tuning.driver import Driver
from tunerlab.tuning.task_tuner import TaskTuner


def compile_workload(
    driver: Driver, workload: Workload, task_name: str | None, fallback: bool
) -> Compiled:
    """`task_name` is given if the workload is one task of the driver's model."""
    if isinstance(workload, ModelWorkload):
        return _compile_model(driver, workload, fallback)
    if isinstance(workload, UntracedWorkload):
        if not fallback:
            raise RuntimeError(f"there is no kernel: {workload.reason}")
        return Compiled(snapshot.copy_of(module_of(workload)), workload.reason)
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


def _compile_model(driver: Driver, workload: ModelWorkload, fallback: bool) -> Compiled:
    module = snapshot.freeze(snapshot.copy_of(module_of(workload)))
    if (trace := workload.captured) is None:
        tuned = assembled_parts(driver, workload, module, workload.parts, fallback)
        return Compiled(
            module, PartsExecutable(tuned, workload.reason) if tuned else workload.reason
        )
    for path, part in module.named_modules():  # it may be back in training since it was tuned
        part.training = part.training and path not in trace.in_eval
    if isinstance(built := assembled(driver, workload, module, fallback), str):
        if not trace.is_final:
            warn(f"{workload.name} is left to PyTorch: {built}")
        return Compiled(module, built)
    return Compiled(module, built.executable, built.recipe)
