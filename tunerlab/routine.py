"""One operator's compiled kernels with its packed weights, and the choice of one for a shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tunerlab import arrays
from tunerlab.hardware import usable_cores
from tunerlab.sizes import Sizes, evaluate
from tunerlab.workloads.base import Operator

if TYPE_CHECKING:
    from tunerlab.compiler.runtime import Kernel


@dataclass(frozen=True, eq=False)
class Code:
    """A kernel's LLVM IR."""

    source: str
    config: dict[str, Any]
    isa: str
    threads: int

    @cached_property
    def kernel(self) -> Kernel:
        from tunerlab.compiler.runtime import Kernel

        return Kernel.beside_pytorch(self.source, min(self.threads, usable_cores()))

    @property
    def mixes_pixels(self) -> bool:
        """Winograd smears a NaN or an infinity over a whole tile, in every channel. One channel
        therefore shows whether it met any, and then only PyTorch's answer is exact."""
        return self.config.get("algorithm") == "winograd"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles afresh: what is loaded holds this process's addresses."""
        return Code, (self.source, self.config, self.isa, self.threads)


@dataclass(frozen=True, eq=False)
class Routine:
    """`constants` go with `codes`. A shape takes the code of the first of `choices` whose limit
    its FLOPs are within, and any larger shape takes that of the last."""

    operator: Operator
    codes: Sequence[Code]
    constants: Sequence[Sequence[np.ndarray]]
    choices: Sequence[tuple[float, int]] = ((0, 0),)

    def position(self, sizes: Sizes) -> int:
        """Which of `codes` runs a shape."""
        work = evaluate(getattr(self.operator, "work", 0), sizes) if len(self.codes) > 1 else 0
        return next((at for limit, at in self.choices if work <= limit), self.choices[-1][1])

    def bind(self, sizes: Sizes) -> tuple[Code, Callable[..., None], list[Any]]:
        """A shape's code, its kernel, and the arguments that follow the inputs and the output."""
        at, ranges = self.position(sizes), getattr(self.operator, "ranges", ())
        code = self.codes[at]
        return code, code.kernel, [*self._shared[at], *(sizes[r] for r in ranges)]

    def load(self) -> None:
        """Turn all the code into machine code now, so that no call has to."""
        for code in self.codes:
            code.kernel  # noqa: B018

    @cached_property
    def _shared(self) -> list[list[Any]]:
        from tunerlab.compiler.runtime import share

        return [[share(arrays.as_aligned(c)) for c in own] for own in self.constants]

    def __reduce__(self) -> tuple[Any, ...]:
        return Routine, (self.operator, self.codes, self.constants, self.choices)
