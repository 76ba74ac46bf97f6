"""Build a checked `KernelSet` for each `KernelCall` of a model, from its tasks' winners."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tunerlab.core.dispatch import Choice
from tunerlab.deploy import building
from tunerlab.operators.builtin import Builtin
from tunerlab.pytorch.modules import cause_of
from tunerlab.runtime.graph import memory
from tunerlab.runtime.graph.steps import Graph, KernelCall
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.layer_weights import Weights
from tunerlab.search import ftuner, state
from tunerlab.spaces import registry
from tunerlab.targets.cpus import CpuTarget

_Candidate = Callable[[Weights], KernelSet]  # code that is waiting for a layer's weights


@dataclass(frozen=True)
class Winners:
    """What to run for a task, the best first."""

    task: str
    choices: Sequence[Choice]
    is_measured: bool  # or else they are predictions


def kernel_sets_for(
    graph: Graph,
    winners: Mapping[Builtin, Winners],
    cpu: CpuTarget,
    without_winograd: Collection[Builtin],
) -> tuple[dict[int, KernelSet], dict[Builtin, str]]:
    """Return the kernels by their step's output, and the reason for each operator that has none.

    An operator gets the first candidate that is right with the weights of its first layer.
    """
    calls_by_operator: dict[Builtin, list[KernelCall]] = defaultdict(list)
    precomputed = memory.precomputed(graph)
    for step in graph.steps:
        if isinstance(step, KernelCall) and step.output not in precomputed:
            calls_by_operator[step.operator].append(step)
    kernel_sets: dict[int, KernelSet] = {}
    refused: dict[Builtin, str] = {}
    for operator, (first, *others) in calls_by_operator.items():
        refused[operator] = "no candidate worked"
        direct_only = operator in without_winograd
        try:
            for with_weights in _candidates(operator, winners.get(operator.core), cpu, direct_only):
                kernels = with_weights(first.weights)
                if mismatch := building.mismatch(kernels, first.weights):
                    refused[operator] = f"TVM's result differs: {mismatch}"
                    continue
                packed = {call.output: with_weights(call.weights) for call in others}
                kernel_sets |= {first.output: kernels} | packed
                del refused[operator]
                break
        except Exception as error:  # the other operators keep their kernels
            refused[operator] = "of " + cause_of(error)
    return kernel_sets, refused


def operators_of(graph: Graph) -> dict[int, Builtin]:
    return {step.output: step.operator for step in graph.steps if isinstance(step, KernelCall)}


def repacked(
    graph: Graph, kernel_sets: Mapping[int, KernelSet], cpu: CpuTarget
) -> dict[int, KernelSet]:
    """Return the same kernels with the weights of a graph that has the same operators."""
    repacked = dict(kernel_sets)
    for step in graph.steps:
        if isinstance(step, KernelCall) and step.weights and step.output in kernel_sets:
            if registry.is_tunable(step.operator):
                space = registry.space_for(step.operator, cpu)
                new = building.repacked(kernel_sets[step.output], space, step.weights)
            else:
                new = building.fixed_kernel_set(step.operator, cpu, step.weights)
            repacked[step.output] = new
    return repacked


def _candidates(
    operator: Builtin, winners: Winners | None, cpu: CpuTarget, direct_only: bool
) -> Iterator[_Candidate]:
    """Yield an operator's candidates, the best first. Each is built only when it is reached."""
    if not registry.is_tunable(operator):
        yield partial(building.fixed_kernel_set, operator, cpu)
        return
    space = registry.space_for(operator, cpu)
    choices = list(winners.choices) if winners else []
    if direct_only:
        choices = list(filter(_is_direct, choices))
    # An operator has no winners if the model has changed since it was tuned.
    if not winners or (direct_only and not choices):
        allowed = state.choices(space, {"algorithm": "direct"} if direct_only else {})
        choices = ftuner.forecast(space, allowed, one_layout=True)
    for choice in choices:
        yield partial(building.kernel_set, space, choice, building.codes(space, choice))


def _is_direct(choice: Choice) -> bool:
    return all(config.get("algorithm") != "winograd" for config in choice.configs)


def untuned_tasks(
    kernel_sets: Iterable[KernelSet], winners: Mapping[Builtin, Winners]
) -> list[str]:
    """Return the names of the tasks whose kernels were predicted, and never measured."""
    names = []
    for kernels in kernel_sets:
        operator = kernels.operator
        if isinstance(operator, Builtin) and registry.is_tunable(operator):
            task_winners = winners.get(operator.core)
            if task_winners is None:
                names.append(operator.name)
            elif not task_winners.is_measured:
                names.append(task_winners.task)
    return list(dict.fromkeys(names))
