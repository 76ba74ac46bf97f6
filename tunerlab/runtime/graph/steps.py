"""A model as a list of steps on numbered values: launches of our kernels, and calls of PyTorch."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from tunerlab.core import sizes
from tunerlab.operators.auxiliary import QUERY_STEP
from tunerlab.operators.base import Shape
from tunerlab.operators.builtin import Builtin
from tunerlab.pytorch.views import may_alias


@dataclass(frozen=True)
class Value:
    """A reference to an input, a constant or a step's result."""

    number: int


@dataclass(frozen=True)
class TorchCall:
    """A step that runs in PyTorch. Its arguments may contain `Value`s and symbolic sizes.

    `target` is a key of `FUNCTIONS`, an operator such as "aten.cat.default", or a Python function
    on numbers such as "math:ceil".
    """

    target: str
    args: Sequence[Any]
    keywords: dict[str, Any]
    output: int
    layer: str
    reason: str = ""  # why it has no kernel

    @property
    def inputs(self) -> list[int]:
        return value_numbers([self.args, self.keywords])

    @property
    def function(self) -> Callable[..., Any]:
        if self.target in FUNCTIONS:
            return FUNCTIONS[self.target]
        module, _, name = self.target.partition(":")
        if name:
            return getattr(__import__(module), name)
        return operator.attrgetter(self.target)(torch.ops)

    @property
    def may_alias(self) -> bool:
        """Whether its result may share memory with an argument."""
        return self.target not in ("mask", "copied") and may_alias(self.function)


@dataclass(frozen=True)
class KernelCall:
    """A step that one of our kernels can run. Its inputs and its output are contiguous.

    If it writes only a part of a value, which other steps complete, `into` is that value.
    """

    operator: Builtin
    inputs: Sequence[int]
    output: int
    layer: str
    weights: dict[str, torch.Tensor] = field(default_factory=dict)
    into: int | None = None

    @property
    def target(self) -> int:
        """The value that it writes to."""
        return self.output if self.into is None else self.into


type Step = TorchCall | KernelCall


@dataclass(frozen=True)
class Graph:
    """Steps on `count` numbered values, of which the model's inputs are the first.

    Each of `outputs` is a `Value`, a symbolic size or a plain number.
    """

    steps: Sequence[Step]
    constants: dict[int, Any]
    outputs: Sequence[Any]
    count: int


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    """Apply `function` to each leaf of nested dicts, lists and tuples. Tuples become lists."""
    if isinstance(nested, dict):
        return {name: map_leaves(function, item) for name, item in nested.items()}
    if isinstance(nested, list | tuple):
        return [map_leaves(function, item) for item in nested]
    return function(nested)


def leaves(nested: Any) -> Iterator[Any]:
    found: list[Any] = []
    map_leaves(found.append, nested)
    return iter(found)


def value_numbers(nested: Any) -> list[int]:
    """Return the number of each `Value` in nested arguments."""
    return [leaf.number for leaf in leaves(nested) if isinstance(leaf, Value)]


def _packed(x: torch.Tensor, order: Sequence[int], dtype: str = "float32") -> torch.Tensor:
    """Return a tensor as a kernel reads it: contiguous, with its axes in `order`."""
    x = x.permute(list(order))
    if x.dtype is torch.bool and dtype == "uint8":
        x = x.view(torch.uint8)
    return x.resolve_neg().contiguous().to(getattr(torch, dtype))


def packer(
    source: int, output: int, order: Sequence[int], dtype: str = "float32"
) -> Callable[[list[Any]], None]:
    """Return the step of `_packed`. Most calls begin with one that has nothing to do."""
    wanted = getattr(torch, dtype) if list(order) == sorted(order) else None

    def pack(values: list[Any]) -> None:
        x = values[source]
        is_ready = x.dtype is wanted and x.is_contiguous() and not x.is_neg()
        values[output] = x if is_ready else _packed(x, order, dtype)

    return pack


def _unpacked(x: torch.Tensor, shape: Shape, order: list[int]) -> torch.Tensor:
    """Return a view of a kernel's result that has the model's axes."""
    return x.view(shape).permute(order)


def _strided(x: torch.Tensor, shape: Shape, strides: Shape, offset: int) -> torch.Tensor:
    """Return any other view of contiguous memory."""
    return x.as_strided(shape, strides, x.storage_offset() + offset)


def _laid_out(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    """Return the same tensor with its axes in this order in memory, the outermost first."""
    return x.permute(order).contiguous().permute(np.argsort(order).tolist())


def _copied(x: Any) -> Any:
    return x.clone() if isinstance(x, torch.Tensor) else x


def _indices(x: torch.Tensor, count: int) -> torch.Tensor:
    """Return contiguous int64 indices, having checked that each is from 0 to `count` - 1."""
    x = x.long().contiguous()
    if np.from_dlpack(x).view(np.uint64).max() >= count:  # a negative one is huge when unsigned
        low, high = x.aminmax()
        raise IndexError(
            f"the indices run from {low} to {high}, and the embedding has {count} rows"
        )
    return x


def _mask(mask: torch.Tensor | None, is_causal: bool, queries: int, keys: int) -> torch.Tensor:
    """Return the additive mask that `DotProductAttention` takes, in a file of format 1 or 2."""
    shape = () if mask is None else mask.shape
    batch, heads = (1, 1, 1, 1, *shape)[-4:-2]
    padded_queries = sizes.ceil_div(queries, QUERY_STEP) * QUERY_STEP
    result = torch.zeros(batch, heads, keys, padded_queries, dtype=torch.float32, device="cpu")
    view = result[..., :queries].mT  # in PyTorch's order of axes
    if mask is not None and mask.dtype is torch.bool:
        view.masked_fill_(~mask, -torch.inf)
    elif mask is not None:
        view.copy_(mask)
    if is_causal:
        view.masked_fill_(torch.ones(queries, keys, dtype=torch.bool).triu(1), -torch.inf)
    return result


FUNCTIONS: dict[str, Callable[..., Any]] = {  # saved models refer to these by their keys
    "packed": _packed,
    "unpacked": _unpacked,
    "strided": _strided,
    "laid_out": _laid_out,
    "copied": _copied,
    "indices": _indices,
    "mask": _mask,
}
