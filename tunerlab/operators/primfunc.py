"""The operator for a TVM `PrimFunc`."""

from dataclasses import dataclass, field

from tunerlab.operators.base import Operator, Parameter, Shape


@dataclass(frozen=True)
class PrimFuncOperator(Operator, kind="Function"):
    """`source` is the function as TVM's JSON. Kernels are checked against it, unscheduled."""

    name: str
    source: str = field(repr=False)
    flops: float
    depth: int  # the stored name of `reduction_extent`
    parameters: tuple[Parameter, ...]
    # The attribute `layout_free_buffers` of the user's function, which `source` lacks.
    layout_free: tuple[int, ...] | None = field(default=None, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", tuple(Parameter(*p) for p in self.parameters))

    @property
    def reduction_extent(self) -> int:
        return self.depth

    @property
    def family(self) -> str:
        return self.name

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(parameter.shape for parameter in self.parameters)

    @property
    def baseline_name(self) -> str:
        return "the unscheduled function"
