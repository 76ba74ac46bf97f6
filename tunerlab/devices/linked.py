"""What the devices behind a `Link` have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tunerlab import timing
from tunerlab.gpu import Gpu
from tunerlab.hardware import Hardware
from tunerlab.spaces.registry import space_for
from tunerlab.workloads.operators import Function

if TYPE_CHECKING:
    from tunerlab.budget import Clock
    from tunerlab.devices.interface import Runner
    from tunerlab.devices.link import Link
    from tunerlab.spaces.space import Space
    from tunerlab.workloads.base import Operator


class LinkedDevice(ABC):
    """It is sent to the workers, so it holds no connection of its own."""

    hardware: Hardware | Gpu
    is_remote = False
    torch_device: str | None = None  # where PyTorch can run on it too

    def space(self, operator: Operator) -> Space:
        if isinstance(operator, Function):
            raise ValueError(f"a PrimFunc is tuned on this CPU or a cluster's, not on {self!r}")
        return space_for(operator, self.hardware)

    def runner(self, space: Space, clock: Clock) -> Runner:
        from tunerlab.devices.attached import AttachedRunner

        return AttachedRunner(space, clock, self)

    def compile(self, code: Any) -> bytes:
        """From a launch's code, as TVM made it, to what the link loads."""
        return bytes(code)

    @abstractmethod
    def link(self) -> Link: ...

    def torch_latency(self, call: Callable[[], Any], seconds: float) -> float:
        return timing.settled(call, seconds)
