"""Read one step of a language model's `generate` as a plain function, which can be traced."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from tunerlab.core.sizes import Range, Size
from tunerlab.frontend.graph.example import Example
from tunerlab.frontend.graph.screening import generators_restored
from tunerlab.pytorch.modules import LeftToPyTorchError, cause_of
from tunerlab.runtime.decoding import CACHE_MARK, STATE, fill, layout_of
from tunerlab.runtime.graph.calling import join_tensors, split_tensors

_MAX_TOKENS, _USUAL_TOKENS = 1 << 16, 256  # in a cache
_OPTIONS = {"min_new_tokens": 4, "max_new_tokens": 4, "do_sample": False}


@dataclass(frozen=True)
class Decoding:
    """A model takes its cache as the argument `keyword`. `frame` is one without its tensors."""

    keyword: str
    layout: Hashable
    frame: bytes


class Step(nn.Module):
    """It takes the cache's tensors, and returns the model's result and the new ones."""

    def __init__(self, model: nn.Module, decoding: Decoding) -> None:
        super().__init__()
        self.model, self.decoding, self.training = model, decoding, False

    def forward(self, **keywords: Any) -> tuple[Any, list[torch.Tensor]]:
        tensors = keywords.pop(STATE)
        cache = join_tensors(self.decoding.frame, tensors)
        fill(layout_of(cache)[1], tensors)
        result = self.model(**keywords, **{self.decoding.keyword: cache})
        layout, slots = layout_of(cache)
        if layout != self.decoding.layout:
            raise LeftToPyTorchError("its cache changes in more than its tensors")
        for name in [name for name, value in result.items() if value is cache]:
            result[name] = CACHE_MARK
        return result, [holder[key] for holder, key in slots]


def generates(module: nn.Module) -> bool:
    can_generate: Any = getattr(module, "can_generate", None)
    return callable(can_generate) and bool(can_generate())


def read(model: nn.Module, example: Example) -> tuple[Decoding, Example]:
    """Have a private copy generate from its example, and return what a `Step` of it needs."""
    calls: list[dict[str, Any]] = []
    generate: Any = model.generate

    def record(_: nn.Module, args: Any, keywords: dict[str, Any]) -> None:
        calls.append(copy.deepcopy(keywords))

    try:
        with generators_restored(), model.register_forward_pre_hook(record, with_kwargs=True):
            example.call(partial(generate, **_OPTIONS), example.tensors_at(example.sizes))
        earlier, later = calls[-2:]
        (keyword,) = (
            name
            for name, value in later.items()
            if layout_of([value])[1] and not torch.is_tensor(value)
        )
        decoding = Decoding(keyword, layout_of(later[keyword])[0], split_tensors(later[keyword])[0])
        first, second = (_example(Step(model, decoding), keywords) for keywords in (earlier, later))
        return decoding, replace(second, patterns=_patterns(first, second), keeps_scale=True)
    except Exception as error:
        raise LeftToPyTorchError(
            f"generate() does not go by one cache ({cause_of(error)})"
        ) from None


def _example(step: Step, keywords: dict[str, Any]) -> Example:
    _, slots = layout_of(keywords.pop(step.decoding.keyword))
    return Example.of(step, keywords | {STATE: [holder[key] for holder, key in slots]})


def _patterns(earlier: Example, later: Example) -> tuple[tuple[Size, ...], ...]:
    """The axes that grow from one step to the next follow the number of tokens in the cache."""
    shapes = [
        list(zip(a.shape, b.shape, strict=True))
        for a, b in zip(earlier.tensors, later.tensors, strict=True)
    ]
    cached = min(after for shape in shapes for before, after in shape if after != before)
    tokens = Range("cached", 2, _MAX_TOKENS, max(_USUAL_TOKENS, cached))
    return tuple(
        tuple(after if after == before else tokens + (after - cached) for before, after in shape)
        for shape in shapes
    )
