"""Spaces whose configs stand for plans: loop nests that TunerLab lowers to TVM itself."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from tunerlab.core.sizes import Sizes
from tunerlab.operators.builtin import Builtin
from tunerlab.plans.dtypes import Dtypes
from tunerlab.plans.plan import Plan
from tunerlab.spaces.space import Config, Space


class PlannedSpace(Space, ABC):
    """A space of any loop nests. A subclass passes its knobs to `__init__`, and defines `plan`.

    Over a range of shapes, the knobs are the same for every shape.
    """

    operator: Builtin
    # Only the space of a tiled matrix product sets these two.
    block_knobs: tuple[str, ...] = ()  # the knobs that size a tile in a cache or in shared memory
    max_ukernel_unroll = 1  # the most that a uKernel is unrolled

    @abstractmethod
    def plan(self, config: Config) -> Plan:
        """Return the loop nests of one config, for `self.operator`.

        `for_operator` gives a plan that operator's ranges and dtypes.
        """

    @property
    def is_tiled(self) -> bool:
        """Whether it is the space of a tiled matrix product, and so has uKernels."""
        return bool(self.block_knobs)

    @cached_property
    def offers(self) -> frozenset[str]:  # type: ignore[override]
        """The analytic model and the bundled prior know only tiled products.

        Any other space is searched by its knobs alone.
        """
        return Space.offers | {"plan", "cost"} if self.is_tiled else Space.offers

    def plans(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Plan]]:
        """Yield a plan for each row; over a range of shapes, that of the largest.

        A subclass that can build the joint plan of many rows is much faster.
        """
        for position, row in enumerate(rows):
            yield np.array([position]), self.parts[-1].plan(self.config(row))

    def at(self, sizes: Sizes) -> Self:
        """Return a space of the same configs, whose plans are for one shape of the range."""
        part = copy.copy(self)
        part._set_operator(self.operator.at(sizes))
        vars(part).pop("parts", None)
        return part

    def _set_operator(self, operator: Builtin) -> None:
        """Make plans for this operator from now on."""
        self.operator = operator

    @cached_property
    def parts(self) -> tuple[Self, ...]:
        return tuple(map(self.at, self.operator.samples)) if self.operator.ranges else (self,)


def for_operator(plan: Plan, operator: Builtin) -> Plan:
    """Return the plan with the operator's ranges, dtypes and windows.

    A plan that already stores the operator's dtype keeps its arithmetic and its accumulator.
    """
    for buffer, window in zip((*plan.inputs, plan.output), operator.windows, strict=False):
        buffer.window = window
    dtypes = plan.dtypes if plan.dtypes.storage == operator.dtype else Dtypes.of(operator.dtype)
    return replace(plan, ranges=operator.ranges, dtypes=dtypes)


def down_to(values: Sequence[int], bound: np.ndarray) -> np.ndarray:
    """Return the largest of the sorted `values` that is within `bound`, or else the smallest."""
    return np.asarray(values)[np.maximum(np.searchsorted(values, bound, "right") - 1, 0)]
