"""Computations keep their stored names, whatever their classes are called."""

import json
from dataclasses import dataclass

import pytest

import tunerlab as tl
from tunerlab.operators.base import KINDS, Computation
from tunerlab.operators.registry import from_description

RELEASED = {
    "Dense", "BatchMatmul", "Conv2d", "Function", "Recorded", "LayerNorm", "Softmax",
    "Pool", "Embedding", "Attention",
}  # fmt: skip
# The released "Mean" and "Pointwise" are only in saved models, which tests/tuning migrates.


def test_every_released_kind_is_known():
    assert KINDS.keys() >= RELEASED


@pytest.mark.parametrize(
    "operator", [*tl.catalogue.NAMED.values(), tl.ops.dense(range(1, 9), 8, 8, activation="gelu")]
)
def test_a_description_gives_the_operator_back(operator):
    assert from_description(json.loads(json.dumps(operator.describe()))) == operator


def test_an_unknown_kind_says_what_to_do():
    with pytest.raises(ValueError, match=r"'Unheard' is not known; define or import its class"):
        from_description({"kind": "Unheard"})


def test_a_users_class_cannot_take_a_built_in_name():
    with pytest.raises(TypeError, match="Dense is the name of one of TunerLab's operators"):

        @dataclass(frozen=True)
        class Dense(Computation):
            pass

    assert KINDS["Dense"] is type(tl.ops.dense(1, 1, 1))
