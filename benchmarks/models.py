"""Whole models, beside eager PyTorch, Inductor, ONNX Runtime and OpenVINO.

Each model is tuned in a process of its own, which saves the result; this one loads and times it.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

import tunerlab as tl
from benchmarks import peers, zoo
from benchmarks.harness import interleaved, peak_gigabytes, require_kernels, verdict
from benchmarks.ranges import LENGTHS
from tunerlab.compiler.programs import peak

TARGETS = {"resnet-18": 2, "resnet-50": 1.5, "mobilenet-v2": 1.4, "mlp": 1.5}  # or else 1.1
_GIGABYTES = {"resnet-50": 3, "bert-base": 4}


def tune(name, batch, seconds, folder):
    """In the process of its own."""
    model, inputs = zoo.load(name), zoo.MODELS[name].example(batch)
    length = {1: torch.export.Dim("T", min=1, max=128)}
    shapes = dict.fromkeys(inputs, length) if name in zoo.RANGED else None
    began = time.perf_counter()
    # The prior was trained on the layers of several of these. No earlier winners are used either.
    session = tl.tune(model, inputs, seconds=seconds, dynamic_shapes=shapes, seed=0, history=False)
    tuned = time.perf_counter()
    fast = session.compile(fallback=False)
    about = {"tune_s": tuned - began, "compile_s": time.perf_counter() - tuned}
    about |= {"trials": len(session.trials), "tasks": len(session.tasks)}
    fast.save(Path(folder, "fast"))
    Path(folder, "about.json").write_text(json.dumps(about))


def tuned(name, batch, seconds):
    """The function, and what it took. Memory is the peak of all the processes together."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = name, str(batch), str(seconds), folder
        with psutil.Popen([sys.executable, "-m", "benchmarks.models", *arguments]) as process:
            most = peak_gigabytes(process)
        about = json.loads(Path(folder, "about.json").read_text())
        return tl.load(Path(folder, "fast")), about | {"gigabytes": most}


def _flops(model, inputs):
    """Attention is counted as its two products, which PyTorch's own kernel for CPUs would hide."""
    plainly = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
    with plainly, FlopCounterMode(display=False) as counter:
        model(**inputs)
    return counter.get_total_flops()


@torch.no_grad()
def _contest(name, batch, fast):
    """Each side's latency, our error and our share of the peak, for each length."""
    model, rows = zoo.load(name), []
    calls_of, (at_peak, peak_flops) = (
        peers.prepare(name, model, batch),
        peak(tl.CPU().hardware, "float32"),
    )
    example = partial(zoo.MODELS[name].example, batch)
    for inputs in map(example, LENGTHS) if name in zoo.RANGED else [example()]:
        calls = {"ours": partial(fast, **inputs)} | calls_of(inputs)
        results = {key: peers.main_output(call()) for key, call in calls.items()}
        error = (results["ours"] - results["eager"]).abs().max() / results["eager"].abs().max()
        times = interleaved(calls | {"peak": at_peak}, 3 if name in zoo.RANGED else 5, 0.25)
        share = _flops(model, inputs) / times["ours"] / (peak_flops / times.pop("peak"))
        speedup = min(times[peer] for peer in peers.NAMES) / times["ours"]
        rows.append(times | {"error": error.item(), "share": share, "speedup": speedup})
    return rows


def _report(name, batch, seconds):
    """Print a model's figures, and return its speed over the fastest peer."""
    fast, about = tuned(name, batch, seconds)
    rows = _contest(name, batch, fast)
    mean = {key: geometric_mean(row[key] for row in rows) for key in rows[0] if key != "error"}
    latencies = ", ".join(f"{key} {mean[key] * 1e3:.3g} ms" for key in ("ours", *peers.NAMES))
    print(
        f"     {name}, batch {batch}: {latencies}\n"
        f"       {about['trials']} trials of {about['tasks']} tasks in {about['tune_s']:.0f} s, "
        f"compiled in {about['compile_s']:.0f} s, {about['gigabytes']:.2f} GB"
    )
    error, target = max(row["error"] for row in rows), TARGETS.get(name, 1.1)
    in_pytorch = 1 - require_kernels(fast, 0.5)
    verdict("  largest error", f"{error:.1e}", "1e-4", error <= 1e-4)
    verdict("  time in PyTorch's operators", f"{in_pytorch:.1%}", "3%", in_pytorch < 0.03)
    if limit := _GIGABYTES.get(name):
        verdict("  peak memory", f"{about['gigabytes']:.2f} GB", limit, about["gigabytes"] < limit)
    is_met = mean["speedup"] >= target or (name not in TARGETS and mean["share"] >= 0.92)
    value = f"{mean['speedup']:.2f}, at {mean['share']:.2f} of the peak"
    verdict(f"  {name} over the fastest peer", value, target, is_met)
    return mean["speedup"]


def against_peers(options):
    speedups = {
        name: _report(name, 1, options.model_seconds) for name in options.models or zoo.MODELS
    }
    for title, group in (("known", zoo.KNOWN), ("late", zoo.LATE)):
        if group and group.keys() <= speedups.keys():
            mean = geometric_mean(speedups[name] for name in group)
            verdict(f"the {title} models over the fastest peer", f"{mean:.2f}", 1.4, mean >= 1.4)


def batch_of_eight(options):
    for name in options.models or ("resnet-18", "minilm"):
        _report(name, 8, options.model_seconds)


@torch.no_grad()
def against_longer_tuning(options):
    ratios = []
    for name in options.models or zoo.KNOWN:
        inputs = zoo.MODELS[name].example()
        budgets = {"short": options.model_seconds, "long": 120}
        calls = {key: partial(tuned(name, 1, s)[0], **inputs) for key, s in budgets.items()}
        times = interleaved(calls, 9, 0.25)
        ratios.append(times["long"] / times["short"])
        print(f"     {name}: {ratios[-1]:.3f}", flush=True)
    mean = geometric_mean(ratios)
    verdict(
        f"speed after {options.model_seconds:g} s over 120 s", f"{mean:.3f}", 0.97, mean >= 0.97
    )


if __name__ == "__main__":
    tune(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), sys.argv[4])
