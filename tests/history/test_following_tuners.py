"""Following real tuners, each in a process of its own, which waits here after each step."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

import tunerlab as tl
from tunerlab.inspection import Follower

METASCHEDULE = """
import sys, types
from concurrent.futures import ThreadPoolExecutor

# Neither is used on plain LLVM, and together they take over half a minute to import.
sys.modules["torch"] = None
sys.modules["tvm.s_tir.tensor_intrin"] = types.ModuleType("tensor_intrin")
import tvm
from tvm import te
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tunerlab.compiler.metaschedule import warm_builder

def row_sums(size):
    x, k = te.placeholder((size, 16)), te.reduce_axis((0, 16))
    return te.create_prim_func([x, te.compute((size,), lambda i: te.sum(x[i, k], k), name="sums")])

@derived_object
class Wait(ms.measure_callback.PyMeasureCallback):
    def apply(self, *batch):
        input("waiting\\n")

ms.tune_tir(
    tvm.IRModule({"small": row_sums(8), "large": row_sums(32)}),
    tvm.target.Target({"kind": "llvm", "num-cores": 1}), ".", 8, num_trials_per_iter=2,
    builder=warm_builder(ThreadPoolExecutor(1)), cost_model="random", strategy="replay-trace",
    runner=ms.runner.LocalRunner(evaluator_config=ms.runner.EvaluatorConfig(min_repeat_ms=0)),
    task_scheduler="round-robin", seed=1, num_tuning_cores=1,
    measure_callbacks=[*ms.MeasureCallback.create("default"), Wait()],
)
"""
KERNEL_TUNER = """
import sys
sys.modules["torch"] = None  # which it would import, and does not need
import kernel_tuner, numpy as np

SOURCE = '''
#include <time.h>
extern "C" float scale(float *x) {
    timespec began, ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (int j = 0; j < step; j++) for (int i = j; i < 65536; i += step) x[i] *= 0.5f;
    clock_gettime(CLOCK_MONOTONIC, &ended);
    return (ended.tv_sec - began.tv_sec) * 1e3 + (ended.tv_nsec - began.tv_nsec) / 1e6;
}'''

def rate(result):  # called before each result is stored
    input("waiting\\n")
    return 65536e-6 / result["time"]

for steps in ([1, 2], [1, 2, 4, 8]):  # the second run reopens the cache that the first has closed
    kernel_tuner.tune_kernel(
        "scale", SOURCE, 65536, [np.ones(65536, np.float32)], {"step": steps}, lang="C",
        metrics={"GFLOP/s": rate}, cache="cache.json", quiet=True,
    )
    input("waiting\\n")
"""


@contextmanager
def pauses(script, folder):
    """Yield an iterator that lets the script run on to each point at which it waits."""

    def each_pause():
        for line in process.stdout:
            if line == "waiting\n":
                yield
                print(file=process.stdin, flush=True)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=folder, text=True, **pipes
    ) as process:
        try:
            yield each_pause()
        except BaseException:
            process.kill()
            raise
    assert process.returncode == 0


def follow(script, folder):
    """Return the follower, and the lengths of its runs at each pause."""
    follower, lengths = Follower(folder), []
    with pauses(script, folder) as each_pause:
        for _ in each_pause:
            follower.update()
            lengths.append([len(run) for run in follower.runs])
            assert not follower.problems
            if follower.runs:
                assert follower.history.trials.equals(tl.read_logs(folder).trials)
    assert not follower.update()
    return follower, lengths


@pytest.mark.filterwarnings("ignore:skipped .* no logs")
def test_beside_metaschedule(tmp_path):
    follower, lengths = follow(METASCHEDULE, tmp_path)
    assert lengths == [[2], [2, 2], [4, 2], [4, 4]]
    assert {run.task.name.split()[1] for run in follower.runs} == {"8x16", "32x16"}
    assert all(run.best_s > 0 and len(run.task.name.split("#")[1]) == 6 for run in follower.runs)


def test_beside_kernel_tuner_which_closes_and_reopens_its_cache(tmp_path):
    follower, lengths = follow(KERNEL_TUNER, tmp_path)
    assert list(dict.fromkeys(map(sum, lengths))) == [0, 1, 2, 3, 4]
    (run,) = follower.runs
    assert [trial.config["step"] for trial in run.records] == [1, 2, 4, 8]
    assert (run.task.name, run.task.operator.flops) == ("scale 65536", 65536)
