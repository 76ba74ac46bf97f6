"""Assemble a model's executable from its current weights and its tasks' winners, and check it."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from torch import nn

from tunerlab.core.sizes import Size, Sizes
from tunerlab.deploy import contest
from tunerlab.deploy.graph import describing, paths, profiling, spelling
from tunerlab.deploy.graph.checking import Checker
from tunerlab.deploy.graph.kernels import (
    Winners,
    kernel_sets_for,
    operators_of,
    repacked,
    untuned_tasks,
)
from tunerlab.deploy.graph.probes import Prober, Style
from tunerlab.deploy.graph.profiling import StepTimes
from tunerlab.deploy.graph.recipe import GraphRecipe
from tunerlab.frontend.graph.capture import Captured, capture
from tunerlab.frontend.graph.example import Example
from tunerlab.frontend.graph.lowering import lower
from tunerlab.frontend.graph.screening import Attribute, screen
from tunerlab.operators.builtin import Builtin
from tunerlab.pytorch import snapshot
from tunerlab.pytorch.isolation import isolated
from tunerlab.pytorch.modules import LeftToPyTorchError
from tunerlab.pytorch.structure import structure_of
from tunerlab.pytorch.threads import pytorch_threads
from tunerlab.runtime.graph.calling import Interface
from tunerlab.runtime.graph.executable import GraphExecutable
from tunerlab.runtime.graph.steps import Graph, KernelCall, TorchCall, value_numbers
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.targets.cpus import CpuTarget, usable_cores


class KernelMismatchError(RuntimeError):
    """The kernels give another result than the model, and falling back is not allowed."""


class LastTrace(NamedTuple):
    """It holds for any module of this structure. Its own module is an empty one."""

    structure: Hashable
    captured: Captured


@dataclass(frozen=True)
class ModelRecipe(GraphRecipe):
    """Everything that `assemble` needs besides the model."""

    example: Example
    winners: Mapping[Builtin, Winners]  # by the `core` of each task
    cpu: CpuTarget
    fallback: bool  # whether to run in PyTorch if the kernels are slower or wrong
    outcome: contest.Outcome | None = None  # of the first timing, which other weights reuse
    is_streamed: bool = False  # see `Captured`
    trace: LastTrace | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"trace": None}

    def rebuild(self, module: nn.Module, previous: GraphExecutable | None) -> GraphExecutable:
        like = previous and assemble_like(module, self, previous)
        return like or assemble(module, self).executable

    def may_fuse(self, operator: Builtin) -> bool:
        """A session of an earlier release has tuned each layer alone."""
        tuned = (replace(core, chained=False, streamed=False) for core in self.winners)
        return not self.winners or operator.core in tuned

    def respelled(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        return spelling.respelled(self.example, args, keywords)

    def is_same_call(self, module: nn.Module, args: Any, keywords: Any) -> bool:
        return spelling.is_same_call(module, self.example, args, keywords)


@dataclass(frozen=True)
class Assembled:
    executable: GraphExecutable
    recipe: ModelRecipe
    profile: dict[str, Any] | None = None  # for the journal, if the kernels were timed


def assemble(module: nn.Module, recipe: ModelRecipe, trace: Captured | None = None) -> Assembled:
    """Build, check and time a model. It is traced again unless a `trace` is passed.

    Raises `LeftToPyTorchError` if no graph computes what the model does.
    """
    with isolated():
        private = snapshot.freeze(snapshot.copy_of(module, sealed=True))
        counters = screen(private, recipe.example)
        captured = trace.with_module(private) if trace else capture(private, recipe.example)
        captured = replace(captured, is_streamed=recipe.is_streamed)
        last = LastTrace(structure_of(module), captured.with_module(nn.Module()))
        return _Assembler(captured, replace(recipe, trace=last), counters).run()


def assemble_like(
    module: nn.Module, recipe: ModelRecipe, previous: GraphExecutable
) -> GraphExecutable | None:
    """Give a module the kernels of one that differs only in its weights, which needs no trace.

    Return None if it differs in more, or if one check fails.
    """
    if recipe.trace is None or recipe.trace.structure != structure_of(module):
        return None
    with isolated():
        graph = lower(recipe.trace.captured.with_module(module), may_fuse=recipe.may_fuse)
        if not previous.kernel_sets or operators_of(graph) != operators_of(previous.graph):
            return None
        kernel_sets = repacked(graph, previous.kernel_sets, recipe.cpu)
        parts = previous.interface, _trimmed(graph, kernel_sets), kernel_sets
        fast = GraphExecutable(*parts, previous.report, previous.coverage)
        private = snapshot.copy_of(module, sealed=True)
        probe = Prober(private, recipe.example).varied(recipe.example.sizes, Style.PADDED)
        is_right = probe and not Checker(private, recipe.example).mismatch(fast, [probe])
        return fast if is_right and not fast.fallbacks.steps else None


def _trimmed(graph: Graph, kernel_sets: Mapping[int, KernelSet]) -> Graph:
    """Drop unused constants, and the weights that a kernel already has in packed form."""

    def trimmed(step: TorchCall | KernelCall) -> TorchCall | KernelCall:
        kernels = kernel_sets.get(step.output)
        # PyTorch needs the weights for the inputs that Winograd's guard refuses.
        if isinstance(step, KernelCall) and kernels and not kernels.has_winograd:
            return replace(step, weights={})
        return step

    used = {n for step in graph.steps for n in step.inputs} | set(value_numbers(graph.outputs))
    constants = {n: constant for n, constant in graph.constants.items() if n in used}
    return replace(graph, steps=list(map(trimmed, graph.steps)), constants=constants)


class _Assembler:
    def __init__(self, captured: Captured, recipe: ModelRecipe, counters: list[Attribute]) -> None:
        self.captured, self.recipe = captured, recipe
        self.module, self.example = captured.module, captured.example
        self.prober = Prober(self.module, self.example)
        self.checker = Checker(self.module, self.example)
        self.probes = self.prober.standard_probes(captured.conditions, counters)
        if not self.probes:
            raise LeftToPyTorchError("its trace does not hold for the example's own shape")
        self.timed_inputs = self.probes[0].inputs
        self.layers: dict[str, str] = {}
        self.graph = lower(captured, layers=self.layers, may_fuse=recipe.may_fuse)
        self.refused: dict[Builtin, str] = {}  # why each of these operators has no kernel
        self.interface = Interface(
            type(self.module).__name__,
            self.example.signature,
            self.example.patterns,
            captured.conditions,
            captured.frame,
            needs_contiguous=captured.depends_on_layout and not self.example.keeps_layout,
        )

    def run(self) -> Assembled:
        recipe, outcome, profile = self.recipe, self.recipe.outcome, None
        if outcome and recipe.fallback and outcome.is_slower:
            return Assembled(self._fallback(f"the kernels took {outcome.times}"), recipe)
        fast, mismatch = self._checked_kernels()
        if mismatch:
            # This comes first, as it raises if the fault is in the trace and not in the kernels.
            slow = self._fallback(f"the kernels do not match it: {mismatch}")
            if not recipe.fallback:
                raise KernelMismatchError(f"the kernels do not match the model: {mismatch}")
            return Assembled(slow, recipe)
        with pytorch_threads(min(recipe.cpu.threads, usable_cores())):
            times = profiling.time_steps(fast, self.timed_inputs)
            if not fast.kernel_sets:
                return Assembled(self._finish(fast, times), recipe)
            if not outcome:
                ours = self.example.bind(fast, self.timed_inputs)
                theirs = self.example.bind(self.module, self.timed_inputs)
                outcome = contest.run([(ours, theirs)], recipe.fallback)
                recipe = replace(recipe, outcome=outcome)
                profile = self._profile(fast, times, outcome)
        if recipe.fallback and outcome.is_slower:
            return Assembled(self._fallback(f"the kernels took {outcome.times}"), recipe, profile)
        return Assembled(self._finish(fast, times, outcome), recipe, profile)

    @cached_property
    def _without_kernels(self) -> GraphExecutable:
        graph = lower(self.captured, kernels=False, layers=self.layers)
        return GraphExecutable(self.interface, _trimmed(graph, {}), {})

    def _with_kernels(self, without_winograd: Collection[Builtin] = ()) -> GraphExecutable:
        kernel_sets, self.refused = kernel_sets_for(
            self.graph, self.recipe.winners, self.recipe.cpu, without_winograd
        )
        return GraphExecutable(self.interface, _trimmed(self.graph, kernel_sets), kernel_sets)

    def _checked_kernels(self) -> tuple[GraphExecutable, str | None]:
        """Return the model with its kernels, and how it differs from the original if it does.

        A layer loses Winograd if its guard refuses the example. All do if the rounding is too much.
        """
        fast = self._with_kernels()
        guarded = {output for output, kernels in fast.kernel_sets.items() if kernels.has_winograd}
        winograd = [
            step
            for step in self.graph.steps
            if isinstance(step, KernelCall) and step.output in guarded
        ]
        if winograd and not self.checker.mismatch(fast, self.probes[:1]):
            refused_layers = {row.layer for row in fast.fallbacks.steps}
            if operators := {step.operator for step in winograd if step.layer in refused_layers}:
                fast = self._with_kernels(without_winograd=operators)
        mismatch = self.checker.mismatch(fast, self.probes)
        if mismatch and winograd:
            fast = self._with_kernels(without_winograd={step.operator for step in winograd})
            mismatch = self.checker.mismatch(fast, self.probes)
        return fast, mismatch

    def _fallback(self, reason: str) -> GraphExecutable:
        """Return the graph with every step in PyTorch. It is checked, as it can be saved."""
        slow = self._without_kernels
        if mismatch := self.checker.mismatch(slow, self.probes):
            raise LeftToPyTorchError(f"its exported graph is not the same function: {mismatch}")
        times = profiling.time_steps(slow, self.timed_inputs)
        return self._finish(slow, times, fallback_reason=reason)

    def _profile(
        self, fast: GraphExecutable, times: StepTimes, outcome: contest.Outcome
    ) -> dict[str, Any]:
        slow = self._without_kernels
        slow_times = profiling.time_steps(slow, self.timed_inputs)
        return {
            "latency_s": outcome.ours_s,
            "baseline_s": outcome.theirs_s,
            "layers": profiling.compare_layers(fast.graph, times, slow.graph, slow_times),
            "places": describing.places(fast, times, self.refused),
            "is_steady": outcome.is_steady,
        }

    def _served_shapes(self, checked: GraphExecutable) -> tuple[list[Size], Sizes | None]:
        """Return the conditions under which it equals the model, and a shape that fails them."""
        if self.captured.is_final:
            return self.captured.conditions, None
        any_shape = replace(self.interface, conditions=[])
        unconditional = GraphExecutable(any_shape, checked.graph, checked.kernel_sets)

        def agrees_at(at: Sizes) -> bool:
            padded = self.prober.varied(at, Style.PADDED)
            scattered = self.prober.varied(at, Style.SCATTERED)
            if padded is None or scattered is None:
                return False
            return not self.checker.mismatch(unconditional, [padded, scattered])

        def conditions_at(at: Sizes) -> list[Size] | None:
            try:
                return capture(self.module, self.example, at).conditions
            except (LeftToPyTorchError, ValueError):
                return None

        return paths.widened(self.example, self.captured.conditions, agrees_at, conditions_at)

    def _finish(
        self,
        checked: GraphExecutable,
        times: StepTimes,
        outcome: contest.Outcome | None = None,
        fallback_reason: str = "",
    ) -> GraphExecutable:
        """Give a checked executable its report, its coverage and the shapes that it may serve."""
        coverage = describing.coverage(checked, times, self.refused)
        lines = [describing.headline(checked, outcome, fallback_reason)]
        if untuned := untuned_tasks(checked.kernel_sets.values(), self.recipe.winners):
            lines.append(f"Not tuned, and given the best predicted kernel: {'; '.join(untuned)}")
        if fallback_reason:
            coverage = [row._replace(reason=fallback_reason) for row in coverage]
        elif left := describing.left_to_pytorch(checked, times, self.refused):
            lines.append(f"Left to PyTorch: {'; '.join(left)}")
        conditions, unserved = self._served_shapes(checked)
        if unserved:
            lines.append(describing.unserved_shapes(unserved, self.captured.symbols.fixed_axes()))
        interface, report = replace(self.interface, conditions=conditions), "\n".join(lines)
        return GraphExecutable(interface, checked.graph, checked.kernel_sets, report, coverage)
