"""Computations and workloads as they are described in journals, bundles and saved functions."""

from collections.abc import Mapping
from typing import Any

from tunerlab.core import sizes

# Importing these modules registers their classes in `KINDS`.
from tunerlab.operators import auxiliary, defined, elementwise, primfunc, products, recorded  # noqa: F401
from tunerlab.operators.base import KINDS, Computation, Operator, Shape

Description = Mapping[str, Any]
Border = tuple[str, Shape]  # a mode of `torch.nn.functional.pad`, and its widths
# A workload's description has these kinds in place of a computation's.
MODEL_KIND, UNTRACED_KIND = "Model", "Opaque"


def from_description(description: Description) -> Computation:
    """Reverse `Computation.describe`."""
    values = {name: sizes.from_json(value) for name, value in description.items()}
    if (kind := values.pop("kind")) not in KINDS:
        raise ValueError(f"the operator {kind!r} is not known; define or import its class first")
    return KINDS[kind](**values)


def operator_from_description(description: Description) -> Operator:
    """Reverse `describe` for a computation that has kernels."""
    if not isinstance(operator := from_description(description), Operator):
        raise ValueError(f"{operator.name} is known only from a log, and has no kernels")
    return operator


def describe_workload(
    operator: Description,
    input_shapes: tuple[Shape, ...] = (),
    output_shape: Shape = (),
    border: Border | None = None,
) -> dict[str, Any]:
    """Return the `workload` of a journal's header or of a saved function."""
    return {
        "operator": operator,
        "input_shapes": list(map(sizes.to_json, input_shapes)),
        "output_shape": sizes.to_json(output_shape),
        "border": border and [border[0], list(border[1])],
    }


def is_model(workload: Description) -> bool:
    """Return whether a stored workload is a whole model, whose records name their tasks."""
    return bool(workload["operator"]["kind"] == MODEL_KIND)


def tasks_of(workload: Description) -> list[Computation]:
    """Return the tasks of a stored workload. A module that could not be traced has none."""
    operator = workload["operator"]
    if operator["kind"] == UNTRACED_KIND:
        return []
    return list(map(from_description, operator["tasks"] if is_model(workload) else [operator]))
