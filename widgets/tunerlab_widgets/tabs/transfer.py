"""The Transfer tab: experiments that replay recordings, with and without a history."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import tunerlab as tl
from tunerlab.inspection import EmptyError, Run, transfer
from tunerlab.inspection.scripts import Expression, format_call
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.style import Data
from tunerlab_widgets.fingerprints import fingerprint
from tunerlab_widgets.page import Block, Page
from tunerlab_widgets.state import State

_MAX_IN_MENU = 24  # targets, beyond which the menu has a filter
_COST_MODELS = {
    "the default model, with history": "gaussian_process",
    "AutoTVM's trees, with history": "boosted_trees",
    "Moses, with history": "moses",
    "attention, with history": "attention",
    "an MLP, with history": "mlp",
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


@dataclass(frozen=True)
class _Request:
    """What a slow panel is to be made from, and that in words."""

    about: str
    make: Callable[..., Data]
    arguments: tuple[Any, ...]


def comparison(state: State, page: Page) -> None:
    """Add the only block of a dashboard that was given the result of `tl.compare`."""
    page.block("curves", wide=True).show(figures.curves.data, state.comparison)


def tab(state: State, page: Page) -> None:
    block = page.block("curves", "From scratch, and with history", wide=True)
    has_history = sum(len(run) > 0 for run in state.runs) > 1
    history, targets = _recordings(state, has_history)
    experiment = _settings(block, history, targets, state.full_run)
    target = targets[experiment.target]
    task = max(target.tasks, key=lambda task: task.operator.flops)  # which stands for a network

    def add_to_script() -> None:
        bundled = [f"history = tl.datasets.bundled().select(network={_widely_recorded()!r})"]
        reading = state.script.reading_history() if has_history else bundled
        state.script.add_experiment([*reading, *_script(experiment, target)])

    about = (
        f"{experiment.target}, replayed for {experiment.trials:,} trials and {experiment.seeds} "
        f"seeds, with the history of {', '.join(experiment.devices) or 'no device'}"
    )
    request = _Request(about, _curves, (state, history, experiment, target, task))
    _show_on_request(state, block, "Run", request, add_to_script)
    if not has_history and "requested Run" not in state.remembered:
        block.note("These experiments replay the recordings that ship with TunerLab.")

    block = page.block("matrix", "Source by target", wide=True)
    largest = ", the network's largest task" if len(target.tasks) > 1 else ""
    block.note(f"Of {task.name}{largest}.")
    block.show(figures.transfer_matrix.data, history, task, pace="long")

    about = f"{task.name} on {task.device}, from {', '.join(experiment.devices) or 'no device'}"
    for name, title, label, figure in (
        ("pruning", "Accuracy against pruning", "Prune", figures.pruning),
        ("moses", "The weights that Moses keeps", "Train", figures.moses_weights),
    ):
        request = _Request(about, _of_sources, (figure, history, experiment.devices, target, task))
        _show_on_request(state, page.block(name, title), label, request)


def _recordings(state: State, has_history: bool) -> tuple[tl.History, dict[str, _Target]]:
    """Return the history and its targets. While trials are coming in, they stay as they were."""
    key = [(run.label, len(run)) for run in state.runs] if has_history else None
    earlier = state.remembered.get("recordings")
    is_outdated = earlier is None or (earlier[0] is None) == has_history
    if earlier is None or is_outdated or (earlier[0] != key and not state.is_changing):
        history = state.history if has_history else _bundled()
        state.remembered["recordings"] = key, history, _targets(history)
    return state.remembered["recordings"][1:]


def _sources(history: tl.History, devices: list[str], target: _Target) -> tl.History:
    on_devices = (task for task in history.tasks if task.device in devices)
    return tl.History(task for task in on_devices if task not in target.tasks)


def _curves(
    state: State, history: tl.History, experiment: _Experiment, target: _Target, task: tl.Task
) -> Data:
    sources = _sources(history, experiment.devices, target)
    transfer.require_sources(sources.tasks, task)
    state.comparison = _compare(experiment, sources, target)
    return figures.curves.data(state.comparison)


def _of_sources(
    figure: Any, history: tl.History, devices: list[str], target: _Target, task: tl.Task
) -> Data:
    return figure.data(_sources(history, devices, target), task)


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
    chosen = f"{run.task.name} on {run.task.device}"
    default = chosen if chosen in targets else next(alike, next(iter(targets)))
    offered_targets = list(targets)
    if len(targets) > _MAX_IN_MENU:
        words = block.text("Find", "words of a target's name")
        matching = [name for name in targets if style.has_words(name, words)]
        offered_targets = matching or offered_targets
    label = block.select("Target", offered_targets, default)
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
    methods = {"from scratch": tl.Method()}
    for label, cost_model in experiment.cost_models.items():
        methods[label] = tl.Method(cost_model=cost_model, history=sources)
    budget: dict[str, Any] = {"trials": experiment.trials, "seeds": experiment.seeds}
    return tl.compare(methods, target.recording, first_batch=0, progress=False, **budget)


def _script(experiment: _Experiment, target: _Target) -> list[str]:
    """Return the lines of Python that do what `_compare` does."""
    models = repr(experiment.cost_models)
    call = format_call(
        "tl.compare",
        Expression('{"from scratch": tl.Method()} | methods'),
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
    request: _Request,
    on_press: Callable[[], None] = lambda: None,
) -> None:
    """Add a button, and a slow panel that shows, and names, what was asked at its last press."""
    slot = f"requested {label}"

    def press() -> None:
        state.remembered[slot] = request
        on_press()

    shown = state.remembered.get(slot)
    is_current = shown is not None and fingerprint(shown) == fingerprint(request)
    block.button(
        label, press, "The figure is of these settings." if is_current else "", label == "Run"
    )
    if shown is None:
        block.show(_invite, label)
        return
    outdated = f" The settings or the trials have changed since; press {label} for those."
    block.note(f"Shown: {shown.about}.{'' if is_current else outdated}")
    block.show(shown.make, *shown.arguments, pace="long")


def _invite(label: str) -> None:
    raise EmptyError(f"Press {label}. It takes a few seconds, and measures nothing.")
