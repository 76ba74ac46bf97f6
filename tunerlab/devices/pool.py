"""Several devices of one kind as a single one, which outlives the loss of any but the last."""

import math
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from tunerlab.core.trial import Measurement
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.interface import (
    Cancelled,
    Device,
    DeviceLostError,
    Leaders,
    Runner,
    as_device,
)
from tunerlab.measure.remeasurement import Remeasurement
from tunerlab.operators.base import Computation
from tunerlab.spaces.space import Config, Space


@dataclass(frozen=True)
class _Returned[Member]:
    """A member has stopped work on its share of the jobs."""

    member: Member
    unfinished: list[int]
    error: BaseException | None


def spread[Member, Result](
    count: int,
    members: list[Member],
    work: Callable[[Member, list[int], Cancelled], Iterable[tuple[int, Result]]],
    share: int = 1,
) -> Iterator[tuple[int, Result]]:
    """Deal out the jobs in `range(count)`, `share` at a time, and yield each result as it comes.

    `work(member, jobs, cancelled)` yields each job's number with its result. A member that is lost
    is removed from `members`, and its unfinished jobs go to the others. Any other error is raised,
    but only after the results that were on their way.
    """
    waiting, idle, busy = deque(range(count)), deque(members), 0
    inbox: queue.SimpleQueue[tuple[int, Result] | _Returned[Member]] = queue.SimpleQueue()
    stopping = threading.Event()
    lost: DeviceLostError | None = None
    failure: BaseException | None = None

    def run(member: Member, jobs: list[int]) -> None:
        unfinished, raised = list(jobs), None
        try:
            for job, result in work(member, jobs, stopping.is_set):
                unfinished.remove(job)
                inbox.put((job, result))
        except BaseException as error:
            raised = error
        inbox.put(_Returned(member, unfinished, raised))

    with ThreadPoolExecutor(len(members) or 1, "tunerlab-pool") as threads:
        try:
            while True:
                while waiting and idle and not stopping.is_set():
                    jobs = [waiting.popleft() for _ in range(min(share, len(waiting)))]
                    threads.submit(run, idle.popleft(), jobs)
                    busy += 1
                if not busy:
                    break
                if not isinstance(message := inbox.get(), _Returned):
                    yield message
                    continue
                busy -= 1
                waiting.extendleft(reversed(message.unfinished))
                if isinstance(message.error, DeviceLostError):
                    members.remove(message.member)
                    lost = message.error
                elif message.error:
                    failure = failure or message.error
                    stopping.set()
                else:
                    idle.append(message.member)
        finally:
            stopping.set()
    if failure:
        raise failure
    if waiting:
        raise lost or DeviceLostError("every device has been lost")


class DevicePool:
    """Its members must not need this machine's CPU lock. A cluster's nodes and replays do not."""

    is_remote = True
    index = 0

    def __init__(self, members: Sequence[Device]) -> None:
        self.members, self.hardware = members, members[0].hardware
        self.is_replay = all(device and device.is_replay for device in map(as_device, members))

    def __repr__(self) -> str:
        return f"<{len(self.members)} x {self.hardware.name}>"

    def space(self, operator: Computation) -> Space:
        return self.members[0].space(operator)

    def runner(self, space: Space, context: MeasureContext) -> "DevicePoolRunner":
        return DevicePoolRunner([member.runner(space, context) for member in self.members])


class DevicePoolRunner:
    """Splits each batch evenly among the runners that have not been lost."""

    def __init__(self, runners: list[Runner]) -> None:
        self._runners, self._available = runners, list(runners)

    @property
    def batch(self) -> int:
        return sum(runner.batch for runner in self._available) or 1

    def lock(self, cancelled: Cancelled) -> AbstractContextManager[None]:
        return nullcontext()

    def prepare(self) -> None:
        for runner in self._available:
            runner.prepare()

    def measure(
        self, configs: Sequence[Config], leaders: Leaders, cancelled: Cancelled
    ) -> Iterator[tuple[int, Measurement]]:
        def work(
            runner: Runner, jobs: list[int], is_stopping: Cancelled
        ) -> Iterator[tuple[int, Measurement]]:
            batch = [configs[job] for job in jobs]
            for i, result in runner.measure(batch, leaders, lambda: cancelled() or is_stopping()):
                yield jobs[i], result

        share = math.ceil(len(configs) / max(len(self._available), 1))
        return spread(len(configs), self._available, work, share)

    def remeasure(
        self, configs: Sequence[Config], seconds: float, cancelled: Cancelled
    ) -> Remeasurement:
        """Time them all on one member, as timings from different ones cannot be compared."""

        def work(
            runner: Runner, jobs: list[int], is_stopping: Cancelled
        ) -> Iterator[tuple[int, Remeasurement]]:
            yield 0, runner.remeasure(configs, seconds, cancelled)

        return dict(spread(1, self._available, work))[0]

    def close(self) -> None:
        self._available = list(self._runners)  # a lost one may be back by the next run
        for runner in self._runners:
            runner.close()
