"""Measure on a GPU or a board: the workers build, and one more process talks to the device."""

import math
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from tunerlab.core.program import Program
from tunerlab.core.trial import Measurement
from tunerlab.measure import building
from tunerlab.measure.connection_evaluator import Connectable
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.interface import Cancelled, DeviceLostError
from tunerlab.measure.messages import CallFunction, Load, Pickled
from tunerlab.measure.pooled import PooledRunner, PyTorchTimer
from tunerlab.measure.process import Worker, WorkerError
from tunerlab.operators import cases
from tunerlab.operators.base import Operator
from tunerlab.spaces.space import Config, Space, key_of
from tunerlab.targets import cpus

_BUILDER = "tunerlab.compiler.cross:Builder"
_PLAIN_CASE = "tunerlab.measure.evaluator:plain_case"
_EVALUATOR = "tunerlab.measure.connection_evaluator:ConnectionEvaluator"
# A remote device serves one connection at a time. So that others get theirs, ours is closed once
# it is this old, and whenever the session stays away this long after a round.
_MAX_CONNECTED_S, _MAX_IDLE_S = 40, 0.5


class ConnectedRunner(PooledRunner):
    """Built programs are kept here, and sent to the device's `ConnectionEvaluator` when needed."""

    run_timeout_s = 15.0  # a driver may finish compiling at the first launch
    connect_timeout_s = 45.0
    waits_s = (0.0, 1.0, 3.0)  # before each attempt to connect

    def __init__(self, space: Space, context: MeasureContext, device: Connectable) -> None:
        super().__init__(space, context)
        self._device = device
        self._reconnect_at = math.inf
        self._programs: dict[Hashable, tuple[Config, Program]] = {}

    @contextmanager
    def lock(self, cancelled: Cancelled) -> Iterator[None]:
        with super().lock(cancelled):
            self.pool.cancel_disconnect()
            if time.monotonic() > self._reconnect_at or not self.pool.is_connected(self._task):
                self.pool.disconnect()
            try:
                yield
            finally:
                if self._device.is_remote:
                    self.pool.disconnect_after(_MAX_IDLE_S)

    def prepare(self) -> None:
        super().prepare()
        self.pool.device_worker()

    def close(self) -> None:
        super().close()
        vars(self).pop("_cases", None)

    @cached_property
    def _cases(self) -> list[cases.Case]:
        """They are kept, as each new connection needs them."""
        found = cases.for_each_sample(self._operator)
        if not found[0].expected:  # a plain build gives them, and it runs on this CPU
            self.pool.spawn()
            request = CallFunction(
                _PLAIN_CASE, (Pickled.of(self._operator), found[0], cpus.detect())
            )
            try:
                return [self.pool.workers[0].call(request, building.LOAD_TIMEOUT_S)]
            except WorkerError as error:  # it is no trial's fault
                raise RuntimeError(f"the reference could not be run on this CPU: {error}") from None
        return found

    def _load_request(self) -> tuple[Load, int]:
        space, device = map(Pickled.of, (self._space, self._device))
        return Load(self._task, _BUILDER, (space, device)), 0

    def _build_one(self, worker: Worker, config: Config, cancelled: Cancelled) -> None:
        self._programs[key_of(config)] = config, self._call(worker, cancelled, "build", config)

    def _keep_only(self, keys: set[Hashable]) -> None:
        super()._keep_only(keys)
        self._programs = {key: built for key, built in self._programs.items() if key in keys}

    def _is_built(self, key: Hashable) -> bool:
        return key in self._programs

    def _connect(self, cancelled: Cancelled) -> Worker:
        """Return the device's worker, with this task loaded. Raises `DeviceLostError`."""
        for wait_s in self.waits_s:
            worker = self.pool.device_worker()
            if self._task in worker.tasks:
                return worker
            time.sleep(wait_s)
            space, device = map(Pickled.of, (self._space, self._device))
            request = Load(self._task, _EVALUATOR, (space, self._cases, device))
            try:
                worker.call(request, self.connect_timeout_s, cancelled)
            except WorkerError as error:
                reason = str(error).splitlines()[-1]
                continue
            worker.tasks[self._task] = set()
            if self._device.is_remote:
                self._reconnect_at = time.monotonic() + _MAX_CONNECTED_S
            return worker
        raise DeviceLostError(
            f"{self._device!r} did not answer {len(self.waits_s)} attempts to connect ({reason}). "
            "The trials so far are kept; resume the session when it is back"
        )

    def _call_evaluator(
        self,
        key: Hashable,
        cancelled: Cancelled,
        method: str,
        *arguments: object,
        timeout_s: float | None = None,
    ) -> Any:
        if key not in self._programs:
            raise WorkerError("it is not built")
        worker = self._connect(cancelled)
        try:
            installed = worker.tasks[self._task]
            if key not in installed:
                installed.intersection_update(self._keep)
                self._call(worker, cancelled, "install", key, *self._programs[key], installed)
                installed.add(key)
            return self._call(worker, cancelled, method, key, *arguments, timeout_s=timeout_s)
        except WorkerError:
            worker.close()  # a GPU's context, or a connection, does not outlive an error
            self._connect(cancelled)  # so that a lost device is not blamed on the kernel
            raise

    def _check_and_time(self, key: Hashable, cancelled: Cancelled) -> Measurement:
        result = super()._check_and_time(key, cancelled)
        if result.status == "wrong_result":
            self.pool.disconnect()  # the kernel may have written over the inputs as well
        elif result.status == "run_error" and self._device.is_remote:
            return super()._check_and_time(key, cancelled)  # the connection may have dropped
        return result

    def _make_pytorch_timers(self, operator: Operator) -> list[PyTorchTimer]:
        if not (torch_device := self._device.torch_device):
            return []
        calls = cases.references(operator, torch_device)
        return [partial(self._device.torch_latency, call) for call in calls]
