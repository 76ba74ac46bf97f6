"""One tuning for a range of shapes, on the FTuner paper's operators and one more."""

import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from statistics import geometric_mean, median

import torch

import tunerlab as tl
from benchmarks.harness import (
    inputs_for,
    onnx_call,
    onnx_model,
    require_kernels,
    unless_recorded,
    until_idle,
    verdict,
    weights_for,
)
from benchmarks.metaschedule import saved_run
from tunerlab.compiler.programs import peak
from tunerlab.core import dispatch, timing
from tunerlab.core.sizes import solve
from tunerlab.deploy import building
from tunerlab.runtime.bare_layer import BareLayer
from tunerlab.runtime.layer import Layer
from tunerlab.runtime.layer_executable import LayerExecutable
from tunerlab.spaces.cover import Cover

LENGTHS = (5, 24, 43, 62, 81, 100, 119, 128)
OPERATORS = {  # the Python for a length T, and the longest
    "qkv": ("tl.ops.dense(16 * T, 2304, 768)", 128),
    "scores": ("tl.ops.batch_matmul(192, T, T, 64, transpose_b=True)", 128),
    "values": ("tl.ops.batch_matmul(192, T, 64, T)", 128),
    "up": ("tl.ops.dense(T, 3072, 768)", 512),
}
PEERS = ("qkv-24", "scores-100")


def operator(name, length=None):
    every = torch.export.Dim("T", min=1, max=OPERATORS[name][1])
    return eval(OPERATORS[name][0], {"tl": tl, "T": length or every})


def eight(name):
    return [length * OPERATORS[name][1] // 128 for length in LENGTHS]


@cache
def tuned(name):
    """The wall time of a new process that tunes the range; its session; and the function."""
    folder, (call, longest) = tempfile.TemporaryDirectory(), OPERATORS[name]
    script = (
        f"import torch, tunerlab as tl; T = torch.export.Dim('T', min=1, max={longest}); "
        f"tl.tune({call}, path={folder.name!r}, seed=0, history=False)"
    )
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", script], check=True)
    wall_s, session = time.perf_counter() - began, tl.open(folder.name)
    fast = session.compile(fallback=False)
    folder.cleanup()
    return wall_s, session, fast


def in_turns(contestants, rounds=5):
    """Like `interleaved`, but brief. Functions on PyTorch's threads need no rest between them."""
    timers = {key: partial(timing.latency, shaped, 0.012) for key, shaped in contestants.items()}
    return timing.interleaved(timers, 0, rounds)


def over(name, other):
    """Our speed over that of `other(length)`, on each of the eight lengths."""
    fast, ratios = tuned(name)[2], []
    for length in eight(name):
        inputs, theirs = inputs_for(operator(name, length)), other(length)
        times = in_turns({0: partial(fast, *inputs), 1: partial(theirs, *inputs)}, 9)
        ratios.append(times[1] / times[0])
    require_kernels(fast)
    return geometric_mean(ratios), " ".join(f"{ratio:.2f}" for ratio in ratios)


def tuning_time(options):
    """The peer's two runs are scaled to eight, from the quicker of them."""
    each = [saved_run(name)["seconds"] for name in PEERS]
    theirs = len(LENGTHS) * min(each)
    print(f"     the peer: {each[0]:.0f} s and {each[1]:.0f} s on {PEERS}; scaled, {theirs:.0f} s")
    for name in options.operators or OPERATORS:
        wall_s = tuned(name)[0]
        value = f"{wall_s:.1f} s, 1/{theirs / wall_s:.0f}"
        verdict(f"{name}, the whole cold process", value, "1/200", 200 * wall_s <= theirs)


def against_static(options):
    for name in options.operators or ("qkv", "scores", "values"):  # the paper's

        def static(length, name=name):
            shaped = operator(name, length)
            session = tl.tune(
                shaped, seconds=options.seconds, seed=0, history=unless_recorded(shaped)
            )
            return session.compile(fallback=False)

        ratio, each = over(name, static)
        verdict(f"{name} against static tuning", f"{ratio:.3f} ({each})", "0.97", ratio >= 0.97)


def against_learned(options):
    for name in options.operators or OPERATORS:
        ours_s = tuned(name)[1].clock.elapsed_s
        ranged = operator(name)
        history = unless_recorded(ranged)
        session = tl.tune(ranged, seconds=10 * ours_s, strategy="guided", seed=0, history=history)
        learned = session.compile(fallback=False)
        ratio, each = over(name, lambda _, learned=learned: learned)
        value = f"{ratio:.3f} ({each}) in {ours_s:.1f} s against {session.clock.elapsed_s:.0f} s"
        verdict(f"{name} against the learned tuner", value, "1 in a tenth", ratio >= 1)


def unmeasured(options):
    for name in options.operators or OPERATORS:
        ranged = operator(name)
        session = tl.tune(ranged, strategy="ftuner_unmeasured", history=unless_recorded(ranged))
        blind = session.compile(fallback=False)
        ratio, each = over(name, lambda _, blind=blind: blind)
        value = f"{1 / ratio:.3f} (the gain of measuring, by length: {each})"
        verdict(f"{name} with no measurement", value, "0.93", 1 / ratio >= 0.93)


def _rested(function):
    """Each contestant starts on an idle machine, and is warmed for as long as it is timed."""
    until_idle()
    timing.latency(function, 0.005)
    return timing.latency(function, 0.005)


def against_libraries(options):
    at_peak, peak_flops = peak(tl.CPU().hardware, "float32")
    for name in options.operators or OPERATORS:
        fast, ratios, shares, eager = tuned(name)[2], {}, [], {}
        weights = weights_for(operator(name))
        for length in range(1, OPERATORS[name][1] + 1):
            shaped = operator(name, length)
            inputs = inputs_for(shaped)
            calls = {
                "ours": partial(fast, *inputs),
                "PyTorch": partial(shaped.reference, *inputs, **weights),
                "ONNX Runtime": onnx_call(onnx_model(shaped, weights), inputs),
            }
            calls |= {"peak": at_peak} if length % 8 == 0 else {}
            times = timing.interleaved(
                {key: partial(_rested, call) for key, call in calls.items()}, 0, 5
            )
            ratios[length] = min(times["PyTorch"], times["ONNX Runtime"]) / times["ours"]
            eager[length] = times["PyTorch"] / times["ours"]
            if "peak" in times:
                shares.append(shaped.flops / times["ours"] / (peak_flops / times["peak"]))
        require_kernels(fast)
        ratio, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.get)
        share = geometric_mean(shares)
        value = f"{ratio:.2f}, the worst {ratios[worst]:.2f} at {worst}; {share:.2f} of the peak"
        met = (ratio >= 1.15 or share >= 0.95) and ratios[worst] >= 0.9
        verdict(f"{name} on every length", value, "1.15 or 0.95 of the peak, none under 0.9", met)
        if name == "up":
            small = [eager[m] for m in range(1, 9)]
            value = f"{geometric_mean(small):.2f} ({' '.join(f'{r:.1f}' for r in small)})"
            verdict("up against PyTorch, m up to 8", value, "2", geometric_mean(small) >= 2)


