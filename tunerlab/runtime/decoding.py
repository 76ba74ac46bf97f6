"""A language model's step from one token to the next, whose cache is an object that it updates."""

import os
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from tunerlab.runtime.executable import Executable
from tunerlab.runtime.reporting import CoverageRow

Slot = tuple[Any, Any]  # a list or a dict, and a key in it
CACHE_MARK = "(the cache)"  # stands for that object in a traced step's result
STATE = "cached_tensors"  # the keyword by which a traced step takes the cache's tensors


def layout_of(cache: Any) -> tuple[Hashable, list[Slot]]:
    """Describe all of an object but its tensors, and return where those are."""
    slots: list[Slot] = []

    def described(value: Any) -> Hashable:
        if isinstance(value, list | dict):
            parts = []
            for key, item in enumerate(value) if isinstance(value, list) else value.items():
                if isinstance(item, torch.Tensor):
                    slots.append((value, key))
                parts.append(
                    (key, torch.Tensor if isinstance(item, torch.Tensor) else described(item))
                )
            return tuple(parts)
        if callable(value) or not hasattr(value, "__dict__"):
            return value
        return described([type(value), vars(value)])

    return described(cache), slots


def fill(slots: Sequence[Slot], tensors: Sequence[torch.Tensor]) -> None:
    for (holder, key), tensor in zip(slots, tensors, strict=True):
        holder[key] = tensor


class DecodingExecutable(Executable):
    """A call with a cache as its argument `keyword` goes to `step`, and any other to `whole`."""

    def __init__(
        self, whole: Executable | None, step: Executable, keyword: str, layout: Hashable
    ) -> None:
        self.whole, self.step, self.keyword, self.layout = whole, step, keyword, layout
        self.fallbacks = step.fallbacks
        lines = [whole.report] if whole else []
        self.report = "\n".join([*lines, f"A step of generate(): {step.report}"])

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def coverage(self) -> list[CoverageRow]:
        return [*(self.whole.coverage if self.whole else ()), *self.step.coverage]

    def _for_step(
        self, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[dict[str, Any], list[Slot]]:
        others = dict(keywords)
        layout, slots = layout_of(others.pop(self.keyword, None))
        if args or layout != self.layout:
            raise ValueError("it is not one step on from a cache, as reading a prompt is not")
        return others | {STATE: [holder[key] for holder, key in slots]}, slots

    def admit(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        if self.whole and keywords.get(self.keyword) is None:
            self.whole.admit(args, keywords)
        else:
            self.step.admit((), self._for_step(args, keywords)[0])

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self.whole and keywords.get(self.keyword) is None:
            return self.whole(*args, **keywords)
        step_keywords, slots = self._for_step(args, keywords)
        result, tensors = self.step(**step_keywords)
        fill(slots, tensors)
        for name in [name for name, value in result.items() if isinstance(value, str)]:
            if result[name] == CACHE_MARK:
                result[name] = keywords[self.keyword]
        return result

    def save(self, path: str | os.PathLike[str], module: nn.Module | None) -> None:
        raise ValueError("the steps of generate() live only in a model; save what compile() gives")
