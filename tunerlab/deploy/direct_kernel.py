"""The direct kernel that stands in for a Winograd one where there is no PyTorch to fall back on."""

from dataclasses import replace

import numpy as np

from tunerlab.core.dispatch import Choice
from tunerlab.cost_models.analytic import Analytic
from tunerlab.deploy import building
from tunerlab.features.candidates import Candidates
from tunerlab.runtime.code import Code
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.layer_weights import Weights
from tunerlab.spaces.registry import space_for
from tunerlab.spaces.space import Config, Space
from tunerlab.targets.cpus import CpuTarget, runs_here, supported_isas

_SCORED, _TRIED = 2048, 3  # configs


def direct_kernel(
    kernels: KernelSet, cpu: CpuTarget, weights: Weights
) -> tuple[Code, list[np.ndarray]]:
    """Return a direct kernel for all of a convolution's shapes, and its packed weights.

    It is one of `kernels` if there is such a one. Otherwise it is the best that the analytic model
    predicts, checked against PyTorch. It seldom runs, so it is not tuned.
    """
    for _, position in reversed(kernels.choices):
        if not kernels.codes[position].is_winograd:
            return kernels.codes[position], list(kernels.constants[position])
    operator = kernels.operator
    space = checked_in = space_for(operator, cpu)
    if not runs_here(cpu):  # the same plan is checked as code for this CPU
        checked_in = space_for(operator, replace(cpu, isa=supported_isas()[0], triple=""))
    wrong: str | None = "its space has none"
    for config in _best_predicted(space):
        choice = Choice([config], [0] * len(operator.samples))
        if not (wrong := building.mismatch(building.build(checked_in, choice, weights), weights)):
            direct = building.build(space, choice, weights)
            return direct.codes[0], list(direct.constants[0])
    raise RuntimeError(
        f"{operator.name} needs a direct kernel for the inputs that Winograd's cannot take, and "
        f"none is right: {wrong}. Tune it again with restrict={{'algorithm': 'direct'}}"
    )


def _best_predicted(space: Space) -> list[Config]:
    candidates = Candidates.spread_over(space, _SCORED)
    direct = candidates[candidates["algorithm"] != "winograd"]
    if len(direct) and "cost" in space.offers:
        direct = direct[np.argsort(-Analytic().predict(direct), kind="stable")]
    return list(direct[:_TRIED])
