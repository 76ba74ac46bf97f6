"""The TVM functions and the templates that are benchmarked."""

import torch
import tvm
from tvm import te, topi

import tunerlab as tl


def _function(inputs, output):
    return te.create_prim_func([*inputs, output])


def stencil(size=1024):
    x = te.placeholder((size + 2, size + 2), name="x")

    def mean(i, j):
        around = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]
        return (around + x[i + 1, j + 1]) * 0.2

    return _function([x], te.compute((size, size), mean, name="y"))


def softmax(rows=1536, columns=128):
    x = te.placeholder((rows, columns), name="x")
    return _function([x], topi.nn.softmax(x))


def layer_norm(rows=512, width=768):
    x = te.placeholder((rows, width), name="x")
    scale, shift = (te.placeholder((width,), name=name) for name in ("scale", "shift"))
    return _function([x, scale, shift], topi.nn.layer_norm(x, scale, shift, axis=[1]))


def transposed_convolution(channels=128, filters=64, size=16):
    x = te.placeholder((1, channels, size, size), name="x")
    weight = te.placeholder((channels, filters, 4, 4), name="weight")
    y = topi.nn.conv2d_transpose_nchw(x, weight, (2, 2), (1, 1), "float32", (0, 0))
    return _function([x, weight], y)


def convolution_3d(channels=16, filters=32, size=28):
    x = te.placeholder((1, channels, 8, size, size), name="x")
    weight = te.placeholder((filters, channels, 3, 3, 3), name="weight")
    return _function([x, weight], topi.nn.conv3d_ncdhw(x, weight, 1, 1, 1, 1))


def attention_scores(heads=12, tokens=128, width=64):
    queries, keys = (te.placeholder((heads, tokens, width), name=name) for name in "qk")
    products = topi.nn.batch_matmul(queries, keys, transpose_b=True)
    y = te.compute(products.shape, lambda *at: products[at] * width**-0.5, name="scores")
    return _function([queries, keys], y)


def group_norm(channels=128, size=32, groups=32):
    x = te.placeholder((2, channels, size, size), name="x")
    scale, shift = (te.placeholder((channels,), name=name) for name in ("scale", "shift"))
    return _function([x, scale, shift], topi.nn.group_norm(x, scale, shift, groups, 1, [2, 3]))


def matrix_vector(rows=1000, columns=1280):
    matrix, x = te.placeholder((rows, columns), name="A"), te.placeholder((columns,), name="x")
    k = te.reduce_axis((0, columns), "k")
    y = te.compute((rows,), lambda i: te.sum(matrix[i, k] * x[k], k), name="y")
    return _function([matrix, x], y)


def pairwise_distances(points=384, others=256, width=96):
    a, b = te.placeholder((points, width), name="a"), te.placeholder((others, width), name="b")
    k = te.reduce_axis((0, width), "k")

    def square(i, j):
        return te.sum((a[i, k] - b[j, k]) * (a[i, k] - b[j, k]), k)

    squares = te.compute((points, others), square, name="squares")
    return _function([a, b], te.compute(squares.shape, lambda *at: te.sqrt(squares[at]), name="y"))


FUNCTIONS = {
    function.__name__.replace("_", "-"): function
    for function in (
        stencil,
        softmax,
        layer_norm,
        transposed_convolution,
        convolution_3d,
        attention_scores,
        group_norm,
        matrix_vector,
        pairwise_distances,
    )
}


def matmul(m=256, n=256, k=256):
    a, b = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), "k")
    return _function(
        [a, b], te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], r), name="C")
    )


def matmul_template(m=256, n=256, k=256):
    function = matmul(m, n, k)

    def matmul_schedule(cfg):
        sch = tvm.s_tir.Schedule(function)
        block = sch.get_sblock("C")
        i, j, r = sch.get_loops(block)
        rows, columns = cfg.split("rows", m, parts=3), cfg.split("columns", n, parts=3)
        cfg.require(rows[2] <= 16 and columns[2] <= 128)
        (i0, i1, i2), (j0, j1, j2) = sch.split(i, rows), sch.split(j, columns)
        r0, r1 = sch.split(r, cfg.split("depth", k))
        sch.reorder(i0, j0, *cfg.order("order", [r0, i1, j1]), r1, i2, j2)
        tasks = sch.fuse(i0, j0)
        if cfg.knob("cache", [False, True]):
            sch.reverse_compute_at(sch.cache_write(block, 0, "local"), tasks)
        sch.parallel(tasks)
        if cfg.knob("unroll", [False, True]):
            sch.unroll(i2)
        if cfg.knob("vectorize", [False, True]):
            sch.vectorize(j2)
        sch.decompose_reduction(block, sch.get_loops(block)[1])
        return sch

    return tl.template(matmul_schedule, reference=lambda a, b: a @ b)


def convolution_template(size=28, channels=32, filters=64):
    """A 3 by 3 convolution with the channels last."""
    x = te.placeholder((1, size + 2, size + 2, channels), name="x")
    weight = te.placeholder((3, 3, channels, filters), name="weight")
    h, w, c = (te.reduce_axis((0, n), name) for n, name in ((3, "h"), (3, "w"), (channels, "c")))

    def pixel(n, i, j, f):
        return te.sum(x[n, i + h, j + w, c] * weight[h, w, c, f], [h, w, c])

    function = _function([x, weight], te.compute((1, size, size, filters), pixel, name="y"))

    def convolution_schedule(cfg):
        sch = tvm.s_tir.Schedule(function)
        block = sch.get_sblock("y")
        n, i, j, f, h, w, c = sch.get_loops(block)
        rows, columns = cfg.split("rows", size), cfg.split("columns", size)
        cfg.require(rows[1] * columns[1] <= 32)
        (i0, i1), (j0, j1) = sch.split(i, rows), sch.split(j, columns)
        f0, f1 = sch.split(f, cfg.split("filters", filters))
        c0, c1 = sch.split(c, [None, cfg.knob("channels", [1, 2, 4, 8])])
        summing = cfg.order("summing", [h, w, c0])
        outer = cfg.order("order", [i0, j0, f0])
        sch.reorder(n, *outer, *summing, c1, i1, j1, f1)
        if cfg.knob("cache", [False, True]):
            sch.reverse_compute_at(sch.cache_write(block, 0, "local"), outer[-1])
        sch.parallel(sch.fuse(n, *outer[: cfg.knob("parallel", [1, 2, 3])]))
        if cfg.knob("unroll", [False, True]):
            sch.unroll(i1)
            sch.unroll(j1)
        if cfg.knob("vectorize", [False, True]):
            sch.vectorize(f1)
        sch.decompose_reduction(block, summing[0])
        return sch

    def reference(x, weight):
        y = torch.nn.functional.conv2d(x.permute(0, 3, 1, 2), weight.permute(3, 2, 0, 1))
        return y.permute(0, 2, 3, 1)

    return tl.template(convolution_schedule, reference)
