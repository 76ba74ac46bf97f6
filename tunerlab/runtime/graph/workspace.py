"""Run a model's steps. All that depends only on the inputs' shapes is worked out once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from cachetools import LRUCache

from tunerlab.core.sizes import Sizes, Symbolic, evaluate, shape_at
from tunerlab.pytorch import torch_private
from tunerlab.runtime.executable import OtherPathError
from tunerlab.runtime.graph import memory
from tunerlab.runtime.graph.steps import (
    Graph,
    KernelCall,
    TorchCall,
    Value,
    leaves,
    map_leaves,
    packer,
    value_numbers,
)
from tunerlab.runtime.kernel_set import KernelSet
from tunerlab.runtime.reporting import Fallbacks

if TYPE_CHECKING:
    from tunerlab.runtime.graph.repeating import Repeat

Values = list[Any]  # indexed by `Value.number`
Action = Callable[[Values], None]  # runs some steps, and stores their results among the values

_MAX_REPEATED_BYTES = 1 << 16
_MAX_CACHED_SHAPES = 256
_MAX_CACHED_BYTES = 64 << 20  # of the tensors that are computed from shapes alone, such as masks


class BoundGraph(NamedTuple):
    """A graph that is ready to run on inputs of one shape."""

    initial_values: Values  # the constants, the buffers, and what follows from the shapes alone
    actions: list[Action]  # a run of kernels is one
    step_actions: dict[int, Action]  # the same work a step at a time, by that step's position
    take_outputs: Callable[[Values], list[Any]]
    nbytes: int


def _cache_cost(entry: BoundGraph) -> int:
    """Return an entry's bytes, raised so as to limit the count, and capped so that it fits."""
    return min(max(entry.nbytes, _MAX_CACHED_BYTES // _MAX_CACHED_SHAPES), _MAX_CACHED_BYTES)


class Workspace:
    """The buffers for running a graph, which serve one call at a time.

    `kernel_sets` are keyed by the output of their step. A `KernelCall` with none runs in PyTorch.
    """

    def __init__(
        self, graph: Graph, kernel_sets: Mapping[int, KernelSet], fallbacks: Fallbacks
    ) -> None:
        self._graph, self._kernel_sets, self._fallbacks = graph, kernel_sets, fallbacks
        self._memory = memory.plan(graph)
        outputs = defaultdict(list)
        for step in graph.steps:
            if isinstance(step, KernelCall):
                outputs[step.operator].append(step.output)
        self._outputs_by_operator = list(outputs.items())
        self._buffers: dict[int, torch.Tensor] = {}  # by slot
        self._lengths: dict[int, int] = {}
        self._cache: LRUCache[tuple[int, ...], BoundGraph] = LRUCache(
            _MAX_CACHED_BYTES, _cache_cost
        )
        self._latest: tuple[Sizes, BoundGraph] | None = None
        self.repeat: Repeat | None = None  # once a shape has come twice in a row
        self._is_tried = False

    def run(self, sizes: Sizes, inputs: list[torch.Tensor]) -> list[Any]:
        """Run the graph on inputs of these sizes, and return its outputs."""
        is_again = self._latest is not None and self._latest[0] is sizes
        if self._latest is None or not is_again:
            self._latest, self.repeat, self._is_tried = (sizes, self.bound(sizes)), None, False
        initial_values, actions, _, take_outputs, _ = self._latest[1]
        values = initial_values.copy()
        for i, x in enumerate(inputs):
            values[i] = x.detach() if x.requires_grad else x
        for action in actions:
            action(values)
        outputs = take_outputs(values)
        if is_again and not self._is_tried and len(actions) == len(inputs) + 1:
            self.repeat = _repeater(self._graph, actions[-1], inputs, outputs)
            self._is_tried = True
        return outputs

    def bound(self, sizes: Sizes) -> BoundGraph:
        """Return the graph, ready to run on one shape of its range."""
        key = tuple(sizes.values())
        try:
            return self._cache[key]
        except KeyError:
            pass  # binding here would chain its errors to this one
        with torch.inference_mode(False):
            entry = self._cache[key] = self._bind(sizes)
        return entry

    def _bind(self, sizes: Sizes) -> BoundGraph:
        steps, shapes = self._graph.steps, self._parameter_shapes(sizes)
        values = self._allocate(
            {s.target: shapes[s.output][-1] for s in steps if isinstance(s, KernelCall)}
        )
        precomputed = [step for step in steps if step.output in self._memory.precomputed]
        for step in precomputed:
            if isinstance(step, TorchCall):
                _torch_action(step, sizes)(values)
            else:
                inputs = (values[number].view(-1) for number in step.inputs)
                values[step.output] = step.operator.at(sizes).compute(*inputs)
        nbytes = sum(getattr(values[step.output], "nbytes", 0) for step in precomputed)
        actions: list[Action] = []
        step_actions: dict[int, Action] = {}
        for positions in self._groups():
            if isinstance(first := steps[positions[0]], TorchCall):
                action = step_actions[positions[0]] = _torch_action(first, sizes)
            else:
                from tunerlab.runtime.graph.runs import KernelRun  # which imports TVM

                calls: Any = [steps[i] for i in positions]
                context = (
                    self._kernel_sets,
                    sizes,
                    shapes,
                    values,
                    self._memory.returned,
                    self._fallbacks,
                )
                action = run = KernelRun(calls, *context)
                step_actions |= {i: partial(run.step, n) for n, i in enumerate(positions)}
            dead = [n for i in positions for n in self._memory.dead_after.get(i, ())]
            dead = [n for n in dead if values[n] is None and positions[-1] < len(steps) - 1]
            actions.append(partial(_run_then_release, action, dead) if dead else action)
        take_outputs = _output_taker(self._graph, sizes, values)
        return BoundGraph(values, actions, step_actions, take_outputs, nbytes)

    def _parameter_shapes(self, sizes: Sizes) -> dict[int, tuple[tuple[int, ...], ...]]:
        """Return the shapes of each `KernelCall`'s tensors, by the number of its output."""
        shapes: dict[int, tuple[tuple[int, ...], ...]] = {}
        for operator, outputs in self._outputs_by_operator:
            if min(shape_at(operator.output_shape, sizes)) < 1:
                raise OtherPathError("on this shape a layer's output is empty")
            shapes |= dict.fromkeys(
                outputs, tuple(shape_at(p.shape, sizes) for p in operator.parameters)
            )
        return shapes

    def _groups(self) -> Iterator[list[int]]:
        """Yield the positions of each run of kernels, and of each other step of a call."""
        steps = self._graph.steps
        positions = (
            i for i, step in enumerate(steps) if step.output not in self._memory.precomputed
        )
        for _, group in groupby(
            positions, lambda i: -1 if steps[i].output in self._kernel_sets else i
        ):
            yield list(group)

    def _allocate(self, shapes: Mapping[int, tuple[int, ...]]) -> Values:
        """Grow the buffers to fit these results. Return the constants and the buffers' views."""
        slots = self._memory.slots
        lengths = {number: prod(shapes[number]) for number in slots}
        for number in sorted(slots, key=lambda number: -lengths[number]):
            if self._lengths.get(slot := slots[number], 0) < lengths[number]:
                # One that grows is likely to grow again, as a cache does with each token.
                self._lengths[slot] = max(lengths[number], self._lengths.get(slot, 0) * 3 // 2)
                self._buffers[slot] = _empty((self._lengths[slot],))
                self._cache.clear()  # its entries would keep the smaller buffer alive
        values: Values = [self._graph.constants.get(n) for n in range(self._graph.count)]
        view = cache(lambda slot, shape: self._buffers[slot][: prod(shape)].view(shape))
        for number, slot in slots.items():
            values[number] = view(slot, shapes[number])
        return values


def _repeater(graph: Graph, last: Action, inputs: list[Any], outputs: list[Any]) -> Repeat | None:
    """A shortcut keeps a spare of each output, and is only worth that for small ones."""
    table = getattr(last, "unguarded_table", None)
    is_small = all(getattr(x, "nbytes", 0) <= _MAX_REPEATED_BYTES for x in outputs)
    if table is None or not is_small:
        return None
    from tunerlab.runtime.graph.repeating import repeater  # which imports TVM

    return repeater(graph, table, inputs, outputs)


def _output_taker(
    graph: Graph, sizes: Sizes, initial_values: Values
) -> Callable[[Values], list[Any]]:
    """Return a function from a run's values to its outputs.

    An output that may share memory with a constant or a buffer is copied, as those outlive the run.
    """
    gather = _gatherer(graph.outputs, sizes)
    lasting = {None, *(_storage(x) for x in leaves(initial_values) if isinstance(x, torch.Tensor))}
    written = {Value(step.output) for step in graph.steps if isinstance(step, KernelCall)}
    if all(
        isinstance(x, Value) and x in written and initial_values[x.number] is None
        for x in graph.outputs
    ):
        numbers = [output.number for output in graph.outputs]
        return lambda values: [values[number] for number in numbers]

    def take_outputs(values: Values) -> list[Any]:
        return [
            x.clone() if isinstance(x, torch.Tensor) and _storage(x) in lasting else x
            for x in gather(values)
        ]

    return take_outputs


def _storage(x: torch.Tensor) -> torch.UntypedStorage | None:
    return x.untyped_storage() if x.layout == torch.strided else None


def _empty(shape: tuple[int, ...]) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu")


def _run_then_release(action: Action, dead: list[int], values: Values) -> None:
    action(values)
    for number in dead:
        values[number] = None


def _gatherer(args: Sequence[Any], sizes: Sizes) -> Callable[[Values], list[Any]]:
    """Return a function from a run's values to `args`, with each `Value` and size filled in."""
    template = map_leaves(lambda x: int(evaluate(x, sizes)) if isinstance(x, Symbolic) else x, args)
    direct = [(i, arg.number) for i, arg in enumerate(template) if isinstance(arg, Value)]
    nested = [
        (i, _gatherer(arg, sizes))
        for i, arg in enumerate(template)
        if isinstance(arg, list) and value_numbers(arg)
    ]

    def gather(values: Values) -> list[Any]:
        arguments = template.copy()
        for i, number in direct:
            arguments[i] = values[number]
        for i, gather_nested in nested:
            arguments[i] = gather_nested(values)
        return arguments

    return gather


def _torch_action(step: TorchCall, sizes: Sizes) -> Action:
    function = torch_private.unwrapped(step.function)
    if step.target == "packed" and isinstance(step.args[0], Value):
        return packer(step.args[0].number, step.output, *step.args[1:])
    gather_args, names = _gatherer(step.args, sizes), list(step.keywords)
    gather_keywords = _gatherer(list(step.keywords.values()), sizes)

    def call(values: Values) -> None:
        keywords = dict(zip(names, gather_keywords(values), strict=True)) if names else {}
        values[step.output] = function(*gather_args(values), **keywords)

    return call
