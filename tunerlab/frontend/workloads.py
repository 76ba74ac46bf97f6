"""The kinds of thing that a session tunes: a layer, a computation, or a whole model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import nn

from tunerlab.core import sizes
from tunerlab.frontend import layers, stored_tensors
from tunerlab.frontend.stored_tensors import WEIGHTS_NAME
from tunerlab.operators import cases, registry
from tunerlab.operators.base import Computation, Operator, Shape
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.registry import MODEL_KIND, UNTRACED_KIND, Description, describe_workload
from tunerlab.pytorch import snapshot
from tunerlab.runtime.archive import write_tensors
from tunerlab.runtime.bare_layer import BareLayer
from tunerlab.runtime.layer import Layer
from tunerlab.runtime.layer_weights import Folding, Weights, weights_for

if TYPE_CHECKING:
    from tunerlab.frontend.graph.capture import Captured
    from tunerlab.frontend.graph.example import Example
    from tunerlab.frontend.parts import Part

Tasks = Mapping[Computation, tuple[str, ...]]


@dataclass(frozen=True)
class Workload(ABC):
    """Two workloads are equal if one's trials serve the other, whatever their weights."""

    is_model: ClassVar[bool] = False  # then its tasks have names, and share the budget
    module: nn.Module | None = field(default=None, compare=False, kw_only=True)  # the user's

    # Subclasses have these as fields or as properties.
    if TYPE_CHECKING:

        @property
        def name(self) -> str: ...

        @property
        def input_shapes(self) -> tuple[Shape, ...]: ...

        @property
        def tasks(self) -> Tasks:
            """Each distinct task, with the names of the layers that it stands for."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return all but the module and the weights, in JSON's types."""

    @property
    def flops(self) -> float:
        return sum(task.flops * len(names) for task, names in self.tasks.items())

    @property
    def home(self) -> torch.device | None:
        """The device that the module's weights are on."""
        parameters = () if self.module is None else self.module.parameters()
        return next((parameter.device for parameter in parameters), None)

    @property
    def stores_weights(self) -> bool:
        """Whether `store_tensors` writes a module's weights."""
        return False

    def store_tensors(self, folder: Path) -> None:  # noqa: B027
        """Write what a session needs besides its journal in order to be opened again."""

    def with_stored_weights(self, folder: Path, are_expected: bool) -> Workload:
        """Return it with a session's stored weights, if it takes some and has none."""
        return self

    def named_like(self, stored: Workload) -> Workload:
        """Return it with its tasks as an equal, stored workload names them."""
        return self


@dataclass(frozen=True)
class ComputationWorkload(Workload):
    """A computation with no counterpart in PyTorch: a `PrimFunc`, or a task from a log."""

    operator: Computation

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return self.operator.input_shapes if isinstance(self.operator, Operator) else ()

    @property
    def tasks(self) -> Tasks:
        return {self.operator: ("",)}

    def describe(self) -> dict[str, Any]:
        output_shape = self.operator.output_shape if isinstance(self.operator, Operator) else ()
        return describe_workload(self.operator.describe(), self.input_shapes, output_shape)


@dataclass(frozen=True)
class LayerWorkload(Workload):
    """A layer's module, or an operator of `tl.ops`, which may have been given `weights`."""

    layer: Layer
    weights: Weights | None = field(default=None, compare=False)
    weights_error: str = field(default="", compare=False)  # why the stored ones cannot be read

    @property
    def operator(self) -> Builtin:
        return self.layer.operator

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return self.layer.input_shapes

    @property
    def tasks(self) -> Tasks:
        return {self.operator: ("",)}

    def describe(self) -> dict[str, Any]:
        return self.layer.describe()

    @property
    def stores_weights(self) -> bool:
        return self.module is not None

    @property
    def lacks_weights(self) -> bool:
        """Whether `snapshot` must fill in seeded noise."""
        return bool(self.operator.weight_shapes) and self.module is None and not self.weights

    def with_weights(self, weights: Mapping[str, Any]) -> LayerWorkload:
        """Return it with copies of these weights in place of any others."""
        return replace(self, module=None, weights=weights_for(self.operator, weights))

    def snapshot(self) -> tuple[Layer, nn.Module]:
        """Return a private module with the weights as they are now, and its layer."""
        if self.module is not None:
            module = snapshot.freeze(snapshot.copy_of(self.module)).eval()
            return layers.reread(module, self.layer), module
        if not self.weights and self.weights_error:
            raise ValueError(self.weights_error)
        weights = weights_for(self.operator, self.weights or cases.random_weights(self.operator))
        layer = replace(self.layer, folding=Folding())
        return layer, BareLayer(layer, weights)

    def store_tensors(self, folder: Path) -> None:
        if self.stores_weights:
            layer, module = self.snapshot()
            weights = weights_for(self.operator, layer.weights_of(module))
            write_tensors(folder / WEIGHTS_NAME, weights)

    def with_stored_weights(self, folder: Path, are_expected: bool) -> Workload:
        """They are read now, as a later call may store others. A missing file is an error only
        for `compile`, since the trials are still worth looking at."""
        path = folder / WEIGHTS_NAME
        if self.module is not None or not (are_expected or path.exists()):
            return self
        try:
            return replace(self, weights=stored_tensors.read(path))
        except ValueError as error:
            return replace(self, weights_error=str(error))


