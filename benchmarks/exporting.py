"""What leaves TunerLab runs as fast elsewhere as it does here."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.export import Dim

import tunerlab as tl
from benchmarks import functions
from benchmarks.harness import require_kernels, verdict
from tunerlab.core import timing
from tunerlab.runtime.tvm_import import tvm

_MOST = 1.05  # the library's latency, over ours
_REST_S, _TURN_S, _ROUNDS = 0.3, 0.07, 9
# It writes the result of one call, and then answers each line with a latency. Both sides are timed
# by the same file, which needs only Python's library.
_HOST = """
import sys
sys.modules["tunerlab"] = sys.modules["torch"] = None
import functools, runpy, numpy as np, tvm
library, arguments, result, timer = sys.argv[1:]
tensors = [tvm.runtime.tensor(array) for array in np.load(arguments).values()]
call = functools.partial(tvm.runtime.load_module(library)["main"], *tensors)
call()
np.save(result, tensors[-1].numpy())
latency = runpy.run_path(timer)["latency"]
print("ready", flush=True)
for seconds in sys.stdin:
    print(latency(call, float(seconds)), flush=True)
"""
# It applies a database to a function with stock TVM, for the target that the database names.
_STOCK = """
import sys
sys.modules["tunerlab"] = sys.modules["torch"] = None
import tvm
from tvm.s_tir import meta_schedule as ms
database = ms.database.JSONDatabase(work_dir=".")
target = database.get_all_tuning_records()[0].target
sch = ms.tir_integration.compile_tir(database, tvm.ir.load_json(sys.stdin.read()), target)
tvm.compile(sch.mod, target).export_library(sys.argv[1])
"""


@contextmanager
def hosted(path, inputs, like, threads):
    """Run a library in a process with only TVM's runtime. Yield its output, and its timer.

    By default TVM would use half of the cores, and pin the caller to the first.
    """
    arguments, result = path.with_suffix(".npz"), path.with_suffix(".npy")
    np.savez(arguments, *(x.numpy() for x in (*inputs, torch.full_like(like, torch.nan))))
    settings = {
        "TVM_USE_RUNTIME_LIB": "1",
        "TVM_NUM_THREADS": str(threads),
        "TVM_BIND_THREADS": "0",
    }
    command = [sys.executable, "-c", _HOST, path, arguments, result, timing.__file__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | settings, **pipes) as child:

        def latency(seconds):
            print(seconds, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        assert child.stdout.readline() == "ready\n"
        yield torch.from_numpy(np.load(result)), latency


def _after_a_rest(latency):
    time.sleep(_REST_S)
    latency(0.03)
    return latency(_TURN_S)


def _as_library(session, fast, path):
    fast.export_library(path)


def _compare(name, session, reference, *calls, export=_as_library):
    fast, threads = session.compile(fallback=False), tl.CPU().hardware.threads
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        export(session, fast, path := Path(folder, "library.so"))
        for inputs in calls:
            expected, ours = reference(*inputs), partial(timing.latency, partial(fast, *inputs))
            with hosted(path, inputs, expected, threads) as (result, theirs):
                allowed = 1e-4 * expected.abs().max().item()
                torch.testing.assert_close(result, expected, rtol=0, atol=allowed)
                timers = {side: partial(_after_a_rest, side) for side in (theirs, ours)}
                library_s, ours_s = timing.interleaved(timers, 0, _ROUNDS).values()
            ratio, shape = library_s / ours_s, "x".join(map(str, inputs[0].shape))
            value = f"{ratio:.3f} ({library_s * 1e3:.4g} ms against {ours_s * 1e3:.4g} ms)"
            verdict(
                f"the library's time over ours, {name} on {shape}", value, _MOST, ratio <= _MOST
            )
    require_kernels(fast)


def library(options):
    torch.manual_seed(options.seed)
    tune = partial(tl.tune, seconds=options.seconds, seed=0)
    dense, x = nn.Sequential(nn.Linear(768, 768), nn.GELU()).eval(), torch.randn(128, 768)
    _compare("a dense layer", tune(dense, (x,)), dense, (x,))

    conv = nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU()).eval()
    image = torch.randn(1, 64, 56, 56)
    session = tune(conv, (image,), restrict={"algorithm": "winograd"})
    _compare("a Winograd convolution", session, conv, (image,))

    session = tune(dense, (x,), dynamic_shapes=({0: Dim("tokens", max=128)},))
    _compare("a range of shapes", session, dense, *((x[:rows],) for rows in (5, 43, 128)))

    matrices = torch.randn(256, 256), torch.randn(256, 256)
    _compare("a PrimFunc", tune(functions.matmul()), torch.matmul, matrices)


def _through_stock_tvm(function, session, fast, path):
    session.export(path.parent, format="metaschedule")
    source = tvm.ir.save_json(function)
    subprocess.run(
        [sys.executable, "-c", _STOCK, path], input=source.encode(), cwd=path.parent, check=True
    )


def database(options):
    torch.manual_seed(options.seed)
    matrices = torch.randn(256, 256), torch.randn(256, 256)
    heads = torch.randn(12, 128, 64), torch.randn(12, 128, 64)
    scores = functions.attention_scores()
    for name, workload, function, reference, inputs in (
        ("a template", functions.matmul_template(), functions.matmul(), torch.matmul, matrices),
        ("attention scores", scores, scores, lambda q, k: q @ k.mT / 8, heads),
    ):
        session = tl.tune(workload, seconds=options.seconds, seed=0)
        export = partial(_through_stock_tvm, function)
        _compare(f"from the database of {name}", session, reference, inputs, export=export)
