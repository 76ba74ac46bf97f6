"""Small TVM functions and templates, for the tests of several packages."""

import tvm
from tvm import te, topi

import tunerlab as tl


def matmul(m=24, n=32, k=40):
    a, b, r = te.placeholder((m, k)), te.placeholder((k, n)), te.reduce_axis((0, k), "k")
    c = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), name="C")
    return te.create_prim_func([a, b, c])


def softmax(rows=16, columns=96):
    x = te.placeholder((rows, columns))
    return te.create_prim_func([x, topi.nn.softmax(x)])


def tiled(m=24, n=32, k=40):
    function = matmul(m, n, k)

    def tiles(cfg):
        sch = tvm.s_tir.Schedule(function)
        i, j, r = sch.get_loops(sch.get_sblock("C"))
        rows, columns = cfg.knob("rows", [1, 2, 4, 8]), cfg.split("columns", n)
        cfg.require(rows * columns[1] <= 256)
        (i0, i1), (j0, j1) = sch.split(i, [None, rows]), sch.split(j, columns)
        sch.reorder(*cfg.order("order", [i0, j0]), r, i1, j1)
        if cfg.knob("vectorize", [False, True]):
            lanes = cfg.knob("lanes", [x for x in (1, 2, 4, 8, 16) if columns[1] % x == 0])
            sch.vectorize(sch.split(j1, [None, lanes])[1])
        return sch

    return tl.template(tiles, reference=lambda a, b: a @ b)


def blocked_for_gpus(m=32, n=64, k=40, reference=None):
    function = matmul(m, n, k)

    def blocks(cfg):
        sch = tvm.s_tir.Schedule(function)
        block = sch.get_sblock("C")
        i, j, r = sch.get_loops(block)
        threads = cfg.knob("threads_y", [2, 4, 8]), cfg.knob("threads_x", [8, 16])
        i0, i1, i2 = sch.split(i, [None, threads[0], cfg.knob("rows", [1, 2, 4])])
        j0, j1, j2 = sch.split(j, [None, threads[1], cfg.knob("columns", [1, 2, 4])])
        r0, r1 = sch.split(r, [None, 8])
        sch.reorder(i0, j0, i1, j1, r0, r1, i2, j2)
        sch.reverse_compute_at(sch.cache_write(block, 0, "local"), j1)
        axes = ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x")
        for loop, axis in zip((i0, j0, i1, j1), axes, strict=True):
            sch.bind(loop, axis)
        for operand in (0, 1) if cfg.knob("shared", [False, True]) else ():
            copy = sch.cache_read(block, operand, "shared")
            sch.compute_at(copy, r0, preserve_unit_loops=True)
            _, y, x = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, *threads])
            sch.bind(y, "threadIdx.y")
            sch.bind(x, "threadIdx.x")
        sch.decompose_reduction(block, r0)
        return sch

    return tl.template(blocks, reference or function)
