"""The peer's saved runs. `tunerlab/compiler/metaschedule.py` says how it is set up.

python -m benchmarks.metaschedule [NAME ...]     run it again, replacing the saved runs
"""

import json
import sys
from pathlib import Path

import tunerlab as tl
from benchmarks import functions
from tunerlab.compiler.metaschedule import target
from tunerlab.core.budget import Budget
from tunerlab.experiments import stock
from tunerlab.spaces.functions.describing import describe

TRIALS, TRIALS_OF_A_FUNCTION = 1000, 512
FINALISTS = 5
CPU = tl.CPU().hardware
TARGET = target(CPU, is_widest=True)
WORKLOADS = {
    "dense": "tl.ops.dense(128, 768, 768)",
    "primes": "tl.ops.dense(53, 1009, 521)",
    "C2": "tl.catalogue.RESNET18['C2']",
    "C7": "tl.catalogue.RESNET18['C7']",
    "qkv-24": "tl.ops.dense(16 * 24, 2304, 768)",
    "scores-100": "tl.ops.batch_matmul(192, 100, 100, 64, transpose_b=True)",
}
FUNCTIONS = functions.FUNCTIONS | {"matmul": functions.matmul}


def saved_path(name):
    return Path(__file__).parent / "peer" / f"{TARGET.attrs['mcpu']}-{CPU.threads}t-{name}.json"


def run(name):
    """Tune `name`, and save the log and the traces of the fastest programs."""
    if name in FUNCTIONS:
        operator, trials = describe(FUNCTIONS[name]()), TRIALS_OF_A_FUNCTION
    else:
        operator, trials = eval(WORKLOADS[name]), TRIALS
    result = stock.run(operator, CPU, Budget(trials=trials), seed=0)
    trials = result["trials"]
    fastest = sorted((t for t in trials if t["latency_s"]), key=lambda t: t["latency_s"])
    saved = {
        "seconds": result["seconds"],
        "log": [(round(t["elapsed_s"], 1), t["latency_s"]) for t in trials],
        "traces": [t["trace"] for t in fastest[:FINALISTS]],
    }
    saved_path(name).parent.mkdir(exist_ok=True)
    saved_path(name).write_text(json.dumps(saved, separators=(",", ":")) + "\n")


def saved_run(name):
    if not saved_path(name).exists():
        run(name)
    return json.loads(saved_path(name).read_text())


if __name__ == "__main__":
    for workload in sys.argv[1:] or [*WORKLOADS, *FUNCTIONS]:
        run(workload)
