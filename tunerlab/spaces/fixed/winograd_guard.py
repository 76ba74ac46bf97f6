"""The plan that decides, after a Winograd kernel has run, whether its result can be trusted.

Winograd's rounding follows the largest values in a tile, and reaches outputs whose windows do not
hold them. So one outlier, a large offset or a NaN can corrupt its neighbours. The guard bounds that
error from the input, and compares it with a sample of the outputs:

    parallel part:                      # of the input, one for each thread
      for run of 8 neighbouring pixels:
        worst[part] = max(worst[part], sum(x[pixel, c] ** 2 * gain[c] for pixel, c))
    ok = nearly all of 32 sampled outputs, or else most of 256, have y ** 2 > max(worst)
"""

from math import prod

import numpy as np

from tunerlab.core.sizes import Index, Op, bounds, ceil_div
from tunerlab.operators.activations import ACTIVATIONS
from tunerlab.operators.products import Conv2d
from tunerlab.plans.dtypes import Dtypes
from tunerlab.plans.plan import Access, Buffer, Loop, Nest, Plan, Store, at_most, even_share, nest
from tunerlab.spaces import toom_cook
from tunerlab.spaces.fixed.rows import lanes_within, parallel
from tunerlab.spaces.tiling import vector_start
from tunerlab.targets.cpus import CpuTarget

_TOLERANCE = 1e-3  # the error allowed, as a fraction of the outputs' median size
_RUN = 8  # neighbouring pixels, whose energy stands for a tile's
_SAMPLES, _FIRST_SAMPLES = 256, 32  # of the outputs
_CLEAR_SHARE, _MIN_CLEAR_SAMPLES = 0.85, 11.0  # of the first samples, to do without the others
_SAMPLE_STRIDE = 2654435761  # a prime that scatters them
_MIN_LARGE_SAMPLES = 4.0  # so few may all come from one outlier


def gains(op: Conv2d, tile: int, weight: np.ndarray) -> np.ndarray:
    """Return a gain for each input channel.

    An input's square times its gain is the square of the smallest output for which the rounding
    error from that input is within the tolerance.
    """
    growth = 1.0
    for taps, stride in zip(op.kernel, op.stride, strict=True):
        matrices = toom_cook.matrices(tile, taps, stride)
        # The variance that one input adds to one output of the tile, over a direct sum's.
        kernel_norms = (matrices.kernel**2).sum(axis=1)
        variance = (matrices.output**2 * kernel_norms) @ matrices.input**2 / taps
        growth *= max(variance.max(), variance.sum(axis=1).max() / 2.2, 2)
    # Fitted to the worst errors on noise, offsets and outliers, with 8 to 512 channels.
    accumulation = 3.5 * op.in_channels**0.3
    factor = (accumulation * np.finfo(op.dtype).eps / 2 / _TOLERANCE) ** 2 * growth
    with np.errstate(all="ignore"):
        strongest = np.square(weight, dtype=np.float64).sum(axis=(2, 3)).max(axis=0)
        # Never zero: a transform can overflow on a channel that has no weight.
        return np.maximum(factor * strongest, np.finfo(op.dtype).tiny).astype(op.dtype)


def plan(op: Conv2d, cpu: CpuTarget) -> Plan:
    """Return the guard's plan. Its inputs are the convolution's input and output, and the `gains`.

    The first number that it writes is 1 if the result can be trusted, and 0 if not. The other
    `cpu.threads` are scratch.
    """
    batch, pixels, channels = op.batch, op.height * op.width, op.in_channels
    shape = (batch * pixels, channels) if op.channels_last else (batch, channels, pixels)
    x, y = Buffer("x", shape, "input"), Buffer("y", (prod(op.output_shape),), "input")
    y.window = op.windows[-1] if op.windows else None
    gain, verdict = Buffer("gain", (channels,), "input"), Buffer("ok", (1 + cpu.threads,), "output")
    (part,) = parallel(op, cpu, part=cpu.threads)
    worst = _scalar("worst")
    scan = _scan_nhwc if op.channels_last else _scan_nchw
    energy = nest(
        "energy",
        (part,),
        _assign(worst, 0.0),
        *scan(op, cpu, x, gain, part, worst),
        _assign(verdict[1 + part], worst),
    )
    stages = (energy, _judge(op, cpu, y, verdict))
    return Plan((x, y, gain), verdict, stages, op.ranges, dtypes=Dtypes.of(op.dtype))


def _scalar(name: str) -> Access:
    return Buffer(name, (1,), "register")[0]


def _assign(target: Access, value: Index, *loops: Loop) -> Nest:
    return nest(target.buffer.name, loops, Store(target, value))


def _raise_to_sum(worst: Access, term: Index, loop: Loop) -> Nest:
    """Raise `worst` to the sum of `term` over `loop`. Unlike `max`, `larger` keeps a NaN."""
    total = _scalar("total")
    return nest(
        "run",
        (),
        _assign(total, 0.0),
        _assign(total, total + term, loop),
        _assign(worst, Op("larger", (worst, total))),
    )


