"""Every config of every template gives PyTorch's answer, and stays inside its buffers."""

import numpy as np
import pytest
import torch
from conftest import new_search
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import tunerlab as tl
from tunerlab.compiler import programs
from tunerlab.core.sizes import evaluate
from tunerlab.measure.evaluator import Evaluator
from tunerlab.operators import cases
from tunerlab.operators.activations import ACTIVATIONS
from tunerlab.plans import plan as p
from tunerlab.spaces import toom_cook
from tunerlab.spaces.registry import space_for
from tunerlab.targets.cpus import CpuTarget, supported_isas

quick = settings(deadline=None, derandomize=True, database=None)
sizes = st.integers(1, 40)
fused = {"bias": st.booleans(), "activation": st.sampled_from([None, None, *ACTIVATIONS])}
products = st.builds(tl.ops.dense, sizes, sizes, st.integers(1, 300), **fused) | st.builds(
    tl.ops.batch_matmul, st.integers(1, 3), sizes, sizes, st.integers(1, 300),
    transpose_b=st.booleans(), **fused,
)  # fmt: skip


@st.composite
def convolutions(draw):
    def some(values, count):
        return tuple(draw(st.sampled_from(values)) for _ in range(count))

    groups = draw(st.sampled_from([1, 1, 1, 2, 5]))
    channels, filters = (groups * n for n in some([1, 3, 8, 17, 24], 2))
    try:
        return tl.ops.conv2d(
            (*some([1, 2], 1), channels, *some([1, 5, 7, 12, 19], 2)),
            filters,
            some([1, 2, 3, 3, 5], 2),
            stride=some([1, 1, 2, 3], 2),
            padding=some([0, 0, 1, 3], 4),
            dilation=some([1, 1, 1, 2], 2),
            groups=groups,
            **{name: draw(values) for name, values in fused.items()},
        )
    except ValueError:
        return assume(False)


def each_form(space, seed=0):
    """A random config of each structure that the space has."""
    search = new_search(space, seed=seed)
    sample = search.sample(400)
    by_form = {tuple(config[name] for name in space.forms[0]): config for config in sample}
    return list(by_form.values())


def check(operator, device=None, seed=0):
    space = (device or tl.CPU()).space(operator)
    evaluator = Evaluator(space, cases.for_each_sample(operator))
    for config in each_form(space, seed):
        evaluator.build("it", config, ())
        assert evaluator.measure("it", 0)[1] is None, config


@settings(quick, max_examples=16)
@given(products, st.integers(0, 99))
def test_products_match_pytorch(operator, seed):
    check(operator, seed=seed)


@settings(quick, max_examples=16)
@given(convolutions(), st.integers(0, 99))
def test_convolutions_match_pytorch(operator, seed):
    check(operator, seed=seed)


@pytest.mark.parametrize(
    "operator",
    [
        tl.ops.dense(53, 1009, 521),
        tl.ops.dense(1, 1000, 512, bias=True),
        tl.ops.dense(9, 21, 300, bias=True, activation="gelu", dtype=torch.float64),
        tl.ops.conv2d((1, 3, 229, 229), 17, 7, stride=2, padding=3),
        tl.ops.conv2d((1, 512, 7, 7), 1024, 3, padding=1),
        tl.ops.conv2d((2, 16, 15, 15), 16, 3, padding=1, groups=16, bias=True, activation="relu6"),
        tl.ops.conv2d((1, 9, 13, 11), 10, 4, padding="same", activation="tanh", dtype="float64"),
        tl.ops.conv2d((2, 130, 9, 9), 20, 1),
    ],
    ids=lambda operator: operator.name,
)
def test_awkward_shapes_match_pytorch(operator):
    check(operator)


@pytest.mark.parametrize("isa", supported_isas()[1:])
def test_narrower_instruction_sets_match_pytorch(isa):
    check(tl.ops.conv2d((1, 9, 12, 12), 20, 3, padding=1), tl.CPU(1, isa))


