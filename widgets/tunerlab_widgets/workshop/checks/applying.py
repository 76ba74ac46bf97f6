"""The checks of notebooks 8 to 10, which apply tuning to ranges, models and other hardware."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any

from tunerlab_widgets.workshop.checks.mistakes import Function, MistakeError, compare


def cover(answer: Function) -> str:
    for length, most in [(53, 8), *product(range(1, 129), (4, 6, 8))]:
        if (returned := answer(length, most)) is None:
            raise MistakeError("It returns None. Is a `return` missing?")
        tiles = [int(height) for height in returned]
        found = f"cover({length}, {most}) gives {tiles}"
        if sum(tiles) != length:
            raise MistakeError(f"{found}, which covers {sum(tiles)} rows.")
        if max(tiles) > most:
            raise MistakeError(f"{found}, which has a tile higher than {most}.")
        if len(tiles) > math.ceil(length / most):
            raise MistakeError(f"{found}, and fewer tiles would do.")
        if max(tiles) - min(tiles) > 1:
            raise MistakeError(f"{found}, whose heights differ by more than one.")
    return "It covers every length from 1 to 128, with nothing to spare."


def occupancy(answer: Function) -> str:
    compare(
        answer,
        lambda blocks, cores: blocks / (math.ceil(blocks / cores) * cores),
        [(3, 2), (8, 4), (9, 4), (1, 4)],
        {
            "It gives 1, even when cores are idle.": lambda b, c: 1,
            "That is the number of waves before rounding, and not a share.": lambda b, c: b / c,
            "That is right for one wave, but a later wave can be part empty too.": (
                lambda b, c: min(1, b / c)
            ),
            "That is the last wave alone. The full waves count too.": lambda b, c: (b % c or c) / c,
            "That adds an empty wave when the blocks fill the last one exactly.": (
                lambda b, c: b / ((b // c + 1) * c)
            ),
            "That is the share that is idle.": lambda b, c: 1 - b / (math.ceil(b / c) * c),
        },
    )
    return (
        f"On 108 cores, 108 blocks use {answer(108, 108):.0%}, and 109 use {answer(109, 108):.0%}."
    )


def fold(answer: Function) -> str:
    import torch

    def folded(*tensors: Any, axis: int = 0, root: float = 0.5, bias: Function) -> tuple[Any, Any]:
        weight, mean, var, gamma, beta, eps = tensors
        scale = gamma / (var + eps) ** root
        return weight * scale.reshape(-1, *[1] * (3 - axis)), bias(mean, beta, scale)

    right = partial(folded, bias=lambda mean, beta, scale: beta - mean * scale)
    generator = torch.Generator().manual_seed(0)
    # Every axis has the same length, so that scaling the wrong one can be recognised.
    weight = torch.randn(3, 3, 3, 3, generator=generator)
    compare(
        answer,
        right,
        [(weight, *torch.rand(4, 3, generator=generator), 0.1)],
        {
            "The weight comes back as it was.": lambda w, mean, var, gamma, beta, eps: (w, beta),
            "The weight is right, but the bias leaves out the mean.": (
                partial(folded, bias=lambda mean, beta, scale: beta)
            ),
            "The weight is right, but the mean in the bias must be scaled too.": (
                partial(folded, bias=lambda mean, beta, scale: beta - mean)
            ),
            "The weight is right, but `beta` is added after the scaling, so it is not scaled.": (
                partial(folded, bias=lambda mean, beta, scale: (beta - mean) * scale)
            ),
            "That scales the weight's last axis. The output channel is its first.": (
                partial(right, axis=3)
            ),
            "That scales the input channels, on the weight's second axis.": partial(right, axis=1),
            "The square root is missing.": partial(right, root=1),
            "`eps` is missing.": lambda *tensors: right(*tensors[:-1], 0),
        },
    )
    return "The batch norm now costs nothing."


def overall(answer: Function) -> str:
    compare(
        answer,
        lambda share, gain: 1 / (1 - share + share / gain),
        [(0.5, 2), (0.1, 10)],
        {
            "That is the task's own gain, and the other tasks gain nothing.": lambda s, g: g,
            "That is the new time. Turn it into a gain.": lambda s, g: 1 - s + s / g,
            "That averages the gains, but it is times that add up.": lambda s, g: 1 - s + s * g,
            "That speeds up the other tasks, and not this one.": lambda s, g: 1 / (s + (1 - s) / g),
            "That is the gain if the task took no time at all.": lambda s, g: 1 / (1 - s),
        },
    )
    return "Here is what each task would give, if it ran twice as fast."


def choose(answer: Function) -> str:
    import pandas as pd

    # Each likely mistake picks a row of its own.
    rows = {
        "p": ([1.0, 40.0], "That is the best for one device alone."),
        "q": ([1.05, 16.0], "That has the smallest mean slowdown, and not the smallest worst one."),
        "r": ([1.4, 14.0], ""),
        "s": ([3.0, 10.0], "That is the best for the slower device. Is each column scaled?"),
        "t": ([5.0, 60.0], "That has the largest worst slowdown, and you want the smallest."),
    }
    latency = pd.DataFrame({label: row for label, (row, _) in rows.items()}, ["fast", "slow"]).T
    choice = answer(latency)
    if not (isinstance(choice, str) and choice in rows):
        raise MistakeError(f"It should return the label of a row, and it returns {choice!r}.")
    if mistake := rows[choice][1]:
        raise MistakeError(f"It was tried on a small table of two devices. {mistake}")
    return "Here is its choice for the real devices."


def shared_bytes(answer: Function) -> str:
    def rows(c: Mapping[str, int], axis: str) -> int:
        return c[f"threads_{axis}"] * c[f"tile_{axis}"]

    def right(c: Mapping[str, int]) -> int:
        return 4 * (rows(c, "m") + rows(c, "n")) * c["tile_k"] * c["buffers"]

    knobs = ("threads_m", "threads_n", "tile_m", "tile_n", "tile_k", "buffers")
    large, small = (16, 16, 8, 4, 64, 2), (8, 32, 2, 3, 16, 3)
    compare(
        answer,
        right,
        [(dict(zip(knobs, values, strict=True)),) for values in (large, small)],
        {
            "That is a single row. How many does a block copy?": lambda c: 4 * c["tile_k"],
            "That counts numbers, and each takes 4 bytes.": lambda c: right(c) / 4,
            "That is one slice, and a block holds `buffers` of them.": (
                lambda c: right(c) / c["buffers"]
            ),
            "That multiplies the two operands' rows. They lie side by side, so they add.": (
                lambda c: 4 * rows(c, "m") * rows(c, "n") * c["tile_k"] * c["buffers"]
            ),
            "That is one thread's rows, and the whole block shares the slice.": (
                lambda c: right({**c, "threads_m": 1, "threads_n": 1})
            ),
            "That is in KiB. Give bytes.": lambda c: right(c) / 1024,
        },
    )
    return "A search can now leave out a config that is too large, without compiling it."
