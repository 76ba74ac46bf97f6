"""The space of a template that a user wrote."""

from __future__ import annotations

import sys
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tunerlab.operators.defined import Definition, TemplateOperator
from tunerlab.spaces.functions.asking import AskingSpace
from tunerlab.spaces.functions.config import RequirementError, TemplateConfig
from tunerlab.spaces.functions.dependencies import Dependencies
from tunerlab.spaces.space import Config, Space
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget

if TYPE_CHECKING:
    from tvm import IRModule
    from tvm.s_tir import Schedule

# What is known of each template's knobs, which all its spaces share.
DEPENDENCIES: WeakKeyDictionary[Definition, Dependencies] = WeakKeyDictionary()


class TemplateError(ValueError):
    """A template failed on a config. The message shows the user's line."""


class UserTemplateSpace(AskingSpace):
    """Without the template's code it has only the knobs, which is enough to look at its trials."""

    operator: TemplateOperator

    def __init__(self, operator: TemplateOperator, hardware: CpuTarget | GpuTarget) -> None:
        super().__init__(operator, hardware, dict(operator.knobs))
        self.offers = Space.offers | {"plan"} if operator.is_defined else Space.offers

    def _ask(self, cfg: TemplateConfig) -> Any:
        build = self.operator.definition.build
        assert build is not None
        return build.function(cfg)

    @cached_property
    def _dependencies(self) -> Dependencies | None:
        if not self.operator.is_defined:
            return None
        definition = self.operator.definition
        if definition not in DEPENDENCIES:  # it was sent from another process
            assert definition.build is not None
            DEPENDENCIES[definition] = Dependencies(definition.build.function)
            DEPENDENCIES[definition].discover()
        return DEPENDENCIES[definition]

    def schedule(self, config: Config) -> Schedule:
        from tunerlab.spaces.functions import describing  # which imports TVM

        build = self.operator.definition.build
        assert build is not None
        try:
            sch = describing.as_schedule(self._ask(TemplateConfig(config)), build.name)
        except RequirementError:
            raise TemplateError(f"{build.name} requires what {config} does not meet") from None
        except Exception as error:
            raise TemplateError(build.explain(error)) from None
        tensors = describing.tensors(sch.mod["main"])
        if tensors != (expected := [(p.shape, p.dtype) for p in self.operator.parameters]):
            raise TemplateError(
                f"this config's function takes {tensors}, and the others' take {expected}; "
                "change a layout inside the function, as cache_read and transform_layout do"
            )
        return sch

    @cached_property
    def module(self) -> IRModule:
        assert self._dependencies is not None
        runs = self._dependencies.discover()
        return self.scheduled_from(next(run.config for run in runs if run.stopped is None))

    def scheduled_from(self, config: Config) -> IRModule:
        """TVM's schedule does not keep its first module, so this watches the template make one."""
        from tunerlab.spaces.functions import describing  # which imports TVM

        starts: list[tuple[Schedule, Any]] = []

        def watch(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and frame.f_code is describing.SCHEDULE_CONSTRUCTOR:
                starts.append((frame.f_locals["self"], frame.f_locals["mod"]))

        profiler = sys.getprofile()
        sys.setprofile(watch)
        try:
            sch = self.schedule(config)
        finally:
            sys.setprofile(profiler)
        begun = next((module for made, module in starts if made is sch), sch.mod)
        return describing.as_workload(begun)
