"""Measure over a link: the workers build side by side, and one more process talks to the device."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from tunerlab.budget import Clock
from tunerlab.devices.interface import Cancelled, DeviceLostError
from tunerlab.devices.local import LocalRunner, key_of
from tunerlab.devices.process import Worker, WorkerError
from tunerlab.program import Program
from tunerlab.spaces.space import Config, Space
from tunerlab.trial import Measurement
from tunerlab.workloads import cases
from tunerlab.workloads.base import Builtin


class AttachedRunner(LocalRunner):
    """A device that is remote is let go between turns, as it serves one connection at a time."""

    run_timeout_s = 15.0  # a driver may finish compiling at the first launch
    connect_timeout_s = 45.0
    waits_s = (0.0, 1.0, 3.0)  # ahead of each attempt to connect
    has_peak = False

    def __init__(self, space: Space, clock: Clock, device: Any) -> None:
        super().__init__(space, clock)
        self._device = device
        self._programs: dict[Hashable, tuple[Config, Program]] = {}

    @contextmanager
    def turn(self, cancelled: Cancelled) -> Iterator[None]:
        with super().turn(cancelled):
            try:
                yield
            finally:
                if self._device.is_remote:
                    self._disconnect()

    def _disconnect(self) -> None:
        if (agent := self.crew.agent) and agent.held.pop(self._task, None) is not None:
            with suppress(WorkerError):
                self._call(agent, lambda: False, "drop", timeout_s=5)

    def prepare(self) -> None:
        super().prepare()
        self.crew.spawn_agent()

    def close(self) -> None:
        super().close()
        vars(self).pop("_given", None)

    @cached_property
    def _given(self) -> list[cases.Case]:
        return self._cases()

    def _bench(self) -> tuple[tuple[Any, ...], int]:
        return ("tunerlab.compiler.shipping:Builder", self._space, self._device), 0

    def _compile(self, worker: Worker, config: Config, cancelled: Cancelled) -> None:
        self._programs[key_of(config)] = config, self._call(worker, cancelled, "build", config)

    def _forget(self) -> None:
        self._programs = {key: own for key, own in self._programs.items() if key in self._keep}

    def _is_built(self, key: Hashable) -> bool:
        return key in self._programs

    def _connected(self, cancelled: Cancelled) -> Worker:
        request = "load", "tunerlab.devices.link:LinkBench", self._space, self._given, self._device
        for wait_s in self.waits_s:
            if self._task in (agent := self.crew.spawn_agent()).held:
                return agent
            time.sleep(wait_s)
            try:
                self._call(agent, cancelled, *request, timeout_s=self.connect_timeout_s)
            except WorkerError as error:
                why = str(error).splitlines()[-1]
            else:
                agent.held[self._task] = set()
                return agent
        raise DeviceLostError(
            f"{self._device!r} did not answer {len(self.waits_s)} attempts to connect ({why}). "
            "The trials so far are kept; resume the session when it is back"
        )

    def _ask(self, key: Hashable, cancelled: Cancelled, *request: Any, **options: Any) -> Any:
        if key not in self._programs:
            raise WorkerError("it is not built")
        agent = self._connected(cancelled)
        try:
            if key not in agent.held[self._task]:
                keep = agent.held[self._task] = agent.held[self._task] & self._keep
                self._call(agent, cancelled, "install", key, *self._programs[key], keep)
                keep.add(key)
            return self._call(agent, cancelled, request[0], key, *request[1:], **options)
        except WorkerError:
            agent.close()  # a GPU's context, or a connection, does not outlive an error
            self._connected(cancelled)  # so that a lost device is not blamed on the kernel
            raise

    def _time(self, key: Hashable, cancelled: Cancelled) -> Measurement:
        result = super()._time(key, cancelled)
        may_have_dropped = result.status == "run_error" and self._device.is_remote
        return super()._time(key, cancelled) if may_have_dropped else result

    @cached_property
    def _references(self) -> list[Callable[[float], float]]:
        operator, device = self._space.operator, self._device
        assert isinstance(operator, Builtin)
        if not device.torch_device:
            return []
        calls = cases.references(operator, device.torch_device)
        return [partial(device.torch_latency, call) for call in calls]
