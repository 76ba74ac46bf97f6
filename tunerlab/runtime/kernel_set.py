"""One operator's compiled kernels with its packed weights, and the choice of one for a shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tunerlab.core import arrays
from tunerlab.core.sizes import Sizes, evaluate
from tunerlab.operators.base import Operator
from tunerlab.runtime.code import Code
from tunerlab.runtime.guard import Guard


@dataclass(frozen=True, eq=False)
class KernelSet:
    """The kernels that together serve an operator's range of shapes.

    `constants` has the packed weights for each of `codes`. `choices` are pairs of a limit in FLOPs
    and a position in `codes`. A shape takes the first choice whose limit it is within, or else the
    last.
    """

    operator: Operator
    codes: Sequence[Code]
    constants: Sequence[Sequence[np.ndarray]]
    choices: Sequence[tuple[float, int]] = ((0, 0),)
    guard: Guard | None = None

    @property
    def has_winograd(self) -> bool:
        """Only a layer can have our Winograd kernels, whatever a template's knobs are called."""
        return bool(self.operator.weight_shapes) and any(code.is_winograd for code in self.codes)

    def position(self, sizes: Sizes) -> int:
        """Return the position in `codes` of the one that runs a shape."""
        work = evaluate(self.operator.work, sizes) if len(self.codes) > 1 else 0
        for limit, position in self.choices:
            if work <= limit:
                return position
        return self.choices[-1][1]

    def bind(self, sizes: Sizes) -> tuple[Code, Callable[..., None], list[Any]]:
        """Return a shape's code, its kernel, and the arguments after the inputs and the output."""
        position, ranges = self.position(sizes), self.operator.ranges
        code = self.codes[position]
        kernel = code.callable(ranges)
        return code, kernel, [*self._uploaded_constants[position], *(sizes[r] for r in ranges)]

    def bind_guard(self, sizes: Sizes) -> Callable[..., bool] | None:
        """Return the check to run after a shape's kernel, or None if that kernel needs none."""
        if self.guard is None:
            return None
        return self.guard.bind(self.position(sizes), self.operator.ranges, sizes)

    def load(self) -> None:
        """Compile all the code to machine code now, so that no call has to."""
        codes = list(self.codes)
        if self.guard:
            codes.append(self.guard.code)
        for code in codes:
            if code.runs_here:
                code.callable(())

    @cached_property
    def aligned_constants(self) -> list[list[np.ndarray]]:
        return [list(map(arrays.as_aligned, constants)) for constants in self.constants]

    @cached_property
    def _uploaded_constants(self) -> list[list[Any]]:
        pairs = zip(self.codes, self.aligned_constants, strict=True)
        return [list(map(code.upload, constants)) for code, constants in pairs]

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelSet, (self.operator, self.codes, self.constants, self.choices, self.guard)

    def __deepcopy__(self, memo: dict[int, Any]) -> KernelSet:
        return self  # nothing in it is ever written to
