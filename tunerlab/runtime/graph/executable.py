"""A model's steps with their kernels, called like the model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import nn

from tunerlab.core.sizes import Sizes, satisfies
from tunerlab.operators.base import Shape
from tunerlab.runtime import reporting
from tunerlab.runtime.executable import Executable, OtherPathError, without_autocast
from tunerlab.runtime.graph import calling, packed_state, saving
from tunerlab.runtime.graph.calling import Interface
from tunerlab.runtime.graph.steps import Graph
from tunerlab.runtime.graph.workspace import Workspace
from tunerlab.runtime.inputs import CACHED_SHAPES, checked_shape, solve_sizes
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.reporting import CoverageRow


class GraphExecutable(Executable):
    """`kernel_sets` are keyed by the output of their step."""

    def __init__(
        self,
        interface: Interface,
        graph: Graph,
        kernel_sets: Mapping[int, KernelSet],
        report: str = "",
        coverage: Sequence[CoverageRow] = (),
    ) -> None:
        self.interface, self.graph, self.kernel_sets = interface, graph, kernel_sets
        self.report, self._coverage, self.fallbacks = report, list(coverage), reporting.Fallbacks()
        self.sizes_of = lru_cache(CACHED_SHAPES)(partial(_sizes_of, interface))
        self._dtypes = [getattr(torch, name) for name in interface.signature.dtypes]
        self._idle: list[Workspace] = []
        for kernels in kernel_sets.values():
            kernels.load()

    @property
    def name(self) -> str:
        return self.interface.name

    @property
    def coverage(self) -> list[CoverageRow]:
        return self._coverage

    @property
    def replaces_module(self) -> bool:
        """With no kernels, its steps are only for saving: the model itself is quicker."""
        return bool(self.kernel_sets)

    @property
    def _parts(self) -> saving.Parts:
        return saving.Parts(
            self.interface, self.graph, self.kernel_sets, self.report, self._coverage
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphExecutable, tuple(self._parts)

    def __deepcopy__(self, memo: dict[int, Any]) -> GraphExecutable:
        """Its weights are never written to, so a copy shares them."""
        return GraphExecutable(*self._parts)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        tensors = self.interface.signature.tensors(args, keywords)
        if self.interface.needs_contiguous and not all(map(torch.Tensor.is_contiguous, tensors)):
            raise OtherPathError("an input is not contiguous, which decides what its outputs share")
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.workspace()
        try:
            if (outputs := workspace.repeat and workspace.repeat(tensors)) is None:
                at = self.sizes_of(tuple(map(checked_shape, tensors, self._dtypes)))
                outputs = without_autocast("cpu", workspace.run, at, tensors)
        finally:
            self._idle.append(workspace)
        if reporting.recording.steps is not None:
            reporting.record(self._coverage)
        frame = self.interface.frame
        return calling.join_tensors(frame, outputs) if frame else outputs[0]

    def admit(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        tensors = self.interface.signature.tensors(args, keywords)
        self.sizes_of(tuple(map(checked_shape, tensors, self._dtypes)))

    def workspace(self) -> Workspace:
        return Workspace(self.graph, self.kernel_sets, self.fallbacks)

    def save(self, path: str | os.PathLike[str], module: nn.Module | None = None) -> None:
        saving.save(self._parts, path)

    def map_packed(self, change: Callable[[str, torch.Tensor], torch.Tensor]) -> GraphExecutable:
        graph, kernel_sets = packed_state.map_tensors(self.graph, self.kernel_sets, change)
        return GraphExecutable(*self._parts._replace(graph=graph, kernel_sets=kernel_sets))


def _sizes_of(interface: Interface, shapes: tuple[Shape, ...]) -> Sizes:
    at = solve_sizes(interface.patterns, shapes)
    if not satisfies(at, interface.conditions):
        raise OtherPathError("on this shape the model takes another path than it traced")
    return at
