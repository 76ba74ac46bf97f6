"""The space of each operator on a CPU."""

from tunerlab.hardware import Hardware
from tunerlab.spaces.conv import Conv
from tunerlab.spaces.matmul import Matmul
from tunerlab.spaces.space import Space
from tunerlab.spaces.template import TemplateSpace
from tunerlab.workloads.operators import BatchMatmul, Conv2d, Dense, Function, Operator


def space_for(operator: Operator, cpu: Hardware) -> Space:
    if isinstance(operator, Dense | BatchMatmul):
        return TemplateSpace(Matmul, operator, cpu)
    if isinstance(operator, Conv2d):
        return TemplateSpace(Conv, operator, cpu)
    if isinstance(operator, Function):
        from tunerlab.compiler.generated import GeneratedSpace

        return GeneratedSpace(operator, cpu)
    raise ValueError(
        f"{operator.name} is from another tool's log, and cannot be built for {cpu.name}; "
        "pass device=tl.Replay(history)"
    )
