"""The recorded data that the transfer benchmarks run on. droplet needs `TUNERLAB_DATA`."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import tunerlab as tl
from tunerlab.history.task import Origin
from tunerlab.operators.recorded import RecordedComputation

# The logs have rival templates for some layers. These are the ones that all CPUs, or GPUs, share.
_TEMPLATES = ("conv2d_NCHWc.x86", "conv2d_nchw.cuda")
# How many layers have a filter of this shape and a stride of 1. Every other task is one layer.
_REPEATED = {
    "resnet-18": {(64, 64, 3, 3): 4} | {(n, n, 3, 3): 3 for n in (128, 256, 512)},
    "mobilenet": {(512, 1, 3, 3): 5, (512, 512, 1, 1): 5},
}


@cache
def droplet_networks(name):
    """ResNet-18 or MobileNet on each of four CPUs and two GPUs."""
    if "TUNERLAB_DATA" not in os.environ:
        sys.exit("set TUNERLAB_DATA to a folder with droplet/<device>/resnet-18.gridsearch.log.gz")
    networks = []
    for file in sorted(Path(os.environ["TUNERLAB_DATA"]).glob(f"droplet/*/{name}.*")):
        logged = tl.read_logs(file, device=file.parent.name).tasks
        tasks = [task for task in logged if task.operator.family.endswith(_TEMPLATES)]
        counts = [
            _REPEATED[name].get(task.operator.shapes[1], 1) if task.name.split()[3] == "1x1" else 1
            for task in tasks
        ]
        networks.append(tl.Network(name, tasks, counts))
    return networks


def _as_logged(task):
    operator = RecordedComputation(task.name, task.name, task.operator.family, task.operator.shapes)
    return replace(task, operator=operator, origin=Origin(task.device))


@cache
def load(name):
    """Of droplet, this is ResNet-18's tasks on the four CPUs.

    The bundled "subspaces" are known by their knobs alone here, as another tool's logs would be.
    """
    if name == "subspaces":
        whole = load("bundled").only("whole")
        on_two_targets = (task for task in whole.tasks if len(whole.select(task).tasks) > 1)
        return tl.History(map(_as_logged, on_two_targets))
    if name == "hub":
        return tl.datasets.benchmark_hub()
    if name == "bundled":
        return tl.datasets.bundled()
    on_cpus = (network for network in droplet_networks("resnet-18") if "cuda" not in network.device)
    return tl.History(task for network in on_cpus for task in network.tasks)


def _on_one_thread():
    import torch

    torch.set_num_threads(1)


def side_by_side(function, jobs):
    """`function(*job)` for each job, on all cores. For counts and scores, not for timings."""
    cores = tl.CPU().hardware.threads
    with ProcessPoolExecutor(cores, get_context("spawn"), _on_one_thread) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))
