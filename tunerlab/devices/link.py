"""Check and time programs on a device that has memory of its own. This needs no TVM."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from tunerlab import timing
from tunerlab.program import Launch, Program
from tunerlab.spaces.packing import Packer
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.space import Config
from tunerlab.workloads.cases import Case

_MOST_CALLS = 200


class Link(Protocol):
    """A connection to a device."""

    def hold(self, array: np.ndarray) -> Any:
        """A copy in the device's memory, for as long as the result is kept."""

    def write(self, memory: Any, array: np.ndarray) -> None: ...

    def read(self, memory: Any, array: np.ndarray) -> None: ...

    def load(self, code: bytes) -> Any:
        """From what the device's `compile` gave to the code of a launch."""

    def run(self, launches: Sequence[Launch]) -> None:
        """Return once they have ended."""

    def time(self, launches: Sequence[Launch], count: int) -> float:
        """The latency over so many calls, by the device's own clock."""


class LinkBench:
    """Does for a `Link` what `Bench` does for this CPU, on programs that were built elsewhere."""

    unscheduled_s = None

    def __init__(self, space: PlannedSpace, cases: Sequence[Case], device: Any) -> None:
        self._space, self._cases, self._packer = space, cases, Packer(cases[0].weights)
        self._link: Link = device.link()
        self._blanks = [np.full(c.expected[0].shape, np.nan, space.operator.dtype) for c in cases]
        self._tensors = [
            list(map(self._link.hold, (*case.inputs, blank)))
            for case, blank in zip(cases, self._blanks, strict=True)
        ]
        self._kernels: dict[Hashable, list[list[Launch]]] = {}
        self._latest_s: dict[tuple[Hashable, int], float] = {}

    def install(self, key: Hashable, config: Config, program: Program, keep: Any) -> None:
        """Hold a program under `key`. Of the others, hold only `keep`."""
        self._kernels = {held: own for held, own in self._kernels.items() if held in keep}
        link, samples = self._link, self._space.operator.samples
        program, constants = program.map(link.load), self._packer(self._space.plan(config))
        # The shapes share the scratch. It starts as NaN, so that no kernel passes on leftovers.
        needs = zip(*(program.at(sizes).scratch for sizes in samples), strict=True)
        scratch = [np.full(length, np.nan, dtype) for length, dtype in map(max, needs)]
        held = list(map(link.hold, (*constants, *scratch)))
        self._kernels[key] = [
            program.at(sizes).bound([*tensors, *held, *sizes.values()])
            for sizes, tensors in zip(samples, self._tensors, strict=True)
        ]

    def measure(self, key: Hashable, bests_s: Any) -> tuple[list[float], str | None]:
        latencies_s, count = [], len(self._cases)
        for i, best_s in enumerate(np.broadcast_to(bests_s, count)):
            if wrong := self.check(key, i):
                return [], wrong
            first_s = self._latest_s[key, i] = self._link.time(self._kernels[key][i], 1)
            timer = partial(self._latency, key, i)
            latencies_s.append(timing.graded(timer, first_s, best_s, count))
        return latencies_s, None

    def check(self, key: Hashable, sample: int) -> str | None:
        link, case, (*inputs, output) = self._link, self._cases[sample], self._tensors[sample]
        link.write(output, self._blanks[sample])
        link.run(self._kernels[key][sample])
        link.read(output, result := np.empty_like(self._blanks[sample]))
        if wrong := case.mismatch([result]):
            for memory, array in zip(inputs, case.inputs, strict=True):
                link.write(memory, array)  # it may have written over them as well
        return wrong

    def _latency(self, key: Hashable, sample: int, seconds: float, first_s: float = 0) -> float:
        launches = self._kernels[key][sample]
        known_s = self._latest_s.get((key, sample)) or self._link.time(launches, 1)
        count = min(math.ceil(seconds / known_s), _MOST_CALLS)
        latency_s = self._latest_s[key, sample] = self._link.time(launches, count)
        return latency_s

    def time(self, key: Hashable, seconds: float, sample: int = 0) -> float:
        return self._latency(key, sample, seconds)

    def rest(self) -> None:
        self._packer.forget()
