"""Assemble the submodules of a model. Those that are alike share one trace, and their code."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from torch import nn

from tunerlab.deploy.graph.assembly import Assembled, ModelRecipe, assemble, assemble_like
from tunerlab.deploy.graph.kernels import Winners
from tunerlab.frontend.parts import Part
from tunerlab.operators.builtin import Builtin
from tunerlab.pytorch.modules import LeftToPyTorchError
from tunerlab.runtime.applied import Tuned, private_copy
from tunerlab.targets.cpus import CpuTarget


def assemble_parts(
    module: nn.Module,
    parts: Sequence[Part],
    winners: Mapping[Builtin, Winners],
    cpu: CpuTarget,
    fallback: bool,
) -> dict[str, Tuned]:
    """Return the kernels of each submodule where they are right and, with `fallback`, faster."""
    tuned = {}
    for part in parts:
        recipe = ModelRecipe(
            part.captured.example, winners, cpu, fallback, is_streamed=part.captured.is_streamed
        )
        built: Assembled | None = None
        for path in part.paths:
            private = private_copy(module.get_submodule(path))
            with suppress(LeftToPyTorchError):
                like = built and assemble_like(private, built.recipe, built.executable)
                built = built if like else assemble(private, recipe)
                assert built is not None
                if not built.executable.replaces_module:
                    break
                tuned[path] = Tuned(like or built.executable, built.recipe)
    return tuned
