"""Users' own templates and PrimFuncs, against MetaSchedule and against random search."""

import math
import subprocess
import sys
import tempfile
from statistics import geometric_mean, median

import tunerlab as tl
from benchmarks import functions
from benchmarks.harness import verdict
from benchmarks.metaschedule import saved_run
from benchmarks.tuning_time import CLOSE, SECONDS, SEEDS, beside_peer, peer_winner, time_of_peer
from tunerlab.measure.evaluator import Evaluator
from tunerlab.operators import cases

RANDOM_TRIALS, GUIDED_TRIALS, TRIALS_OF_HISTORY = 400, 100, 100
OTHER_SHAPES = {
    functions.matmul_template: [(128, 384, 192), (512, 128, 256), (192, 512, 512)],
    functions.convolution_template: [(56, 16, 32), (14, 64, 128), (20, 48, 96)],
}


def trials_a_second(options):
    run = saved_run("matmul")
    sessions = [tl.tune(functions.matmul_template(), seconds=SECONDS, seed=seed) for seed in SEEDS]
    ours = median((s.trials["status"] == "ok").sum() / s.clock.elapsed_s for s in sessions)
    theirs = len(run["log"]) / run["seconds"]
    rates = f"{ours:.1f} against {theirs:.2f}, {ours / theirs:.1f} times"
    verdict("checked trials a second on a matmul template", rates, "4 times", ours >= 4 * theirs)


def _trials_to_match(template, rival, history, seed):
    """The trials until one is as fast as `rival`, and within 2% of it, timed again in turns."""
    session = tl.tune(template, trials=GUIDED_TRIALS, history=history, seed=seed)
    ratios, _ = beside_peer(session, rival)
    del ratios["winner"]
    return [
        min((n + 1 for n, r in ratios.items() if r >= at), default=math.inf) for at in (1, CLOSE)
    ]


def learning(options):
    for make, shapes in OTHER_SHAPES.items():
        template = make()
        history = [tl.tune(make(*shape), trials=TRIALS_OF_HISTORY, seed=0) for shape in shapes]
        alone, taught = [], []
        for seed in SEEDS:
            random = tl.tune(template, trials=RANDOM_TRIALS, strategy="random", seed=seed)
            evaluator = Evaluator(random.space, cases.for_each_sample(template))
            evaluator.build("best", random.summary().config, ())
            (rival,) = evaluator.kernels["best"]
            alone.append(_trials_to_match(template, rival, None, len(SEEDS) + seed))
            taught.append(_trials_to_match(template, rival, history, len(SEEDS) + seed))
        for label, counts, most in (("alone", alone, 60), ("with history", taught, 20)):
            equal, close = zip(*counts, strict=True)
            text = f"{median(equal)} trials {equal}; within 2%, {median(close)} {close}"
            verdict(f"{template.family}, {label}", text, most, median(equal) <= most)


def _cold_run(name, seed):
    """Its clock, like the peer's, starts once TVM is imported and the function is made."""
    with tempfile.TemporaryDirectory() as folder:
        script = (
            "import tunerlab as tl; from benchmarks.functions import FUNCTIONS; "
            f"tl.tune(FUNCTIONS[{name!r}](), seconds={SECONDS}, path={folder!r}, seed={seed})"
        )
        subprocess.run([sys.executable, "-c", script], check=True)
        return tl.open(folder)


def against_metaschedule(options):
    gains, speeds = [], []
    for name in options.operators or functions.FUNCTIONS:
        run, results = saved_run(name), []
        for seed in SEEDS:
            session = _cold_run(name, seed)
            if not results:
                peer = peer_winner(session.workload.operator, run)
            ratios, peer_s = beside_peer(session, peer)
            close = [key for key, ratio in ratios.items() if key != "winner" and ratio >= CLOSE]
            first_s = session.trials["elapsed_s"][close[0]] if close else math.inf
            results.append((first_s, ratios["winner"]))
        (times_s, finals), theirs_s = zip(*results, strict=True), time_of_peer(run)
        gains.append(theirs_s / median(times_s))
        speeds.append(min(finals))
        print(
            f"     {name}: {median(times_s):.1f} s ({', '.join(f'{s:.1f}' for s in times_s)}) "
            f"against {theirs_s:.0f} s, {gains[-1]:.1f} times sooner; after {SECONDS} s, "
            f"{', '.join(f'{x:.2f}' for x in finals)} of its speed, which is {peer_s * 1e3:.3g} ms",
            flush=True,
        )
    mean = geometric_mean(gains) if all(gains) else 0
    verdict("times sooner, as a geometric mean", f"{mean:.1f}", 8, mean >= 8)
    verdict("the lowest final speed, of any seed", f"{min(speeds):.2f}", 0.97, min(speeds) >= 0.97)
