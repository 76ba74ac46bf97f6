"""Make an operator's `KernelSet` from configs and weights, and check it against PyTorch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tunerlab.core.dispatch import Choice
from tunerlab.core.sizes import Sizes, shape_at
from tunerlab.deploy.code_cache import Built, fixed_code, tuned_code
from tunerlab.operators import cases
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.products import Conv2d
from tunerlab.plans.packing import Packer
from tunerlab.runtime.gpu_code import GpuCode
from tunerlab.runtime.guard import Guard
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.layer_weights import Weights
from tunerlab.spaces import registry
from tunerlab.spaces.fixed import winograd_guard
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.scheduled import ScheduledSpace
from tunerlab.spaces.space import Space
from tunerlab.targets.cpus import CpuTarget


def as_arrays(weights: Weights) -> dict[str, np.ndarray]:
    """Return arrays over the weights' memory."""
    # `numpy()` would mark that memory as NumPy's, which hinders `WeightWatch`.
    return {name: np.from_dlpack(weight.cpu()) for name, weight in weights.items()}


def codes(space: Space, choice: Choice, index: int = 0) -> list[Built]:
    """Build each of a choice's configs. `index` is which of this machine's GPUs is to run them."""
    return [tuned_code(space, config, index) for config in choice.configs]


def kernel_set(space: Space, choice: Choice, built: Sequence[Built], weights: Weights) -> KernelSet:
    """Join the `codes` of a choice with one layer's weights, packed for them."""
    assert isinstance(space, PlannedSpace | ScheduledSpace)  # no other kind has `codes`
    pack = Packer(as_arrays(weights))
    flop_limits = [part.operator.flops for part in space.parts]
    kernels = KernelSet(
        space.operator,
        [code for code, _ in built],
        [pack(plan) if plan else [] for _, plan in built],
        list(zip(flop_limits, choice.by_sample, strict=True)),
    )
    return guarded(kernels, space.cpu, weights) if kernels.has_winograd else kernels


def fixed_kernel_set(operator: Builtin, cpu: CpuTarget, weights: Weights) -> KernelSet:
    """Build an operator that has one fixed plan, with its weights."""
    code, plan = fixed_code(registry.fixed_plan, operator, cpu)
    return KernelSet(operator, [code], [Packer(as_arrays(weights))(plan)])


def guarded(kernels: KernelSet, cpu: CpuTarget, weights: Weights) -> KernelSet:
    """Add the guard that a convolution's Winograd kernels need with these weights."""
    operator, weight = kernels.operator, as_arrays(weights)["weight"]
    assert isinstance(operator, Conv2d)  # nothing else has Winograd kernels
    gains = [
        winograd_guard.gains(operator, code.config["winograd_tile"], weight)
        if code.is_winograd
        else None
        for code in kernels.codes
    ]
    guard_code, _ = fixed_code(winograd_guard.plan, operator, cpu)
    return replace(kernels, guard=Guard(guard_code, gains))


def build(space: Space, choice: Choice, weights: Weights, gpu_index: int = 0) -> KernelSet:
    """Compile the configs of a choice, and pack one layer's weights for them."""
    return kernel_set(space, choice, codes(space, choice, gpu_index), weights)


def repacked(old: KernelSet, space: Space, weights: Weights) -> KernelSet:
    """Return the same configs with other weights.

    The code is built again too, as the templates may have changed since `old` was saved.
    """
    by_sample = [old.position(sample) for sample in old.operator.samples]
    choice = Choice([code.config for code in old.codes], by_sample)
    index = old.codes[0].index if isinstance(old.codes[0], GpuCode) else 0
    return build(space, choice, weights, index)


def odd_shapes(kernels: KernelSet) -> list[Sizes]:
    """Return the shapes to check on, which tuning has not seen and tiles seldom divide.

    They lie just below every second sampled shape, and below the first that each kernel runs.
    """
    shapes = [
        {extent: max(size - 1, extent.low) for extent, size in sample.items()}
        for sample in kernels.operator.samples
    ]
    first_of_kernel: dict[int, int] = {}
    for i, at in enumerate(shapes):
        first_of_kernel.setdefault(kernels.position(at), i)
    return [shapes[i] for i in sorted({*range(0, len(shapes), 2), *first_of_kernel.values()})]


def mismatch(kernels: KernelSet, weights: Weights) -> str | None:
    """Return how the kernels differ from PyTorch on random inputs, or None if they agree."""
    operator, arrays = kernels.operator, as_arrays(weights)
    assert isinstance(operator, Builtin)  # nothing else has a counterpart in PyTorch
    for at in odd_shapes(kernels):
        case = cases.builtin_case(operator.at(at), arrays)
        if difference := case.mismatch([_run(kernels, at, case.inputs)]):
            return difference
    return None


def _run(kernels: KernelSet, at: Sizes, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Run the kernel for one shape, on an output of NaN so that any unwritten element shows."""
    code, kernel, trailing = kernels.bind(at)
    output = np.full(
        shape_at(kernels.operator.parameters[-1].shape, at), np.nan, kernels.operator.dtype
    )
    tensors = [torch.from_numpy(array).to(code.torch_device) for array in (*inputs, output)]
    kernel(*tensors, *trailing)
    return tensors[-1].cpu().numpy()
