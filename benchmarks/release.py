"""This checkout beside a released commit: its speed, its stored files, and its docs' examples.

Each version runs in processes of its own, in this environment.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import geometric_mean, median

import torch

import tunerlab as tl
from benchmarks.harness import require_kernels, verdict

ROOT = Path(__file__).parents[1]
_TOLERANCE = 0.03
_SEEDS, _PAIRS, _ROUNDS = range(12), 3, 12

# Random search measures the same configs in both versions, so the rates compare the same work.
_TUNE = """
import sys, time
began = time.time()
import tunerlab as tl

session = tl.start(tl.catalogue.RESNET18["C2"], trials=48, seed={seed}, strategy={strategy!r})
while not len(session.journal.contents.trials):
    time.sleep(0.005)
first_s = time.time() - began
session.wait()
elapsed_s = session.trials["elapsed_s"]
print(first_s, (len(elapsed_s) - 1) / (elapsed_s.iloc[-1] - elapsed_s.iloc[0]))
"""
_SUBJECTS = {
    "C2": "torch.manual_seed(0)\n"
    "module = torch.nn.Conv2d(64, 64, 3, padding=1, bias=False).eval()\n"
    "inputs = {'input': torch.randn(1, 64, 56, 56)}",
    "ResNet-18": "import transformers\n"
    "kind = transformers.AutoModelForImageClassification\n"
    "module = kind.from_pretrained('microsoft/resnet-18').eval()\n"
    "inputs = {'pixel_values': torch.randn(1, 3, 224, 224)}",
}
_STORE = "tl.tune(module, inputs, seconds={seconds}, path={folder!r}, seed=0, history=False)"
_TIME_ON_REQUEST = """
fast, args = tl.open({folder!r}, module).compile(fallback=False), tuple(inputs.values())
assert "TVM kernel" in fast.report, fast.report
torch.set_grad_enabled(False)
print(flush=True)
for _ in sys.stdin:
    times, end = [], time.perf_counter() + 0.25
    while (began := time.perf_counter()) < end:
        fast(*args)
        times.append(time.perf_counter() - began)
    print(sorted(times)[len(times) // 2], flush=True)
"""
_IMPORTS = "import sys, time, torch, tunerlab as tl\n"
_STORED = {  # the module, its dynamic shapes, and a batch size that it then takes
    "layer": ("nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU())", "None", 2),
    "range": ("nn.Linear(20, 64)", "({0: torch.export.Dim('N', max=64)},)", 37),
    "model": (
        "nn.Sequential(nn.Conv2d(16, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(8 * 18 * 18, 10))",
        "({0: torch.export.Dim('N', max=8)},)",
        5,
    ),
}
_STORE_ALL = """
from torch import nn
torch.manual_seed(0)
module = {module}.eval()
session = tl.tune(module, (torch.randn(2, 16, 20, 20),), dynamic_shapes={ranges}, trials=16,
                  path={folder!r})
session.compile(fallback=False).save({folder!r} + "/fast")
session.export({folder!r} + "/trials.csv")
"""


@contextmanager
def _checkout(commit):
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def _python(tree, script, cwd):
    """Return the arguments of `subprocess` for a script that imports TunerLab from `tree`."""
    path = os.pathsep.join([str(tree), str(tree / "widgets")])
    environment = os.environ | {"PYTHONPATH": path, "TQDM_DISABLE": "1"}
    return {"args": [sys.executable, "-c", script], "cwd": cwd, "env": environment, "text": True}


def _run(tree, script):
    with tempfile.TemporaryDirectory() as cwd:
        return subprocess.run(
            **_python(tree, script, cwd), stdout=subprocess.PIPE, check=True
        ).stdout


def _report(figure, ratios, detail):
    """`ratios` are our cost over the release's."""
    ratio, each = geometric_mean(ratios), " ".join(f"{r:.3f}" for r in ratios)
    value = f"{ratio:.3f} of the release's ({each}); {detail}"
    verdict(figure, value, f"{1 + _TOLERANCE}", ratio <= 1 + _TOLERANCE)


def _tuning(trees, strategy):
    runs = {tree: [] for tree in trees}
    for seed in _SEEDS:
        for tree in trees[:: 1 if seed % 2 else -1]:
            printed = _run(tree, _TUNE.format(seed=seed, strategy=strategy))
            runs[tree].append(tuple(map(float, printed.split())))
    (our_firsts, our_rates), (firsts, rates) = (zip(*runs[tree], strict=True) for tree in trees)
    detail = f"{median(our_firsts):.2f} s against {median(firsts):.2f}"
    ratios = [ours / theirs for ours, theirs in zip(our_firsts, firsts, strict=True)]
    _report(f"time to the first trial, {strategy}", ratios, detail)
    detail = f"{median(our_rates):.1f} trials a second against {median(rates):.1f}"
    ratios = [theirs / ours for ours, theirs in zip(our_rates, rates, strict=True)]
    _report(f"time of a trial, {strategy}", ratios, detail)


def _latencies(trees, script):
    """Return each version's median latency, from two processes that take turns."""
    with ExitStack() as stack:
        cwd, processes = stack.enter_context(tempfile.TemporaryDirectory()), []
        for tree in trees:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            processes.append(
                stack.enter_context(subprocess.Popen(**_python(tree, script, cwd), **pipes))
            )
            processes[-1].stdout.readline()

        def timed(process):
            time.sleep(0.1)  # until the other's threads have stopped spinning
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        rounds = [list(map(timed, processes)) for _ in range(_ROUNDS)]
    return list(map(median, zip(*rounds, strict=True)))


def speed(options):
    """The release tunes each subject once, and both versions compile those same winners."""
    with _checkout(options.commit) as release:
        trees = (ROOT, release)
        for tree in trees:  # so that neither pays for compiling its bytecode
            subprocess.run(
                [sys.executable, "-m", "compileall", "-q", tree / "tunerlab"], check=True
            )
        for strategy in ("random", "guided"):
            _tuning(trees, strategy)
        for name, subject in _SUBJECTS.items():
            with tempfile.TemporaryDirectory() as folder:
                setup, seconds = f"{_IMPORTS}{subject}\n", 10 if name == "C2" else 40
                _run(release, setup + _STORE.format(seconds=seconds, folder=folder))
                script = setup + _TIME_ON_REQUEST.format(folder=folder)
                pairs = [_latencies(trees, script) for _ in range(_PAIRS)]
            ours_s, theirs_s = map(median, zip(*pairs, strict=True))
            detail = f"{ours_s * 1e3:.4g} ms against {theirs_s * 1e3:.4g}"
            _report(f"{name}'s latency", [ours / theirs for ours, theirs in pairs], detail)


def stored_files(options):
    """The release stores sessions and functions, and this checkout opens, runs and resumes them."""
    with _checkout(options.commit) as release, torch.no_grad():
        for name, (source, ranges, batch) in _STORED.items():
            with tempfile.TemporaryDirectory() as folder:
                script = _STORE_ALL.format(module=source, ranges=ranges, folder=folder)
                _run(release, _IMPORTS + script)
                torch.manual_seed(0)
                module, x = eval(source, {"nn": torch.nn}).eval(), torch.randn(batch, 16, 20, 20)
                session = tl.open(folder, module if name == "model" else None)
                exported = tl.read_logs(Path(folder, "trials.csv")).trials
                assert sorted(map(str, session.trials["config"])) == sorted(
                    map(str, exported["config"])
                )
                for fast in (tl.load(Path(folder, "fast")), session.compile(fallback=False)):
                    torch.testing.assert_close(fast(x), module(x), rtol=0, atol=1e-4)
                    assert (fast.coverage["runs_in"] == "tvm").any()
                require_kernels(fast, 0.1)
                session.configure(strategy="guided")
                session.resume(trials=2)
                session.wait()
                count = len(session.trials)
                value = (
                    f"{len(exported)} trials opened, {count} after resuming; both functions match"
                )
                verdict(f"the release's {name}", value, "whole", count == session.budget.trials)


def examples(options):
    """Each page's Python examples as the release has them, run by this checkout."""
    with _checkout(options.commit) as release:
        for page in [release / "README.md", *sorted(release.glob("docs/*.md"))]:
            if blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
                script = "\n".join(blocks)
                with tempfile.TemporaryDirectory() as cwd:
                    done = subprocess.run(**_python(ROOT, script, cwd), capture_output=True)
                value = "they run" if done.returncode == 0 else done.stderr[-600:]
                verdict(f"the examples of {page.name}", value, "unchanged", done.returncode == 0)
