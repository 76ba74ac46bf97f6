"""A base for the devices that are reached through a `DeviceConnection`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tunerlab.core import timing
from tunerlab.operators.base import Computation
from tunerlab.runtime.connection import DeviceConnection
from tunerlab.spaces.registry import space_for
from tunerlab.spaces.space import Space
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

if TYPE_CHECKING:  # these need psutil, and bundles import this module without it
    from tunerlab.measure.context import MeasureContext
    from tunerlab.measure.interface import Runner


class ConnectedDevice(ABC):
    """A subclass sets `hardware` and defines `connect`.

    The device is pickled for the workers, so it must not keep a connection.
    """

    hardware: CpuTarget | GpuTarget
    is_remote = False
    is_replay = False
    index = 0

    def space(self, operator: Computation) -> Space:
        return space_for(operator, self.hardware)

    def runner(self, space: Space, context: MeasureContext) -> Runner:
        from tunerlab.measure.connected import ConnectedRunner  # needs psutil too

        return ConnectedRunner(space, context, self)

    def compile(self, code: Any) -> bytes:
        """Turn a launch's code, a GPU's source or a CPU's library, into what `load` takes."""
        return bytes(code)

    @abstractmethod
    def connect(self) -> DeviceConnection:
        """Open a connection. This is called in the process that will use it."""

    @property
    def torch_device(self) -> str | None:
        """PyTorch's name for it, or None if PyTorch cannot run on it to give a baseline."""
        return None

    def torch_latency(self, call: Callable[[], object], seconds: float) -> float:
        """Return the latency of a call of PyTorch's on `torch_device`, spending about `seconds`."""
        return timing.settled_latency(call, seconds)
