"""MetaSchedule's sketches of a function: traces whose sampling instructions become knobs.

`i_2` is the third factor of loop `i`, whose outermost factor is what remains.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from tunerlab.runtime.tvm_import import tvm
from tunerlab.runtime.tvm_target import tvm_target
from tunerlab.spaces.functions.config import Domain, TemplateConfig, divisors
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

# isort: split
# This comes after `tvm_import`, which must be the first to import TVM.
from tvm import s_tir

_LOCATIONS = tuple(range(-2, 10))  # inlined, at the root, or under the nth loop of the consumer
_VECTOR_LANES = (1, 2, 3, 4)  # MetaSchedule's choices for a GPU's copies begin with these
# The largest factors after the first, in a GPU's tilings. A spatial axis has virtual threads,
# threads and two levels of registers. Larger ones would hardly ever fit in a block.
_GPU_FACTORS = {4: (4, 128, 4, 8), 2: (8, 8)}
_MAX_VIRTUAL_THREADS = 8


class RejectedError(ValueError):
    """One of MetaSchedule's checks rules a schedule out."""


class _Sampling(NamedTuple):
    """A sampling instruction of a sketch, as a trace that is being replayed presents it."""

    kind: str
    inputs: Sequence[Any]
    attrs: Sequence[Any]
    decision: Any  # the one that the sketch was generated with


class Decision(NamedTuple):
    """A tiling of an `extent` has `values` for each factor but the first; any other has one set."""

    kind: str
    name: str
    values: list[tuple[int, ...]]
    extent: int = 0

    def ask(self, cfg: TemplateConfig) -> Any:
        """Return the decision as a trace has it, or None to keep the sketch's."""
        if self.kind == "SamplePerfectTile":
            return cfg.factors(self.name, self.extent, self.values) if self.extent > 0 else None
        value = cfg.choose(self.name, Domain(self.values[0]))
        return self.values[0].index(value) if self.kind == "SampleCategorical" else value


class Sketches:
    """`traces` and `decisions` have an entry for each sketch."""

    def __init__(self, module: tvm.IRModule, hardware: CpuTarget | GpuTarget) -> None:
        from tvm.s_tir import meta_schedule as ms  # which a worker may never need

        rules = "llvm" if isinstance(hardware, CpuTarget) else "cuda"
        generator = ms.space_generator.PostOrderApply(None, rules, rules, rules)
        # TuneContext's own constructor spends half a minute importing intrinsics that these rules
        # never use.
        target = tvm_target(hardware)
        context = ms._ffi_api.TuneContext(module, target, generator, None, "main", 1, 1, None)
        ms._ffi_api.TuneContextInitialize(context)
        self._gpu = hardware if isinstance(hardware, GpuTarget) else None
        self._module, self._postprocs = module, list(generator.postprocs)
        self.traces: list[s_tir.Trace] = [sch.trace for sch in context.generate_design_space()]
        self.decisions = list(map(self._decisions_of, self.traces))

    def _replay(
        self, trace: s_tir.Trace, decide: Callable[[s_tir.Schedule, _Sampling], Any]
    ) -> s_tir.Schedule:
        """Apply a sketch, with `decide` making the decision of each sampling instruction."""
        sch = s_tir.Schedule(self._module, seed=1, error_render_level="fast")

        def provider(instruction: Any, inputs: Any, attrs: Any, decision: Any) -> Any:
            kind = instruction.kind.name
            if "Sample" not in kind:
                return decision
            return decide(sch, _Sampling(kind, inputs, attrs, decision))

        trace.apply_to_schedule(sch, True, provider)
        return sch

    def _decisions_of(self, trace: s_tir.Trace) -> list[Decision]:
        decisions: list[Decision] = []

        def record(sch: s_tir.Schedule, sampling: _Sampling) -> Any:
            name, values, extent = _described(sch, sampling)
            if self._gpu and extent and (limits := _GPU_FACTORS.get(len(values))):
                values = [
                    tuple(n for n in v if n <= most) for v, most in zip(values, limits, strict=True)
                ]
            taken = {decision.name for decision in decisions}
            numbered = (f"{name}{i or ''}" for i in range(len(decisions) + 1))
            unique = next(candidate for candidate in numbered if candidate not in taken)
            decisions.append(Decision(sampling.kind, unique, values, extent))
            return sampling.decision

        self._replay(trace, record)
        return decisions

    def ask(self, sketch: int, cfg: TemplateConfig) -> list[Any]:
        chosen = [decision.ask(cfg) for decision in self.decisions[sketch]]
        tilings = [c for c in chosen if isinstance(c, list) and len(c) == 1 + max(_GPU_FACTORS)]
        if self._gpu and tilings:
            outputs, (_, virtual, threads, *_) = (
                prod(map(prod, tilings)),
                map(prod, zip(*tilings, strict=True)),
            )
            cfg.require(virtual <= _MAX_VIRTUAL_THREADS)
            cfg.require(threads <= self._gpu.block_threads and (threads >= 32 or outputs < 1024))
        return chosen

    def schedule(self, sketch: int, decisions: list[Any]) -> s_tir.Schedule:
        """Return a sketch's schedule with what `ask` returned."""
        remaining = iter(decisions)

        def decide(_: s_tir.Schedule, sampling: _Sampling) -> Any:
            return sampling.decision if (chosen := next(remaining)) is None else chosen

        sch = self._replay(self.traces[sketch], decide)
        sch.enter_postproc()
        for postproc in self._postprocs:
            if not postproc.apply(sch):
                raise RejectedError(
                    f"MetaSchedule's {type(postproc).__name__} rejects this schedule"
                )
        return sch


def _described(sch: s_tir.Schedule, sampling: _Sampling) -> tuple[str, list[tuple[int, ...]], int]:
    """Return a decision's name, its values and, for a tiling, its extent."""
    if sampling.kind == "SampleCategorical":
        values = tuple(map(int, sampling.attrs[0]))
        name = "vector" if values[:4] == _VECTOR_LANES else "threads" if values[0] else "unroll"
        return name, [values], 0
    if sampling.kind != "SamplePerfectTile":
        return "location", [_LOCATIONS], 0
    # TVM marks a loop whose extent is not a constant with a factor of -1.
    extent, max_innermost = prod(map(int, sampling.decision)), int(sampling.attrs[1])
    factors = [divisors(max(extent, 1))] * (len(sampling.decision) - 1)
    if max_innermost > 0:
        factors[-1] = tuple(n for n in factors[-1] if n <= max_innermost)
    return sch.get(sampling.inputs[0]).loop_var.name, factors, extent
