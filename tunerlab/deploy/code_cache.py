"""Build a kernel's code, and share it among the functions that need the very same kernel."""

from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from tunerlab.operators.builtin import Builtin
from tunerlab.plans.plan import Plan
from tunerlab.runtime.code import Code
from tunerlab.runtime.gpu_code import CODES
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.space import Config, Space
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

# Code stays here for as long as a function holds it. `_recent` holds the latest a little longer.
_in_use: WeakValueDictionary[Hashable, Code] = WeakValueDictionary()
_recent: deque[Code] = deque(maxlen=6)


class Built(NamedTuple):
    code: Code
    plan: Plan | None  # says how to pack the weights; a schedule has none


def tuned_code(space: Space, config: Config, gpu_index: int = 0) -> Built:
    """Return the code of one config of a space."""
    build = partial(_build_tuned, space, config, gpu_index)
    if (identity := _identity(space)) is None:
        code = build()
    else:
        code = _shared((identity, tuple(config.items()), gpu_index), build)
    return Built(code, space.plan(config) if isinstance(space, PlannedSpace) else None)


def fixed_code(
    make_plan: Callable[[Any, CpuTarget], Plan], operator: Builtin, cpu: CpuTarget
) -> tuple[Code, Plan]:
    """Return the code of a plan that has no knobs, and that plan."""
    plan = make_plan(operator, cpu)
    return _shared((make_plan, operator, cpu), partial(_build_fixed, plan, cpu)), plan


def _identity(space: Space) -> Hashable | None:
    """Return all that decides a space's code besides the config, or None if that is not known.

    It is known only if TunerLab defines the space's class and any template that it holds. A user's
    may depend on an attribute, a closure or a global, and a notebook may change any of those, or
    the class itself, between two builds.
    """
    definitions = (type(space), *filter(callable, vars(space).values()))
    if all(str(getattr(x, "__module__", "")).startswith("tunerlab.") for x in definitions):
        return definitions, space.operator, space.hardware
    return None


def _shared(key: Hashable, build: Callable[[], Code]) -> Code:
    code = _in_use[key] = _in_use.get(key) or build()
    _recent.append(code)
    return code


# The compiler loads TVM, which takes seconds, so it is imported only to build.


def _build_tuned(space: Space, config: Config, gpu_index: int) -> Code:
    from tunerlab.compiler import cross, programs

    if isinstance(space.hardware, GpuTarget):
        api, source = space.hardware.api, cross.program(space, config).to_json()
        return CODES[api](source, dict(config), api, 0, gpu_index)
    return _cpu_code(programs.build(space, config)[0], dict(config), space.cpu)


def _build_fixed(plan: Plan, cpu: CpuTarget) -> Code:
    from tunerlab.compiler import programs

    return _cpu_code(programs.planned(plan, cpu), {}, cpu)


def _cpu_code(tvm_module: Any, config: Config, cpu: CpuTarget) -> Code:
    return Code(str(tvm_module.inspect_source("ll")), config, cpu.isa, cpu.threads)