def patching(options):
    """The padded rival is each of our own uKernels on whole tiles, its copies free of charge."""
    for name in options.operators or OPERATORS:
        _, session, fast = tuned(name)
        configs = session.journal.contents.rankings[-1].configs
        gains = {i: [] for i in range(len(configs))}
        for length in eight(name):
            shaped = operator(name, length)
            contestants = {"ours": partial(fast, *inputs_for(shaped))}
            for i, config in enumerate(configs):
                contestants[i] = _padded(session.space, shaped, config)
            times = in_turns(contestants)
            for i in gains:
                gains[i].append(times[i] / times["ours"])
        best = min(gains.values(), key=geometric_mean)
        each = ", ".join(f"{t}: {gain:.2f}" for t, gain in zip(eight(name), best, strict=True))
        print(f"     {name}, patched over the best single padded uKernel: {each}", flush=True)


def _padded(space, shaped, config):
    sizes = solve(space.operator.input_shapes, shaped.input_shapes)
    rows, columns = Cover.of(space.at(sizes), config).padded
    whole = replace(shaped, m=rows, n=columns)
    static, weights = tl.CPU().space(whole), weights_for(whole)
    t = space.at(sizes).tiling(config)
    blocks = {"split_m": t.block_m.extent, "split_n": t.block_n.extent, "split_k": t.block_k.extent}
    choice = dispatch.Choice([config | {name: int(n) for name, n in blocks.items()}], [0])
    kernels = building.build(static, choice, weights)
    layer = Layer.of(whole)
    fast = tl.Compiled(BareLayer(layer, weights), LayerExecutable(layer=layer, kernels=kernels))
    return partial(fast, *inputs_for(whole))


def overhead(options):
    """A kernel that does next to nothing, on another length at each call, with all its threads."""
    every_thread = {"threads": tl.CPU().hardware.threads}
    session = tl.tune(tl.ops.dense(range(1, 9), 64, 4), seed=0, restrict=every_thread)
    fast = session.compile(fallback=False)
    inputs = [torch.randn(m, 4) for m in range(1, 9)] * 25
    calls = [timing.time_call(lambda: [fast(x) for x in inputs]) / len(inputs) for _ in range(100)]
    require_kernels(fast)
    verdict("a whole call", f"{median(calls) * 1e6:.1f} microseconds", "10", median(calls) < 1e-5)
