"""How soon, and at what rate, we reach what MetaSchedule reaches in 1,000 trials."""

import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

import tunerlab as tl
from benchmarks.harness import interleaved, unless_recorded, verdict
from benchmarks.metaschedule import CPU, TARGET, WORKLOADS, saved_run
from tunerlab import arrays, timing
from tunerlab.compiler import stock
from tunerlab.compiler.runtime import Kernel, share
from tunerlab.devices.bench import Bench
from tunerlab.workloads import cases

CLOSE = 0.98


def peer_winner(session, run):
    """A call of the fastest of the peer's finalists, timed again."""
    from tvm import s_tir

    calls = {}
    for i, trace in enumerate(run["traces"]):
        sch = s_tir.Schedule(stock.function(session.workload.operator))
        s_tir.Trace.apply_json_to_schedule(trace, sch)
        module, built = stock.build(sch.mod, TARGET)
        shapes = [tuple(map(int, buffer.shape)) for buffer in module["main"].params]
        data = [share(arrays.aligned(np.ones(shape, np.float32))) for shape in shapes]
        calls[i] = partial(Kernel(built, CPU.threads), *data)
    times = timing.race({i: partial(timing.latency, call, 0.05) for i, call in calls.items()}, 1.5)
    return calls[min(times, key=times.get)]


def history(name):
    return unless_recorded(eval(WORKLOADS[name]))


def cold_run(name, seconds):
    """A session in a new process: its wall time from launch to exit, and the session."""
    with tempfile.TemporaryDirectory() as folder:
        options = f"seconds={seconds}, path={folder!r}, seed=0, history={history(name)}"
        call = f"tl.tune({WORKLOADS[name]}, {options})"
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"import tunerlab as tl; {call}"], check=True)
        return time.perf_counter() - began, tl.open(folder)


def beside_peer(session, peer):
    """The peer's latency over our winner's, and over that of each trial that set a record."""
    trials, operator = session.trials, session.workload.operator
    records = trials[trials["latency_s"] == trials["latency_s"].cummin()]
    bench = Bench(session.space, cases.for_each_sample(operator))
    configs = {"winner": session.summary().config} | records["config"].to_dict()
    for key, config in configs.items():
        bench.build(key, config, tuple(configs))
    times = interleaved({"peer": peer} | {key: bench.kernels[key][0] for key in configs})
    return {key: times["peer"] / times[key] for key in configs}, times["peer"]


def against_metaschedule(options):
    for name in ("dense", "C2", "C7"):
        run = saved_run(name)
        # What is left of a fortieth after Python has started and stopped.
        wall_s, session = cold_run(name, run["seconds"] / 40 - 2.7)
        ratios, peer_s = beside_peer(session, peer_winner(session, run))
        fastest = min(latency for _, latency in run["log"] if latency)
        peer_close_s = next(at for at, s in run["log"] if s and fastest / s >= CLOSE)
        close = [key for key, ratio in ratios.items() if key != "winner" and ratio >= CLOSE]
        outside_s = wall_s - session.clock.elapsed_s
        first = f"{session.trials['elapsed_s'][close[0]] + outside_s:.1f} s" if close else "never"
        verdict(
            f"{name}, the whole cold process",
            f"{ratios['winner']:.3f} of the peer ({peer_s * 1e3:.3g} ms) in {wall_s:.1f} s, "
            f"1/{run['seconds'] / wall_s:.0f} of its {run['seconds']:.0f} s; first that close: "
            f"ours by {first}, the peer at {peer_close_s:.0f} s",
            "0.98 in 1/40",
            ratios["winner"] >= CLOSE and 40 * wall_s <= run["seconds"],
        )
        long = tl.tune(session.workload.operator, seconds=options.seconds, seed=0)
        ours = (long.trials["status"] == "ok").sum() / long.clock.elapsed_s
        theirs = len(run["log"]) / run["seconds"]
        rates = f"{ours:.1f} against {theirs:.2f}, {ours / theirs:.1f} times"
        verdict(f"{name}, checked trials a second", rates, "4 times", ours >= 4 * theirs)

    _, session = cold_run("primes", 12)
    ratio = beside_peer(session, peer_winner(session, saved_run("primes")))[0]["winner"]
    verdict("dense 53x1009x521 after 12 s", f"{ratio:.2f} times the peer", "2.5", ratio >= 2.5)
