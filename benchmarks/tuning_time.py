"""How much sooner than MetaSchedule we come within 2% of its best of 1,000 trials."""

import math
import subprocess
import sys
import tempfile
import time
from functools import partial
from statistics import median

import numpy as np

import tunerlab as tl
from benchmarks.harness import interleaved, unless_recorded, verdict
from benchmarks.metaschedule import CPU, TARGET, WORKLOADS, saved_run
from tunerlab.compiler import metaschedule
from tunerlab.core import arrays, timing
from tunerlab.measure.evaluator import Evaluator
from tunerlab.operators import cases
from tunerlab.operators.builtin import Builtin
from tunerlab.runtime.tvm_kernel import Kernel, share

CLOSE, SOONER = 0.98, 50
SEEDS, SECONDS = (0, 1, 2), 15
DIRECT = {"algorithm": "direct"}  # the peer has no Winograd


def peer_winner(operator, run):
    """A call of the fastest of the peer's finalists, timed again."""
    from tvm import s_tir

    calls, rng = {}, np.random.default_rng(0)
    for i, trace in enumerate(run["traces"]):
        sch = s_tir.Schedule(metaschedule.function(operator))
        s_tir.Trace.apply_json_to_schedule(trace, sch)
        module, built = metaschedule.build(sch.mod, TARGET)
        shapes = [tuple(map(int, buffer.shape)) for buffer in module["main"].params]
        data = [
            share(arrays.aligned(rng.uniform(0.1, 1, shape).astype(np.float32))) for shape in shapes
        ]
        calls[i] = partial(Kernel(built, CPU.threads), *data)
    times = timing.interleaved(
        {i: partial(timing.latency, call, 0.05) for i, call in calls.items()}, 1.5
    )
    return calls[min(times, key=times.get)]


def time_of_peer(run):
    """When it came within 2% of its own best."""
    fastest = min(latency for _, latency in run["log"] if latency)
    return next(at for at, s in run["log"] if s and fastest / s >= CLOSE)


def history(name):
    return unless_recorded(eval(WORKLOADS[name]))


def cold_run(name, seconds, seed=0, restrict=None):
    """A session in a new process: its wall time from launch to exit, and the session."""
    with tempfile.TemporaryDirectory() as folder:
        options = f"seconds={seconds}, path={folder!r}, seed={seed}, history={history(name)}"
        options += f", restrict={restrict}"
        call = f"tl.tune({WORKLOADS[name]}, {options})"
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import tunerlab as tl; {call}"], check=True)
        return time.perf_counter() - began, tl.open(folder)


def beside_peer(session, peer):
    """The peer's latency over our winner's, and over that of each trial that set a record."""
    trials, operator = session.trials, session.workload.operator
    records = trials[trials["latency_s"] == trials["latency_s"].cummin()]
    evaluator = Evaluator(session.space, cases.for_each_sample(operator))
    configs = {"winner": session.summary().config} | records["config"].to_dict()
    for key, config in configs.items():
        evaluator.build(key, config, tuple(configs))
    if not isinstance(operator, Builtin):  # it takes the same tensors, whose addresses matter
        peer = partial(peer.func, *evaluator.kernels["winner"][0].args)
    times = interleaved({"peer": peer} | {key: evaluator.kernels[key][0] for key in configs})
    return {key: times["peer"] / times[key] for key in configs}, times["peer"]


def time_to_match(name, peer, seed, restrict):
    """From launch to the first trial that is within 2% of the peer when the two are timed again
    in turns, with Python's exit counted in; and the winner's speed over the peer's."""
    wall_s, session = cold_run(name, SECONDS, seed, restrict)
    ratios, _ = beside_peer(session, peer)
    close = [key for key, ratio in ratios.items() if key != "winner" and ratio >= CLOSE]
    outside_s = wall_s - session.clock.elapsed_s
    first_s = session.trials["elapsed_s"][close[0]] + outside_s if close else math.inf
    rate = (session.trials["status"] == "ok").sum() / session.clock.elapsed_s
    return first_s, ratios["winner"], rate


def against_metaschedule(options):
    for name in ("dense", "C2", "C7"):
        run = saved_run(name)
        peer = peer_winner(eval(WORKLOADS[name]), run)
        theirs_s = time_of_peer(run)
        for restrict in [None] if name == "dense" else [None, DIRECT]:
            runs = [time_to_match(name, peer, seed, restrict) for seed in SEEDS]
            ours_s, speed, rate = map(median, zip(*runs, strict=True))
            each = ", ".join(f"{first_s:.1f}" for first_s, *_ in runs)
            verdict(
                f"{name}{' without Winograd' if restrict else ''}, within 2% of the peer's best",
                f"{ours_s:.1f} s ({each}) against {theirs_s:.0f} s: {theirs_s / ours_s:.1f} times "
                f"sooner; after {SECONDS} s, {speed:.3f} of its speed",
                f"{SOONER} times",
                theirs_s >= SOONER * ours_s,
            )
            if not restrict:
                theirs = len(run["log"]) / run["seconds"]
                rates = f"{rate:.1f} against {theirs:.2f}, {rate / theirs:.1f} times"
                verdict(f"{name}, checked trials a second", rates, "4 times", rate >= 4 * theirs)

    _, session = cold_run("primes", 12)
    peer = peer_winner(session.workload.operator, saved_run("primes"))
    ratio = beside_peer(session, peer)[0]["winner"]
    verdict("dense 53x1009x521 after 12 s", f"{ratio:.2f} times the peer", "2.5", ratio >= 2.5)
