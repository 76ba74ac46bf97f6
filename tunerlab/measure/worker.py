"""A worker process, which builds, checks and times candidates at its parent's request."""

import gc
import os
import pickle
import pkgutil
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import psutil

from tunerlab.measure.messages import (
    OUT_OF_MEMORY,
    CallFunction,
    Drop,
    Load,
    Pickled,
    Reply,
    Request,
    TaskHandler,
)

_BLOCKED_MODULES = ("torch", "ml_dtypes")  # TVM imports these if it can
_DEFERRED_MODULES = (
    "tvm.relax",
    "tvm.runtime.disco",
    "tvm.s_tir.dlight",
    "tvm.s_tir.meta_schedule",
)


class _Server:
    """Answers requests, with a handler for each task that has been loaded."""

    def __init__(self) -> None:
        self._handlers: dict[str, TaskHandler] = {}
        self._current_task = ""

    def answer(self, request: Request) -> Any:
        if isinstance(request, CallFunction):
            return pkgutil.resolve_name(request.name)(*map(_unpickled, request.arguments))
        self._switch_to(request.task)
        if isinstance(request, Load):
            arguments = map(_unpickled, request.arguments)
            self._handlers[request.task] = pkgutil.resolve_name(request.handler_class)(*arguments)
            return self._handlers[request.task].unscheduled_s
        if isinstance(request, Drop):
            del self._handlers[request.task]
            return None
        return getattr(self._handlers[request.task], request.name)(*request.arguments)

    def _switch_to(self, task: str) -> None:
        if task != self._current_task and self._current_task in self._handlers:
            self._handlers[self._current_task].release_caches()
        self._current_task = task


def _unpickled(argument: Any) -> Any:
    return pickle.loads(argument.data) if isinstance(argument, Pickled) else argument


def _watchdog(parent_pid: int, memory_bytes: int) -> None:
    """Exit when the parent ends, however it does, and before a candidate takes all the memory."""
    try:
        parent, worker = psutil.Process(parent_pid), psutil.Process()
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            if worker.memory_info().rss > memory_bytes:
                os._exit(OUT_OF_MEMORY)
            time.sleep(0.25)
    finally:
        os._exit(0)


def _import_little_of_tvm() -> None:
    """Import the evaluator, and with it TVM, in a fifth of the usual time.

    Empty modules stand in for TVM's slowest parts meanwhile. Those can still be imported later.
    """
    os.environ["TVM_DEVICE_BACKEND_AUTOLOAD"] = "0"
    modules: dict[str, Any] = sys.modules
    modules.update(dict.fromkeys(_BLOCKED_MODULES))  # None makes an import fail
    modules.update({name: ModuleType(name) for name in _DEFERRED_MODULES})
    pkgutil.resolve_name("tunerlab.measure.evaluator")
    for name in _DEFERRED_MODULES:
        package, _, submodule = name.rpartition(".")
        del modules[name]
        namespace = vars(modules[package])
        namespace.pop(submodule, None)
        namespace["__getattr__"] = partial(_deferred, package, namespace.get("__getattr__"))


def _deferred(package: str, otherwise: Callable[[str], Any] | None, name: str) -> Any:
    """Import a deferred part when it is first used as an attribute, as TVMScript uses Relax."""
    if f"{package}.{name}" in _DEFERRED_MODULES:
        return import_module(f"{package}.{name}")
    if otherwise is None:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return otherwise(name)


def main() -> None:
    parent_pid, memory_bytes = map(int, sys.argv[1:])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that whatever is printed goes to the log, and not among the replies
    threading.Thread(target=_watchdog, args=(parent_pid, memory_bytes), daemon=True).start()
    gc.disable()  # imports make many objects and little garbage
    _import_little_of_tvm()
    server = _Server()
    gc.freeze()
    gc.enable()
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        try:
            reply = Reply(server.answer(pickle.load(requests)))
        except Exception as error:
            reply = Reply(error=f"{type(error).__name__}: {str(error).strip()[-500:]}")
        pickle.dump(reply, replies)
        replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
