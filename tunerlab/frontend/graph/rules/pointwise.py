"""Elementwise operators, masks and casts. They join the formula of their inputs."""

from typing import Any

import torch
from torch import fx

from tunerlab.frontend.graph.nodes import arguments, name_of, traced_value
from tunerlab.frontend.graph.rules.registry import Call, rule
from tunerlab.frontend.graph.tensors import NoKernelError, Tensor, elementwise, require
from tunerlab.operators import formulas

_LOGICAL = {
    "__and__": "logical_and", "bitwise_and": "logical_and", "__or__": "logical_or",
    "bitwise_or": "logical_or", "__xor__": "logical_xor", "bitwise_xor": "logical_xor",
    "bitwise_not": "logical_not",
}  # fmt: skip
_SYNONYMS = {"clip": "clamp", "true_divide": "div", "absolute": "abs", "masked_fill": "where"}
_MAX_EXACT = 1 << 24  # any integer compares with a smaller number just as its float does
NAMES = (*(name for name in formulas.OPERATORS if name != "scalar_tensor"), *_LOGICAL, *_SYNONYMS)


def step_of(node: fx.Node) -> tuple[str, dict[str, Any]] | None:
    """Return a node as the name and the arguments of a formula's step, if it can be one."""
    name, traced = name_of(node), traced_value(node)
    if name not in NAMES or not isinstance(traced, torch.Tensor):
        return None
    named = arguments(node)
    if name == "masked_fill":
        named = {"condition": named["mask"], "self": named["value"], "other": named["self"]}
    name = _LOGICAL.get(name) or _SYNONYMS.get(name, name)
    # PyTorch rounds a quotient by its exact remainder, which a rounded quotient would not match.
    if named.pop("rounding_mode", None) or named.pop("decimals", 0):
        return None
    if name == "pow" and named["exponent"] not in formulas.EXPONENTS:
        return None
    values = [traced_value(x) for x in named.values()]
    if not all(isinstance(x, torch.Tensor | int | float | str | None) for x in values):
        return None
    return (name, named) if _is_exact_in_floats(name, traced.dtype, values) else None


def _is_exact_in_floats(name: str, dtype: torch.dtype, values: list[Any]) -> bool:
    """Return whether an operator gives the same result if all its tensors are read as floats."""
    if dtype is torch.float32:
        return True
    if dtype is not torch.bool or name not in (*formulas.CONDITIONS, "where", "mul"):
        return False
    tensors = [x for x in values if isinstance(x, torch.Tensor)]
    if name not in formulas.COMPARISONS or any(x.is_floating_point() for x in tensors):
        return True
    numbers = [x for x in values if isinstance(x, int | float)]
    is_small = len(numbers) == 1 and abs(numbers[0]) < _MAX_EXACT
    return is_small or all(x.dtype is torch.bool for x in tensors)


@rule(*NAMES, any_dtype=True, raw=("*",))
def _pointwise(call: Call, **_: Any) -> Tensor:
    if (step := step_of(call.node)) is None:
        raise NoKernelError
    name, named = step
    named = {key: call.tensor(x) if isinstance(x, fx.Node) else x for key, x in named.items()}
    if name == "prelu":  # its weight is one for each channel
        rank, weight = named["self"].rank, named["weight"]
        named["weight"] = weight.reshape(*weight.shape[:rank], *[1] * (rank - 2))
    return elementwise(name, **named).reshape(*call.shape)


@rule("to", "_to_copy", "type_as", allocates=False, any_dtype=True, raw=("other",))
def _cast(call: Call, x: Tensor, **_: Any) -> Tensor:
    """Kernels read any number as a float, and keep a boolean as 1 or 0."""
    traced = traced_value(call.node)
    require(traced.is_cpu and traced.dtype in (torch.float32, torch.bool))
    if traced.dtype is torch.bool:
        return elementwise("ne", self=x, other=0)
    return x * 1.0