@dataclass(frozen=True, eq=False)
class ModelWorkload(Workload):
    """A traced model. `signature` says how it is called, and `digest` identifies its steps."""

    is_model = True
    name: str
    input_shapes: tuple[Shape, ...]
    tasks: Mapping[Builtin, tuple[str, ...]]  # type: ignore[assignment]
    signature: tuple[Any, ...]
    digest: str
    captured: Captured | None = None  # a stored session has only its description
    # If it cannot be traced whole, `captured` is None, and these are its submodules and the reason.
    example: Example | None = None
    parts: Sequence[Part] = ()
    reason: str = ""
    is_of_first_release: bool = False  # which left more to PyTorch, and so had fewer tasks

    @property
    def call(self) -> tuple[Any, ...]:
        return self.name, self.input_shapes, self.signature

    @property
    def cores(self) -> frozenset[Builtin]:
        """What lies between the tasks, or is fused into them, makes no difference to trials."""
        return frozenset(task.core for task in self.tasks)

    def _identity(self) -> tuple[Any, ...]:
        return self.call, self.cores

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelWorkload) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def describe(self) -> dict[str, Any]:
        model = {
            "kind": MODEL_KIND,
            "name": self.name,
            "tasks": [task.describe() for task in self.tasks],
            "layers": list(self.tasks.values()),
            "signature": self.signature,
            "digest": self.digest,
            "fuses_layers": not self.is_of_first_release,
        }
        return describe_workload(model, self.input_shapes)

    def store_tensors(self, folder: Path) -> None:
        if example := self.example:
            stored_tensors.write_example(folder, example.tensors, list(example.keywords))

    def named_like(self, stored: Workload) -> Workload:
        return replace(self, tasks=stored.tasks)  # type: ignore[arg-type]


@dataclass(frozen=True)
class UntracedWorkload(Workload):
    """A module that is left to PyTorch, and the reason."""

    name: str
    reason: str = field(compare=False)

    @property
    def input_shapes(self) -> tuple[Shape, ...]:
        return ()

    @property
    def tasks(self) -> Tasks:
        return {}

    def describe(self) -> dict[str, Any]:
        about = {"kind": UNTRACED_KIND, "name": self.name, "reason": self.reason, "flops": 0.0}
        return describe_workload(about)


def of_computation(computation: Computation) -> LayerWorkload | ComputationWorkload:
    if isinstance(computation, Builtin):
        return LayerWorkload(Layer.of(computation))
    return ComputationWorkload(computation)


def of_recorded_network(name: str, counts: Mapping[Computation, int]) -> ModelWorkload:
    """Return a model of which only the tasks are known, and how many layers each stands for."""
    tasks = {
        task: tuple(f"{position}.{layer}" for layer in range(count))
        for position, (task, count) in enumerate(counts.items())
    }
    return ModelWorkload(name, (), tasks, (), digest="")  # type: ignore[arg-type]


def from_description(stored: Description) -> Workload:
    """Reverse `Workload.describe`."""
    about, tasks = stored["operator"], registry.tasks_of(stored)
    if about["kind"] == UNTRACED_KIND:
        return UntracedWorkload(about["name"], about["reason"])
    if about["kind"] == MODEL_KIND:
        names = dict(zip(tasks, sizes.from_json(about["layers"]), strict=True))
        shapes, signature = map(sizes.from_json, (stored["input_shapes"], about["signature"]))
        model = ModelWorkload(about["name"], shapes, names, signature, about["digest"])  # type: ignore[arg-type]
        return replace(model, is_of_first_release=not about.get("fuses_layers"))
    if isinstance(operator := tasks[0], Builtin):
        return LayerWorkload(Layer.from_description(operator, stored))
    return ComputationWorkload(operator)
