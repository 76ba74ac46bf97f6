"""`tl.template`: from a user's function that schedules with knobs to a workload."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import tvm_ffi

from tunerlab.core import pickling
from tunerlab.core.closures import Closure
from tunerlab.operators import cases
from tunerlab.operators.base import Operator
from tunerlab.operators.defined import Definition, ReferencedFunction, TemplateOperator
from tunerlab.operators.primfunc import PrimFuncOperator
from tunerlab.runtime.tvm_import import tvm
from tunerlab.spaces.functions import describing
from tunerlab.spaces.functions.config import KnobError, RequirementError, TemplateConfig
from tunerlab.spaces.functions.dependencies import Dependencies, Run
from tunerlab.spaces.functions.user_template import DEPENDENCIES, UserTemplateSpace
from tunerlab.targets import cpus

_NAME_DIGITS = 6
_PROBES = 8  # configs whose programs go into the digest


def template(build: Callable[[TemplateConfig], Any] | Any, reference: Any) -> Operator:
    """Return a workload for `tl.start`, whose configs are what `build(cfg)` can return.

    `build` asks `cfg` for knobs, and returns a `Schedule` or a `PrimFunc`. It is run now, to find
    them, and is copied with all that it refers to, so later changes to those make no difference.
    A `PrimFunc` in its place gets the generated space.

    `reference` gives the right results, and is the baseline. It is a function from the inputs to
    the outputs as torch tensors, or a `PrimFunc`.
    """
    if isinstance(reference, tvm.runtime.Object):
        plain = describing.describe(reference)
        source: Closure | str = plain.source
        checks = str(tvm_ffi.structural_hash(tvm.ir.load_json(plain.source)))
    elif callable(reference):
        plain, source = None, Closure.of(reference, pickling.with_code)
        checks = source.digest
    else:
        raise TypeError(
            f"reference={reference!r}: expected a function of torch tensors, or a PrimFunc"
        )
    operator: ReferencedFunction | TemplateOperator
    if isinstance(build, tvm.runtime.Object):
        function = describing.describe(build)
        operator = ReferencedFunction(**asdict(function), digest=_digest(function.source, checks))
        operator.with_definition(Definition(None, source))
    elif callable(build):
        operator = _of_function(Closure.of(build, pickling.for_workers), source, checks)
    else:
        raise TypeError(f"build={build!r}: expected a function of cfg, or a PrimFunc")
    if plain is None:
        cases.function_case(operator)  # which raises if the reference does not fit
    elif plain.parameters != operator.parameters:
        raise ValueError(
            f"the reference takes {_tensors(plain)}, and {operator.name} {_tensors(operator)}; "
            "they must be the same"
        )
    return operator


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def _tensors(operator: Operator) -> str:
    return ", ".join(
        f"{'an output' if p.is_output else 'an input'} {p.dtype} {p.shape}"
        for p in operator.parameters
    )


def _of_function(build: Closure, reference: Closure | str, checks: str) -> TemplateOperator:
    def run(cfg: TemplateConfig) -> Any:
        return describing.as_schedule(build.function(cfg), build.name).mod["main"]

    dependencies = Dependencies(run)
    try:
        runs = dependencies.discover()
    except KnobError as error:
        raise KnobError(build.explain(error)) from None
    complete = [attempt.config for attempt in runs if attempt.stopped is None]
    if not complete:
        raise ValueError(_why_none_works(build, runs))
    if not (knobs := dependencies.knobs()):
        raise ValueError(
            f"{build.name} asks for no knob, so there is nothing to tune; add one, as in "
            "cfg.knob('rows', [1, 2, 4])"
        )
    # The programs stand for any library's code that the template calls.
    probes = [run(TemplateConfig(c)) for c in complete[:: -(-len(complete) // _PROBES)]]
    digest = _digest(build.digest, checks, knobs, list(map(tvm_ffi.structural_hash, probes)))

    def operator_like(function: PrimFuncOperator) -> TemplateOperator:
        shapes = " ".join("x".join(map(str, shape)) or "1" for shape in function.input_shapes)
        name = f"{build.name} {shapes} #{digest[:_NAME_DIGITS]}"
        sizes = function.flops, function.reduction_extent, function.parameters
        operator = TemplateOperator(name, build.name, digest, *sizes, tuple(knobs.items()))
        return operator.with_definition(Definition(build, reference))

    # A schedule may obscure the work, the length of the sums and which tensors are only written.
    scheduled = operator_like(describing.describe(probes[0]))
    start = UserTemplateSpace(scheduled, cpus.detect()).scheduled_from(complete[0])
    operator = operator_like(describing.describe(start))
    DEPENDENCIES[operator.definition] = dependencies
    return operator


def _why_none_works(build: Closure, runs: list[Run]) -> str:
    failed = (run for run in runs if not isinstance(run.stopped, RequirementError))
    if (run := next(failed, None)) is None or run.stopped is None:
        return f"none of {len(runs):,} configs of {build.name} meets its requirements; ease them"
    tried = f"all {len(runs)} configs that were tried" if len(runs) > 1 else "its first run"
    return f"{build.name} failed on {tried}: {build.explain(run.stopped)}"
