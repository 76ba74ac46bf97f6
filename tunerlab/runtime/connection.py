"""The contract of a connection to a device that has memory of its own."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tunerlab.core.program import Launch

type Memory = Any  # a connection's handle to device memory, which is freed with the handle


class DeviceConnection(Protocol):
    """Copies arrays to and from a device, and loads, runs and times code on it."""

    def upload(self, array: np.ndarray) -> Memory:
        """Copy an array into device memory."""

    def allocate(self, length: int, dtype: str) -> Memory:
        """Allocate uninitialised device memory for `length` numbers."""

    def fill_nan(self, memory: Memory) -> None:
        """Fill memory from `allocate` with NaN. Setting all its bits does that for any dtype."""

    def read(self, memory: Memory, array: np.ndarray) -> None:
        """Copy device memory into a flat array."""

    def load(self, code: bytes) -> Any:
        """Load what the device's `compile` returned, and return it as the `code` of a launch."""

    def run(self, launches: Sequence[Launch]) -> None:
        """Run the launches in order, and wait for them to end."""

    def time(self, launches: Sequence[Launch], count: int) -> float:
        """Return the latency of the launches together, over `count` runs, by the device's clock."""


@runtime_checkable
class ComparesOnDevice(Protocol):
    """A connection that is slow to read from may have this, so that right results stay there."""

    def agrees(self, launch: Launch, memory: Memory, expected: np.ndarray, allowed: float) -> bool:
        """Return whether every number in `memory` is within `allowed` of the expected one."""
