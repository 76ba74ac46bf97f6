"""Which space, or which fixed plan, each class of operator has.

A module or a notebook cell adds an operator with `register_space` or `register_fixed_plan`. A
subclass of an operator inherits its registrations, and a later one replaces an earlier one.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tunerlab.operators import auxiliary
from tunerlab.operators.base import Computation, Operator
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.defined import TemplateOperator
from tunerlab.operators.elementwise import Elementwise, Reduction
from tunerlab.operators.primfunc import PrimFuncOperator
from tunerlab.operators.products import BatchMatmul, Conv2d, Dense
from tunerlab.plans.plan import Plan, buffers
from tunerlab.spaces.attention import AttentionSpace
from tunerlab.spaces.channels_last import ChannelsLast
from tunerlab.spaces.conv import Conv
from tunerlab.spaces.depthwise import DepthwiseSpace
from tunerlab.spaces.fixed import elementwise, rows, windows
from tunerlab.spaces.functions.user_template import UserTemplateSpace
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.matmul import Matmul
from tunerlab.spaces.planned import PlannedSpace, for_operator
from tunerlab.spaces.space import Config, Space
from tunerlab.spaces.template import TemplateSpace
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

SpaceFactory = Callable[[Any, Any], Space]  # takes an operator and the hardware
PlanFactory = Callable[[Any, CpuTarget], Plan]  # takes an operator and the CPU


class _FixedPlan(NamedTuple):
    factory: PlanFactory
    when: Callable[[Any], bool] | None


_CPU_SPACES: dict[type, SpaceFactory] = {}
_GPU_SPACES: dict[type, SpaceFactory] = {}
_FIXED_PLANS: dict[type, _FixedPlan] = {}


def register_space[Factory: SpaceFactory](
    *operators: type[Operator], gpu: bool = False
) -> Callable[[Factory], Factory]:
    """Return a decorator that registers the space of some operator classes, for CPUs or for GPUs.

    It decorates a subclass of `PlannedSpace` or `ScheduledSpace`, or a function that returns such
    a space. Either is called with the operator and the hardware.
    """
    _require_classes("register_space", operators, Operator)

    def register(factory: Factory) -> Factory:
        spaces = _GPU_SPACES if gpu else _CPU_SPACES
        spaces.update(dict.fromkeys(operators, factory))
        return factory

    return register


def register_fixed_plan[Factory: PlanFactory](
    *operators: type[Builtin], when: Callable[[Any], bool] | None = None
) -> Callable[[Factory], Factory]:
    """Return a decorator that registers the one plan that some operator classes have on a CPU.

    It decorates a function of the operator and the CPU. A model runs that plan and does not tune
    the operator; with `when`, it does so only for the operators of which that is true.
    """
    _require_classes("register_fixed_plan", operators, Builtin)

    def register(factory: Factory) -> Factory:
        _FIXED_PLANS.update(dict.fromkeys(operators, _FixedPlan(factory, when)))
        return factory

    return register


def _require_classes(decorator: str, operators: tuple[object, ...], base: type) -> None:
    if not operators or not all(isinstance(op, type) and issubclass(op, base) for op in operators):
        raise TypeError(
            f"{decorator} takes subclasses of {base.__name__}, not {operators}; "
            f"write @{decorator}(MyOperator)"
        )


def _lookup[T](table: Mapping[type, T], operator: Computation) -> T | None:
    return next((table[cls] for cls in type(operator).__mro__ if cls in table), None)


def is_tunable(op: Builtin) -> bool:
    """Return whether a model tunes an operator, or else runs its fixed plan."""
    fixed = _lookup(_FIXED_PLANS, op)
    return fixed is None or (fixed.when is not None and not fixed.when(op))


def fixed_plan(operator: Builtin, cpu: CpuTarget) -> Plan:
    if (fixed := _lookup(_FIXED_PLANS, operator)) is None:
        raise ValueError(
            f"{operator.name} has no fixed plan; decorate a function that returns one with "
            f"@{__name__}.register_fixed_plan({type(operator).__name__})"
        )
    return for_operator(fixed.factory(operator, cpu), operator)


def space_for(operator: Computation, hardware: CpuTarget | GpuTarget) -> Space:
    """Return an operator's space on some hardware. Raise `ValueError` if it has none."""
    if not isinstance(operator, Operator):
        raise ValueError(
            f"{operator.name} is from another tool's log, and cannot be built for {hardware.name}; "
            "pass device=tl.Replay(history)"
        )
    is_cuda = isinstance(hardware, GpuTarget) and hardware.api == "cuda"
    if operator.dtype == "float16" and not is_cuda:
        raise ValueError(f"{operator.name} cannot be tuned on {hardware.name}: it needs CUDA")
    space = _space_factory(operator, hardware)(operator, hardware)
    if isinstance(space, PlannedSpace) and not space.is_tiled:
        _check_a_plan(space)
    return space


