"""The space of each operator, or its one fixed plan on a CPU."""

from typing import Any

from tunerlab.gpu import Gpu
from tunerlab.hardware import Hardware
from tunerlab.spaces import attention, rows, windows
from tunerlab.spaces.channels_last import ChannelsLast
from tunerlab.spaces.conv import Conv
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.matmul import Matmul
from tunerlab.spaces.plan import Plan
from tunerlab.spaces.space import Space
from tunerlab.spaces.template import TemplateSpace
from tunerlab.workloads import between
from tunerlab.workloads.base import Builtin, Operator
from tunerlab.workloads.operators import BatchMatmul, Conv2d, Dense, Function

_FIXED: dict[type, Any] = {
    Conv2d: windows.window,
    between.Pool: windows.window,
    between.Mean: windows.mean,
    between.LayerNorm: rows.layer_norm,
    between.Softmax: rows.softmax,
    between.Embedding: rows.embedding,
    between.Pointwise: rows.pointwise,
    between.Attention: attention.attention,
}


def is_tunable(op: Builtin) -> bool:
    """Whether a model's operator is a task. A filter for each channel is bound by memory, and has
    a fixed plan."""
    if isinstance(op, Conv2d) and op.groups == op.in_channels == op.out_channels > 1:
        return max(op.padding[:2]) > (op.kernel[0] - 1) * op.dilation[0] or op.kernel[1] > 64
    return not isinstance(op, between.Between)


def fixed_plan(operator: Builtin, cpu: Hardware) -> Plan:
    return _FIXED[type(operator)](operator, cpu)


def space_for(operator: Operator, hardware: Hardware | Gpu) -> Space:
    if not isinstance(operator, Dense | BatchMatmul | Conv2d | Function):
        raise ValueError(
            f"{operator.name} is from another tool's log, and cannot be built for {hardware.name}; "
            "pass device=tl.Replay(history)"
        )
    if getattr(operator, "dtype", "") == "float16" and getattr(hardware, "api", "") != "cuda":
        raise ValueError(f"{operator.name} cannot be tuned on {hardware.name}: it needs CUDA")
    if isinstance(hardware, Gpu):
        if isinstance(operator, Function) or operator.chained:
            raise ValueError(
                f"{hardware.name} takes a single Linear or convolution layer, or an operator from "
                "tl.ops. Whole models and PrimFuncs are tuned on a CPU"
            )
        return GpuSpace(operator, hardware)
    if isinstance(operator, Function):
        from tunerlab.compiler.generated import GeneratedSpace

        return GeneratedSpace(operator, hardware)
    if isinstance(operator, Conv2d):
        return TemplateSpace(ChannelsLast if operator.channels_last else Conv, operator, hardware)
    return TemplateSpace(Matmul, operator, hardware)
