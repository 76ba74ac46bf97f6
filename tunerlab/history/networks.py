"""A recorded network: its tasks on one device. The bundled networks are known by name."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import Any

from tunerlab.history.task import Origin, Task
from tunerlab.operators import registry
from tunerlab.operators.base import Computation

TABLE = Path(__file__).with_name("networks.json")
Layers = Mapping[Computation, int]  # how many layers each task stands for


class Network:
    """Recorded tasks that share one budget. Pass it to `tl.compare`, or replay it with `tl.tune`.

    `tasks` are a history or a list, all of one device. `counts` says how many layers each stands
    for, and is 1 for each if left out. The network's latency is the sum over those layers.
    """

    def __init__(self, name: str, tasks: Any, counts: Sequence[int] | None = None) -> None:
        self.name = str(name)
        self.tasks: list[Task] = list(getattr(tasks, "tasks", tasks))
        counts = [1] * len(self.tasks) if counts is None else list(counts)
        if len(devices := dict.fromkeys(task.device for task in self.tasks)) != 1:
            found = "; ".join(devices) or "no device"
            raise ValueError(f"a network's tasks are on one device, and those of {name} on {found}")
        if len({task.name for task in self.tasks}) < len(self.tasks):
            raise ValueError(f"two tasks of {name} have one name; give it once, with a count")
        are_counts = all(isinstance(count, Integral) and count > 0 for count in counts)
        if len(counts) != len(self.tasks) or not are_counts:
            raise ValueError(f"counts={counts!r}: expected a positive whole number for each task")
        if failed := [
            task.name for task in self.tasks if not any(r.latency_s for r in task.records)
        ]:
            raise ValueError(f"{failed[0]} has no trial that succeeded, so {name} has no latency")
        self.layers: Layers = {t.operator: int(n) for t, n in zip(self.tasks, counts, strict=True)}

    def __repr__(self) -> str:
        return f"<{self.name} on {self.device}: {len(self.tasks)} tasks>"

    @property
    def device(self) -> str:
        return self.tasks[0].device

    @property
    def origin(self) -> Origin:
        return self.tasks[0].origin

    @property
    def best_s(self) -> float:
        """The lowest latency that a replay can find."""
        return sum(self.layers[t.operator] * (t.replayed.best_s or 0) for t in self.tasks)


def describe(layers: Layers) -> list[list[Any]]:
    """Return a network as `TABLE` has it."""
    return [[operator.describe(), count] for operator, count in layers.items()]


@cache
def bundled() -> dict[str, Layers]:
    return {
        name: {registry.from_description(operator): count for operator, count in layers}
        for name, layers in json.loads(TABLE.read_bytes()).items()
    }


def layers_of(name: object) -> Layers:
    if (key := str(name).lower()) not in bundled():
        raise ValueError(f"network={name!r}: expected one of {', '.join(bundled())}")
    return bundled()[key]


def within(tasks: Iterable[Task]) -> list[Network]:
    """Return each bundled network on each device on which `tasks` has all of it."""
    by_device: dict[str, dict[Computation, Task]] = {}
    for task in tasks:
        if any(record.latency_s for record in task.records):
            by_device.setdefault(task.device, {})[task.operator] = task
    return [
        Network(name, [recorded[operator] for operator in layers], list(layers.values()))
        for name, layers in bundled().items()
        for recorded in by_device.values()
        if layers.keys() <= recorded.keys()
    ]
