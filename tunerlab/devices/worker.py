"""A worker process: builds, checks and times candidates at its parent's request.

Requests and replies are pickles on standard input and output, private to the two processes.
"""

import gc
import os
import pickle
import pkgutil
import sys
import threading
import time
from typing import Any

import psutil

OUT_OF_MEMORY = 86  # an exit code


class _Benches:
    """A request names a task, and then `drop`, a method of that task's bench, or `load` with the
    bench's class. `ask` calls any function."""

    def __init__(self) -> None:
        pkgutil.resolve_name("tunerlab.devices.bench")  # while the parent is still choosing
        self._latest, self._benches = "", dict[str, Any]()

    def answer(self, task: str, method: str, *arguments: Any) -> Any:
        if task != self._latest and self._latest in self._benches:
            self._benches[self._latest].rest()
        self._latest = task
        if method == "drop":
            del self._benches[task]
            return None
        if method == "ask":
            return pkgutil.resolve_name(arguments[0])(*arguments[1:])
        if method == "load":
            self._benches[task] = pkgutil.resolve_name(arguments[0])(*arguments[1:])
            return self._benches[task].unscheduled_s
        return getattr(self._benches[task], method)(*arguments)


def _watch(parent: int, memory_bytes: int) -> None:
    """End with the parent, however that ends, and before a candidate takes all the memory."""
    try:
        them, us = psutil.Process(parent), psutil.Process()
        while them.is_running() and them.status() != psutil.STATUS_ZOMBIE:
            if us.memory_info().rss > memory_bytes:
                os._exit(OUT_OF_MEMORY)
            time.sleep(0.25)
    finally:
        os._exit(0)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    threading.Thread(target=_watch, args=tuple(map(int, sys.argv[1:])), daemon=True).start()
    sys.modules["torch"] = None  # type: ignore[assignment]  # or TVM would import it
    gc.disable()
    benches = _Benches()
    gc.freeze()
    gc.enable()
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        try:
            reply: tuple[Any, str | None] = (benches.answer(*pickle.load(requests)), None)
        except Exception as error:
            reply = (None, f"{type(error).__name__}: {str(error).strip()[-500:]}")
        pickle.dump(reply, replies)
        replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
