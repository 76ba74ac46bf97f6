"""What a task computes: as the search sees it, and as a device needs it in order to run it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from tunerlab.core.sizes import Range, Size, Sizes

Shape = tuple[Size, ...]
# A tensor that is some columns of a wider one: the first of them, their number, and the wider's.
Window = tuple[int, int, int]
MAX_ELEMENTS = 1 << 28  # in one tensor; with Winograd's growth, indices still fit 32 bits
KINDS: dict[str, type[Computation]] = {}  # every class of computation, by its stored name


class Parameter(NamedTuple):
    """A tensor that a kernel takes. One that is both input and output is updated in a copy."""

    shape: Shape
    dtype: str
    is_input: bool
    is_output: bool


@dataclass(frozen=True)
class Computation:
    """What the search and the cost models know of a task. It may be known only from a log.

    A subclass is a frozen dataclass. Defining one registers it under `kind`, the name by which
    journals and saved functions refer to it, which is the class's name unless one is given.
    """

    kind: ClassVar[str]
    dtype = "float32"

    # Subclasses have these as fields or as properties. A real property here would become the
    # default value of such a field.
    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...

        @property
        def flops(self) -> float:
            """The floating-point operations of the direct algorithm; 0 if they are not known."""

        @property
        def family(self) -> str:
            """A name shared by the computations that differ only in their sizes."""

        @property
        def shapes(self) -> tuple[Shape, ...]:
            """The shapes of its main tensors: the input, the other operand and the output."""

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls.kind = kind or cls.__name__
        if (taken := KINDS.get(cls.kind)) and taken.__module__.startswith("tunerlab."):
            raise TypeError(f"{cls.kind} is the name of one of TunerLab's operators; use another")
        KINDS[cls.kind] = cls

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The sizes that may vary from call to call."""
        return ()

    @property
    def samples(self) -> tuple[Sizes, ...]:
        """The values of `ranges` that it is tuned on, the smallest first."""
        return ({},)

    @property
    def core(self) -> Self:
        """It without what is fused into it, which hardly changes the best schedule."""
        return self

    @property
    def baseline_name(self) -> str:
        """What its kernels are compared with."""
        return "PyTorch"

    def describe(self) -> dict[str, Any]:
        """Return it in JSON's types. `registry.from_description` reverses this."""
        return {"kind": self.kind, **json.loads(json.dumps(asdict(self)))}


@dataclass(frozen=True)
class Operator(Computation):
    """A computation that can be built, run and checked. It holds no weights."""

    chained = False  # see `Builtin`

    if TYPE_CHECKING:

        @property
        def parameters(self) -> tuple[Parameter, ...]:
            """The kernel's inputs and outputs, in order."""

        @property
        def reduction_extent(self) -> Size:
            """The number of terms summed into each output, on which its rounding depends."""

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return tuple(parameter.shape for parameter in self.parameters if parameter.is_input)

    @property
    def output_shape(self) -> Shape:
        """The shape of its first output."""
        return next(parameter.shape for parameter in self.parameters if parameter.is_output)

    @property
    def weight_shapes(self) -> Mapping[str, Shape]:
        return {}

    @property
    def work(self) -> Size:
        """The floating-point operations of one call, which may depend on `ranges`."""
        return self.flops
