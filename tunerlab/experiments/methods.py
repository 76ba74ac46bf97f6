"""A way to tune, as an experiment describes it."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any, Literal

from tunerlab.cost_models.interface import CostModel
from tunerlab.history.history import History
from tunerlab.history.reading import as_history
from tunerlab.history.task import Task
from tunerlab.operators.base import Computation
from tunerlab.search.registry import COST_MODELS, STRATEGIES, plug_ins
from tunerlab.search.state import Strategy
from tunerlab.spaces.space import Config

STOCK = "metaschedule"  # the name of TVM's own tuner, as a strategy


@dataclass(frozen=True)
class Method:
    """A strategy, a cost model and a history.

    By default the strategy is "guided", the model has no analytic prior, and there is no history.
    `hold_out` takes the target's "device" or its "task" out of the history for each run. Of a
    network, "task" takes out all its tasks.
    """

    strategy: Any = None
    cost_model: Any = None
    history: Any = None
    hold_out: Literal["device", "task"] | None = None

    def __post_init__(self) -> None:
        if self.hold_out not in (None, "device", "task"):
            raise ValueError(f"hold_out={self.hold_out!r}: expected 'device' or 'task'")
        has_history = self.history is not None and self.history is not False
        object.__setattr__(self, "history", as_history(self.history) if has_history else None)
        if self.is_stock and (self.cost_model is not None or has_history):
            raise ValueError(f"{STOCK} is run as it comes, with no cost model or history of ours")

    @classmethod
    def of(cls, choice: Any) -> "Method":
        """Return the method for a method, its keywords, a plug-in, or the name of one."""
        if isinstance(choice, Method):
            return choice
        if isinstance(choice, Mapping):
            return cls(**choice)
        if not isinstance(choice, str):
            return cls(strategy=choice) if hasattr(choice, "ask") else cls(cost_model=choice)
        if choice.lower() in (*STRATEGIES, STOCK):
            return cls(strategy=choice.lower())
        if choice.lower() not in COST_MODELS:
            names = ", ".join(dict.fromkeys([*STRATEGIES, STOCK, *COST_MODELS]))
            raise ValueError(
                f"there is no method {choice!r}; expected a tl.Method or one of {names}"
            )
        return cls(cost_model=choice)

    @property
    def is_stock(self) -> bool:
        """Whether it is TVM's MetaSchedule."""
        return isinstance(self.strategy, str) and self.strategy == STOCK

    def new_plug_ins(self) -> tuple[Strategy, CostModel]:
        """Return plug-ins that no run has used. The user's objects are copied."""
        strategy, cost_model = copy.deepcopy((self.strategy, self.cost_model))
        return plug_ins(strategy, cost_model, default="gaussian_process")

    def history_for(
        self, operators: Collection[Computation], device: list[Task] | str
    ) -> History | None:
        """Return the history for one target, whose `device` is a name or its recorded tasks.

        Raise `ValueError` if the history has the target's own results.
        """
        if self.history is None:
            return None
        tasks = self.history.tasks
        if self.hold_out == "device":
            tasks = [task for task in tasks if not _is_on(task, device)]
        elif self.hold_out == "task":
            tasks = [task for task in tasks if task.operator not in operators]
        if overlap := [t for t in tasks if t.operator in operators and _is_on(t, device)]:
            device_name = device if isinstance(device, str) else device[0].device
            raise ValueError(
                f"the history overlaps the target: it has {overlap[0].name} on {device_name}. "
                "Use hold_out='device' or 'task', or history.without(...)"
            )
        return History(tasks)

    def fingerprint(self) -> str:
        """Return text that changes with a plug-in's settings or code, or with the history."""
        tasks = self.history.tasks if self.history else []
        return repr(
            [_contents(plug_in) for plug_in in ([STOCK] if self.is_stock else self.new_plug_ins())]
            + [(task.name, task.device, len(task), task.best_s) for task in tasks]
            + [self.hold_out]
        )


def _is_on(task: Task, device: list[Task] | str) -> bool:
    """Return whether a task was recorded on a device, even if its log was read under two names."""
    if isinstance(device, str):
        return device in (task.device, task.origin.hardware and task.origin.hardware.name)
    return task.origin == device[0].origin or any(
        task.operator == target.operator and _winner(task.replayed) == _winner(target.replayed)
        for target in device
    )


def _winner(task: Task) -> tuple[float | None, list[Config]]:
    return task.best_s, list(task.measured.fastest(1))


def _contents(value: Any, depth: int = 4) -> Any:
    """Return a value's data and code in a form whose repr has no memory address in it."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, list | tuple):
        return [_contents(item, depth) for item in value]
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _contents(value.co_consts)
    if hasattr(value, "__code__"):
        return _contents(value.__code__)
    if hasattr(value, "tobytes"):
        return value.tobytes()
    namespaces = [*type(value).__mro__[:-1], value] if depth else []
    members = [
        (name, _contents(member, depth - 1))
        for namespace in namespaces
        for name, member in getattr(namespace, "__dict__", {}).items()
        if not name.startswith("__")
    ]
    return type(value).__name__, members