def test_sixteen_lanes_match_pytorch_on_any_cpu():
    """AVX-512's plans, with LLVM splitting their vectors into the ones that this CPU has."""
    operator = tl.ops.conv2d((1, 19, 18, 18), 35, 3, padding=1, bias=True)
    wide = space_for(operator, CpuTarget("wide", "avx512", 2))
    evaluator = Evaluator(tl.CPU().space(operator), cases.for_each_sample(operator))
    search = new_search(wide)
    search.choices[list(wide.knobs).index("lanes")] = np.array([wide.index("lanes", 16)])
    for config in search.sample(8):
        evaluator.build("it", config, ())
        assert evaluator.measure("it", 0)[1] is None, config


@pytest.mark.skipif("sse" not in supported_isas(), reason="builds for x86")
@pytest.mark.parametrize(("isa", "register"), [("avx512", "zmm"), ("avx2", "ymm"), ("sse", "xmm")])
def test_the_best_predicted_config_follows_the_hardware(isa, register):
    hardware = CpuTarget("described", isa, 8)
    space = space_for(tl.ops.dense(256, 1024, 512), hardware)
    config = new_search(space).ask(1)[0]
    assert (config["lanes"], config["threads"]) == (hardware.lanes("float32"), 8)
    assert 8 <= config["tile_m"] * config["tile_n"] // config["lanes"] < hardware.registers
    assert register in programs.build(space, config)[0].inspect_source("asm")


def assert_in_bounds(node, values, alive):
    """Evaluate every index of `node` at every iteration that runs."""
    loops = node.loops if isinstance(node, p.Nest) else ()
    if isinstance(node, p.Combine):
        loops = (node.row, node.column)
    for loop in loops:
        values = {outer: np.expand_dims(value, -1) for outer, value in values.items()}
        extent = evaluate(loop.extent, values)
        values[loop], alive = np.arange(np.max(extent, initial=0)), np.expand_dims(alive, -1)
        limit = extent if loop.limit is None else evaluate(loop.limit, values)
        alive = alive & (values[loop] < np.minimum(limit, extent))
    if isinstance(node, p.Nest):
        for child in node.body:
            assert_in_bounds(child, values, alive)
        return
    for access in p.accesses(node):
        shape = [evaluate(extent, values) for extent in access.buffer.shape]
        for index, extent in zip(access.index, shape, strict=True):
            at = evaluate(index, values)
            assert not np.any(alive & ((at < 0) | (at >= extent))), access.buffer.name


@settings(quick, max_examples=80)
@given(products | convolutions(), st.sampled_from(["avx512", "avx2", "neon"]), st.integers(0, 99))
def test_no_plan_leaves_its_buffers(operator, isa, seed):
    assume(operator.flops < 1e6)
    space = space_for(operator, CpuTarget("described", isa, 3))
    for config in each_form(space, seed):
        for stage in space.plan(config).stages:
            assert_in_bounds(stage, {}, np.array(True))


@settings(quick, max_examples=25)
@given(products | convolutions())
def test_resolving_twice_changes_nothing(operator):
    space = space_for(operator, CpuTarget("described", "avx2", 6))
    rows = new_search(space).sample(200).rows
    again, exists = space.resolve(rows)
    assert exists.all()
    np.testing.assert_array_equal(again, rows)


@pytest.mark.parametrize(
    ("outputs", "taps", "stride"),
    [(2, 3, 1), (6, 3, 1), (4, 5, 1), (4, 3, 2), (3, 7, 2), (2, 2, 3)],
)
def test_minimal_filters_are_exact(outputs, taps, stride):
    rng = np.random.default_rng(0)
    window, kernel = rng.random(toom_cook.window(outputs, taps, stride)), rng.random(taps)
    m = toom_cook.matrices(outputs, taps, stride)
    assert len(m.input) == toom_cook.points(outputs, taps, stride)
    result = m.output @ ((m.kernel @ kernel) * (m.input @ window))
    np.testing.assert_allclose(result, np.correlate(window, kernel)[::stride])