def _space_factory(operator: Operator, hardware: CpuTarget | GpuTarget) -> SpaceFactory:
    arguments = type(operator).__name__
    if isinstance(hardware, GpuTarget):
        if operator.chained:
            raise ValueError(
                f"{hardware.name} takes a single Linear or convolution layer, an operator from "
                "tl.ops, a template or a PrimFunc. Whole models are tuned on a CPU"
            )
        factory = _lookup(_GPU_SPACES, operator)
        arguments += ", gpu=True"
    else:
        factory = _lookup(_CPU_SPACES, operator)
        if factory is None and isinstance(operator, tuple(_FIXED_PLANS)):
            factory = _FixedSpace
    if factory is None:
        raise ValueError(
            f"{operator.name} has no search space on {hardware.name}; decorate one with "
            f"@{__name__}.register_space({arguments})"
        )
    return factory


def _check_a_plan(space: PlannedSpace) -> None:
    """Refuse at once a space whose kernels would all misread their arguments."""
    operator, everything = space.operator, [np.arange(length) for length in space.lengths]
    configs, exists = space.resolve(space.grid(everything, 0, 256))
    if not exists.any():
        return
    plan = space.plan(space.config(configs[exists][0]))
    if unpacked := buffers(plan.stages, "weight"):
        raise ValueError(
            f"{type(space).__name__}.plan reads the weight {unpacked[0].name!r} directly; read it "
            "through `unpacked` or `constant` of tunerlab.plans.plan"
        )
    if (plan.dtypes.storage, plan.ranges) != (operator.dtype, operator.ranges):
        raise ValueError(
            f"{type(space).__name__}.plan returns a plan of {plan.dtypes.storage} with the ranges "
            f"{plan.ranges}, and {operator.name} needs {operator.dtype} and {operator.ranges}; "
            "return tunerlab.spaces.planned.for_operator(plan, self.operator)"
        )


class _FixedSpace(PlannedSpace):
    """The space of an operator that has only a fixed plan, so that it too can be compiled alone."""

    def __init__(self, operator: Builtin, cpu: CpuTarget) -> None:
        super().__init__(operator, cpu, {"plan": ["fixed"]})
        fixed = _lookup(_FIXED_PLANS, operator)
        assert fixed is not None
        self._factory = fixed.factory  # a worker has none of the user's registrations

    def plan(self, config: Config) -> Plan:
        return for_operator(self._factory(self.operator, self.cpu), self.operator)


# TunerLab's own operators.


@register_space(Dense, BatchMatmul)
def _matmul_space(operator: Dense | BatchMatmul, cpu: CpuTarget) -> Space:
    return TemplateSpace(Matmul, operator, cpu)


@register_space(Conv2d)
def _conv_space(operator: Conv2d, cpu: CpuTarget) -> Space:
    if operator.is_depthwise:
        return DepthwiseSpace(operator, cpu)
    return TemplateSpace(ChannelsLast if operator.channels_last else Conv, operator, cpu)


@register_space(PrimFuncOperator)
@register_space(PrimFuncOperator, gpu=True)
def _generated_space(operator: PrimFuncOperator, hardware: CpuTarget | GpuTarget) -> Space:
    from tunerlab.spaces.functions.generated import GeneratedSpace  # which imports TVM

    return GeneratedSpace(operator, hardware)


register_space(Dense, BatchMatmul, Conv2d, gpu=True)(GpuSpace)
register_space(auxiliary.DotProductAttention)(AttentionSpace)
register_space(TemplateOperator)(UserTemplateSpace)
register_space(TemplateOperator, gpu=True)(UserTemplateSpace)
register_fixed_plan(auxiliary.Pool)(windows.pool)
register_fixed_plan(auxiliary.Resize)(windows.resize)
register_fixed_plan(auxiliary.LayerNorm)(rows.layer_norm)
register_fixed_plan(auxiliary.Softmax)(rows.softmax)
register_fixed_plan(auxiliary.Embedding)(rows.embedding)
register_fixed_plan(Elementwise)(elementwise.elementwise)
register_fixed_plan(Reduction)(elementwise.reduction)
