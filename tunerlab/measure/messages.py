"""What a worker and its parent send each other: pickles, on its standard input and output.

Classes and functions are named as "module:name", so that the parent need not import TVM.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from tunerlab.core import pickling

OUT_OF_MEMORY = 86  # a worker's exit code


class TaskHandler(Protocol):
    """What a worker keeps for each task that it has loaded: an evaluator, or a builder."""

    unscheduled_s: float | None  # the first call of the unscheduled function, if there is one

    def release_caches(self) -> None:
        """Free the caches that only speed up builds, as another task is about to run."""


@dataclass(frozen=True)
class Pickled:
    """An argument of `Load` that is unpickled only once the whole request has been read."""

    data: bytes

    @classmethod
    def of(cls, value: object) -> "Pickled":
        return cls(pickling.for_workers(value))


@dataclass(frozen=True)
class Load:
    """Make a task's handler, and reply with its `unscheduled_s`."""

    task: str
    handler_class: str
    arguments: tuple[Any, ...]
    name = "load"


@dataclass(frozen=True)
class Drop:
    """Delete a task's handler, with its data and its kernels."""

    task: str
    name = "drop"


@dataclass(frozen=True)
class CallMethod:
    """Call the method `name` of a task's handler."""

    task: str
    name: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class CallFunction:
    """Call any function that the worker can import."""

    name: str
    arguments: tuple[Any, ...] = ()


Request = Load | Drop | CallMethod | CallFunction


@dataclass(frozen=True)
class Reply:
    value: Any = None
    error: str | None = None  # the exception that the request raised
