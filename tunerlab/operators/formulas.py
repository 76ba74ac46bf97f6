"""Formulas of elementwise operators: what they can hold, and their value in PyTorch.

`operators.elementwise` has their format, and `compiler/formulas.py` their code.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
CONDITIONS = (
    *COMPARISONS, "isnan", "isinf", "logical_and", "logical_or", "logical_xor", "logical_not",
)  # fmt: skip
OPERATORS = (
    *CONDITIONS, "where", "scalar_tensor", "nan_to_num",
    "add", "sub", "rsub", "mul", "div", "neg", "abs", "sign", "reciprocal", "square", "pow",
    "addcmul", "addcdiv", "lerp", "maximum", "minimum", "clamp", "clamp_min", "clamp_max",
    "floor", "ceil", "trunc", "round", "frac",
    "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf",
    "relu", "relu6", "leaky_relu", "prelu", "hardtanh", "hardsigmoid", "hardswish", "threshold",
    "hardshrink", "softshrink", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus",
    "sigmoid", "log_sigmoid", "tanh",
)  # fmt: skip
_ABRUPT = (
    *CONDITIONS, "where", "sign", "floor", "ceil", "trunc", "round", "frac", "threshold",
    "hardshrink", "reciprocal", "addcdiv", "sqrt", "rsqrt", "log", "log2", "log10", "log1p",
)  # fmt: skip
EXPONENTS = (*range(-8, 0), -0.5, 0.5, *range(1, 9))  # of `pow`


def names(formula: str) -> list[str]:
    """Return the names of a formula's operators, without their overloads."""
    return [step[0].partition(".")[0] for step in json.loads(formula)]


def is_smooth(formula: str) -> bool:
    """Return whether an error in what a formula reads stays small: it has no jump and no pole."""
    steps = json.loads(formula)
    divides = any(name == "div" and isinstance(named["other"], dict) for name, _, named in steps)
    inverts = any(name == "pow" and named["exponent"] < 1 for name, _, named in steps)
    return not (divides or inverts) and set(names(formula)).isdisjoint(_ABRUPT)


def evaluate(formula: str, reads: Sequence[Any], call: Callable[..., Any]) -> Any:
    """Return a formula's value, with `call(operator, *args, **keywords)` for each step."""
    values = list(reads)

    def resolve(arg: Any) -> Any:
        return values[arg["value"]] if isinstance(arg, dict) else arg

    for name, args, keywords in json.loads(formula):
        named = {key: resolve(arg) for key, arg in keywords.items()}
        values.append(call(name, *map(resolve, args), **named))
    return values[-1]


def in_pytorch(formula: str, reads: Sequence[Tensor]) -> Tensor:
    import torch

    def call(name: str, /, *args: Any, **named: Any) -> Tensor:
        if "condition" in named:
            named["condition"] = named["condition"] != 0
        if name == "prelu":  # its weight has been broadcast
            return torch.where(named["self"] > 0, named["self"], named["self"] * named["weight"])
        result = attrgetter(name)(torch.ops.aten)(*args, **named)
        return result if result.dtype is torch.float32 else result.float()

    return evaluate(formula, reads, call)
