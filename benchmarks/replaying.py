"""How fast logs are read and replayed."""

import json
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import tunerlab as tl
from benchmarks.harness import verdict
from benchmarks.recordings import load
from tunerlab.core import timing


def write_autotvm_log(path, count):
    """Records shaped like those of a convolution on CUDA, in tasks of 1,000."""
    rng = random.Random(0)
    with path.open("w") as file:
        for i in range(count):
            shapes = [1, 8 + i // 1000, 28, 28], [128, 8 + i // 1000, 3, 3]
            arguments = [*(["TENSOR", s, "float32"] for s in shapes), [1, 1], [1] * 4, [1, 1]]
            entity = [
                [f"tile_{axis}", "sp", [-1, *(2 ** rng.randrange(5) for _ in range(levels))]]
                for axis, levels in (("f", 3), ("y", 3), ("x", 3), ("rc", 1), ("ry", 1), ("rx", 1))
            ] + [["auto_unroll_max_step", "ot", 512], ["unroll_explicit", "ot", i % 2]]
            record = {
                "input": ["cuda -arch=sm_86", "conv2d_nchw.cuda", [*arguments, "float32"], {}],
                "config": {"index": i, "code_hash": None, "entity": entity},
                "result": [[rng.random() / 100], 0, 1 + rng.random(), time.time()],
                "version": 0.2,
            }
            file.write(json.dumps(record) + "\n")


def speed(options):
    tasks = [*load("hub").select(device="MI250X").tasks, load("droplet").tasks[-1]]
    for task in tasks:
        seconds = timing.time_call(
            lambda t=task: tl.tune(t, device=tl.Replay(t), trials=200, seed=0)
        )
        verdict(f"200 trials of {task}", f"{seconds:.2f} s", "3 s", seconds < 3)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log"

        def bare():
            with path.open() as file:
                for line in file:
                    json.loads(line)

        write_autotvm_log(path, 100_000)
        rounds = [
            [timing.time_call(f) for f in (bare, lambda: tl.read_logs(path).trials)] for _ in "123"
        ]
        bare_s, ours_s = map(median, zip(*rounds, strict=True))
        value = f"{ours_s:.2f} s with the table, {ours_s / bare_s:.1f} times json.loads"
        verdict("100,000 AutoTVM records", value, "3 times", ours_s < 3 * bare_s)
        write_autotvm_log(path, 1_000_000)
        print(
            f"     1,000,000 records: {timing.time_call(lambda: tl.read_logs(path).trials):.1f} s"
        )
