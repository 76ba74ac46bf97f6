"""Write a tuned model to an archive, and read it back."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from functools import partial
from typing import Any, NamedTuple

import torch

from tunerlab.core import sizes
from tunerlab.core.sizes import Symbolic
from tunerlab.operators.registry import operator_from_description
from tunerlab.runtime.archive import ArchiveReader, ArchiveWriter
from tunerlab.runtime.graph.calling import Interface, Signature
from tunerlab.runtime.graph.coverage import step_coverage
from tunerlab.runtime.graph.migration import migrated, with_outputs_copied
from tunerlab.runtime.graph.steps import Graph, KernelCall, TorchCall, Value, map_leaves
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.reporting import CoverageRow

_TORCH_ENUMS = (torch.dtype, torch.layout, torch.memory_format)
_KERNEL_SET_KEY = "routine"  # in a stored step


class Parts(NamedTuple):
    """The arguments of a `GraphExecutable`."""

    interface: Interface
    graph: Graph
    kernel_sets: Mapping[int, KernelSet]
    report: str
    coverage: Sequence[CoverageRow]


def save(parts: Parts, path: str | os.PathLike[str]) -> None:
    """Write the code and the weights to one file, for `tl.load`."""
    writer, graph, interface = ArchiveWriter(), parts.graph, parts.interface
    model = {
        "interface": vars(interface) | {"signature": asdict(interface.signature)},
        "steps": [_describe_step(writer, step, parts.kernel_sets) for step in graph.steps],
        "constants": list(graph.constants.items()),
        "outputs": graph.outputs,
        "count": graph.count,
    }
    encoded = map_leaves(partial(_encode, writer), model)
    writer.write(path, network=encoded, report=parts.report, coverage=parts.coverage)


def _describe_step(
    writer: ArchiveWriter, step: TorchCall | KernelCall, kernel_sets: Mapping[int, KernelSet]
) -> dict[str, Any]:
    description = {field.name: getattr(step, field.name) for field in fields(step)}
    if isinstance(step, KernelCall):
        kernel_set = kernel_sets.get(step.output)
        description["operator"] = step.operator.describe()
        description[_KERNEL_SET_KEY] = writer.kernel_set(kernel_set) if kernel_set else None
    return description


def _encode(writer: ArchiveWriter, leaf: Any) -> Any:
    """Return a leaf in JSON's types. One that JSON lacks becomes `{"$tag": contents}`."""
    if isinstance(leaf, Value):
        return {"$value": leaf.number}
    if isinstance(leaf, Symbolic):
        return {"$size": sizes.to_json([leaf])}
    if isinstance(leaf, torch.Tensor):
        return {"$tensor": writer.tensor(leaf)}
    if isinstance(leaf, bytes):
        return {"$bytes": writer.tensor(leaf)}
    if isinstance(leaf, _TORCH_ENUMS):
        return {"$torch": str(leaf).removeprefix("torch.")}
    if isinstance(leaf, complex):
        return {"$complex": [leaf.real, leaf.imag]}
    return str(leaf) if isinstance(leaf, torch.device) else leaf


def _decoders(reader: ArchiveReader) -> dict[str, Callable[[Any], Any]]:
    """Return the function that reverses each tag of `_encode`."""
    return {
        "$value": Value,
        "$size": lambda shape: sizes.from_json(shape)[0],
        "$tensor": reader.tensor,
        "$bytes": reader.data,
        "$complex": lambda parts: complex(*parts),
        "$torch": lambda name: getattr(torch, name),
    }


def _decode(stored: Any, decoders: Mapping[str, Callable[[Any], Any]]) -> Any:
    if isinstance(stored, dict) and len(stored) == 1 and (tag := next(iter(stored))) in decoders:
        return decoders[tag](stored[tag])
    if isinstance(stored, dict):
        return {name: _decode(item, decoders) for name, item in stored.items()}
    return [_decode(item, decoders) for item in stored] if isinstance(stored, list) else stored


def load(reader: ArchiveReader) -> Parts:
    """Reverse `save`, for a file of any format so far."""
    model = _decode(reader.about["network"], _decoders(reader))
    steps: list[TorchCall | KernelCall] = []
    kernel_sets = {}
    for description in model["steps"]:
        if "target" in description:
            steps.append(TorchCall(**description))
            continue
        description["operator"] = migrated(description["operator"])
        if stored_kernels := description.pop(_KERNEL_SET_KEY):
            stored_kernels["operator"] = description["operator"]
            kernel_sets[description["output"]] = reader.kernel_set(stored_kernels)
        description["operator"] = operator_from_description(description["operator"])
        steps.append(KernelCall(**description))
    interface = _read_interface(model["interface"])
    graph = Graph(steps, dict(model["constants"]), model["outputs"], model["count"])
    if reader.about["format"] == 1:
        graph = with_outputs_copied(graph, len(interface.patterns))
        coverage = [step_coverage(step, step.output in kernel_sets) for step in graph.steps]
    else:
        coverage = [CoverageRow(*row) for row in reader.about["coverage"]]
    return Parts(interface, graph, kernel_sets, reader.about["report"], coverage)


def _read_interface(stored: dict[str, Any]) -> Interface:
    """Return a stored interface, with the tuples that JSON turned into lists."""
    signature = {name: sizes.from_json(value) for name, value in stored["signature"].items()}
    arguments = dict(stored)
    arguments["signature"] = Signature(**signature)
    arguments["patterns"] = tuple(map(tuple, stored["patterns"]))
    return Interface(**arguments)
