"""The entry points to a session: `start`, `tune` and `open`."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch

from tunerlab.core.budget import UNTIL_CONVERGED, Budget
from tunerlab.core.call_site import CallSite
from tunerlab.core.user_warnings import warn
from tunerlab.devices import naming
from tunerlab.devices.cluster import Cluster
from tunerlab.devices.replay import NetworkReplay, Replay, TaskReplay
from tunerlab.frontend import reading, workloads
from tunerlab.frontend.workloads import UntracedWorkload, Workload
from tunerlab.history.journal import Journal
from tunerlab.history.networks import Network
from tunerlab.history.readers import journals
from tunerlab.history.records import FILE_NAME
from tunerlab.history.task import Task
from tunerlab.measure.interface import Device
from tunerlab.search import registry
from tunerlab.tuning import storage
from tunerlab.tuning.options import SearchOptions, device_for
from tunerlab.tuning.progress_bar import watch
from tunerlab.tuning.session import Session

_sessions: WeakValueDictionary[Path, Session] = WeakValueDictionary()  # to reattach to
_starting = threading.Lock()


def start(
    workload: Any,
    example_inputs: Any = None,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    device: Device | Replay | Cluster | torch.device | str | None = None,
    strategy: Any = None,
    cost_model: Any = None,
    history: Any = None,
    dynamic_shapes: Any = None,
    path: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    tasks: Mapping[int | str, float] | Sequence[int | str] | None = None,
    restrict: Mapping[str, Any] | None = None,
    paused: bool = False,
) -> Session:
    """Start tuning in the background, and return at once; a whole model is traced first.

    `seconds` and `trials` are the session's whole budget. With neither, it ends once more time is
    expected to gain less than 1%, or after two minutes. With a `path`, the same call again
    reattaches to the session, or resumes what is left of it, as it has been steered meanwhile.
    `tasks` are the only ones of a model to tune, or their weights, as `Session.weigh` takes them.
    `restrict` has the keywords of `Session.restrict`, and holds from the first trial. A `paused`
    session waits for `step` or `resume`. A call that is refused changes nothing.
    """
    called = time.monotonic()
    budget = Budget.of(seconds, trials)
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise ValueError(f"seed={seed!r}: expected a whole number of 0 or more")
    if not isinstance(restrict, Mapping | None):
        raise ValueError(f"restrict={restrict!r}: expected knobs, as in {{'algorithm': 'direct'}}")
    options = SearchOptions(strategy, cost_model, history)
    recorded = workload if isinstance(workload, Task | Network) else None
    job = read_workload(workload, example_inputs, dynamic_shapes)
    target = device_for(job.home if device is None else device, job, recorded)
    if isinstance(job, UntracedWorkload):
        warn(f"{job.name} is left to PyTorch: {job.reason}")
    elif reason := getattr(job, "reason", ""):
        warn(f"{job.name} is tuned by its submodules, and not as a whole: {reason}")
    folder = None if path is None else storage.folder_at(path)
    with _starting:
        running = active_session(folder)
        journal = running.journal if running else Journal(folder)
        job = storage.reconciled(journal, job)
        if running and device is not None and target.hardware.name != journal.contents.device:
            raise ValueError(f"{folder} is being tuned on another device; stop that first")
        storage.require_same_kind(journal, running.device if running else target)
        seed = storage.seed_for(journal, seed)
        session = running or Session(job, target, options, journal, seed)
        asked, earlier = _asked(budget, strategy, cost_model, history), journal.contents.asked
        new = {name for name, value in asked.items() if value not in (None, earlier.get(name))}
        if not (running or new & {"strategy", "cost_model"}):
            session.restore_plug_ins()
        if [earlier.get("seconds"), earlier.get("trials")] == [budget.seconds, budget.trials]:
            budget = Budget()  # so that what has been added to it stays
        apply_steering = session.prepare_steering(_task_weights(tasks), restrict)
        # Everything has been checked. From here on the folder is written to.
        storage.claim(journal, job, seed)
        try:
            if folder:
                job.store_tensors(folder)
            session.workload = job
            apply_steering()
            if running and new & {"strategy", "cost_model"}:
                running.configure(strategy=strategy, cost_model=cost_model)
        except BaseException:
            if not running:
                journal.release()
            raise
        if folder:
            _sessions[folder] = session
        session.call_site = CallSite.of_caller(["start", "tune"], ["workload", "example_inputs"])
        session.start(budget or session.budget or UNTIL_CONVERGED, called, paused, asked=asked)
    return session


def _asked(budget: Budget, strategy: Any, cost_model: Any, history: Any) -> dict[str, Any]:
    """Return what a journal keeps of a call. A history that is not in files counts as True."""
    parts = history if isinstance(history, list | tuple) else [history]
    if all(isinstance(part, str | os.PathLike) for part in parts):
        paths = [os.path.abspath(Path(part).expanduser()) for part in parts]
        history = paths if parts is history else paths[0]
    elif history is not None and history is not False:
        history = None if history is True else True
    plug_ins = {"strategy": strategy, "cost_model": cost_model}
    names = {kind: None if x is None else registry.name_of(x) for kind, x in plug_ins.items()}
    return {"seconds": budget.seconds, "trials": budget.trials, **names, "history": history}


def read_workload(source: Any, example_inputs: Any = None, dynamic_shapes: Any = None) -> Workload:
    """Read anything that `start` takes, which may be a recorded task or network."""
    if isinstance(source, Network):
        return workloads.of_recorded_network(source.name, source.layers)
    source = source.operator if isinstance(source, Task) else source
    return reading.read(source, example_inputs, dynamic_shapes)


def active_session(folder: Path | None) -> Session | None:
    session = _sessions.get(folder) if folder else None
    return session if session and session.active else None


def _task_weights(tasks: Any) -> Mapping[int | str, float] | None:
    """Return `tasks=` as weights. Naming some tasks gives the others a weight of 0."""
    if tasks is None or isinstance(tasks, Mapping):
        return tasks
    return {"*": 0} | dict.fromkeys([tasks] if isinstance(tasks, str | int) else tasks, 1)


def tune(workload: Any, example_inputs: Any = None, **options: Any) -> Session:
    """`start`, and wait with a progress bar. An interrupt stops it and keeps the results."""
    session = start(workload, example_inputs, **options)
    watch(session)
    return session


def open(  # noqa: A001
    path: str | os.PathLike[str],
    workload: Any = None,
    *,
    device: Device | Replay | Cluster | torch.device | str | None = None,
    strategy: Any = None,
    cost_model: Any = None,
    history: Any = None,
) -> Session:
    """Open a stored session, to look at, resume or compile.

    A layer is stored with its weights; pass `workload` to use other weights, or to compile a
    whole model. The other keywords apply if it is resumed.
    """
    folder = storage.folder_at(path)
    is_unchanged = all(x is None for x in (workload, device, strategy, cost_model, history))
    if is_unchanged and (running := active_session(folder)):
        return running
    journal = Journal(folder)
    if not journal.contents.header:
        raise FileNotFoundError(f"there is no session at {folder}: it has no {FILE_NAME}")
    job = storage.stored_workload(journal)
    if workload is not None:
        job = reading.read_like(workload, job, folder)
    job = storage.reconciled(journal, job)
    target = _device_to_resume_on(journal, job, device)
    storage.require_same_kind(journal, target)
    options = SearchOptions(strategy, cost_model, history)
    session = Session(job, target, options, journal, storage.seed_for(journal, None))
    if strategy is None and cost_model is None:
        session.restore_plug_ins()
    return session


def _device_to_resume_on(journal: Journal, workload: Workload, device: Any) -> Device:
    contents = journal.contents
    if device is None and contents.is_replay:
        stored = (task for task in journals.tasks(contents) if task.device == contents.device)
        replays = [TaskReplay(task, whole=False) for task in stored]
        device = NetworkReplay(replays) if workload.is_model else replays[0]
    elif device is None:
        device = naming.like(contents.devices.get(contents.device))
    return device_for(device, workload, contents.device)
