"""The rules that schedule any PrimFunc: each config is right, on functions of many kinds."""

import pytest
import torch
from conftest import new_search
from tvm import te, topi
from tvm.script import tirx as T  # noqa: N812
from tvm_functions import matmul, softmax

import tunerlab as tl
from tunerlab.inspection import kernels as listings
from tunerlab.measure.evaluator import Evaluator
from tunerlab.operators import cases
from tunerlab.spaces.functions.describing import as_module, describe
from tunerlab.spaces.functions.stages import fills_outputs


def of(compute, *shapes, dtype="float32"):
    inputs = [te.placeholder(shape, dtype, f"x{i}") for i, shape in enumerate(shapes)]
    outputs = compute(*inputs)
    return te.create_prim_func([*inputs, *(outputs if isinstance(outputs, list) else [outputs])])


def stencil(x):
    padded = topi.nn.pad(x, (1, 1))

    def point(i, j):
        return padded[i, j + 1] + padded[i + 2, j + 1] + padded[i + 1, j] + padded[i + 1, j + 2]

    return te.compute(x.shape, point, name="y")


def attention(q, k, v):
    weights = topi.nn.softmax(topi.nn.batch_matmul(q, k))
    return topi.nn.batch_matmul(weights, v, transpose_b=False)


@T.prim_func(s_tir=True)
def accumulate(x: T.Buffer((8, 64), "float32"), total: T.Buffer((8, 64), "float32")):
    for i, j in T.grid(8, 64):
        with T.sblock("add"):
            vi, vj = T.axis.remap("SS", [i, j])
            total[vi, vj] = total[vi, vj] + x[vi, vj]


FUNCTIONS = {
    "stencil": lambda: of(stencil, (36, 64)),
    "softmax": softmax,
    "softmax of one row": lambda: softmax(1, 960),
    "softmax down the columns": lambda: of(lambda x: topi.nn.softmax(x, 0), (20, 48)),
    "layer norm": lambda: of(lambda *x: topi.nn.layer_norm(*x, axis=[1]), (6, 80), (80,), (80,)),
    "group norm": lambda: of(lambda *x: topi.nn.group_norm(*x, 2, 1, [2]), (2, 8, 32), (8,), (8,)),
    "transpose": lambda: of(lambda x, y: topi.transpose(x) + y, (32, 48), (48, 32)),
    "one long axis": lambda: of(topi.sigmoid, (4099,)),
    "sum of all": lambda: of(topi.sum, (12, 64)),
    "argmax": lambda: of(lambda x: topi.argmax(x, 1), (12, 64)),
    "two outputs": lambda: of(lambda x: [topi.max(x, 1), topi.exp(x)], (12, 64)),
    "pooling": lambda: of(
        lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1,) * 4, "max"), (1, 4, 32, 32)
    ),
    "matmul of primes": lambda: matmul(13, 31, 17),
    "dense, bias and relu": lambda: of(
        lambda *x: topi.nn.relu(topi.nn.dense(*x)), (12, 24), (32, 24), (32,)
    ),
    "integers": lambda: of(topi.matmul, (8, 16), (16, 32), dtype="int32"),
    "attention": lambda: of(attention, (2, 16, 8), (2, 16, 8), (2, 16, 8)),
    "convolution": lambda: of(
        lambda x, w: topi.nn.conv2d_nchw(x, w, 2, 1, 1), (2, 4, 12, 12), (16, 4, 3, 3)
    ),
    "depthwise": lambda: of(
        lambda x, w: topi.nn.depthwise_conv2d_nchw(x, w, 1, 1, 1), (1, 8, 16, 16), (8, 1, 3, 3)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_first_guess_and_random_configs_of_the_rules_are_right(name):
    space = tl.CPU().space(describe(FUNCTIONS[name]()))
    search = new_search(space)
    search.choices[0] = search.choices[0][-1:]
    configs = [space.config(space.guesses[0]), *search.sample(2)]
    evaluator = Evaluator(space, cases.for_each_sample(space.operator))
    for config in configs:
        assert config["sketch"] == "rules"
        evaluator.build("it", config, ())
        assert evaluator.measure("it", 0)[1] is None, config


def test_a_function_that_tvm_cannot_schedule_runs_as_it_is(start):
    session = start(accumulate, trials=2)
    session.wait()
    x, total = torch.randn(8, 64), torch.randn(8, 64)
    assert torch.equal(session.compile()(x, total), total + x)


@T.prim_func(s_tir=True)
def interior(x: T.Buffer((8, 64), "float32"), y: T.Buffer((8, 64), "float32")):
    for i, j in T.grid(6, 64):
        with T.sblock("copy"):
            vi, vj = T.axis.remap("SS", [i, j])
            y[vi + 1, vj] = x[vi + 1, vj]


@T.prim_func(s_tir=True)
def positive(x: T.Buffer((8, 64), "float32"), y: T.Buffer((8, 64), "float32")):
    for i, j in T.grid(8, 64):
        with T.sblock("copy"):
            vi, vj = T.axis.remap("SS", [i, j])
            if x[vi, vj] > T.float32(0):
                y[vi, vj] = x[vi, vj]


def test_only_an_output_that_is_sure_to_be_filled_is_not_cleared_first(start):
    filled = [fills_outputs(as_module(f)) for f in (softmax(), matmul(), interior, positive)]
    assert filled == [True, True, False, False]
    session, x = start(positive, trials=1), torch.randn(8, 64)
    session.wait()
    assert torch.equal(session.compile()(x), x.relu())


def test_a_function_with_no_reduction_gets_tiles_vectors_threads_and_fusion():
    space = tl.CPU().space(describe(of(stencil, (512, 512))))
    assert {"lanes", "tile_rows", "tile_columns", "fuse", "inline_padding"} <= set(space.knobs)
    assert space.size > 200
    nest = listings.loop_nest(space, space.config(space.guesses[0]))
    assert nest.count("# ") == 1, nest  # the padding is made within the tiles
    assert "vector " in nest
    assert ("parallel " in nest) == (space.cpu.threads > 1)
