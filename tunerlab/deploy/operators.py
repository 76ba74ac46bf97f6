"""From an operator's winners to its executable: a checked kernel that is no slower than PyTorch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import geometric_mean

import torch
from torch import nn

from tunerlab.core import sizes
from tunerlab.core.dispatch import Choice
from tunerlab.deploy import building, contest, sweep
from tunerlab.history.records import Ranking
from tunerlab.pytorch import agreement, snapshot
from tunerlab.pytorch.isolation import isolated
from tunerlab.runtime.compiled_operator import CompiledOperator
from tunerlab.runtime.executable import FALLBACK_REPORT
from tunerlab.runtime.inputs import CPU
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.layer import Layer
from tunerlab.runtime.layer_executable import LayerExecutable
from tunerlab.runtime.primfunc_executable import PrimFuncExecutable
from tunerlab.spaces.functions.asking import AskingSpace
from tunerlab.spaces.space import Space

_MODULE_CALL_S = 1e-5  # the most that calling through `nn.Module` adds


def _with_kernels(layer: Layer, kernels: KernelSet, space: Space) -> LayerExecutable:
    device = kernels.codes[0].torch_device
    return LayerExecutable(layer=layer, kernels=kernels, target=space.target, device=device)


def in_pytorch(
    layer: Layer, reason: str, device: torch.device | None, latency_s: float = math.nan
) -> LayerExecutable:
    report, device = FALLBACK_REPORT + reason, device or CPU
    return LayerExecutable(
        layer=layer, kernels=None, report=report, device=device, latency_s=latency_s
    )


def for_primfunc(
    space: Space, choice: Choice, ranking: Ranking | None, is_remote: bool, index: int
) -> PrimFuncExecutable:
    """Each trial was checked against the reference, and there are no other weights."""
    if is_remote:
        report = _remote_report(space, ranking)
    else:
        report = f"a TVM kernel that matches {space.operator.baseline_name}"
    from tunerlab.spaces.functions.stages import fills_outputs  # which imports TVM

    kernels = building.build(space, choice, {}, index)
    fills = isinstance(space, AskingSpace) and fills_outputs(
        space.scheduled_from(choice.configs[0])
    )
    return PrimFuncExecutable(
        fills_outputs=fills,
        kernels=kernels,
        report=report,
        target=space.target,
        device=kernels.codes[0].torch_device,
        latency_s=ranking.chosen_s[0] if ranking else math.nan,
    )


def for_remote_layer(
    layer: Layer,
    module: nn.Module,
    space: Space,
    choice: Choice,
    ranking: Ranking | None,
    fallback: bool,
) -> LayerExecutable:
    """The kernel was checked and timed on another machine. What it does here says nothing."""
    fast = _with_kernels(
        layer, building.build(space, choice, layer.frozen_weights_of(module)), space
    )
    latency_s = geometric_mean(ranking.chosen_s) if ranking else math.nan
    if fallback and ranking and (ranking.baseline_s or math.inf) < latency_s:
        return in_pytorch(layer, f"nothing was faster on {space.hardware.name}", fast.device)
    return replace(fast, report=_remote_report(space, ranking), latency_s=latency_s)


def _remote_report(space: Space, ranking: Ranking | None) -> str:
    report = f"a TVM kernel for {space.hardware.name}, checked there on seeded weights"
    if not (ranking and ranking.baseline_s):
        return report
    speedup = ranking.baseline_s / geometric_mean(ranking.chosen_s)
    return f"{report} and {speedup:.2f} times as fast as {space.operator.baseline_name}"


def for_layer(
    layer: Layer,
    module: nn.Module,
    space: Space,
    choices: Sequence[Choice],
    fallback: bool,
    index: int = 0,
) -> LayerExecutable:
    """Build the first of `choices` that is right with the module's weights, and time it.

    `index` is which of this machine's GPUs runs it. Call this with the CPU locked.
    """
    weights = layer.frozen_weights_of(module)
    for choice in choices:
        kernels = building.build(space, choice, weights, index)
        executable = _with_kernels(layer, kernels, space)
        fast = CompiledOperator(module, executable)
        with isolated():
            wrong = building.mismatch(kernels, weights) or _mismatch(fast, module, layer, kernels)
        if not wrong:
            break
    else:
        if not fallback:
            raise RuntimeError(f"no finalist matches PyTorch with these weights: {wrong}")
        return in_pytorch(layer, f"no finalist matches it with these weights: {wrong}", fast.device)

    contestants = partial(sweep.contestants, fast, layer, weights, layer.operator.samples[::-3])
    with contestants(space) as pairs:
        outcome = contest.run(pairs, fallback)
    if fallback and outcome.is_slower:
        reason = f"the best kernel took {outcome.times}"
        slow = in_pytorch(layer, reason, fast.device, outcome.theirs_s)
        if outcome.ours_s - outcome.theirs_s > _MODULE_CALL_S:
            return slow
        # It may have lost by the cost of a module's call, which falling back would not save.
        with contestants(space, CompiledOperator(module, slow)) as pairs:
            if contest.run(pairs).is_slower:
                return slow
    count = len(kernels.codes)
    what = f"{count} TVM kernels that are" if count > 1 else "a TVM kernel that is"
    scope = " across the range" if layer.operator.ranges and outcome.is_steady else ""
    report = f"{what} checked against PyTorch, {outcome}{scope}"
    return replace(executable, report=report, latency_s=outcome.ours_s)


def _mismatch(
    fast: CompiledOperator, module: nn.Module, layer: Layer, kernels: KernelSet
) -> str | None:
    """Compare the public call with the module's, at both ends of the range of shapes."""
    samples, dtype = building.odd_shapes(kernels), getattr(torch, layer.operator.dtype)
    generator = torch.Generator().manual_seed(0)
    home = next((weight.device for weight in module.parameters()), fast.device)
    exact = cache(lambda: snapshot.copy_of(module).double())
    for at in samples[:: max(len(samples) - 1, 1)]:
        shapes = [sizes.shape_at(shape, at) for shape in layer.input_shapes]
        noise = [torch.randn(n, generator=generator, device="cpu").to(home, dtype) for n in shapes]
        ours, theirs = fast(*(x.to(fast.device) for x in noise)), module(*noise)
        witnesses = partial(lambda xs: [exact()(*(x.double() for x in xs))], noise)
        if wrong := agreement.difference(ours, theirs, witnesses):
            return wrong
    return None
