"""The tuned function of a whole model, and its place in a file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import torch

from tunerlab import archive, sizes
from tunerlab.compiled import REMEMBERED_SHAPES, checked_shape, solved
from tunerlab.graph import calling
from tunerlab.graph.calling import Signature
from tunerlab.graph.running import Workspace
from tunerlab.graph.steps import Call, Launch, Steps, Value, mapped
from tunerlab.routine import Routine
from tunerlab.sizes import Size, Sizes, Symbolic
from tunerlab.workloads.base import Shape
from tunerlab.workloads.operators import from_description

_TORCH_NAMES = (torch.dtype, torch.layout, torch.memory_format)


@dataclass(frozen=True)
class Interface:
    """How a model is called. `conditions` are sizes that must not be negative."""

    name: str
    signature: Signature
    patterns: tuple[Shape, ...]
    conditions: Sequence[Size]
    frame: bytes


class Network(torch.nn.Module):
    """Called like the model, from any thread. `report` says what runs, and where."""

    def __init__(
        self, interface: Interface, graph: Steps, routines: Mapping[int, Routine], report: str = ""
    ) -> None:
        super().__init__()
        self.report = report
        self._interface, self._graph, self._routines = interface, graph, routines
        self._dtypes = [getattr(torch, name) for name in interface.signature.dtypes]
        self._sizes: dict[tuple[Shape, ...], Sizes] = {}
        self._idle: list[Workspace] = []
        for routine in routines.values():
            routine.load()

    def __repr__(self) -> str:
        return f"<compiled {self._interface.name}: {self.report}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Network, (self._interface, self._graph, self._routines, self.report)

    def forward(self, /, *args: Any, **keywords: Any) -> Any:
        tensors = self._interface.signature.tensors(args, keywords)
        return calling.put_together(self._interface.frame, self.run(tensors))

    __call__ = forward

    def run(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        """From the tensors of a call to those of its result."""
        if torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", enabled=False):
                return self.run(tensors)
        given = self.sizes_of(tuple(map(checked_shape, tensors, self._dtypes)))
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self.workspace()
        try:
            return workspace.run(given, [x.detach() if x.requires_grad else x for x in tensors])
        finally:
            self._idle.append(workspace)

    def workspace(self) -> Workspace:
        return Workspace(self._graph, self._routines)

    def sizes_of(self, shapes: tuple[Shape, ...]) -> Sizes:
        if (given := self._sizes.get(shapes)) is None:
            given = solved(self._interface.patterns, shapes)
            if any(sizes.evaluate(own, given) < 0 for own in self._interface.conditions):
                raise ValueError(
                    f"on inputs of shape {[tuple(shape) for shape in shapes]} the model may take "
                    "another path than on the example; tune again with an example of that shape"
                )
            if len(self._sizes) >= REMEMBERED_SHAPES:
                self._sizes.clear()
            self._sizes[shapes] = given
        return given

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the code and the weights to one file, for `tl.load`."""
        file, graph, interface = archive.Writer(), self._graph, self._interface

        def stored(own: Any) -> Any:
            if isinstance(own, Value):
                return {"$value": own.number}
            if isinstance(own, Symbolic):
                return {"$size": sizes.to_json([own])}
            if isinstance(own, torch.Tensor | bytes):
                return {"$bytes" if isinstance(own, bytes) else "$tensor": file.tensor(own)}
            if isinstance(own, _TORCH_NAMES):
                return {"$torch": str(own).removeprefix("torch.")}
            return str(own) if isinstance(own, torch.device) else own

        def step(own: Call | Launch) -> dict[str, Any]:
            parts = {field.name: getattr(own, field.name) for field in fields(own)}
            if isinstance(own, Launch):
                routine = self._routines.get(own.output)
                parts |= {
                    "operator": own.operator.describe(),
                    "routine": routine and file.routine(routine),
                }
            return parts

        network = {
            "interface": vars(interface) | {"signature": asdict(interface.signature)},
            "steps": list(map(step, graph.steps)),
            "constants": list(graph.constants.items()),
            "outputs": graph.outputs,
            "count": graph.count,
        }
        file.write(path, network=mapped(stored, network), report=self.report)


def load(file: archive.Reader) -> Network:
    readers: dict[str, Any] = {
        "$value": Value,
        "$size": lambda own: sizes.from_json(own)[0],
        "$tensor": file.tensor,
        "$bytes": file.data,
        "$torch": lambda name: getattr(torch, name),
    }

    def read(own: Any) -> Any:
        if isinstance(own, dict) and len(own) == 1 and (kind := next(iter(own))) in readers:
            return readers[kind](own[kind])
        if isinstance(own, dict):
            return {name: read(part) for name, part in own.items()}
        return list(map(read, own)) if isinstance(own, list) else own

    stored, routines = read(file.about["network"]), {}
    steps: list[Call | Launch] = []
    for own in stored["steps"]:
        if "target" in own:
            steps.append(Call(**own))
            continue
        if routine := own.pop("routine"):
            routines[own["output"]] = file.routine(routine)
        steps.append(Launch(**own | {"operator": from_description(own["operator"])}))
    given = stored["interface"]
    signature = Signature(
        **{name: sizes.from_json(own) for name, own in given["signature"].items()}
    )
    interface = Interface(
        **given | {"signature": signature, "patterns": tuple(map(tuple, given["patterns"]))}
    )
    graph = Steps(steps, dict(stored["constants"]), stored["outputs"], stored["count"])
    return Network(interface, graph, routines, file.about["report"])
