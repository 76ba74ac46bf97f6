"""The Transfer tab: experiments that replay recordings, with and without a history."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import tunerlab as tl
from tunerlab.inspection import EmptyError, Run, transfer
from tunerlab_widgets import figures
from tunerlab_widgets.figures.style import Data
from tunerlab_widgets.page import Block, Page
from tunerlab_widgets.python_code import Expression, format_call
from tunerlab_widgets.state import State

_COST_MODELS = {
    "the default model": "gaussian_process",
    "AutoTVM's trees": "boosted_trees",
    "Moses": "moses",
    "attention": "attention",
    "fine-tuned MLP": "mlp",
}


@dataclass(frozen=True)
class _Target:
    recording: tl.Task | tl.Network
    code: str  # that takes it from `history`

    @property
    def tasks(self) -> list[tl.Task]:
        return self.recording.tasks if isinstance(self.recording, tl.Network) else [self.recording]


@dataclass(frozen=True)
class _Experiment:
    """The settings on the page."""

    target: str  # its label
    devices: list[str]  # whose tasks are the sources
    cost_models: dict[str, str]  # by label
    trials: int  # in all
    seeds: int


def comparison(state: State, page: Page) -> None:
    """Add the only block of a dashboard that was given the result of `tl.compare`."""
    page.block("curves", wide=True).show(partial(figures.curves.data, state.comparison))


def tab(state: State, page: Page) -> None:
    block = page.block("curves", "From scratch, and with history", wide=True)
    has_history = sum(len(run) > 0 for run in state.runs) > 1
    first_line = "# history: what the dashboard was given"
    if not has_history:
        first_line = f"history = tl.datasets.bundled().select(network={_widely_recorded()!r})"
        block.note("These experiments replay the recordings that ship with TunerLab.")
    if (slot := f"history {has_history}") not in state.remembered:
        # It is kept, as a session's later trials would change the tasks.
        history = state.history if has_history else _bundled()
        state.remembered[slot] = history, _targets(history)
    history, targets = state.remembered[slot]
    experiment = _settings(block, history, targets, state.full_run)
    target = targets[experiment.target]
    on_devices = (task for task in history.tasks if task.device in experiment.devices)
    sources = tl.History(task for task in on_devices if task not in target.tasks)
    task = max(target.tasks, key=lambda task: task.operator.flops)  # which stands for a network

    def compare() -> Data:
        transfer.require_sources(sources.tasks, task)
        state.comparison = _compare(experiment, sources, target)
        return figures.curves.data(state.comparison)

    script = [first_line, *_script(experiment, target)]
    _show_on_request(state, block, "Run", compare, experiment, script, primary=True)

    block = page.block("matrix", "Source by target", wide=True)
    if len(target.tasks) > 1:
        block.note(f"From here on, the network's largest task: {task.name}.")
    block.show(partial(figures.transfer_matrix.data, history, task), task.name, pace="long")

    key = experiment.target, experiment.devices
    block = page.block("pruning", "Accuracy against pruning")
    _show_on_request(state, block, "Prune", partial(figures.pruning.data, sources, task), key)
    block = page.block("moses", "The weights that Moses keeps")
    make = partial(figures.moses_weights.data, sources, task)
    _show_on_request(state, block, "Train", make, key)


@cache
def _widely_recorded() -> list[str]:
    """Return the names of the bundled networks that were recorded on most of the devices."""
    history = tl.datasets.bundled()
    device_counts = Counter(network.name for network in history.networks)
    return [name for name, count in device_counts.items() if 2 * count > len(history.devices)]


def _bundled() -> tl.History:
    return tl.datasets.bundled().select(network=_widely_recorded())


def _targets(history: tl.History) -> dict[str, _Target]:
    """Return, by label, the networks and then the tasks.

    On a device with no known network, all the tasks together count as one.
    """
    targets, networks = {}, history.networks
    for position, network in enumerate(networks):
        label = f"The whole of {network.name} on {network.device}"
        targets[label] = _Target(network, f"history.networks[{position}]")
    for device in history.devices:
        tasks = [task for task in history.tasks if task.device == device and task.best_s]
        is_distinct = len({task.name for task in tasks}) == len(tasks)
        if len(tasks) > 1 and is_distinct and all(network.device != device for network in networks):
            listed = f"[t for t in history.tasks if t.device == {device!r} and t.best_s]"
            target = _Target(tl.Network("all", tasks), f'tl.Network("all", {listed})')
            targets[f"All {len(tasks)} tasks on {device}, a layer each"] = target
    for position, task in enumerate(history.tasks):
        targets[f"{task.name} on {task.device}"] = _Target(task, f"history.tasks[{position}]")
    return targets


def _settings(
    block: Block, history: tl.History, targets: dict[str, _Target], run: Run
) -> _Experiment:
    """Add the controls. The default target is the chosen run, or else a task of its operator."""
    alike = (f"{t.name} on {t.device}" for t in history.tasks if t.operator == run.task.operator)
    default = run.label if run.label in targets else next(alike, next(iter(targets)))
    label = block.select("Target", list(targets), default)
    target = targets[label]
    other_devices = [device for device in history.devices if device != target.recording.device]
    devices = block.checkboxes("Sources", history.devices, other_devices or history.devices)
    offered = list(_COST_MODELS)
    methods = block.checkboxes("Methods", offered, offered[:1])
    if len(target.tasks) > 1:
        trials = len(target.tasks) * block.number("Trials a task", 12, 2, 100)
    else:
        trials = block.number("Trials", 32, 2, 1000)
    cost_models = {method: _COST_MODELS[method] for method in methods}
    return _Experiment(label, devices, cost_models, trials, block.number("Seeds", 3, 1, 50))


def _compare(experiment: _Experiment, sources: tl.History, target: _Target) -> Any:
    methods = {"scratch": tl.Method()}
    for label, cost_model in experiment.cost_models.items():
        methods[label] = tl.Method(cost_model=cost_model, history=sources)
    budget: dict[str, Any] = {"trials": experiment.trials, "seeds": experiment.seeds}
    return tl.compare(methods, target.recording, first_batch=0, progress=False, **budget)


def _script(experiment: _Experiment, target: _Target) -> list[str]:
    """Return the lines of Python that do what `_compare` does."""
    models = repr(experiment.cost_models)
    call = format_call(
        "tl.compare",
        Expression('{"scratch": tl.Method()} | methods'),
        Expression("target"),
        first_batch=0,
        trials=experiment.trials,
        seeds=experiment.seeds,
    )
    is_source = "t not in target.tasks" if len(target.tasks) > 1 else "t is not target"
    return [
        f"target = {target.code}",
        f"devices = {experiment.devices!r}",
        f"past = tl.History(t for t in history.tasks if t.device in devices and {is_source})",
        f"methods = {{k: tl.Method(cost_model=v, history=past) for k, v in {models}.items()}}",
        f"table = {call}",
    ]


def _show_on_request(
    state: State,
    block: Block,
    label: str,
    make: Callable[[], Data],
    key: Any,
    script: Sequence[str] = (),
    primary: bool = False,
) -> None:
    """Add a button, and a slow panel that shows the settings as they were at its last press."""
    slot = f"requested {label}"

    def request() -> None:
        state.remembered[slot] = make, key
        state.script += script

    def invite() -> None:
        raise EmptyError(f"Press {label}. It takes a few seconds, and measures nothing.")

    if (requested := state.remembered.get(slot)) is None:
        block.button(label, request, primary=primary)
        block.show(invite)
    else:
        requested_make, requested_key = requested
        block.button(label, request, requested_key != key, primary=primary)
        block.show(requested_make, requested_key, pace="long")
