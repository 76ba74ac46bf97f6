"""A collection of recorded tasks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tunerlab import catalogue
from tunerlab.core import trial
from tunerlab.history import export, networks
from tunerlab.history.networks import Network
from tunerlab.history.task import Origin, Task
from tunerlab.operators.base import Computation

if TYPE_CHECKING:
    import pandas as pd

_MAX_NAMES_IN_ERROR = 8


class History:
    """Recorded tasks, from `tl.read_logs` or from a list. Histories add with `+`.

    Tasks with the same operator and origin are merged. `bad_lines` has the numbers of the lines
    that could not be read, and `skipped` the reason why a file in a folder was left out, both
    by path.
    """

    def __init__(
        self,
        tasks: Iterable[Task] = (),
        bad_lines: dict[Path, list[int]] | None = None,
        skipped: dict[Path, str] | None = None,
    ) -> None:
        self.tasks = _merge(tasks)
        self.bad_lines = bad_lines or {}
        self.skipped = skipped or {}

    def __add__(self, other: History) -> History:
        if not isinstance(other, History):
            return NotImplemented
        return History(
            self.tasks + other.tasks, self.bad_lines | other.bad_lines, self.skipped | other.skipped
        )

    def __radd__(self, other: object) -> History:
        return self if other == 0 else NotImplemented  # `sum` starts from 0

    def __len__(self) -> int:
        """Return the number of trials."""
        return sum(map(len, self.tasks))

    def __repr__(self) -> str:
        devices = "".join(f"\n  {device}" for device in self.devices)
        return f"<history of {len(self):,} trials in {len(self.tasks):,} tasks on{devices}>"

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(task.device for task in self.tasks))

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each trial, task by task, with the columns of `session.trials`."""
        table = trial.table(record for task in self.tasks for record in task.records)
        if table.empty:
            return table
        # A record keeps the names that it was logged under, and its task may have been renamed.
        names, devices = [], []
        for task in self.tasks:
            names += [task.name] * len(task)
            devices += [task.device] * len(task)
        return table.assign(task=names, device=devices)

    @property
    def networks(self) -> list[Network]:
        """Each of the bundled networks on each device on which all its tasks were recorded."""
        return networks.within(self.tasks)

    def network(self, name: str, device: object = None) -> Network:
        """Return one of `networks`."""
        found = [n for n in self.select(None, device, name).networks if n.name == name.lower()]
        if len(found) != 1:
            devices = "; ".join(network.device for network in found) or "no such device"
            raise ValueError(f"all the tasks of {name} were recorded on {devices}; choose one")
        return found[0]

    def only(self, sample: str) -> History:
        """Return the trials that are labelled "uniform", "searched" or "whole"."""
        return History(part for task in self.tasks if len(part := task.only(sample)))

    def select(self, task: object = None, device: object = None, network: object = None) -> History:
        """Return the tasks that match. Each argument is a name, some words of one, or a list.

        A task may also be an operator, a recorded task or a name in the catalogue, such as "C2".
        A network is the name of a bundled one.
        """
        return History(self._matching(task, device, network))

    def without(
        self, task: object = None, device: object = None, network: object = None
    ) -> History:
        """Return the tasks that `select` leaves out."""
        selected = set(self._matching(task, device, network))
        return History(recorded for recorded in self.tasks if recorded not in selected)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the trials to a .csv, .csv.gz or .parquet file, which `tl.read_logs` reads."""
        export.write(self.trials, path, self.tasks)

    def _matching(self, task: object, device: object, network: object) -> list[Task]:
        kept = set(self.tasks)
        if network is not None:
            operators = {op for name in _listed(network) for op in networks.layers_of(name)}
            kept = {recorded for recorded in kept if recorded.operator in operators}
        if task is not None:
            kept &= self._matching_any("task", task)
        if device is not None:
            kept &= self._matching_any("device", device)
        return [recorded for recorded in self.tasks if recorded in kept]

    def _matching_any(self, argument: Literal["task", "device"], queries: object) -> set[Task]:
        return {task for query in _listed(queries) for task in self._matching_one(argument, query)}

    def _matching_one(self, argument: Literal["task", "device"], query: object) -> list[Task]:
        """Return the tasks that match one query. Raise `ValueError` if there are none."""
        name_of = attrgetter("name" if argument == "task" else "device")
        query = getattr(query, "operator", query)  # a recorded task, a space or a workload has one
        if argument == "task" and isinstance(query, str):
            query = catalogue.NAMED.get(query, query)
        if isinstance(query, Computation):
            matches = [task for task in self.tasks if task.operator == query]
        else:
            words = re.compile(rf"(?<![a-z\d]){re.escape(str(query))}(?![a-z\d])", re.IGNORECASE)
            matches = [task for task in self.tasks if name_of(task) == query]
            matches = matches or [task for task in self.tasks if words.search(name_of(task))]
        if matches:
            return matches
        names = list(dict.fromkeys(map(name_of, self.tasks)))
        if len(names) > _MAX_NAMES_IN_ERROR:
            names[_MAX_NAMES_IN_ERROR:] = ["..."]
        raise ValueError(
            f"{argument}={getattr(query, 'name', query)!r} is not in the history, which has "
            + ("; ".join(names) or "nothing")
        )


def _listed(queries: object) -> Iterable[object]:
    return queries if isinstance(queries, list | tuple | set) else [queries]


def _merge(tasks: Iterable[Task]) -> list[Task]:
    """Make one task of those with the same operator and origin.

    Devices that only their folders tell apart get those folders' names.
    """
    groups: dict[tuple[Computation, Origin], list[Task]] = {}
    for task in tasks:
        groups.setdefault((task.operator, task.origin), []).append(task)
    labels = _folder_labels({origin.folder for _, origin in groups if origin.folder})
    merged = []
    for (operator, origin), group in groups.items():
        device = group[0].device
        if origin.folder and len(labels) > 1:
            device = f"{labels[origin.folder]} ({origin.name})"
        if len(group) == 1 and device == group[0].device:
            merged.append(group[0])  # which keeps its cached space and features
        else:
            records = [record for task in group for record in task.records]
            rankings = [ranking for task in group for ranking in task.rankings]
            merged.append(Task(operator, origin, device, records, rankings))
    return merged


def _folder_labels(folders: set[Path]) -> dict[Path, str]:
    """Label folders with the fewest trailing parts of their paths that tell them apart."""
    count = 1
    while len({folder.parts[-count:] for folder in folders}) < len(folders):
        count += 1
    return {folder: "/".join(folder.parts[-count:]) for folder in folders}
