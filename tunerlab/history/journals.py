"""Our own journals, also several joined into one file."""

from typing import Any

from tunerlab.history import log
from tunerlab.history.task import Origin, Task
from tunerlab.journal import Contents
from tunerlab.workloads.base import Operator
from tunerlab.workloads.operators import from_description, tasks_of


def origin(contents: Contents, device: str) -> Origin:
    return Origin(device, hardware=contents.devices.get(device))


def tasks(contents: Contents) -> list[Task]:
    """What a session has recorded so far. Its latest device is first, even with no trials."""
    operator = from_description(contents.header["workload"]["operator"])
    devices = dict.fromkeys([contents.device, *(trial.device for trial in contents.trials[:])])
    return [
        Task(
            task, origin(contents, d), d, contents.trials_on(d, name), contents.rankings_on(d, name)
        )
        for d in devices
        for task in tasks_of(operator) or [operator]
        for name in [task.name if task is not operator else None]
    ]


class Reader:
    def __init__(self, into: log.Log) -> None:
        self._log, self._contents = into, Contents()
        self._operator: Operator | None = None

    @staticmethod
    def claims(record: Any) -> bool:
        keys = {"header": "format", "trial": "config", "run": "versions", "event": "elapsed_s"}
        keys |= {"budget": "trials", "clock": "phases", "ranking": "latencies_s"}
        return isinstance(record, dict) and keys.get(str(record.get("type")), ()) in record

    def add(self, record: dict[str, Any]) -> None:
        if record["type"] == "header":
            self._contents, self._operator = Contents(), None
            self._contents.add(record)
            self._operator = from_description(record["workload"]["operator"])
            return
        self._contents.add(record)
        if record["type"] == "trial":
            trial = self._contents.trials.pop()
            self._task(trial.device, trial.task).records.append(trial)
        elif record["type"] == "ranking":
            ranking = self._contents.rankings.pop()
            self._task(ranking.device, ranking.task).rankings.append(ranking)

    def _task(self, device: str, name: str | None = None) -> Task:
        own = tasks_of(self._operator) if self._operator else ()
        if (operator := next((o for o in own if name in (None, o.name)), None)) is None:
            raise ValueError("its header is missing")
        return self._log.task(operator, origin(self._contents, device))
