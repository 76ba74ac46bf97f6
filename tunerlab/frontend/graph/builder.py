"""Collect the steps of a `Graph`, and number their values."""

from collections.abc import Sequence
from typing import Any

from tunerlab.core.sizes import Symbolic
from tunerlab.operators.builtin import Builtin
from tunerlab.runtime.graph.steps import (
    FUNCTIONS,
    Graph,
    KernelCall,
    TorchCall,
    Value,
    leaves,
    map_leaves,
)
from tunerlab.runtime.layer_weights import Weights


class GraphBuilder:
    """The first values are the graph's inputs. Each step is attributed to the current `layer`."""

    def __init__(self, input_count: int) -> None:
        self.layer = ""
        self._value_count = input_count
        self._steps: list[TorchCall | KernelCall] = []
        self._constants: dict[int, Any] = {}
        self._results: dict[str, Value] = {}  # of the calls that may be reused
        self._written: set[Value] = set()  # by kernels

    def graph(self, outputs: Sequence[Any]) -> Graph:
        return Graph(self._steps, self._constants, outputs, self._value_count)

    def constant(self, constant: Any) -> Value:
        number = self._new_number()
        self._constants[number] = constant
        return Value(number)

    def kernel_call(self, operator: Builtin, inputs: Sequence[Value], weights: Weights) -> Value:
        numbers, output = [value.number for value in inputs], self._new_number()
        self._steps.append(KernelCall(operator, numbers, output, self.layer, weights))
        self._written.add(Value(output))
        return Value(output)

    def is_result(self, value: Value) -> bool:
        """Return whether a kernel writes a value."""
        return value in self._written

    def torch_call(
        self,
        target: str,
        args: Sequence[Any],
        keywords: dict[str, Any],
        reason: str = "",
        reuse: bool = True,
    ) -> Value:
        """Add a call of PyTorch. With `reuse`, an identical earlier call's result serves."""
        call = TorchCall(target, args, keywords, self._new_number(), self.layer, reason)
        if not reuse:
            return self._add(call)
        key = repr((target, args, keywords))
        if key not in self._results:
            self._results[key] = self._add(call)
        return self._results[key]

    def helper_call(self, target: str, /, *args: Any) -> Value:
        """Add a call that the model does not make, to change a layout or prepare an operand."""
        return self.torch_call(target, args, {})

    def _new_number(self) -> int:
        self._value_count += 1
        return self._value_count - 1

    def _add(self, call: TorchCall) -> Value:
        if self._is_foldable(call):
            self._constants[call.output] = call.function(*map_leaves(self._resolved, call.args))
        else:
            self._steps.append(call)
        return Value(call.output)

    def _is_foldable(self, call: TorchCall) -> bool:
        """Return whether it calls one of `FUNCTIONS` on constants, and so can be made now."""
        if call.target not in FUNCTIONS or any(isinstance(x, Symbolic) for x in leaves(call.args)):
            return False
        return all(number in self._constants for number in call.inputs)

    def _resolved(self, argument: Any) -> Any:
        return self._constants[argument.number] if isinstance(argument, Value) else argument
