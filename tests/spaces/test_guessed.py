"""The spaces of attention and of depthwise convolution: sampled configs against PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tunerlab as tl
from tunerlab.core.dispatch import Choice
from tunerlab.deploy import building
from tunerlab.operators import cases
from tunerlab.operators.auxiliary import DotProductAttention
from tunerlab.operators.products import Conv2d, ExpandedDepthwise
from tunerlab.spaces.registry import space_for


def depthwise(kind, channels, size, kernel, stride, padding, dilation=(1, 1), **options):
    window = kernel, stride, padding, dilation
    return kind(2, channels, channels, *size, *window, channels, True, **options)


OPERATORS = [
    DotProductAttention(2, 4, 2, 37, 301, 20, 0.3, 2, 1),
    DotProductAttention(1, 2, 2, 150, 150, 32, 0.2, causal=True),
    DotProductAttention(1, 3, 3, 1, 75, 24, 0.2, 1, 3),
    DotProductAttention(1, 2, 2, range(1, 70), range(1, 140), 8, 0.2, causal=True),
    depthwise(Conv2d, 40, (13, 17), (3, 3), (2, 2), (0, 1, 0, 1), bias=True, activation="silu"),
    depthwise(Conv2d, 5, (9, 11), (5, 2), (3, 1), (4, 2, 1, 3), (2, 3), residual=True),
    depthwise(Conv2d, 24, (1, range(3, 50)), (1, 7), (1, 1), (0, 0, 3, 3)),
    depthwise(
        ExpandedDepthwise,
        72,
        (15, 13),
        (3, 3),
        (1, 1),
        (1, 1, 1, 1),
        source_channels=10,
        expansion_activation="gelu",
    ),
]


@pytest.mark.parametrize("count", [2, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda op: op.name)
def test_the_first_guess_and_sampled_configs_are_right(operator, count):
    space = space_for(operator, tl.CPU().hardware)
    choices = [np.arange(length) for length in space.lengths]
    rows, exists = space.resolve(space.draw(np.random.default_rng(count), 200, choices))
    weights = {name: torch.from_numpy(x) for name, x in cases.random_weights(operator).items()}
    for config in tl.Candidates(space, np.r_[space.guesses[:1], rows[exists][:count]]):
        kernels = building.build(space, Choice([config], [0] * len(space.parts)), weights)
        assert not building.mismatch(kernels, weights), config


@pytest.mark.parametrize("operator", [OPERATORS[0], OPERATORS[-1]], ids=lambda op: op.kind)
def test_a_search_starts_with_the_guesses(operator, start):
    session = start(replace(operator, chained=True), trials=6)
    session.wait()
    guesses = list(tl.Candidates(session.space, session.space.guesses))
    assert all(config in guesses for config in session.trials["config"][:2])
    assert set(session.trials["status"]) == {"ok"}
