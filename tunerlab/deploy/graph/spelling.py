"""Tell whether a call is the example's but for options that change nothing.

Libraries spell defaults out, as sentence-transformers does with `return_dict=True`.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from tunerlab.frontend.graph.capture import Captured, capture
from tunerlab.frontend.graph.example import Example
from tunerlab.frontend.graph.screening import screen
from tunerlab.pytorch import agreement, snapshot
from tunerlab.pytorch.isolation import isolated
from tunerlab.runtime.applied import private_copy


def _is_option(value: Any) -> bool:
    return isinstance(value, bool | int | float | str | None)


def _named(example: Example, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip(example.signature.names, args, strict=False)) | dict(keywords)


def respelled(
    example: Example, args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Hashable, dict[str, Any]] | None:
    """Return a key for a call's options, and its other arguments among the example's options.

    Return None unless those others have the same names as the example's.
    """
    named, usual = _named(example, args, keywords), example.named_arguments
    data = {name: value for name, value in named.items() if not _is_option(value)}
    if len(named) != len(args) + len(keywords):
        return None
    if data.keys() != {name for name, value in usual.items() if not _is_option(value)}:
        return None
    key = tuple((name, name in data or repr(value)) for name, value in named.items())
    return key, usual | data


def is_same_call(
    module: nn.Module, example: Example, args: Sequence[Any], keywords: Mapping[str, Any]
) -> bool:
    """Trace the model with the example's options and with the call's, and compare the graphs."""
    usual = example.named_arguments
    named = _named(example, args, keywords)
    named = {name: x if _is_option(x) else usual[name] for name, x in named.items()}
    positional = tuple(named.pop(name) for name in example.signature.names[: len(args)])
    with isolated():
        private = snapshot.copy_of(private_copy(module), sealed=True)
        other = replace(example, args=positional, keywords=named).for_module(private)
        try:
            screen(private, other)
            return _are_same(capture(private, example), capture(private, other))
        except Exception:
            return False


def _are_same(a: Captured, b: Captured) -> bool:
    if (a.frame, a.conditions, str(a.exported.graph)) != (
        b.frame,
        b.conditions,
        str(b.exported.graph),
    ):
        return False
    constants = (list(trace.exported.constants.values()) for trace in (a, b))
    return all(map(agreement.is_identical, *constants))
