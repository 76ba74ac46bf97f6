"""Call a run of kernels from native code, with no Python between them.

TVM compiles one small loop, which walks a table of calls. The table holds the arguments as TVM's C
interface lays them out, so a call from Python only fills in the addresses that differ each time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tunerlab.core import arrays
from tunerlab.runtime.tvm_import import tvm
from tunerlab.runtime.tvm_kernel import Kernel, share

# The table is of 64-bit words: a kernel's result, a verdict of 1, and then a row for each call.
_RESULT, _PASSED, _ROWS = 0, 2, 3
_FUNCTION, _ARGUMENTS, _COUNT, _VERDICT, _ROW_WORDS = range(5)
_TENSOR_WORDS = 6  # of a DLTensor. A kernel reads only the first two: its address and its device
_INTEGER, _BARE_TENSOR, _CPU = 1, 7, 1  # TVM's and DLPack's codes
_ONE = int(np.float32(1).view(np.int32))


@dataclass(frozen=True)
class Operand:
    """A tensor of the graph, by its value's number."""

    number: int


@dataclass(frozen=True)
class Verdict:
    """So many floats for a guard to write. The run stops unless the first is then 1."""

    length: int


class NativeCall(NamedTuple):
    kernel: Kernel
    arguments: Sequence[Operand | Verdict | np.ndarray | int]


class CallTable:
    """`run(first, end)` makes those calls. It returns `end`, or the one at which it stopped.

    Before that, the caller puts the address of each `Operand` in `words[slots[number]]`.
    """

    def __init__(self, calls: Sequence[NativeCall]) -> None:
        self._calls = calls  # which keeps the kernels and the arrays alive
        self.slots: dict[int, int] = {}
        self._words = [0] * (_ROWS + _ROW_WORDS * len(calls))
        self._pointers: list[int] = []  # the words that refer to other words
        self._words[_PASSED] = _ONE
        for i, call in enumerate(calls):
            self._add_call(_ROWS + _ROW_WORDS * i, call)
        table = arrays.aligned(np.array(self._words, np.int64))
        table[self._pointers] = table[self._pointers] * table.itemsize + table.ctypes.data
        self.words: Any = memoryview(table)
        walk = calls[0].kernel.on_same_threads(_walker())
        self.run: Callable[[int, int], int] = partial(walk, share(table))

    def __len__(self) -> int:
        return len(self._calls)

    def _append(self, *words: int) -> int:
        self._words += words
        return len(self._words) - len(words)

    def _add_call(self, row: int, call: NativeCall) -> None:
        first, verdict = self._append(*[0, 0] * len(call.arguments)), _PASSED
        for at, argument in zip(range(first, len(self._words), 2), call.arguments, strict=True):
            if isinstance(argument, Verdict):
                verdict = self._append(*[0] * argument.length)
                self._pointers.append(tensor := self._add_tensor(verdict))
            elif isinstance(argument, Operand):
                if argument.number not in self.slots:
                    self.slots[argument.number] = self._add_tensor(0)
                tensor = self.slots[argument.number]
            elif isinstance(argument, np.ndarray):
                tensor = self._add_tensor(argument.ctypes.data)
            else:
                self._words[at : at + 2] = _INTEGER, argument
                continue
            self._words[at : at + 2] = _BARE_TENSOR, tensor
            self._pointers.append(at + 1)
        self._words[row : row + _ROW_WORDS] = (
            call.kernel.handle,
            first,
            len(call.arguments),
            verdict,
        )
        self._pointers.append(row + _ARGUMENTS)

    def _add_tensor(self, address: int) -> int:
        return self._append(address, _CPU, *[0] * (_TENSOR_WORDS - 2))


@cache
def _walker() -> Any:
    """Compile the module of `CallTable.run`."""
    tirx = tvm.tirx
    table = tirx.decl_buffer((1,), "int64", "table", layout=None)
    first, end, i = (tirx.Var(name, "int64") for name in ("first", "end", "i"))

    def word(at: Any) -> Any:
        return tirx.BufferLoad(table, [at])

    function, arguments, count, verdict = (word(_ROWS + i * _ROW_WORDS + n) for n in range(4))
    status = tirx.call_extern(
        "int32",
        "TVMFFIFunctionCall",
        tirx.reinterpret("handle", function),
        tirx.reinterpret("handle", arguments),
        count.astype("int32"),
        tirx.address_of(word(_RESULT)),
    )
    step = [
        tirx.IfThenElse(status != 0, tirx.Evaluate(tirx.tvm_throw_last_error()), None),
        tirx.IfThenElse(word(verdict).astype("int32") != _ONE, tirx.Return(i), None),
    ]
    loop = tirx.For(i, first, end - first, tirx.ForKind.SERIAL, tirx.SeqStmt(step))
    body, result = tirx.SeqStmt([loop, tirx.Return(end)]), tvm.ir.PrimType("int64")
    main = tirx.PrimFunc([table, first, end], body, result).with_attr("global_symbol", "main")
    with tvm.transform.PassContext(config={"tirx.disable_assert": True}):
        return tirx.build(tvm.IRModule({"main": main}), tvm.target.Target("llvm"))
