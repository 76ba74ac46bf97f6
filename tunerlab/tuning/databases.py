"""MetaSchedule's databases: write a function's trials as one, and start a search from one.

This imports TVM.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tunerlab.core.trial import Trial
from tunerlab.features.candidates import Trials
from tunerlab.history.readers import metaschedule
from tunerlab.history.records import Ranking
from tunerlab.history.task import Task
from tunerlab.operators.recorded import RecordedComputation
from tunerlab.runtime.tvm_target import tvm_target
from tunerlab.spaces.functions.asking import AskingSpace
from tunerlab.spaces.functions.config import TemplateConfig
from tunerlab.spaces.functions.generated import GeneratedSpace
from tunerlab.spaces.functions.sketches import Decision
from tunerlab.spaces.space import Config, Space, key_of

# isort: split
# These come after `tvm_target`, which imports TVM as it must be imported.
from tvm.s_tir import meta_schedule as ms


def write(folder: Path, space: Space, trials: Sequence[Trial], ranking: Ranking) -> None:
    """Add the trials to the database in a folder, with the ranking's winner as its fastest."""
    if not isinstance(space, AskingSpace):
        raise ValueError(
            f"a database holds schedules of a PrimFunc of yours, and {space.operator.name} has "
            "none, as its kernels are written whole. Use compile().export_library(path)"
        )
    # A first timing may have been lucky, so none goes ahead of the winner's.
    latencies_s = {
        key_of(t.config): (t.config, t.latency_s)
        for t in trials
        if t.latency_s and t.latency_s > ranking.latencies_s[0] and space.has(t.config)
    }
    finalists = list(zip(ranking.configs, ranking.latencies_s, strict=True))
    latencies_s |= {key_of(config): (config, latency_s) for config, latency_s in finalists}
    schedules = [
        (space.scheduled_from(config), space.schedule(config).trace, latency_s)
        for config, latency_s in latencies_s.values()
    ]
    if not any(len(trace.insts) for _, trace, _ in schedules):
        raise ValueError(
            f"{space.operator.name} returns finished functions, so there is no trace to store. "
            "Return the Schedule, or use session.schedule().mod"
        )
    folder.mkdir(parents=True, exist_ok=True)
    database, target = ms.database.JSONDatabase(work_dir=str(folder)), tvm_target(space.target)
    stored = {(str(r.trace), float(r.run_secs[0])) for r in database.get_all_tuning_records()}
    for module, trace, latency_s in schedules:
        workload = database.commit_workload(module)
        tensors = ms.arg_info.ArgInfo.from_prim_func(module["main"])
        record = ms.database.TuningRecord(trace, workload, [latency_s], target, tensors)
        if (str(trace), float(record.run_secs[0])) not in stored:
            database.commit_tuning_record(record)


def translated(tasks: Iterable[Task], space: Space) -> list[Trials]:
    """Return, as trials of a generated space, MetaSchedule's records that fit its sketches."""
    if not isinstance(space, GeneratedSpace):
        return []
    sketches = {
        metaschedule.config(trace.simplified(True).as_json()[0], [])["sketch"]: number
        for number, trace in enumerate(space.sketches.traces)
    }
    found = []
    for task in tasks:
        operator = task.operator
        if isinstance(operator, RecordedComputation) and operator.shapes == space.operator.shapes:
            pairs = list(_fitting(task, space, sketches))
            rows = space.rows(config for config, _ in pairs)
            found.append(Trials(space, rows, np.array([s for _, s in pairs], float)))
    return [trials for trials in found if trials.ok.any()]


def _fitting(
    task: Task, space: GeneratedSpace, sketches: dict[str, int]
) -> Iterator[tuple[Config, float | None]]:
    for trial in task.records:
        with suppress(KeyError):
            sketch = sketches[trial.config["sketch"]]
            wanted = dict(_renamed(trial.config, space.sketches.decisions[sketch]))
            space.sketches.ask(sketch, cfg := TemplateConfig(wanted))
            if cfg.chosen == wanted:
                yield {"sketch": sketch} | wanted, trial.latency_s


def _renamed(logged: Config, decisions: list[Decision]) -> Iterator[tuple[str, int]]:
    """A log numbers the decisions of each kind, and lists their knobs in order."""
    names = iter(name for name in logged if name != "sketch")
    for decision in decisions:
        is_tiling = decision.kind == "SamplePerfectTile"
        for level in range(1, len(decision.values) + 1):
            value = logged[next(names, "")]
            if not is_tiling:
                yield decision.name, value
            elif decision.extent > 0:
                yield f"{decision.name}_{level}", value
