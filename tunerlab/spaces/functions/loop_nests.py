"""Read any TensorIR as a plan, which features and listings are made from. It is never built."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

from tunerlab.core.sizes import Index, Op
from tunerlab.plans import plan as p
from tunerlab.runtime.tvm_import import tvm

# isort: split
# These come after `tvm_import`, which must be the first to import TVM.
from tvm import s_tir, tirx

_KINDS: dict[int, Literal["parallel", "vector", "unroll"]] = {
    tirx.ForKind.PARALLEL: "parallel",
    tirx.ForKind.VECTORIZED: "vector",
    tirx.ForKind.UNROLLED: "unroll",
}
_OPERATIONS = {
    "Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "FloorDiv": "//", "Mod": "%", "FloorMod": "%",
    "Min": "min", "Max": "max",
}  # fmt: skip
_UNROLL_LIMIT = "pragma_auto_unroll_max_step"


def plan_of(function: tirx.PrimFunc) -> p.Plan:
    """Return a function's loops and stores. Conditions are left out, as if all were true."""
    reader = _Reader()
    nodes = list(reader.nodes(function.body, 0))
    stages = [n if isinstance(n, p.Nest) else p.nest("statement", (), n) for n in nodes]
    *inputs, output = map(reader.buffer, function.params)
    return p.Plan(tuple(inputs), output, tuple(stages))


class _Reader:
    def __init__(self) -> None:
        self._values: dict[tirx.Var, Index] = {}
        self._buffers: dict[tirx.Buffer, p.Buffer] = {}
        self._block = "loops"  # the name of the latest

    def buffer(self, buffer: tirx.Buffer) -> p.Buffer:
        if buffer not in self._buffers:
            shape = tuple(getattr(size, "value", 1) for size in buffer.shape)
            self._buffers[buffer] = p.Buffer(buffer.name, shape or (1,), "shared")
        return self._buffers[buffer]

    def nodes(self, node: Any, unroll_limit: int) -> Iterator[p.Node]:
        """Loops of up to `unroll_limit` iterations in all are unrolled, as a pragma may ask."""
        if isinstance(node, tirx.For):
            yield self._nest(node, unroll_limit)
        elif isinstance(node, s_tir.SBlockRealize):
            block = node.block
            for axis, value in zip(block.iter_vars, node.iter_values, strict=True):
                self._values[axis.var] = index = self._value(value)
                for loop in _loops_in(index) if axis.iter_type == axis.CommReduce else ():
                    loop.reduce = True
            yield from self.nodes(block.body, unroll_limit)
            self._block = block.name_hint if block.iter_vars else self._block
        elif isinstance(node, tirx.BufferStore):
            yield self._store(node)
        elif isinstance(node, tirx.Bind):
            self._values[node.var] = self._value(node.value)
        else:
            parts = (getattr(node, name, None) for name in ("body", "then_case", "else_case"))
            for child in node.seq if isinstance(node, tirx.SeqStmt) else parts:
                if child is not None:
                    yield from self.nodes(child, unroll_limit)

    def _nest(self, node: tirx.For, unroll_limit: int) -> p.Nest:
        extent, binding = getattr(node.extent, "value", 1), node.thread_binding
        loop = p.Loop(node.loop_var.name, extent, _KINDS.get(node.kind, "serial"))
        if binding is not None:
            axis = binding.thread_tag.partition(".")[0]
            loop.kind = "parallel" if axis == "blockIdx" else "thread"
            loop.kind = "unroll" if axis == "vthread" else loop.kind
        loop.threads = extent if loop.kind == "parallel" else 1
        self._values[node.loop_var] = loop
        unroll_limit = int(node.annotations.get(_UNROLL_LIMIT, unroll_limit))
        body = tuple(self.nodes(node.body, unroll_limit))
        if loop.kind == "serial" and extent * _unrolled_steps(body) <= unroll_limit:
            loop.kind = "unroll"
        return p.Nest(self._block, (loop,), body)

    def _store(self, node: tirx.BufferStore) -> p.Store:
        target, value = self._access(node.buffer, node.indices), self._value(node.value)
        store = p.Store(target, value)
        if isinstance(value, Op) and value.name == "+":
            first, second = value.args
            if isinstance(first, p.Access) and first.buffer is target.buffer:
                return replace(store, value=second, start=0.0)
        return store

    def _access(self, buffer: tirx.Buffer, indices: Any) -> p.Access:
        return p.Access(self.buffer(buffer), tuple(map(self._value, indices)) or (0,))

    def _value(self, node: Any) -> Index:
        if isinstance(node, tirx.Var):
            return self._values.get(node, 0)
        if isinstance(node, tirx.IntImm | tirx.FloatImm):
            return node.value
        if isinstance(node, tvm.ir.TensorLoad):
            return self._access(node.source, node.indices)
        if isinstance(node, tirx.Cast):
            return self._value(node.value)
        if isinstance(node, tirx.Select):
            return Op("select", (self._value(node.true_value), self._value(node.false_value)))
        if isinstance(node, tvm.ir.Call):
            name = str(getattr(node.op, "name", "call")).rpartition(".")[2]
            if name == "if_then_else":
                return Op("select", tuple(map(self._value, list(node.args)[1:])))
            return Op(name, tuple(map(self._value, node.args)))
        if operation := _OPERATIONS.get(type(node).__name__):
            return Op(operation, (self._value(node.a), self._value(node.b)))
        return 0


def _loops_in(index: Index) -> list[p.Loop]:
    if isinstance(index, Op):
        return [loop for argument in index.args for loop in _loops_in(argument)]
    return [index] if isinstance(index, p.Loop) else []


def _unrolled_steps(body: tuple[p.Node, ...]) -> float:
    """Return the statements in a body once it is unrolled; infinity if a loop remains in it."""
    steps = 0.0
    for node in body:
        if not isinstance(node, p.Nest):
            steps += 1
        elif (loop := node.loops[0]).kind not in ("unroll", "vector"):
            return float("inf")
        else:
            steps += (loop.extent if loop.kind == "unroll" else 1) * _unrolled_steps(node.body)
    return steps
