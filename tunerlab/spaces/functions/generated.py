"""The space of any `PrimFunc`: TunerLab's rules, and beside them MetaSchedule's sketches."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from tunerlab.operators.primfunc import PrimFuncOperator
from tunerlab.runtime.tvm_import import tvm
from tunerlab.spaces.functions import describing, stages
from tunerlab.spaces.functions.asking import AskingSpace
from tunerlab.spaces.functions.config import Domain, TemplateConfig
from tunerlab.spaces.functions.products import ProductRule, is_product
from tunerlab.spaces.functions.rows import RowRule
from tunerlab.spaces.functions.sketches import RejectedError, Sketches
from tunerlab.spaces.space import Config, Space, hashes
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

# isort: split
# This comes after `tvm_import`, which must be the first to import TVM.
from tvm import s_tir

# The value of `sketch` for TunerLab's rules and, where those do not apply, for the function as it
# is. MetaSchedule's are numbered.
RULES, PLAIN = "rules", "plain"
_MIN_PARALLEL_ITERATIONS = 1 << 15
_MAX_GUESSES, _GUESSES_A_KNOB = 18, 2


class GeneratedSpace(AskingSpace):
    """The rules are for a CPU, and for a function whose blocks have not been scheduled."""

    operator: PrimFuncOperator
    major = ("sketch",)
    offers = Space.offers | {"plan"}

    def __init__(self, operator: PrimFuncOperator, hardware: CpuTarget | GpuTarget) -> None:
        self.operator, self.hardware = operator, hardware
        self._sketch_names = (*self._named_sketches(), *range(len(self.sketches.traces)))
        assert self._dependencies is not None
        self._dependencies.discover()
        super().__init__(operator, hardware, self._dependencies.knobs())
        self._rejected = np.empty(0, np.int64)  # the hashes of rows

    @cached_property
    def module(self) -> tvm.IRModule:
        return describing.as_module(tvm.ir.load_json(self.operator.source))

    def scheduled_from(self, config: Config) -> tvm.IRModule:
        return describing.as_workload(describing.original(self.operator))

    @cached_property
    def sketches(self) -> Sketches:
        return Sketches(self.module, self.target)

    @cached_property
    def _stages(self) -> list[stages.Stage]:
        sch = stages.inlined(self.module)
        return [stages.stage_of(sch, handle) for handle in stages.blocks(sch)]

    @cached_property
    def _rules(self) -> tuple[list[ProductRule], RowRule]:
        dtype = max((p.dtype for p in self.operator.parameters), key=lambda d: np.dtype(d).itemsize)
        lanes = self.cpu.lanes(dtype)
        products = [
            ProductRule(stage, self.cpu, lanes, str(number or ""))
            for number, stage in enumerate(filter(is_product, self._stages))
        ]
        return products, RowRule(tuple(s for s in self._stages if not is_product(s)), lanes)

    def _named_sketches(self) -> list[str]:
        if isinstance(self.hardware, GpuTarget):  # it runs as it is only if it has bound threads
            return [PLAIN] if "thread_binding" in self.module.script() else []
        with suppress(stages.ScheduleError):
            if stages.is_simple(self.module):
                self._ask_rules(TemplateConfig({}))()
                return [RULES]
        return [PLAIN]

    def _ask(self, cfg: TemplateConfig) -> Callable[[], s_tir.Schedule]:
        """Ask for the knobs, which is quick, and return the function that schedules with them."""
        sketch = cfg.choose("sketch", Domain(self._sketch_names))
        if sketch == PLAIN:
            return partial(s_tir.Schedule, self.module)
        if sketch == RULES:
            return self._ask_rules(cfg)
        return partial(self.sketches.schedule, sketch, self.sketches.ask(sketch, cfg))

    def _ask_rules(self, cfg: TemplateConfig) -> Callable[[], s_tir.Schedule]:
        products, rows = self._rules
        tilings = [rule.ask(cfg) for rule in products]
        row_knobs = rows.ask(cfg) if rows.stages else None
        padding = [stage.name for stage in rows.stages if stage.pads]
        inlines_padding = bool(padding) and cfg.knob("inline_padding", [False, True])
        is_large = sum(stage.iterations for stage in self._stages) >= _MIN_PARALLEL_ITERATIONS
        is_parallel = self.cpu.threads > 1 and cfg.knob("parallel", [is_large, not is_large])

        def schedule() -> s_tir.Schedule:
            sch = stages.inlined(self.module)
            for name in padding if inlines_padding else ():
                sch.compute_inline(sch.get_sblock(name))
            for rule, tiling in zip(products, tilings, strict=True):
                rule.apply(sch, tiling, is_parallel)
            if row_knobs:
                rows.apply(sch, row_knobs, is_parallel)
            return sch

        return schedule

    def schedule(self, config: Config) -> s_tir.Schedule:
        return self._ask(TemplateConfig(config))()

    @cached_property
    def guesses(self) -> np.ndarray:  # type: ignore[override]
        """What the rules find most promising, and then that with one knob at its next values."""
        if RULES not in self._sketch_names:
            return self.rows([{"sketch": PLAIN}] if PLAIN in self._sketch_names else [])
        assert self._dependencies is not None
        best = self._dependencies.run({"sketch": RULES})
        domains = {k: d for k, d in best.asked.items() if isinstance(d, Domain) and k != "sketch"}
        varied = [
            self._dependencies.run({"sketch": RULES, str(knob): value}).config
            for rank in range(1, 1 + _GUESSES_A_KNOB)
            for knob, domain in domains.items()
            for value in domain.values[rank : rank + 1]
        ]
        return self.rows([best.config, *varied][:_MAX_GUESSES])

    def resolve(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, exists = super().resolve(rows)
        return rows, exists & ~np.isin(hashes(rows), self._rejected)

    def verify(self, rows: np.ndarray) -> bool:
        """On a GPU, many of a sketch's decisions ask for more than a block may have."""
        super().verify(rows)
        for row in rows if isinstance(self.hardware, GpuTarget) else ():
            try:
                self.schedule(self.config(row))
            except (RejectedError, stages.ScheduleError):
                self._rejected = np.r_[self._rejected, hashes(row[None])]
        return True
