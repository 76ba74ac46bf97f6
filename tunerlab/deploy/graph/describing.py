"""Write the rows of an assembled model's `coverage`, and the lines of its `report`."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tunerlab.core.sizes import Sizes
from tunerlab.deploy.contest import Outcome
from tunerlab.deploy.graph.profiling import StepTimes
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.elementwise import Elementwise
from tunerlab.runtime.executable import FALLBACK_REPORT
from tunerlab.runtime.graph.coverage import NO_KERNEL, step_coverage
from tunerlab.runtime.graph.executable import GraphExecutable
from tunerlab.runtime.graph.steps import TorchCall
from tunerlab.runtime.reporting import CoverageRow

_KINDS = {
    "Dense": "dense layers and 1x1 convolutions", "Conv2d": "convolutions",
    "ExpandedDepthwise": "depthwise convolutions, with the layer ahead",
    "BatchMatmul": "batched products", "Attention": "attention", "LayerNorm": "layer norms",
    "Softmax": "softmaxes", "Pool": "pooling", "Resize": "resizing", "Embedding": "embeddings",
    "Reduction": "reductions",
}  # fmt: skip


def coverage(
    executable: GraphExecutable, times: StepTimes, refused: Mapping[Builtin, str]
) -> list[CoverageRow]:
    """Return a row for each step that was timed. `refused` says why an operator has no kernel."""
    steps = executable.graph.steps
    return [
        step_coverage(steps[i], steps[i].output in executable.kernel_sets, latency_s, refused)
        for i, latency_s in times.items()
    ]


def places(
    executable: GraphExecutable, times: StepTimes, refused: Mapping[Builtin, str]
) -> list[dict[str, Any]]:
    """Sum the steps up: our kernels by their kind, and PyTorch's steps by the reason for them."""
    groups: dict[tuple[str, str], list[CoverageRow]] = defaultdict(list)
    for i, row in zip(times, coverage(executable, times, refused), strict=True):
        step = executable.graph.steps[i]
        groups[
            row.runs_in,
            row.reason if isinstance(step, TorchCall) or row.reason else _kind(step.operator),
        ].append(row)
    return [
        {
            "runs_in": runs_in,
            "what": what,
            "layers": [row.layer for row in rows],
            "latency_s": sum(row.latency_s for row in rows),
        }
        for (runs_in, what), rows in groups.items()
    ]


def _kind(operator: Builtin) -> str:
    if isinstance(operator, Elementwise):
        is_copy = all(piece.formula == "[]" for piece in operator.pieces)
        return "copies to another layout" if is_copy else "elementwise formulas"
    return _KINDS.get(operator.kind, operator.kind)


def headline(executable: GraphExecutable, outcome: Outcome | None, fallback_reason: str) -> str:
    if count := len(executable.kernel_sets):
        return f"{count} launches of TVM kernels, checked against the model, and {outcome}"
    return FALLBACK_REPORT + (fallback_reason or "no operator has a kernel")


def left_to_pytorch(
    executable: GraphExecutable, times: StepTimes, refused: Mapping[Builtin, str]
) -> list[str]:
    """Name, briefly, each of the model's operators that has no kernel."""
    entries = [f"{operator.name}, because {reason}" for operator, reason in refused.items()]
    steps = (executable.graph.steps[i] for i in times)
    reasons = Counter(step.reason for step in steps if isinstance(step, TorchCall) and step.reason)
    for reason, count in reasons.items():
        name = reason.removeprefix(NO_KERNEL)
        entries.append(f"{name} ({count} times)" if count > 1 else name)
    return entries


def unserved_shapes(example: Sizes, fixed_axes: Sequence[str]) -> str:
    """Say why PyTorch runs some shapes within the ranges, with one of them as an example."""
    shape = ", ".join(f"{extent.name}={size}" for extent, size in example.items())
    if fixed_axes:
        reason = f"the trace does not hold, as torch.export fixed {' and '.join(fixed_axes)}"
    else:
        reason = "the model takes another path"
    return f"On some shapes, such as {shape}, {reason}; PyTorch runs those"
