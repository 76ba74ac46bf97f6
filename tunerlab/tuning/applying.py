"""`Session.apply`: decide which of the user's modules get kernels, and put those in."""

from tunerlab.frontend.workloads import ModelWorkload, Workload
from tunerlab.measure import cpu_lock
from tunerlab.pytorch.isolation import isolated
from tunerlab.pytorch.modules import LeftToPyTorchError, require_eval
from tunerlab.runtime.applied import Applied, Tuned, private_copy
from tunerlab.targets.cpus import CpuTarget
from tunerlab.tuning.assembling import assembled, assembled_parts, module_of
from tunerlab.tuning.driver import Driver
from tunerlab.tuning.finalize import compile_workload


def apply_workload(driver: Driver, workload: Workload, fallback: bool) -> Applied:
    if (module := workload.module) is None:
        raise ValueError(
            f"{workload.name} has no module to change; call compile() for a function, or open a "
            "stored session with its model: tl.open(path, model)"
        )
    for part in module.modules():
        require_eval(part)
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

    module, found, note = module_of(workload), workload.parts, ""
    tuned: dict[str, Tuned] = {}
    if workload.captured is None:
        note = f"As a whole it runs in PyTorch, because {workload.reason}"
    elif isinstance(built := assembled(driver, workload, private_copy(module), fallback), str):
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
    return Applied(module, tuned | assembled_parts(driver, workload, module, found, fallback), note)
