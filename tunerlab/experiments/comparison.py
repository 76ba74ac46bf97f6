"""`compare`: run methods on tasks with several seeds, fairly."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from tunerlab.core.budget import Budget
from tunerlab.core.progress import progress_bar
from tunerlab.core.trial import Trial
from tunerlab.devices.cluster import Cluster
from tunerlab.experiments.methods import Method
from tunerlab.experiments.results import Comparison
from tunerlab.experiments.runs import Rules, Run, read_trials, write_trials
from tunerlab.experiments.targets import targets_of
from tunerlab.measure.interface import Device

_DEFAULT_TRIALS = 100


def compare(
    methods: Any,
    tasks: Any,
    *,
    seeds: int | Iterable[int] = 5,
    trials: int | None = None,
    seconds: float | None = None,
    device: Any = None,
    first_batch: int = 4,
    until: float | None = None,
    path: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Comparison:
    """Run each method on each task with each seed, for 100 trials unless a budget is given.

    `methods` is a list, or a mapping from labels, of `tl.Method`s, plug-ins or their names.
    Recorded tasks and networks are replayed, and operators are tuned live. A network's tasks share
    the budget. The runs of one seed start each task with the same `first_batch` of random configs.
    A replay may stop `until` a quality is reached. With a
    `path`, finished runs are kept there, and the same call runs only those that are missing.
    With a `tl.Cluster` as the `device`, the runs are spread over its nodes.
    """
    labelled, targets = _labelled(methods), targets_of(tasks, device)
    seeds = list(dict.fromkeys(seeds if isinstance(seeds, Iterable) else range(seeds)))
    if not (labelled and targets and seeds):
        raise ValueError("a comparison needs at least one method, one task and one seed")
    if until is not None and not 0 < until <= 1:
        raise ValueError(f"until={until!r}: expected a quality above 0 and at most 1")
    if not (isinstance(first_batch, Integral) and first_batch >= 0):
        raise ValueError(f"first_batch={first_batch!r}: expected a whole number of 0 or more")
    rules = Rules(Budget.of(seconds, trials) or Budget(trials=_DEFAULT_TRIALS), first_batch, until)
    for target, method in product(targets, labelled.values()):
        target.check(method)
    # The methods alternate, so that a machine's drift falls on all of them.
    runs = [
        Run(label, method, target, seed, rules)
        for target, seed, (label, method) in product(targets, seeds, labelled.items())
    ]

    files: list[Path] = []
    if path is not None:
        fingerprints = {label: method.fingerprint() for label, method in labelled.items()}
        files = [Path(path).expanduser() / run.file_name(fingerprints[run.label]) for run in runs]
    results = {i: read_trials(file) for i, file in enumerate(files)}
    missing = {i: run for i, run in enumerate(runs) if not results.get(i)}
    finished = _on_cluster(device, missing) if isinstance(device, Cluster) else _here(missing)
    for i, run_trials in progress_bar(
        finished, "compare", progress, total=len(missing), unit="run"
    ):
        results[i] = run_trials
        if files:
            write_trials(files[i], run_trials)
    return _with_quality([run.table(results[i]) for i, run in enumerate(runs)])


def _with_quality(tables: list[pd.DataFrame]) -> Comparison:
    """Join the runs. A live task's best latency is the best that any of its runs found."""
    table = pd.concat(tables, ignore_index=True)
    best_found_s = table.groupby(["task", "device"])["best_s"].transform("min")
    quality = table.pop("goal_s").fillna(best_found_s) / table["best_s"]
    return Comparison(table.assign(quality=quality.fillna(0)))


def _labelled(methods: Any) -> dict[str, Method]:
    if not isinstance(methods, Mapping):
        unlabelled = methods if isinstance(methods, list | tuple) else [methods]
        methods = {_label(method): method for method in unlabelled}
        if len(methods) < len(unlabelled):
            raise ValueError("two methods have the same name; pass a mapping from labels")
    return {str(label): Method.of(method) for label, method in methods.items()}


def _label(method: Any) -> str:
    if isinstance(method, str):
        return method
    if not isinstance(method, Mapping | Method):
        return getattr(method, "__name__", type(method).__name__)
    method = Method.of(method)
    plug_ins = (method.strategy, method.cost_model)
    parts = [_label(plug_in) for plug_in in plug_ins if plug_in is not None] or ["guided"]
    if method.history is not None:
        parts.append("history")
    return " + ".join(parts)


def _here(runs: Mapping[int, Run]) -> Iterator[tuple[int, list[Trial]]]:
    return ((i, run.execute()) for i, run in runs.items())


def _on_cluster(cluster: Cluster, runs: Mapping[int, Run]) -> Iterator[tuple[int, list[Trial]]]:
    """Yield each run's key and trials as it ends.

    A replay takes any core, and a live run takes a whole node of its kind.
    """
    pools = {i: None if run.target.recordings else run.target.device for i, run in runs.items()}
    for pool in (None, *cluster.devices):
        keys = [i for i in runs if pools[i] is pool]
        for position, trials in cluster.map(_on_node, [(runs[i],) for i in keys], pool):
            yield keys[position], trials


def _on_node(device: Device | None, run: Run) -> list[Trial]:
    if device is not None:
        run = replace(run, target=replace(run.target, device=device))
    return run.execute()
