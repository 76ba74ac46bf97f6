"""Check and time programs on a device that has memory of its own. This needs no TVM."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from cachetools import LRUCache

from tunerlab.core import timing
from tunerlab.core.program import Launch, Program
from tunerlab.operators.base import Operator
from tunerlab.operators.cases import Case, arguments
from tunerlab.plans.packing import Packer
from tunerlab.runtime.connection import ComparesOnDevice, DeviceConnection, Memory
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.space import Config, Space

_MAX_CALLS = 200  # in one timing
_CACHED_BYTES = 96 << 20  # of packed weights that stay on the device for later kernels


class Connectable(Protocol):
    """What measuring needs from a device that is reached through a `DeviceConnection`."""

    @property
    def is_remote(self) -> bool: ...

    @property
    def torch_device(self) -> str | None: ...

    def connect(self) -> DeviceConnection: ...

    def torch_latency(self, call: Callable[[], object], seconds: float) -> float: ...


@dataclass(frozen=True)
class _Kernel:
    programs: list[Program]  # for each sampled shape
    constants: list[Memory]
    scratch: list[Memory]


class ConnectionEvaluator:
    """Does for a device what `Evaluator` does for this CPU, with programs built elsewhere."""

    unscheduled_s: float | None = None

    def __init__(self, space: Space, cases: Sequence[Case], device: Connectable) -> None:
        assert isinstance(space.operator, Operator)
        self._space, self._cases, self._packer = space, cases, Packer(cases[0].weights)
        self._connection = connection = device.connect()
        self._parameters, self._is_planned = (
            space.operator.parameters,
            isinstance(space, PlannedSpace),
        )
        can_compare = self._is_planned and isinstance(connection, ComparesOnDevice)
        self._comparer: Any = connection if can_compare else None
        self._tensors = list(map(self._place, cases))  # by sampled shape, and then by parameter
        self._kernels: dict[Hashable, _Kernel] = {}
        self._latest_s: dict[tuple[Hashable, int], float] = {}  # by kernel and sampled shape
        # The key is the array's id, which stays unique as the entry keeps the array alive. One
        # that is over the limit by itself counts as just filling it.
        self._uploads: LRUCache[int, tuple[np.ndarray, Memory]] = LRUCache(
            _CACHED_BYTES, getsizeof=lambda entry: min(entry[0].nbytes, _CACHED_BYTES)
        )

    def _place(self, case: Case) -> list[Memory]:
        """Return the device's memory for each parameter."""
        upload, allocate = self._connection.upload, self._connection.allocate
        if not self._is_planned:
            return list(map(upload, arguments(self._parameters, case.inputs)))
        return [
            *map(upload, case.inputs),
            allocate(case.expected[0].size, self._parameters[-1].dtype),
        ]

    def _launches(self, key: Hashable, sample: int) -> list[Launch]:
        kernel, sizes = self._kernels[key], self._space.operator.samples[sample].values()
        values = [*self._tensors[sample], *kernel.constants, *kernel.scratch, *sizes]
        return kernel.programs[sample].bound(values)

    def install(
        self, key: Hashable, config: Config, program: Program, keep: Collection[Hashable]
    ) -> None:
        """Load a program onto the device under `key`, and free all others but `keep`."""
        self._kernels = {other: kernel for other, kernel in self._kernels.items() if other in keep}
        space, samples = self._space, self._space.operator.samples
        packed = self._packer(space.plan(config)) if isinstance(space, PlannedSpace) else []
        constants = list(map(self._upload_constant, packed))
        loaded = program.map(self._connection.load)
        by_sample = list(map(loaded.at, samples))
        # The shapes share each scratch buffer, at the largest length that any of them needs.
        needs = zip(*(shaped.scratch for shaped in by_sample), strict=True)
        scratch = [self._connection.allocate(*max(need)) for need in needs]
        self._kernels[key] = _Kernel(by_sample, constants, scratch)

    def _upload_constant(self, array: np.ndarray) -> Memory:
        # Many configs share a layout, and sending it may take longer than all else in a trial.
        if id(array) not in self._uploads:
            self._uploads[id(array)] = array, self._connection.upload(array)
        return self._uploads[id(array)][1]

    def measure(self, key: Hashable, bests_s: np.ndarray | float) -> tuple[list[float], str | None]:
        """Return a kernel's latency on each sampled shape, or else what was wrong with its output.

        The nearer a latency is to `bests_s`, the more carefully it is taken.
        """
        latencies_s, count = [], len(self._cases)
        for sample, best_s in enumerate(np.broadcast_to(bests_s, count)):
            if mismatch := self.check(key, sample):
                return [], mismatch
            first_s = self._connection.time(self._launches(key, sample), 1)
            self._latest_s[key, sample] = first_s
            timer = partial(self._graded_timer, key, sample)
            latencies_s.append(timing.adaptive_latency(timer, first_s, best_s, count))
        return latencies_s, None

    def _graded_timer(self, key: Hashable, sample: int, seconds: float, _first_s: float) -> float:
        return self.time(key, seconds, sample)

    def check(self, key: Hashable, sample: int) -> str | None:
        """Run a kernel on one sampled shape, and return what is wrong with its output, if any."""
        case, tensors, connection = self._cases[sample], self._tensors[sample], self._connection
        positions = [i for i, parameter in enumerate(self._parameters) if parameter.is_output]
        # No kernel may pass on leftovers. A TVM function may read its outputs, so it gets new ones.
        for memory in self._kernels[key].scratch:
            connection.fill_nan(memory)
        if self._is_planned:
            connection.fill_nan(tensors[-1])
        else:
            initial = arguments(self._parameters, case.inputs)
            for position in positions:
                tensors[position] = connection.upload(initial[position])
        connection.run(launches := self._launches(key, sample))
        comparison = launches[0], tensors[-1], case.expected[0], case.allowed[0]
        if self._comparer and self._comparer.agrees(*comparison):
            return None
        results = []
        for position, expected in zip(positions, case.expected, strict=True):
            results.append(np.empty(expected.shape, self._parameters[position].dtype))
            connection.read(tensors[position], results[-1].reshape(-1))
        return case.mismatch(results)

    def time(self, key: Hashable, seconds: float, sample: int = 0) -> float:
        """Return a kernel's latency over as many calls as fit in `seconds`."""
        launches = self._launches(key, sample)
        known_s = self._latest_s.get((key, sample)) or self._connection.time(launches, 1)
        count = min(math.ceil(seconds / known_s), _MAX_CALLS)
        self._latest_s[key, sample] = self._connection.time(launches, count)
        return self._latest_s[key, sample]

    def release_caches(self) -> None:
        self._packer.clear_cache()
