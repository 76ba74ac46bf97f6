"""From a model and its tasks' winners to the function that the user leaves with."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tunerlab import delivery, timing
from tunerlab.devices import quiet
from tunerlab.dispatch import Choice
from tunerlab.graph import checking, profiling
from tunerlab.graph.capture import Captured, cause_of
from tunerlab.graph.lowering import lower
from tunerlab.graph.network import Interface, Network
from tunerlab.graph.nodes import RESHAPES
from tunerlab.graph.steps import Call, Launch, Steps, mapped, numbers
from tunerlab.hardware import Hardware
from tunerlab.routine import Code, Routine
from tunerlab.spaces import registry
from tunerlab.spaces.packing import Packer
from tunerlab.workloads.base import Builtin, Operator
from tunerlab.workloads.layers import LeftToPyTorchError
from tunerlab.workloads.workload import Weights

_RACE_S = 0.5
_VIEWS = (*RESHAPES, "contiguous", "permute", "transpose", "slice", "select", "expand", "split")
Maker = Callable[[Weights], Routine]


@dataclass(frozen=True)
class Winners:
    """What to run for a task, the best first."""

    task: str
    choices: Sequence[Choice]
    is_measured: bool


def _makers(op: Builtin, winners: Winners | None, cpu: Hardware) -> Iterator[Maker]:
    """Ways to make a layer's routine from its weights, each built only when it is asked for."""
    if winners:
        space = registry.space_for(op, cpu)
        for choice in winners.choices:
            yield partial(delivery.routine, space, choice, delivery.codes(space, choice))
        return
    from tunerlab.compiler import programs

    plan = registry.fixed_plan(op, cpu)
    code = Code(
        str(programs.planned(plan, op.dtype, cpu).inspect_source("ll")), {}, cpu.isa, cpu.threads
    )

    def fixed(weights: Weights) -> Routine:
        pack = Packer({name: weight.numpy() for name, weight in weights.items()})
        return Routine(op, [code], [pack(plan)])

    yield fixed


def _routines(
    graph: Steps, winners: Mapping[Operator, Winners], cpu: Hardware
) -> tuple[dict[int, Routine], dict[Builtin, str]]:
    """Each launch's routine, checked on its operator's first layer; and why some have none."""
    launches: dict[Builtin, list[Launch]] = defaultdict(list)
    for step in graph.steps:
        if isinstance(step, Launch):
            launches[step.operator].append(step)
    routines, refused = dict[int, Routine](), {}
    for op, (first, *others) in launches.items():
        refused[op] = "no candidate worked"
        try:
            for make in _makers(op, winners.get(op.core), cpu):
                if wrong := delivery.mismatch(routine := make(first.weights), first.weights):
                    refused[op] = f"TVM's result differs: {wrong}"
                    continue
                routines |= {first.output: routine} | {s.output: make(s.weights) for s in others}
                del refused[op]
                break
        except Exception as error:  # one operator never costs the rest their speed
            refused[op] = "of " + cause_of(error)
    return routines, refused


def _copy(constant: Any) -> Any:
    return constant.clone() if isinstance(constant, torch.Tensor) else constant


def _snapshot(graph: Steps, routines: Mapping[int, Routine]) -> Steps:
    """With copies of the weights that PyTorch may still need, and without the others."""

    def kept(step: Call | Launch) -> Call | Launch:
        if isinstance(step, Call):
            return step
        routine = routines.get(step.output)
        is_needed = not routine or any(code.mixes_pixels for code in routine.codes)
        return replace(step, weights={n: w.clone() for n, w in step.weights.items() if is_needed})

    used = {n for step in graph.steps for n in step.inputs} | set(numbers(graph.outputs))
    constants = {n: mapped(_copy, own) for n, own in graph.constants.items() if n in used}
    return replace(graph, steps=list(map(kept, graph.steps)), constants=constants)


def _left(graph: Steps, refused: Mapping[Builtin, str]) -> list[str]:
    targets = (s.target.split(".") for s in graph.steps if isinstance(s, Call) and "." in s.target)
    counts = Counter(parts[1] for parts in targets if parts[1] not in _VIEWS)
    named = [name + f" ({count} times)" * (count > 1) for name, count in counts.items()]
    return [*(f"{op.name}, because {why}" for op, why in refused.items()), *named]


def assemble(
    model: Captured, winners: Mapping[Operator, Winners], cpu: Hardware, fallback: bool
) -> tuple[Network, dict[str, Any]]:
    """The function, and its profile. Call it with the CPU's turn."""
    name, layers = type(model.module).__name__, dict[str, str]()
    interface = Interface(name, model.signature, model.patterns, model.conditions, model.frame)
    graph, probes = lower(model, layers=layers), checking.probes(model)
    routines, refused = _routines(graph, winners, cpu)
    graph = _snapshot(graph, routines)
    fast, plain = Network(interface, graph, routines), lower(model, False, layers)

    def in_pytorch(why: str) -> Network:
        slow = Network(interface, _snapshot(plain, {}), {}, f"runs in PyTorch, because {why}")
        if wrong := checking.mismatch(slow, probes):
            raise LeftToPyTorchError(f"its exported graph is not the same function: {wrong}")
        return slow

    if wrong := checking.mismatch(fast, probes):
        if not fallback:
            raise RuntimeError(f"the kernels do not match the model: {wrong}")
        return in_pytorch(f"the kernels do not match it: {wrong}"), {}
    with torch.no_grad():
        calls = [partial(model.signature.call, own, model.examples) for own in (fast, model.module)]
        rounds, began = list[list[float]](), time.perf_counter()
        while len(rounds) < 2 or time.perf_counter() - began < _RACE_S:
            rounds.append([quiet.undisturbed(partial(timing.latency, own, 0.01)) for own in calls])
    ours_s, theirs_s = np.min(rounds, axis=0).tolist()
    by_layer = profiling.by_layer(
        model.examples, (fast, graph), (Network(interface, plain, {}), plain)
    )
    profile = {"latency_s": ours_s, "baseline_s": theirs_s, "layers": by_layer}
    ours, theirs = f"{ours_s * 1e3:.3g} ms", f"{theirs_s * 1e3:.3g} ms"
    left = _left(graph, refused)
    if fallback and (theirs_s < ours_s or not routines):
        why = f"the kernels took {ours} to its {theirs}" if routines else "no operator has a kernel"
        return in_pytorch(
            why + f" (left to it in any case: {'; '.join(left)})" * bool(left)
        ), profile
    fast.report = (
        f"{len(routines)} launches of TVM kernels, checked against the model, and measured at "
        f"{ours} against its {theirs} ({theirs_s / ours_s:.2f} times as fast)"
    )
    if guessed := [own.task for own in winners.values() if not own.is_measured]:
        fast.report += f"\nNot tuned, and given the best predicted kernel: {'; '.join(guessed)}"
    if left:
        fast.report += f"\nLeft to PyTorch: {'; '.join(left)}"
    return fast, profile
