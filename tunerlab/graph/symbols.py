"""torch.export's symbolic sizes, as ours."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch

from tunerlab.sizes import ARITHMETIC, Size, bounds
from tunerlab.workloads.base import Shape

_SIGNS = {"Add": "+", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}
_SIGNS |= {"Min": "min", "Max": "max"}


class UnknownSizeError(Exception):
    """It depends on the data, or is not whole-number arithmetic on the inputs' sizes."""


class Symbols:
    def __init__(self, traced: Sequence[torch.Tensor], patterns: Sequence[Shape]) -> None:
        """`traced` are the exported graph's inputs, whose shapes the user gave as `patterns`."""
        pairs = zip(traced, patterns, strict=True)
        self._axes = [axis for x, own in pairs for axis in zip(x.shape, own, strict=True)]
        symbolic: list[Any] = [(n, size) for n, size in self._axes if isinstance(n, torch.SymInt)]
        self._known = {n.node.expr: size for n, size in reversed(symbolic)}
        self._environment = symbolic[0][0].node.shape_env if symbolic else None

    def size(self, value: Any) -> Size:
        return self._size(value.node.expr) if isinstance(value, torch.SymInt) else int(value)

    def shape(self, value: torch.Tensor) -> Shape:
        return tuple(map(self.size, value.shape))

    def _size(self, term: Any) -> Size:
        if term in self._known:
            return self._known[term]
        if term.is_Integer:
            return int(term)
        kind = type(term).__name__
        if kind in ("Pow", "PowByNatural") and term.args[1].is_Integer and term.args[1] > 0:
            return reduce(ARITHMETIC["*"], [self._size(term.args[0])] * int(term.args[1]))
        if kind not in _SIGNS:
            raise UnknownSizeError(str(term))
        parts = list(map(self._size, term.args))
        if _SIGNS[kind] in ("+", "*"):  # in one order, so that equal sizes compare equal
            parts.sort(key=lambda part: (isinstance(part, int), str(part)))
        if _SIGNS[kind] in ("//", "%") and bounds(parts[0])[0] < 0:
            # Kernels round a quotient toward zero, so the dividend is lifted above it.
            lift = -bounds(parts[0])[0]
            result = ARITHMETIC[_SIGNS[kind]](parts[0] + parts[1] * lift, parts[1])
            return result - lift if _SIGNS[kind] == "//" else result
        return reduce(ARITHMETIC[_SIGNS[kind]], parts)

    def conditions(self) -> list[Size]:
        """What the trace assumed of the sizes: numbers that must not be negative.

        It also assumes that no size is 1, which is nearly always needless, and is left out here.
        """
        slacks = [_equal(self.size(n), size) for n, size in self._axes]
        if environment := self._environment:
            guards = [environment.replace(guard.expr) for guard in environment.guards]
            slacks += map(self._slack, guards)
        return [slack for slack in dict.fromkeys(slacks) if bounds(slack)[0] < 0]

    def _slack(self, fact: Any) -> Size:
        kind = type(fact).__name__
        if kind in ("And", "Or"):
            return reduce(np.minimum if kind == "And" else np.maximum, map(self._slack, fact.args))
        if kind == "BooleanTrue" or (kind == "Unequality" and 1 in fact.args):
            return 0
        if not getattr(fact, "is_Relational", False):
            raise UnknownSizeError(str(fact))
        a, b = map(self._size, fact.args)
        if kind in ("Equality", "Unequality"):
            return _equal(a, b) if kind == "Equality" else -1 - _equal(a, b)
        a, b = (b, a) if "Less" in kind else (a, b)
        is_strict = "Strict" in kind
        return 0 if isinstance(b, int) and b + is_strict == 2 else a - b - int(is_strict)


def _equal(a: Size, b: Size) -> Size:
    return 0 if a == b else np.minimum(a - b, b - a)
