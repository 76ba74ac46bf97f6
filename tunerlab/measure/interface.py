"""What a session needs from a device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from tunerlab.core.trial import Measurement
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.remeasurement import Remeasurement
from tunerlab.operators.base import Computation
from tunerlab.spaces.space import Config, Space
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget
from tunerlab.targets.specs import Specs

Cancelled = Callable[[], bool]  # polled during a wait; once true, `CancelledError` is raised
Leaders = Sequence[tuple[Config, float]]  # the fastest configs so far and their latencies, in order
Hardware = CpuTarget | GpuTarget | Specs


def never_cancelled() -> bool:
    return False


class DeviceLostError(ConnectionError):
    """A device does not answer. That is not the candidate's fault, so no trial is recorded."""


class Runner(Protocol):
    """Measures one task's configs. It holds resources only between its use and `close`."""

    @property
    def batch(self) -> int:
        """The number of configs that keeps it busy."""

    def lock(self, cancelled: Cancelled) -> AbstractContextManager[None]:
        """Take exclusive use of the device. The search and the methods below run inside this."""

    def prepare(self) -> None:
        """Start up in the background, while the next batch is being chosen."""

    def measure(
        self, configs: Sequence[Config], leaders: Leaders, cancelled: Cancelled
    ) -> Iterator[tuple[int, Measurement]]:
        """Check and time each config, and yield its position and result as soon as it is known."""

    def remeasure(
        self, configs: Sequence[Config], seconds: float, cancelled: Cancelled
    ) -> Remeasurement:
        """Time configs again, interleaved with the baseline. One that now fails gets infinity."""

    def close(self) -> None:
        """Release its resources. It may be used again afterwards."""


@runtime_checkable
class Device(Protocol):
    """Where configs are measured. `as_device` has defaults for the last three members."""

    @property
    def hardware(self) -> Hardware:
        """What kernels are built for, or only the `Specs` of a device in another tool's log."""

    def space(self, operator: Computation) -> Space:
        """Return the search space of a task on this device."""

    def runner(self, space: Space, context: MeasureContext) -> Runner:
        """Return a runner for one task of the session that `context` belongs to."""

    @property
    def is_remote(self) -> bool:
        """Whether it is on another machine, so that its kernels cannot be timed here."""

    @property
    def index(self) -> int:
        """Which of this machine's GPUs it is; 0 for any other device."""

    @property
    def is_replay(self) -> bool:
        """Whether it answers from a recording, and so builds nothing."""


def as_device(candidate: object) -> Device | None:
    """Return a `Device` for any object with `hardware`, `space` and `runner`, or else None."""
    if not all(hasattr(candidate, name) for name in ("hardware", "space", "runner")):
        return None
    return candidate if isinstance(candidate, Device) else _DeviceWithDefaults(candidate)


class _DeviceWithDefaults:
    """Wraps a user's device, and adds the members of `Device` that it lacks."""

    def __init__(self, device: Any) -> None:
        self._device = device
        self.hardware: Hardware = device.hardware
        self.is_remote: bool = getattr(device, "is_remote", False)
        self.index: int = getattr(device, "index", 0)
        self.is_replay: bool = getattr(device, "is_replay", isinstance(device.hardware, Specs))

    def __repr__(self) -> str:
        return repr(self._device)

    def __getattr__(self, name: str) -> Any:
        """Keep the device's other public attributes within reach of `session.device`."""
        if name.startswith("_"):  # unpickling looks for such names before `_device` is set
            raise AttributeError(name)
        return getattr(self._device, name)

    def space(self, operator: Computation) -> Space:
        return self._device.space(operator)

    def runner(self, space: Space, context: MeasureContext) -> Runner:
        return self._device.runner(space, context)
