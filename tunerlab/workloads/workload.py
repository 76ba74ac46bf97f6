"""What the user asked to tune: an operator, how it is called, and where its weights come from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from tunerlab import sizes
from tunerlab.workloads.base import Builtin, Operator, Shape
from tunerlab.workloads.operators import Function, from_description

Weights = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Workload:
    """A layer's tensors may have more or fewer axes than its operator's, in the same memory."""

    operator: Operator
    input_shapes: tuple[Shape, ...] = ()
    output_shape: Shape = ()
    border: tuple[str, Shape] | None = None  # padding other than zeros, which PyTorch adds first
    weights: Callable[[], Weights] | None = field(default=None, compare=False)
    module: torch.nn.Module | None = field(default=None, compare=False)
    captured: Any = field(default=None, compare=False)  # a whole model's graph

    @classmethod
    def of(cls, operator: Operator) -> "Workload":
        if not isinstance(operator, Builtin | Function):
            return cls(operator)
        inputs = tuple(p.shape for p in operator.parameters if p.is_input)
        return cls(operator, inputs, next(p.shape for p in operator.parameters if p.is_output))

    @property
    def home(self) -> torch.device | None:
        """Where the layer's weights are."""
        return next((own.device for own in self.module.parameters()), None) if self.module else None

    def describe(self) -> dict[str, Any]:
        """All but the weights and the module, in JSON's types."""
        return {
            "operator": self.operator.describe(),
            "input_shapes": list(map(sizes.to_json, self.input_shapes)),
            "output_shape": sizes.to_json(self.output_shape),
            "border": self.border and [self.border[0], list(self.border[1])],
        }

    @classmethod
    def from_description(cls, stored: Mapping[str, Any]) -> "Workload":
        border = stored["border"]
        return cls(
            from_description(stored["operator"]),
            sizes.from_json(stored["input_shapes"]),
            sizes.from_json(stored["output_shape"]),
            border and (border[0], tuple(border[1])),
        )

    def bordered(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(x, self.border[1], self.border[0]) if self.border else x

    def reference(self, weights: Weights, *inputs: torch.Tensor) -> torch.Tensor:
        """PyTorch's result."""
        assert isinstance(self.operator, Builtin)
        given = sizes.solve(self.input_shapes, [x.shape for x in inputs]) or {}
        pairs = zip(inputs, self.operator.input_shapes, strict=True)
        shaped = (self.bordered(x).reshape(sizes.shape_at(shape, given)) for x, shape in pairs)
        result = self.operator.reference(*shaped, **weights)
        return result.reshape(sizes.shape_at(self.output_shape, given))
