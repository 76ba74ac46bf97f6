"""Spaces whose configs stand for TVM schedules of one function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tunerlab.operators.base import Operator
from tunerlab.spaces.space import Config, Space
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

if TYPE_CHECKING:
    from tvm import IRModule
    from tvm.s_tir import Schedule


class ScheduledSpace(Space, ABC):
    """A subclass passes its knobs to `__init__`, and defines `module` and `schedule`.

    TVM's usual passes build the schedules, for one shape. For a GPU, they must bind threads.
    """

    operator: Operator
    hardware: CpuTarget | GpuTarget

    def __init__(
        self,
        operator: Operator,
        hardware: CpuTarget | GpuTarget,
        knobs: Mapping[str, Sequence[Any]],
    ) -> None:
        if operator.ranges or operator.weight_shapes:
            what = "a range of shapes" if operator.ranges else "weights"
            raise ValueError(
                f"{operator.name} has {what}, and a ScheduledSpace takes only inputs of fixed "
                "shapes; write a PlannedSpace for it"
            )
        super().__init__(operator, hardware, knobs)

    @property
    @abstractmethod
    def module(self) -> IRModule:
        """The unscheduled module. Its function `main` takes the operator's `parameters`."""

    @abstractmethod
    def schedule(self, config: Config) -> Schedule:
        """Return a config's schedule of `module`. If this raises, the trial is a build error."""
