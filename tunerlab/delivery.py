"""From a ranking to the function that the user leaves with: built, checked, and not slower."""

import copy
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch

from tunerlab import sweep
from tunerlab.compiled import Compiled
from tunerlab.dispatch import Choice
from tunerlab.gpu_code import CODES
from tunerlab.journal import Ranking
from tunerlab.routine import Code, Routine
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.packing import Packer
from tunerlab.spaces.plan import Plan
from tunerlab.spaces.space import Space
from tunerlab.workloads import cases
from tunerlab.workloads.base import Builtin
from tunerlab.workloads.between import Pointwise
from tunerlab.workloads.operators import Opaque
from tunerlab.workloads.workload import Weights, Workload


def snapshot(workload: Workload, given: dict[str, Any]) -> Weights:
    """Copies of the weights: those given, or the layer's, or for a bare operator seeded noise."""
    operator = workload.operator
    shapes = operator.weight_shapes if isinstance(operator, Builtin) else {}
    if given and set(given) != set(shapes):
        raise ValueError(f"got {sorted(given)}, and {operator.name} has the weights {list(shapes)}")
    if not isinstance(operator, Builtin):
        return {}
    source = given or (workload.weights() if workload.weights else cases.random_weights(operator))
    weights = {}
    for name, shape in shapes.items():
        weight = torch.as_tensor(source[name]).detach()
        if weight.shape != shape or weight.dtype != getattr(torch, operator.dtype):
            raise ValueError(
                f"{name} is {weight.dtype} of shape {tuple(weight.shape)}; "
                f"expected {operator.dtype} of shape {shape}"
            )
        weights[name] = weight.cpu().clone(memory_format=torch.contiguous_format)
    return weights


def in_pytorch(workload: Workload, weights: Weights, why: str, device: Any = None) -> Compiled:
    if not isinstance(workload.operator, Builtin):
        if workload.module is None:
            raise ValueError(
                f"{workload.operator.name} is not stored; pass it again: tl.open(path, workload)"
            )
        opaque = Opaque(workload.operator.name, why)
        workload = Workload(opaque, module=copy.deepcopy(workload.module))
    return Compiled(workload, weights, None, f"runs in PyTorch, because {why}", device)


def codes(space: Space, choice: Choice, index: int = 0) -> list[tuple[Code, Plan | None]]:
    """`index` is which of this machine's GPUs is to run them."""
    from tunerlab.compiler import programs, shipping

    if isinstance(space, GpuSpace):
        api = space.hardware.api
        return [
            (CODES[api](shipping.program(space, c).to_json(), c, api, 0, index), space.plan(c))
            for c in choice.configs
        ]
    built = [(config, *programs.build(space, config)) for config in choice.configs]
    cpu = space.cpu
    return [
        (Code(str(module.inspect_source("ll")), config, cpu.isa, cpu.threads), plan)
        for config, module, plan in built
    ]


def routine(
    space: Space, choice: Choice, built: list[tuple[Code, Plan | None]], weights: Weights
) -> Routine:
    """The `codes` of a choice, with one layer's weights packed for them."""
    pack = Packer({name: weight.numpy() for name, weight in weights.items()})
    limits = [part.operator.flops for part in space.parts]
    return Routine(
        space.operator,
        [code for code, _ in built],
        [pack(plan) if plan else [] for _, plan in built],
        list(zip(limits, choice.by_sample, strict=True)),
    )


def mismatch(made: Routine, weights: Weights) -> str | None:
    """What is wrong with an operator's routine, on its smallest shape and on some odd ones."""
    operator, arrays = made.operator, {name: weight.numpy() for name, weight in weights.items()}
    assert isinstance(operator, Builtin)
    odd = [{r: max(n - 1, r.low) for r, n in sample.items()} for sample in operator.samples]
    # Every second sample, and the first that each kernel runs.
    firsts = {made.position(sizes): i for i, sizes in reversed(list(enumerate(odd)))}
    checks = [(odd[i], 1.0) for i in {*range(0, len(odd), 2), *firsts.values()}]
    if isinstance(operator, Pointwise):  # Relax may drop an option, such as a clamp's bound
        checks += [(odd[len(odd) // 2], scale) for scale in (10, 1e4, 1e12)]
    for sizes, scale in checks:
        case = cases.builtin_case(operator.at(sizes), arrays, scale)
        code, kernel, rest = made.bind(sizes)
        blank = np.full(case.expected[0].shape, np.nan, operator.dtype)
        tensors = [torch.from_numpy(own).to(code.torch_device) for own in (*case.inputs, blank)]
        kernel(*tensors, *rest)
        if wrong := case.mismatch([tensors[-1].cpu().numpy()]):
            return wrong
    return None


def deliver(
    workload: Workload,
    weights: Weights,
    space: Space,
    choices: Sequence[Choice],
    fallback: bool,
    index: int = 0,
) -> Compiled:
    """The first of `choices` that is right with these weights. Call it with the CPU's turn."""
    operator = workload.operator
    for choice in choices:
        made = routine(space, choice, codes(space, choice, index), weights)
        place = made.codes[0].torch_device
        if not isinstance(operator, Builtin):
            return Compiled(
                workload, {}, made, "a TVM kernel that matches the unscheduled function"
            )
        if not (wrong := mismatch(made, weights)):
            break
    else:
        if not fallback:
            raise RuntimeError(f"no finalist matches PyTorch with these weights: {wrong}")
        why = f"no finalist matches it with these weights: {wrong}"
        return in_pytorch(workload, weights, why, place)

    fast = Compiled(workload, weights, made)
    passes = 8 if operator.flops < 1e9 and not operator.ranges else 2
    rows = sweep.beside_pytorch(fast, workload, operator.samples[::-3], passes)
    times = [geometric_mean(row[name] for row in rows) for name in ("latency_s", "baseline_s")]
    ours, theirs = (f"{seconds * 1e3:.3g} ms" for seconds in times)
    if fallback and times[1] < times[0]:
        return in_pytorch(workload, weights, f"the best kernel took {ours} to its {theirs}", place)
    what = f"{len(made.codes)} TVM kernels that are" if made.codes[1:] else "a TVM kernel that is"
    report = (
        f"{what} checked against PyTorch, measured at {ours} against its {theirs} "
        f"({times[1] / times[0]:.2f} times as fast)"
    )
    fast.report = report + " across the range" * bool(operator.ranges)
    return fast


def for_elsewhere(
    workload: Workload, weights: Weights, space: Space, choice: Choice, race: Ranking | None
) -> Compiled:
    """For another machine, where it was checked and timed. What it does here says nothing."""
    made = routine(space, choice, codes(space, choice), weights)
    report = f"a TVM kernel for {space.hardware.name}, checked there on seeded weights"
    if race and race.baseline_s:
        report += (
            f" and {race.baseline_s / geometric_mean(race.chosen_s):.2f} times as fast as PyTorch"
        )
    return Compiled(workload, weights, made, report)
