"""Pack a tuned layer's weights again once they have changed, or export it as a library.

`tl.load` imports this module, so the templates and the compiler are imported only when needed.
"""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import nn

from tunerlab.frontend.layers import reread
from tunerlab.runtime.archive import NOISE_SUFFIX
from tunerlab.runtime.bare_layer import BareLayer
from tunerlab.runtime.code import Code
from tunerlab.runtime.inputs import CPU
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.layer_executable import LayerExecutable
from tunerlab.runtime.layer_weights import Weights
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

if TYPE_CHECKING:
    from tunerlab.spaces.space import Space


@dataclass(frozen=True)
class LayerRecipe:
    home: torch.device = CPU  # where the module's weights were when it was compiled
    space: Space | None = None  # that the kernels' configs are from; a file does not hold it

    def rebuild(self, module: nn.Module, previous: LayerExecutable) -> LayerExecutable:
        layer, dtype = previous.layer, getattr(torch, previous.operator.dtype)
        for weight in layer.frozen_weights_of(module).values():
            if weight.dtype != dtype or weight.device not in (self.home, previous.device):
                raise ValueError(
                    f"its weights are {weight.dtype} on {weight.device}, and it was tuned for "
                    f"{dtype} on {previous.device}"
                )
        if not isinstance(module, BareLayer):
            layer = reread(module, layer)
        kernels = previous.kernels and self._repacked(
            previous.kernels, previous.target, layer.frozen_weights_of(module)
        )
        report = previous.report.removesuffix(NOISE_SUFFIX)
        return replace(previous, layer=layer, kernels=kernels, report=report)

    def export_library(
        self, executable: LayerExecutable, module: nn.Module, path: str | os.PathLike[str]
    ) -> None:
        from tunerlab.deploy.exporting import export_layer

        export_layer(executable, executable.layer.frozen_weights_of(module), path)

    def _repacked(
        self, old: KernelSet, target: CpuTarget | GpuTarget | None, weights: Weights
    ) -> KernelSet:
        from tunerlab.deploy import building
        from tunerlab.spaces.registry import space_for

        space = self.space or space_for(old.operator, target or _target_of(old.codes[0]))
        kernels = building.repacked(old, space, weights)
        if kernels.codes[0].runs_here and (wrong := building.mismatch(kernels, weights)):
            raise ValueError(f"the kernel does not match it with these weights: {wrong}")
        return kernels


def _target_of(code: Code) -> CpuTarget | GpuTarget:
    """Return the target of a file of format 1, which does not record it."""
    from tunerlab.devices import naming

    if code.isa in naming.GPUS:
        return naming.GPUS[code.isa]().hardware
    return CpuTarget("this CPU", code.isa, code.threads)
