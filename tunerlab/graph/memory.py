"""Where each kernel's result goes: a few buffers that are used again as soon as they are free."""

from collections import defaultdict
from dataclasses import dataclass

from tunerlab.graph.steps import Launch, Steps, Value


@dataclass(frozen=True)
class Memory:
    """A launch with no slot gets a fresh tensor, as the caller may be left holding its result."""

    slots: dict[int, int]  # by value
    spent: dict[int, list[int]]  # by step: the values that nothing reads after it
    copied: list[bool]  # by output: whether it may share memory with a constant or another output
    fixed: set[int]  # the results of calls that depend on nothing but the inputs' shapes


def plan(graph: Steps) -> Memory:
    roots: dict[int, set[int]] = {}  # the values whose memory each one may share
    last: dict[int, int] = {}
    fixed = set(graph.constants)

    def shared(number: int) -> set[int]:
        return roots.get(number, {number})

    for i, step in enumerate(graph.steps):
        reached = set().union(*map(shared, step.inputs))
        last |= dict.fromkeys([step.output, *step.inputs, *reached], i)
        if not isinstance(step, Launch) and step.may_alias:
            roots[step.output] = reached | {step.output}
        if not isinstance(step, Launch) and fixed.issuperset(step.inputs):
            fixed.add(step.output)
    kept: set[int] = set()
    copied = []
    for output in graph.outputs:
        own = shared(output.number) if isinstance(output, Value) else set()
        copied.append(not own.isdisjoint(kept | fixed))
        kept |= own

    spent = defaultdict(list)
    for number in last.keys() - kept:
        spent[last[number]].append(number)
    slots: dict[int, int] = {}
    free: list[int] = []  # the latest to be freed is the warmest, and is taken first
    for i, step in enumerate(graph.steps):
        if isinstance(step, Launch) and step.output not in kept:
            slots[step.output] = free.pop() if free else max(slots.values(), default=-1) + 1
        free += [slots[number] for number in spent[i] if number in slots]
    return Memory(slots, dict(spent), copied, fixed)
