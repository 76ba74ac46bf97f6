"""`tunerlab record` and `tunerlab prior`: gather trials, and train a prior on them."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

import tunerlab as tl
from tunerlab.frontend import parsing

_DEFAULT_PRIOR = Path("prior.json.gz")


def record(
    folder: Annotated[Path, typer.Argument(help="Where the recordings go, one a target.")],
    workloads: Annotated[
        list[str] | None,
        typer.Argument(help="Names of layers or networks; the whole catalogue, if left out."),
    ] = None,
    trials: Annotated[int, typer.Option(min=1, help="For each task on each target.")] = 96,
    threads: Annotated[int | None, typer.Option(help="Record this one target alone.")] = None,
    isa: Annotated[str | None, typer.Option(help="Record this one target alone.")] = None,
    device: Annotated[
        list[str] | None, typer.Option(help="A GPU to record too, such as opencl.")
    ] = None,
    data_set: Annotated[
        bool, typer.Option("--data-set", help="Record all that the bundled data set has.")
    ] = False,
) -> None:
    """Measure tasks on each target of this CPU. Run it again to resume."""
    from tunerlab.devices import naming
    from tunerlab.experiments import data_set as plans
    from tunerlab.experiments import recording

    if data_set and workloads:
        raise ValueError("--data-set has its own workloads; leave either out")
    cpus = [tl.CPU(threads, isa)] if threads is not None or isa else plans.cpu_targets()
    gpus = [naming.named(name) for name in device or ()]
    if data_set:
        jobs = plans.bundled(cpus, gpus)
    else:
        names = [parsing.catalogue_name(text) or text for text in workloads or tl.catalogue.NAMED]
        jobs = plans.of_named(names, [*cpus, *gpus], trials)
    for number, (job, added) in enumerate(recording.record(folder, jobs), 1):
        task = f"{job.operator.name} on {job.device.hardware.name}"
        print(f"{number}/{len(jobs)} {task}: {added} more {job.sample} trials", flush=True)


def prior(
    logs: Annotated[
        list[Path] | None, typer.Argument(help="More logs, beside the bundled recordings.")
    ] = None,
    save: Annotated[Path, typer.Option("--save", "-o", help="The file.")] = _DEFAULT_PRIOR,
) -> None:
    """Train a prior for sessions to start from, in place of the bundled one."""
    if save.is_dir():
        raise ValueError(f"--save {save} is a folder; name a file")
    from tunerlab.cost_models.prior import SAVED_ROUNDS, Prior, teachers

    history = tl.datasets.bundled()
    if logs:
        history = history + tl.read_logs(logs)
    tasks = teachers(task.measured for task in history.tasks)
    Prior.train(tasks, on_analytic=True, rounds=SAVED_ROUNDS).save(save)
    print(f"Trained on {sum(map(len, tasks)):,} trials of {len(tasks)} tasks: {save}")
    print(f'To use it, pass history="{save.as_posix()}", or --history {shlex.quote(str(save))}')
