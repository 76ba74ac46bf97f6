"""The checks of notebooks 1, 2 and 11, which are about kernels and their schedules."""

from collections.abc import Mapping
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from tunerlab_widgets.workshop.checks.mistakes import Function, MistakeError, compare, is_same

_REGISTERS = 16


def plain_knobs(knobs: Any, space: Any) -> str:
    if not isinstance(knobs, Mapping):
        raise MistakeError("Give a dict from each knob's name to its value.")
    if not knobs:
        raise MistakeError("The dict is empty, so every knob is still free.")
    for name, value in knobs.items():
        if name not in space.knobs:
            raise MistakeError(f"There is no knob called {name!r}. The list above has their names.")
        if name not in ("lanes", "threads"):
            raise MistakeError(
                f"`{name}` chooses neither the vectors nor the cores. Leave it free."
            )
        if value not in (1, [1]):
            unit = "numbers at a time" if name == "lanes" else "cores"
            raise MistakeError(f"`{name}` is the right knob, but that asks for {value!r} {unit}.")
    if "lanes" not in knobs:
        raise MistakeError("That is one core, but it may still use vectors.")
    if "threads" not in knobs:
        raise MistakeError("That is one number at a time, but it may still use several cores.")
    return "The tuner is now trying such kernels."


def flops(count: Any) -> str:
    outputs, window = 64 * 56 * 56, 64 * 3 * 3
    right = 2 * outputs * window
    if not isinstance(count, Real) or not count:
        raise MistakeError("Set `flops` to a number: the outputs, times the operations for one.")
    # A sum of n terms takes only n - 1 additions, which is as good an answer.
    if count in (right, right - outputs):
        return "That is the work of one call."
    mistakes = {
        right // 2: "That counts each multiplication, but not the addition that goes with it.",
        right // 9: "That leaves out the 3 by 3 window.",
        right // 64: "That has one factor of 64. The input has 64 channels, and so has the output.",
        right // 56: "That has one factor of 56, and the image is 56 by 56.",
        2 * window: "That is the work for one output. How many outputs are there?",
        outputs: "That is the number of outputs. How much work does each take?",
        right / 1e9: "That is in billions. Give the plain count.",
    }
    direction = "many" if float(count) > right else "few"
    raise MistakeError(mistakes.get(float(count), f"That is too {direction}. Try the hint."))


def tile(rows: Any, vectors: Any) -> str:
    if not all(isinstance(size, Integral) and int(size) > 0 for size in (rows, vectors)):
        raise MistakeError("`rows` and `vectors` must be whole numbers, of 1 or more.")
    if (needed := _registers(rows, vectors)) > _REGISTERS:
        raise MistakeError(
            f"It spills. It needs {rows * vectors} registers for the sums, {vectors} for `b` "
            f"and 1 for `a`, which is {needed}."
        )
    sizes = product(range(1, _REGISTERS), repeat=2)
    most = max(_reuse(*size) for size in sizes if _registers(*size) <= _REGISTERS)
    found = f"It fits in {needed} registers, with {_reuse(rows, vectors):.2f} multiply-adds a load"
    if _reuse(rows, vectors) == most:
        return f"{found}."
    can_grow = _registers(rows + 1, vectors) <= _REGISTERS
    advice = "There is room for a larger tile" if can_grow else "A squarer tile does better"
    raise MistakeError(f"{found}. {advice}.")


def _registers(rows: int, vectors: int) -> int:
    return rows * vectors + vectors + 1


def _reuse(rows: int, vectors: int) -> float:
    return rows * vectors / (rows + vectors)


def pack(answer: Function) -> str:
    compare(
        answer,
        lambda b, width: b.reshape(len(b), -1, width).transpose(1, 0, 2),
        [(np.arange(size * size, dtype=np.float32).reshape(size, size), 4) for size in (12, 24)],
        {
            "`b` comes back as it was.": lambda b, width: b,
            "The columns are split into strips. Now bring the strips' axis to the front.": (
                lambda b, width: b.reshape(len(b), -1, width)
            ),
            "The shape is right, but `reshape` alone moves no number. It takes a `transpose`.": (
                lambda b, width: b.reshape(-1, len(b), width)
            ),
            "These are strips of rows, and a tile reads a strip of columns.": (
                lambda b, width: b.reshape(-1, width, len(b)).transpose(0, 2, 1)
            ),
            "The strips are in front, but the other two axes are swapped.": (
                lambda b, width: b.T.reshape(-1, width, len(b))
            ),
            "Each strip has columns that lie far apart. It should have neighbouring ones.": (
                lambda b, width: b.reshape(len(b), width, -1).transpose(2, 0, 1)
            ),
        },
    )
    return "Each strip now lies in one piece."


def is_promising(answer: Function) -> str:
    for rows, columns in product(range(1, 17), range(1, 97)):
        vectors, left_over = divmod(columns, 8)
        is_kept, size = bool(answer(rows, columns)), f"a tile of {rows} by {columns}"
        if is_kept and left_over:
            raise MistakeError(f"It keeps {size}, which is not a whole number of vectors wide.")
        if is_kept and rows * vectors > 12:
            raise MistakeError(f"It keeps {size}, which has {rows * vectors} vectors in all.")
        if not is_kept and not left_over and rows * vectors <= 12:
            raise MistakeError(f"It drops {size}, whose {rows * vectors} vector(s) would fit.")
    return "It keeps just the tiles that fit."


def widest(result: Any, left: Any, right: Any) -> str:
    a, b = np.asarray(left)[:, :, None], np.asarray(right)
    if is_same(result, np.minimum(a, b).max(axis=1)):
        return "One trace now serves two kernels."
    mistakes = {
        "That is still the shortest path.": (np.add, np.min),
        "That adds the two roads. A path is only as wide as its narrower road.": (np.add, np.max),
        "That finds the narrowest path, and you want the widest.": (np.minimum, np.min),
        "That takes a path's wider road, but the narrower one limits it.": (np.maximum, np.max),
        "The `min` and the `max` are the wrong way round.": (np.maximum, np.min),
    }
    for message, (combine, reduce) in mistakes.items():
        if is_same(result, reduce(combine(a, b), axis=1)):
            raise MistakeError(message)
    raise MistakeError("Those are not the widest paths. The roads are `a[i, k]` and `b[k, j]`.")
