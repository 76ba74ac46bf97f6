"""Assemble a step of `generate`, to go beside a language model's own kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from tunerlab.deploy.graph.assembly import ModelRecipe, assemble
from tunerlab.frontend import decoding
from tunerlab.frontend.decoding import Decoding, Step
from tunerlab.frontend.graph.example import Example
from tunerlab.pytorch import snapshot
from tunerlab.pytorch.isolation import isolated
from tunerlab.pytorch.modules import LeftToPyTorchError
from tunerlab.runtime.applied import Tuned, private_copy
from tunerlab.runtime.decoding import DecodingExecutable
from tunerlab.runtime.executable import FALLBACK_REPORT
from tunerlab.targets.cpus import CpuTarget


@dataclass(frozen=True)
class DecodingRecipe:
    whole: Any  # the `ModelRecipe` of a call with no cache, if that has kernels
    step: ModelRecipe
    decoding: Decoding

    def rebuild(self, module: nn.Module, previous: Any) -> DecodingExecutable:
        whole = self.whole and self.whole.rebuild(module, previous.whole)
        step = self.step.rebuild(Step(module, self.decoding), previous.step)
        return DecodingExecutable(whole, step, self.decoding.keyword, self.decoding.layout)

    def respelled(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        return self.whole and self.whole.respelled(args, keywords)

    def is_same_call(self, module: nn.Module, args: Any, keywords: Any) -> bool:
        return bool(self.whole.is_same_call(module, args, keywords))


def with_decoding(
    module: nn.Module, whole: Tuned | None, example: Example, cpu: CpuTarget, fallback: bool
) -> Tuned:
    """Raises `LeftToPyTorchError` unless a step's kernels are right and, with `fallback`, faster.

    A step waits for its weights whatever the schedule, so its kernels are predicted and not tuned.
    """
    private = private_copy(module)
    with isolated():
        found, step_example = decoding.read(snapshot.copy_of(private, sealed=True), example)
    built = assemble(Step(private, found), ModelRecipe(step_example, {}, cpu, fallback))
    if not built.executable.replaces_module:
        raise LeftToPyTorchError(built.executable.report.removeprefix(FALLBACK_REPORT))
    executable, recipe = whole or (None, None)
    return Tuned(
        DecodingExecutable(executable, built.executable, found.keyword, found.layout),
        DecodingRecipe(recipe, built.recipe, found),
    )
