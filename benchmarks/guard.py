"""What the guard on Winograd costs on ordinary data: the same kernels with it and without."""

from dataclasses import replace
from functools import partial

import torch

import tunerlab as tl
from benchmarks import zoo
from benchmarks.harness import inputs_for, require_kernels, verdict
from tunerlab.core import timing
from tunerlab.runtime.graph.executable import GraphExecutable

_MOST = 0.03
_WINOGRAD = {"algorithm": "winograd"}


def _report(name, guarded, unguarded, turn_s):
    """Many brief turns, as the difference is far smaller than the machine's drift."""
    timers = {
        key: partial(timing.latency, call, turn_s) for key, call in enumerate((guarded, unguarded))
    }
    with torch.no_grad():
        with_s, without_s = timing.interleaved(timers, 10).values()
    cost = with_s / without_s - 1
    value = f"{cost:.1%} ({with_s * 1e3:.4g} ms against {without_s * 1e3:.4g} ms)"
    verdict(f"the guard on {name}", value, f"{_MOST:.0%}", cost < _MOST)


def cost(options):
    for name in ("C2", "C6", "C9"):
        operator = tl.catalogue.RESNET18[name]
        session = tl.tune(operator, seconds=10, seed=0, history=False, restrict=_WINOGRAD)
        fast, inputs = session.compile(fallback=False), inputs_for(operator)
        kernels = replace(fast.executable.kernels, guard=None)
        bare = type(fast)(fast.untuned(), replace(fast.executable, kernels=kernels))
        _report(name, partial(fast, *inputs), partial(bare, *inputs), 0.005)
        require_kernels(fast)

    model, inputs = zoo.load("resnet-18"), zoo.MODELS["resnet-18"].example()
    fast = tl.tune(model, inputs, seconds=40, seed=0, history=False).compile(fallback=False)
    steps = fast.executable
    kernel_sets = {
        output: replace(kernels, guard=None) for output, kernels in steps.kernel_sets.items()
    }
    bare = GraphExecutable(steps.interface, steps.graph, kernel_sets)
    count = sum(kernels.has_winograd for kernels in kernel_sets.values())
    name = f"ResNet-18, with {count} Winograd layers"
    _report(name, partial(steps, **inputs), partial(bare, **inputs), 0.03)
    require_kernels(fast, 0.9)
