"""Load a task into a pool's workers, and share out a batch of builds among them."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from tunerlab.measure.interface import Cancelled
from tunerlab.measure.messages import Drop, Load
from tunerlab.measure.process import CancelledError, Worker, WorkerError
from tunerlab.measure.worker_pool import WorkerPool
from tunerlab.spaces.space import Config

LOAD_TIMEOUT_S = 600  # loading runs the unscheduled function once, which may be very slow
_DROP_TIMEOUT_S = 30


@dataclass(frozen=True)
class BuildResult:
    config: Config
    seconds: float
    error: WorkerError | None


def load_task(
    pool: WorkerPool,
    request: Load,
    nbytes: int,
    on_loaded: Callable[[Worker, float | None], None],
    cancelled: Cancelled,
) -> None:
    """Send `request` to each worker that lacks its task, whose data take `nbytes`.

    `on_loaded` is called with each such worker and its reply.
    """
    for evicted in pool.reserve(request.task, nbytes):
        for worker in pool.workers:
            if worker.tasks.pop(evicted, None) is not None:
                with suppress(WorkerError):
                    worker.call(Drop(evicted), _DROP_TIMEOUT_S, cancelled)

    def load(worker: Worker) -> None:
        if request.task in worker.tasks:
            return
        try:
            reply = worker.call(request, LOAD_TIMEOUT_S, cancelled)
        except WorkerError as error:
            raise RuntimeError(f"a worker could not take on the task: {error}") from None
        worker.tasks[request.task] = set()
        on_loaded(worker, reply)

    pool.for_each(load)


def build_all(
    pool: WorkerPool,
    configs: Iterable[Config],
    build: Callable[[Worker, Config], None],
    seconds: float,
    cancelled: Cancelled,
) -> list[BuildResult]:
    """Build configs in order, each on the next free worker, and start none after `seconds`."""
    queue, deadline = deque(configs), time.monotonic() + seconds
    results: list[BuildResult] = []

    def work(worker: Worker) -> None:
        while worker.alive and time.monotonic() < deadline:
            if cancelled():
                raise CancelledError
            try:
                config = queue.popleft()
            except IndexError:
                return
            began, failure = time.monotonic(), None
            try:
                build(worker, config)
            except WorkerError as error:
                failure = error
            results.append(BuildResult(config, time.monotonic() - began, failure))

    pool.for_each(work)
    return results
