"""Describe a module but for the values of its weights, so that alike ones can share a trace."""

from collections.abc import Hashable
from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from tunerlab.pytorch import torch_private
from tunerlab.pytorch.patching import plain_attributes

_MAX_DEPTH = 6  # of attributes within attributes
_NAMED = (type, Enum, ModuleType, torch.dtype, torch.device)  # equal only if they are the same


def structure_of(module: nn.Module) -> Hashable:
    """What cannot be described, such as a tensor that is no weight, makes it equal no other."""
    paths = {part: path for path, part in module.named_modules()}

    def described(value: Any, depth: int) -> Hashable:
        if isinstance(value, int | float | str | bytes | None):
            return repr(value)
        if isinstance(value, _NAMED):
            return value
        if isinstance(value, nn.Module) and value in paths:
            return nn.Module, paths[value]
        inside = _inside(value) if depth < _MAX_DEPTH else None
        if inside is None:
            return value if callable(value) and isinstance(value, Hashable) else object()
        return type(value), *(described(item, depth + 1) for item in inside)

    def of_one(part: nn.Module) -> Hashable:
        parameters, buffers, children = torch_private.tables(part)
        tensors = {**parameters, **buffers}.items()
        weights = [(name, None if x is None else (x.shape, x.dtype)) for name, x in tensors]
        attributes = plain_attributes(part).items()
        plain = {name: x for name, x in attributes if name not in torch_private.STATE_TABLES}
        return *weights, described([type(part), plain, children], 0)

    return tuple(map(of_one, paths))


def _inside(value: Any) -> list[Any] | None:
    """Return all that an object consists of, or None if that is not known."""
    if isinstance(value, dict):
        return [part for item in value.items() for part in item]
    if isinstance(value, tuple | list | set | frozenset):
        return list(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    is_plain = not (isinstance(value, FunctionType | torch.Tensor) or callable(value))
    return [vars(value)] if is_plain and hasattr(value, "__dict__") and vars(value) else None
