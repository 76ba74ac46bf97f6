"""Sessions with no budget: how soon they end, and how much they leave to gain."""

from statistics import geometric_mean, median

import numpy as np

import tunerlab as tl
from benchmarks.first_trials import shares
from benchmarks.harness import unless_recorded, verdict

_LAYERS = 12


def _drawn(rng, family):
    def one_of(*values):
        return int(rng.choice(values))

    if family == 0:
        widths = 192, 320, 448, 640, 896, 1280, 1792
        return tl.ops.dense(
            one_of(8, 40, 77, 200, 320), one_of(*widths), one_of(*widths), bias=True
        )
    if family == 1:
        tokens = one_of(60, 100, 144, 250)
        return tl.ops.batch_matmul(
            one_of(6, 10, 20), tokens, tokens, one_of(40, 80), transpose_b=True
        )
    size, channels, kernel = (
        one_of(10, 20, 30, 40),
        (48, 80, 112, 144, 224),
        3 if family == 2 else 1,
    )
    shape, stride = (1, one_of(*channels), size, size), one_of(1, 1, 2)
    return tl.ops.conv2d(shape, one_of(*channels), kernel, stride=stride, padding=kernel // 2)


def with_no_budget(options):
    """Each layer gets two separate sessions, whose winners are timed again in turns."""
    rng, times_s, speeds = np.random.default_rng(options.seed), [], []
    while len(speeds) < _LAYERS:
        if unless_recorded(operator := _drawn(rng, len(speeds) % 4)) is False:
            continue
        short, full = tl.tune(operator), tl.tune(operator, seconds=30)
        winners = [session.summary().config for session in (short, full)]
        ours, theirs = shares(full.space, [[winner] for winner in winners], winners[1])
        times_s.append(short.clock.elapsed_s)
        speeds.append(ours / theirs)
        counts = f"{len(short.trials)} trials against {len(full.trials)}"
        print(f"     {operator.name}: {times_s[-1]:.1f} s, {speeds[-1]:.3f}; {counts}", flush=True)
    middle_s, speed = median(times_s), geometric_mean(speeds)
    verdict("the median session", f"{middle_s:.1f} s", "12 s", middle_s <= 12)
    value = f"{speed:.3f} (the median {median(speeds):.3f}, the lowest {min(speeds):.3f})"
    verdict("speed over that after 30 s, as a geometric mean", value, 0.98, speed >= 0.98)
