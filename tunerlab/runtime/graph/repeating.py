"""The quick way to call a small model again, where Python would take longer than the kernels."""

from collections.abc import Callable, Sequence

import torch

from tunerlab.runtime.graph import memory
from tunerlab.runtime.graph.native import CallTable
from tunerlab.runtime.graph.steps import Graph, KernelCall, TorchCall, Value

# From a call's tensors to its outputs, or to None unless those are just like the last call's.
type Repeat = Callable[[Sequence[torch.Tensor]], list[torch.Tensor] | None]


def repeater(
    graph: Graph, table: CallTable, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> Repeat | None:
    """Return the shortcut after a call that was one run of unguarded kernels, if there is one.

    There is if the kernels read the inputs as they come, and write the outputs as they go.
    """
    read_as = {}
    for step in graph.steps:
        if isinstance(step, TorchCall):
            if step.target != "packed" or list(step.args[1]) != sorted(step.args[1]):
                return None
            read_as[step.args[0].number] = step.output
    written = {Value(step.output) for step in graph.steps if isinstance(step, KernelCall)}
    written -= set(map(Value, memory.precomputed(graph)))
    if not all(isinstance(x, Value) and x in written for x in graph.outputs):
        return None
    if sorted(read_as) != list(range(len(inputs))) or len(set(graph.outputs)) < len(outputs):
        return None
    reads = [(i, table.slots[read_as[i]], x.dtype, x.shape) for i, x in enumerate(inputs)]
    pairs = zip(graph.outputs, outputs, strict=True)
    writes = [(table.slots[value.number], torch.empty_like(x)) for value, x in pairs]
    words, run, end, allocate = table.words, table.run, len(table), torch.empty_like

    def repeat(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor] | None:
        for i, slot, dtype, shape in reads:
            x = tensors[i]
            if type(x) is not torch.Tensor or x.dtype is not dtype or x.shape != shape:
                return None
            if x.requires_grad or x.is_neg() or not (x.is_cpu and x.is_contiguous()):
                return None
            words[slot] = address = x.const_data_ptr()
            if not address:
                return None
        results = []
        for slot, like in writes:
            results.append(result := allocate(like))
            words[slot] = result.data_ptr()
        run(0, end)
        return results

    return repeat
