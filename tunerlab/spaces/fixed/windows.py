"""Fixed plans that reduce a window of each channel of an NHWC image, with vectors of channels."""

from functools import reduce
from math import prod
from operator import add

import numpy as np

from tunerlab.core.sizes import Index, Op, bounds, ceil_div
from tunerlab.operators.auxiliary import Pool, Resize
from tunerlab.plans.plan import Buffer, Loop, Plan, Store, at_most, nest, unpacked
from tunerlab.spaces.fixed.rows import input_and_output, lanes_within, parallel
from tunerlab.spaces.tiling import finish, vector_start
from tunerlab.targets.cpus import CpuTarget


def pool(op: Pool, cpu: CpuTarget) -> Plan:
    """Return the plan of a pool. No window may be all padding.

    Neighbouring outputs of a row are computed together, and share what they read:

        parallel batch, h:
          for tile of outputs, vector of channels:
            for kh:                     # the window's rows that are inside the image
              unrolled i:               # the tile's outputs
                sums[i] += tap(kh, 0) + tap(kh, 1) + ...
    """
    x, y = input_and_output(op)
    height, width = op.output_size
    top, _, left, right = op.padding
    lanes = lanes_within(op.in_channels, cpu, op.dtype)
    tile = min(7 if width in (7, 14, 28, 56, 112) and cpu.registers > 16 else 4, bounds(width)[0])
    n, h = parallel(op, cpu, batch=op.batch, h=height)
    step, v = Loop("step", ceil_div(width, tile)), Loop("vector", ceil_div(op.in_channels, lanes))
    i, lane = Loop("w", tile, "unroll"), Loop("lane", lanes, "vector")
    w, c = vector_start(step, tile, width) + i, vector_start(v, lanes, op.in_channels) + lane

    window_top, dilation = h * op.stride[0] - top, op.dilation[0]
    first_kh = ceil_div(np.maximum(0 - window_top, 0), dilation)
    end_kh = at_most((op.height - 1 - window_top) // dilation + 1, op.kernel[0])
    kh_loop = Loop("kh", op.kernel[0], limit=end_kh - first_kh)
    kh = first_kh + kh_loop
    identity = -np.inf if op.is_max else 0.0

    def pixel(kw: int) -> Index:
        row = window_top + kh * dilation
        column = w * op.stride[1] + (kw * op.dilation[1] - left)
        if not (left or right):
            return x[n, row, column, c]
        clamped = x[n, row, np.maximum(at_most(column, op.width - 1), 0), c]
        return Op("if", (at_most(column + 1, op.width - column), clamped, identity))

    sums = Buffer("sums", (tile, lanes), "register")
    taps = [pixel(kw) for kw in range(op.kernel[1])]
    result: Index = sums[i, lane] if op.is_max else sums[i, lane] * (1 / prod(op.kernel))
    updated: Index = sums[i, lane]
    for tap in taps:
        updated = Op("larger" if op.is_max else "+", (updated, tap))
    body = (
        nest("start", (i, lane), Store(sums[i, lane], identity)),
        nest("window", (kh_loop, i, lane), Store(sums[i, lane], updated)),
        nest("store", (i, lane), Store(y[n, h, w, c], result)),
    )
    return Plan((x,), y, (nest("slide", (n, h, step, v), *body),), op.ranges)


def resize(op: Resize, cpu: CpuTarget) -> Plan:
    """Return the plan of an interpolation, with a row of the output for each task."""
    x, y = input_and_output(op)
    n, h = parallel(op, cpu, batch=op.batch, h=op.rows[0])
    lanes = lanes_within(op.channels, cpu, op.dtype)
    w, v = Loop("w", op.columns[0]), Loop("vector", ceil_div(op.channels, lanes))
    lane = Loop("lane", lanes, "vector")
    c = vector_start(v, lanes, op.channels) + lane
    rows, row_weights, columns, column_weights = (
        unpacked(Buffer(name, shape, "weight")) for name, shape in op.weight_shapes.items()
    )
    rows.dtype = columns.dtype = "int64"

    def along_row(i: int) -> Index:
        taps = range(op.columns[1])
        return reduce(
            add, (x[n, rows[h, i], columns[w, j], c] * column_weights[w, j] for j in taps)
        )

    total = reduce(add, (along_row(i) * row_weights[h, i] for i in range(op.rows[1])))
    residual = Buffer("residual", y.shape, "input")
    store = Store(y[n, h, w, c], finish(op, total, residual[n, h, w, c]))
    stage = nest("resize", (n, h), nest("row", (w, v, lane), store))
    return Plan((x, residual) if op.residual else (x,), y, (stage,), op.ranges)
