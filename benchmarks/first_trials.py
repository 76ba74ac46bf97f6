"""Live: how near the first four trials come to what 30 s find, on an unrecorded network."""

import os
import tempfile
from contextlib import closing
from statistics import geometric_mean

import torch

import tunerlab as tl
from benchmarks.harness import verdict
from tunerlab.core.budget import Clock
from tunerlab.measure.context import MeasureContext

_TASKS, _FIRST = 6, 4


def shares(space, firsts, winner):
    """The winner's latency over the best of each list, all timed again in turns."""
    configs = list({str(c): c for c in [winner, *(c for first in firsts for c in first)]}.values())
    with closing(tl.CPU().runner(space, MeasureContext(Clock()))) as runner:
        latencies_s = runner.remeasure(configs, 2, lambda: False).latencies_s
    bests_s = [min(latencies_s[configs.index(config)] for config in first) for first in firsts]
    return [min(latencies_s) / best_s for best_s in bests_s]


def on_a_new_network(options):
    import transformers as hf

    os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp()  # no earlier session's winners
    model = hf.MobileViTModel(hf.MobileViTConfig()).eval()
    whole = tl.tune(model, (torch.randn(1, 3, 256, 256),), trials=1, seed=0)
    layers = whole.workload.tasks
    heaviest = sorted(layers, key=lambda task: -task.flops * len(layers[task]))[:_TASKS]
    recorded = {task.operator.core for task in tl.datasets.bundled().tasks}
    assert not recorded & {task.core for task in heaviest}
    rows = []
    for task in heaviest:
        session = tl.tune(task, seconds=options.seconds, seed=options.seed)
        in_model = tl.tune(whole.workload, tasks=[task.name], trials=_FIRST, seed=options.seed)
        firsts = [list(s.trials["config"][:_FIRST]) for s in (session, in_model)]
        rows.append(shares(session.space, firsts, session.summary().config))
        print(
            f"     {task.name}: {rows[-1][0]:.3f} alone, {rows[-1][1]:.3f} in the model", flush=True
        )
    for label, each in zip(("alone", "in the model"), zip(*rows, strict=True), strict=True):
        mean = geometric_mean(each)
        verdict(
            f"the best of the first {_FIRST} trials, {label}", f"{mean:.3f}", 0.96, mean >= 0.96
        )
