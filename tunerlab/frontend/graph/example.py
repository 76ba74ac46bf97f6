"""The call that the user gave as an example, and the same call on other tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import nn

from tunerlab.core.sizes import Sizes, shape_at, solve
from tunerlab.operators.base import Shape
from tunerlab.pytorch.torch_private import pytree
from tunerlab.runtime.graph.calling import Signature


@dataclass(frozen=True)
class Example:
    """The arguments of one call, in the user's order, with copies of the tensors.

    `patterns` are the shapes that `tensors` may have. The copies are contiguous, unless
    `keeps_layout` says that every call has the example's layout, as under `torch.compile`.
    `keeps_scale` says that the model wrote the values itself, so no call has far larger ones.
    """

    signature: Signature
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    patterns: tuple[Shape, ...] = ()
    keeps_layout: bool = False
    keeps_scale: bool = False

    @classmethod
    def of(cls, module: nn.Module, inputs: Any, keeps_layout: bool = False) -> Self:
        """Copy `inputs`, which are a sequence of arguments or a mapping of keywords."""
        args, keywords = ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs), {})
        return cls.of_call(module, args, keywords, keeps_layout)

    @classmethod
    def of_call(
        cls, module: nn.Module, args: Any, keywords: dict[str, Any], keeps_layout: bool = False
    ) -> Self:
        args, keywords = pytree.tree_map_only(
            torch.Tensor, lambda x: _copy(x, x if keeps_layout else None), (args, keywords)
        )
        return cls(Signature.of(module, args, keywords), args, keywords, keeps_layout=keeps_layout)

    @classmethod
    def from_stored(
        cls,
        signature: Signature,
        tensors: Sequence[torch.Tensor],
        keyword_order: Sequence[str] | None,
    ) -> Self:
        """Rebuild a stored session's example. Some sessions do not store the keywords' order."""
        named = signature.arguments(tensors)
        args = tuple(named.pop(name, None) for name in signature.names[: signature.positional])
        names = (*(keyword_order or ()), *named)
        return cls(signature, args, {name: named[name] for name in names if name in named})

    def for_module(self, module: nn.Module) -> Self:
        """Return the same arguments with this module's signature."""
        return replace(self, signature=Signature.of(module, self.args, self.keywords))

    @property
    def named_arguments(self) -> dict[str, Any]:
        """The arguments by name, in the order of the module's parameters."""
        named = dict(zip(self.signature.names, self.args, strict=False)) | self.keywords
        return {name: named[name] for name in (*self.signature.names, *named) if name in named}

    @cached_property
    def tensors(self) -> list[torch.Tensor]:
        return self.signature.tensors(self.args, self.keywords)

    @property
    def sizes(self) -> Sizes:
        """The value that each range has in the example."""
        return solve(self.patterns, [x.shape for x in self.tensors]) or {}

    def tensors_at(self, at: Sizes) -> list[torch.Tensor]:
        """Return copies of `tensors` for other sizes, truncated or repeated along each axis."""
        pairs = zip(self.tensors, self.patterns, strict=True)
        return [_resized(x, shape_at(pattern, at)) for x, pattern in pairs]

    def call(self, function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> Any:
        """Call `function` as the user did, with `tensors` in place of the example's."""
        return self.bind(function, tensors)()

    def bind(self, function: Callable[..., Any], tensors: Sequence[torch.Tensor]) -> partial[Any]:
        """Prepare what `call` does, without making the call."""
        replacements = {id(old): new for old, new in zip(self.tensors, tensors, strict=True)}
        args, keywords = pytree.tree_map_only(
            torch.Tensor, lambda x: replacements[id(x)], (self.args, self.keywords)
        )
        return partial(function, *args, **keywords)


def is_ordinary(x: torch.Tensor) -> bool:
    """Return whether a tensor is neither sparse, nested nor quantised."""
    return x.layout == torch.strided and not x.is_nested and not x.is_quantized


def _copy(x: torch.Tensor, like: torch.Tensor | None) -> torch.Tensor:
    """Copy `x` into the memory order of `like`, or else into contiguous memory."""
    with torch.inference_mode(False):
        if not is_ordinary(x):
            return x.detach().clone()
        order = list(range(x.dim())) if like is None or like.is_contiguous() else like.dim_order()
        copy = torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)
        return copy.copy_(x.detach())


def _resized(x: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    resized = x
    for axis, size in enumerate(shape):
        if size != x.shape[axis]:
            resized = resized.index_select(axis, torch.arange(size) % max(x.shape[axis], 1))
    return _copy(resized, like=x)