def _scan_nhwc(
    op: Conv2d, cpu: CpuTarget, x: Buffer, gain: Buffer, part: Loop, worst: Access
) -> list[Nest]:
    """Raise `worst` to the energy of each run in a thread's part, with vectors of channels."""
    pixels, channels = x.shape
    lanes = lanes_within(channels, cpu, op.dtype)
    lane, element = Loop("lane", lanes, "vector"), Loop("lane", lanes, "unroll")
    first_run, run = even_share("run", part, ceil_div(pixels, _RUN))
    v, pixel = Loop("vector", ceil_div(channels, lanes)), Loop("pixel", _RUN, "unroll")
    c = vector_start(v, lanes, channels) + lane
    squares, sums = Buffer("squares", (lanes,), "register"), Buffer("sums", (lanes,), "register")
    value = x[at_most((first_run + run) * _RUN + pixel, pixels - 1), c]
    vectors = nest(
        "vectors",
        (v,),
        _assign(squares[lane], 0.0, lane),
        _assign(squares[lane], squares[lane] + value * value, pixel, lane),
        _assign(sums[lane], sums[lane] + squares[lane] * gain[c], lane),
    )
    body = _assign(sums[lane], 0.0, lane), vectors, _raise_to_sum(worst, sums[element], element)
    return [nest("runs", (run,), *body)]


def _scan_nchw(
    op: Conv2d, cpu: CpuTarget, x: Buffer, gain: Buffer, part: Loop, worst: Access
) -> list[Nest]:
    """Do the same with vectors of pixels, in blocks, and then for the pixels that are left."""
    batch, channels, pixels = x.shape
    lanes, unroll = cpu.lanes(op.dtype), 8
    whole_vectors, leftover = pixels // lanes, pixels % lanes
    n, c = Loop("batch", batch), Loop("channel", channels)
    nests = []

    if bounds(whole_vectors)[1]:
        first_vector, vectors = even_share("vector", part, whole_vectors)
        limit = ceil_div(vectors.limit, unroll)
        block = Loop("block", ceil_div(vectors.extent, unroll), limit=limit)
        v, lane = Loop("vector", unroll, "unroll"), Loop("lane", lanes, "vector")
        vector = at_most(first_vector + block * unroll + v, whole_vectors - 1)
        value = x[n, c, vector * lanes + lane]
        sums = Buffer("sums", (unroll * lanes,), "register")
        total = sums[v * lanes + lane]
        run, pixel = Loop("run", unroll * lanes // _RUN), Loop("pixel", _RUN, "unroll")
        body = (
            _assign(total, 0.0, v, lane),
            _assign(total, total + value * value * gain[c], c, v, lane),
            nest("runs", (run,), _raise_to_sum(worst, sums[run * _RUN + pixel], pixel)),
        )
        nests.append(nest("blocks", (n, block), *body))

    if bounds(leftover)[1]:
        skipped, rest = even_share("rest", part, leftover)
        value, total = x[n, c, pixels - 1 - skipped - rest], _scalar("rest")
        body = (
            _assign(total, 0.0),
            _assign(total, total + value * value * gain[c], c, rest),
            _assign(worst, Op("larger", (worst, total))),
        )
        nests.append(nest("tail", (n,), *body))
    return nests


def _judge(op: Conv2d, cpu: CpuTarget, y: Buffer, verdict: Buffer) -> Nest:
    """Pass the result if enough sampled outputs exceed the bound for the median to do so too.

    Each sample is a cache miss, so most are read only if the first few leave a doubt.
    """
    bound, above, counted = map(_scalar, ("bound", "above", "counted"))
    is_rectified = op.activation is not None and ACTIVATIONS[op.activation].is_rectifier

    def count(first: int, i: Loop) -> Nest:
        sample = y[((first + i) * _SAMPLE_STRIDE) % y.shape[0]]
        square = sample * sample
        # A rectifier leaves many outputs at zero, which tell nothing of the size of the sums.
        is_counted: Index = Op("exceeds", (square, 0.0)) if is_rectified else 1.0
        return nest(
            "samples",
            (i,),
            _assign(above, above + Op("exceeds", (square, bound))),
            _assign(counted, counted + is_counted),
        )

    part, settled = Loop("part", cpu.threads), Buffer("settled", (1,), "register", dtype="int64")[0]
    is_clear = Op("exceeds", (above, Op("max", (counted * _CLEAR_SHARE, _MIN_CLEAR_SAMPLES))))
    needed = Op("max", (counted * 0.5, _MIN_LARGE_SAMPLES)) if is_rectified else counted * 0.6
    # A bound of zero, from an input of zeros, is the one that needs no sample to exceed it.
    is_exact = Op("exceeds", (float(np.finfo(op.dtype).smallest_subnormal), bound))
    later = _SAMPLES - _FIRST_SAMPLES
    return nest(
        "judgement",
        (Loop("once", 1, "parallel"),),
        *(_assign(target, 0.0) for target in (bound, above, counted)),
        _assign(bound, Op("larger", (bound, verdict[1 + part])), part),
        count(0, Loop("sample", _FIRST_SAMPLES)),
        _assign(settled, is_clear),
        count(_FIRST_SAMPLES, Loop("sample", later, limit=later - settled * later)),
        _assign(verdict[0], Op("max", (Op("exceeds", (above, needed)), is_exact))),
    )
