"""What an exported library does, as data: the tensors that it takes, and the steps of a call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tunerlab.core.sizes import Range, Size, describe_ranges
from tunerlab.operators.base import Parameter, Shape


@dataclass(frozen=True)
class View:
    """One of a call's buffers, with the shape that a step sees.

    The buffers are numbered through the library's parameters, and then through its scratch.
    """

    buffer: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class Call:
    """Call the `main` of some LLVM IR from TVM. An array is a constant, stored in the library."""

    source: str
    arguments: Sequence[View | np.ndarray | Range]


@dataclass(frozen=True)
class Pad:
    """Copy a buffer into another with padding, as `torch.nn.functional.pad` has it."""

    source: View
    target: int
    mode: str
    widths: Sequence[int]


@dataclass(frozen=True)
class Dispatch:
    """Run the first of the `cases` whose limit `work` is within, or else the last."""

    work: Size
    cases: Sequence[tuple[float, Sequence[Step]]]


@dataclass(frozen=True)
class Fallback:
    """Run some steps, unless a guard has set the first element of the buffer `verdict` to 1."""

    verdict: int
    steps: Sequence[Step]


@dataclass(frozen=True)
class CheckIndices:
    """Raise an error unless each int64 of a buffer is from 0 to `count` - 1."""

    buffer: int
    count: int


type Step = CheckIndices | Call | Pad | Dispatch | Fallback


@dataclass(frozen=True)
class Library:
    """Its `main` takes the `parameters`, checks them, and runs the `steps`.

    `scratch` has the shape and the dtype of each further buffer. The kernels need the caller's
    tensors to start on a multiple of `alignment` bytes, so any other is copied.
    """

    parameters: Sequence[Parameter]
    scratch: Sequence[tuple[Shape, str]]
    steps: Sequence[Step]
    alignment: int
    report: str
    conditions: Sequence[Size] = ()  # a call is refused if one of these is negative

    @property
    def signature(self) -> str:
        """How `main` is called, in words for an error."""
        roles = {(True, False): "input", (False, True): "output", (True, True): "updated"}
        tensors = [
            f"{roles.get((p.is_input, p.is_output), 'unused')} {p.dtype} {tuple(p.shape)}"
            for p in self.parameters
        ]
        return f"main({', '.join(tensors)}){describe_ranges(p.shape for p in self.parameters)}"
