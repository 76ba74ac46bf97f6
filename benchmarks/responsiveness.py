"""How soon a session starts, and how punctually it ends."""

import subprocess
import sys
import time
from statistics import median

import tunerlab as tl
from benchmarks.harness import unless_recorded, verdict

# It is C2 on a size that was never recorded, so that loading the prior may count in the time.
FIRST_TRIAL = """
import tunerlab as tl
session = tl.start(tl.ops.conv2d((1, 64, 60, 60), 64, 3, padding=1))
while not session.journal.contents.trials:
    time.sleep(0.01)
"""


def in_a_new_process(code):
    script = f"import time\nbegan = time.perf_counter()\n{code}\nprint(time.perf_counter() - began)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def start_and_end(options):
    scripts = ("import tunerlab", "import tvm", FIRST_TRIAL)
    rounds = [[in_a_new_process(script) for script in scripts] for _ in range(3)]
    ours_s, tvm_s, first_s = map(median, zip(*rounds, strict=True))
    verdict("import tunerlab", f"{ours_s:.3f} s", "1 s", ours_s < 1)
    both = f"{first_s:.1f} s with all imports, against {tvm_s:.1f} s"
    verdict("the first trial", both, "within 2 s of import tvm", first_s < tvm_s + 2)

    for operator in (
        tl.ops.dense(128, 768, 768),
        tl.catalogue.RESNET18["C12"],
        tl.ops.dense(4096, 4096, 2048),
        tl.ops.conv2d((8, 128, 112, 112), 128, 3, padding=1),
    ):
        history = unless_recorded(operator)
        began = time.perf_counter()
        session = tl.tune(operator, seconds=10, history=history)
        overrun = (time.perf_counter() - began) / 10 - 1
        verdict(
            f"overrun of 10 s, {operator.name}",
            f"{overrun:+.1%}, {len(session.trials)} trials",
            "10%",
            overrun < 0.1,
        )
