"""The kernel that a config stands for: its tiling and its code. Nothing here runs it."""

from collections.abc import Mapping
from typing import Any

from tunerlab.inspection.errors import EmptyError
from tunerlab.plans import listing
from tunerlab.spaces.cover import Cover
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.recorded import RecordedSpace
from tunerlab.spaces.space import Space
from tunerlab.targets.gpus import GpuTarget

_MAX_CAUSE = 500  # characters, of which the last say the most


def _buildable(space: Space) -> Space:
    """Return the space itself or, for a recording, the one that its configs came from."""
    if not isinstance(space, RecordedSpace):
        return space
    if space.template is None:
        raise EmptyError("This log has only the knobs of its programs, not their loops.")
    return space.template


def _largest_shape(space: Space) -> PlannedSpace:
    buildable = _buildable(space)
    if not (isinstance(buildable, PlannedSpace) and buildable.is_tiled):
        raise EmptyError("Only TunerLab's own products have a picture. The code shows these loops.")
    return buildable.parts[-1]


def is_for_gpu(space: Space) -> bool:
    return isinstance(_buildable(space).target, GpuTarget)


def tiling(space: Space, config: Mapping[str, Any]) -> Cover:
    """Return the register tiles and the blocks of the product; for a range, at its largest."""
    return Cover.of(_largest_shape(space), dict(config))


def loop_nest(space: Space, config: Mapping[str, Any]) -> str:
    """Return the plan's loops as pseudocode; for a range of shapes, at its largest."""
    if isinstance(buildable := _buildable(space), PlannedSpace):
        return "\n".join(listing.loop_nest(buildable.parts[-1].plan(dict(config))))
    from tunerlab.spaces.functions.loop_nests import plan_of  # imports TVM

    return "\n".join(listing.loop_nest(plan_of(_schedule(space, config).mod["main"])))


def _schedule(space: Space, config: Mapping[str, Any]) -> Any:
    from tunerlab.compiler import programs  # imports TVM

    try:
        return programs.schedule(_buildable(space), dict(config))
    except (ValueError, RuntimeError) as error:
        cause = str(error)
        if len(cause) > _MAX_CAUSE:
            cause = "\N{HORIZONTAL ELLIPSIS}" + cause[-_MAX_CAUSE:]
        raise EmptyError(f"This trial has no schedule: {cause}") from None


def trace(space: Space, config: Mapping[str, Any]) -> str:
    """Return the schedule's steps, as Python."""
    return str(_schedule(space, config).trace)


def tensor_ir(space: Space, config: Mapping[str, Any]) -> str:
    """Return the scheduled TensorIR."""
    return _compiler_listing(space, config, is_assembly=False)


def assembly(space: Space, config: Mapping[str, Any]) -> str:
    """Compile the config, and return its assembly or, for a GPU, its CUDA or OpenCL source."""
    return _compiler_listing(space, config, is_assembly=True)


def _compiler_listing(space: Space, config: Mapping[str, Any], is_assembly: bool) -> str:
    from tunerlab.compiler import programs  # imports TVM

    _schedule(space, config)  # which says why a trial has none
    return programs.listing(_buildable(space), dict(config), is_assembly)
