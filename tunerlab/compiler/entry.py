"""Write the `main` of an exported library in C. The functions that it calls are in `entry.c`."""

from collections.abc import Iterable, Sequence
from importlib.resources import files
from math import prod

import numpy as np
import tvm_ffi

from tunerlab.compiler.library_steps import (
    Call,
    CheckIndices,
    Dispatch,
    Fallback,
    Library,
    Pad,
    Step,
    View,
)
from tunerlab.core.sizes import Op, Range, Size, evaluate, ranges
from tunerlab.operators.base import Shape
from tunerlab.operators.products import as_2d, sides_of
from tunerlab.targets.cpus import CpuTarget

_FUNCTIONS = {"//": "floor_div", "%": "floor_mod", "min": "min", "max": "max"}
_NUMBERS = {"float32": "float", "float64": "double"}
_GCC_FLAGS = {"fma3": "fma", "sse4_2": "sse4.2"}  # the others only lose their underscore


class EntryWriter:
    """Writes a library's `source`, which is to be linked with its `kernels` and `constants`."""

    def __init__(self, library: Library, cpu: CpuTarget) -> None:
        self._library, self._cpu = library, cpu
        self._ranges = ranges(tuple(parameter.shape) for parameter in library.parameters)
        self._buffers = [*((p.shape, p.dtype) for p in library.parameters), *library.scratch]
        self._kernel_symbols: dict[str, str] = {}  # by their LLVM IR
        self._constant_symbols: dict[int, str] = {}  # by the array's id
        self.constants: dict[str, np.ndarray] = {}  # by their symbols
        steps = self._steps(library.steps)
        self.kernels = {symbol: source for source, symbol in self._kernel_symbols.items()}
        lines = [
            files(__package__).joinpath("entry.c").read_text(encoding="utf-8"),
            f"const char signature[] = {_string(library.signature)};",
            f"const char report[] = {_string(library.report)};",
            *(f"HIDDEN Kernel {symbol};" for symbol in self.kernels),
            *(f"HIDDEN extern const char {symbol}[];" for symbol in self.constants),
            "static int run(const Buffer* buffers, const int64_t* sizes, Value* result) {",
            *steps,
            "return 0;",
            "}",
            *self._main(),
        ]
        self.source = "\n".join(lines) + "\n"

    # The checks

    def _main(self) -> list[str]:
        parameters = self._library.parameters
        count, total = len(parameters), len(self._buffers)
        ndims = _listed(len(parameter.shape) for parameter in parameters)
        return [
            "int __tvm_ffi_main(void* self, const Value* args, int count, Value* result) {",
            *self._require_instructions(),
            f"const Tensor* tensors[{count}];",
            f"if (unpack(args, count, tensors, (int[]){ndims}, {count})) return -1;",
            f"int64_t sizes[] = {_listed(map(self._solved, self._ranges))};",
            *(
                f"if (sizes[{i}] < {extent.low} || sizes[{i}] > {extent.high}) "
                "return fail_for_shapes(tensors, count);"
                for i, extent in enumerate(self._ranges)
            ),
            *(
                f"if ({self._size(condition)} < 0) return fail_for_path();"
                for condition in self._library.conditions
            ),
            f"Buffer buffers[] = {_listed(map(self._buffer, range(total)))};",
            "if (check(buffers, tensors, count)) return -1;",
            f"int status = acquire(buffers, {total}, {self._library.alignment});",
            f"return release(buffers, {total}, status ? status : run(buffers, sizes, result));",
            "}",
        ]

    def _require_instructions(self) -> list[str]:
        """Raise an error on an x86 CPU that the kernels would crash. Every AArch64 has NEON."""
        if self._cpu.specs.family != "x86":
            return []
        flags = [_GCC_FLAGS.get(f, f.replace("_", "")) for f in self._cpu.instructions.flags]
        lacks = " || ".join(f'!__builtin_cpu_supports("{flag}")' for flag in flags)
        message = f"this library needs {self._cpu.isa}, which this CPU lacks; tune it for this CPU"
        return [f'if ({lacks}) return FAIL("RuntimeError", "%s", {_string(message)});']

    def _solved(self, extent: Range) -> str:
        """Return a range's size, from the first axis that depends on it alone."""
        for i, parameter in enumerate(self._library.parameters):
            for axis, size in enumerate(parameter.shape):
                if ranges([size]) == (extent,):
                    at_zero, at_one = (int(evaluate(size, {extent: n})) for n in (0, 1))
                    return f"floor_div(tensors[{i}]->shape[{axis}] - {at_zero}, {at_one - at_zero})"
        raise ValueError(f"no axis of {self._library.signature} gives {extent.name} alone")

    def _buffer(self, number: int) -> str:
        (shape, dtype), parameters = self._buffers[number], self._library.parameters
        is_output, callers = False, "0"
        if number < len(parameters):
            is_output, callers = parameters[number].is_output, f"tensors[{number}]"
        return _listed([_dtype(dtype), len(shape), int(is_output), self._shape(shape), callers])

    # The steps

    def _steps(self, steps: Sequence[Step]) -> list[str]:
        return [line for step in steps for line in self._step(step)]

    def _step(self, step: Step) -> list[str]:
        match step:
            case Call(source, arguments):
                symbols = self._kernel_symbols
                symbol = symbols.setdefault(source, f"tunerlab_kernel_{len(symbols)}")
                values = _listed(map(self._argument, arguments))
                return [f"if ({symbol}(0, (Value[]){values}, {len(arguments)}, result)) return -1;"]
            case CheckIndices(buffer, count):
                return [f"if (check_indices(buffers + {buffer}, {count})) return -1;"]
            case Pad(image, target, mode, widths):
                axes = len(widths) // 2
                sizes = prod(image.shape[:-axes]), *as_2d(image.shape[-axes:]), *sides_of(widths)
                itemsize = np.dtype(self._buffers[target][1]).itemsize
                return [
                    f"if (pad(buffers[{image.buffer}].data, buffers[{target}].data, {itemsize}, "
                    f"{mode.upper()}, {', '.join(map(self._size, sizes))})) return -1;"
                ]
            case Dispatch(work, cases):
                lines = []
                for limit, steps in cases[:-1]:
                    condition = f"{self._size(work)} <= {float(limit)!r}"
                    lines += [f"if ({condition}) {{", *self._steps(steps), "} else"]
                return [*lines, "{", *self._steps(cases[-1][1]), "}"]
            case Fallback(verdict, steps):
                number = _NUMBERS[self._buffers[verdict][1]]
                return [
                    f"if (*({number}*)buffers[{verdict}].data != 1) {{",
                    *self._steps(steps),
                    "}",
                ]

    def _argument(self, argument: View | np.ndarray | Range) -> str:
        if isinstance(argument, Range):
            return f"SIZE({self._size(argument)})"
        if isinstance(argument, View):
            data, dtype = f"buffers[{argument.buffer}].data", self._buffers[argument.buffer][1]
        else:
            symbols = self._constant_symbols
            data = symbols.setdefault(id(argument), f"tunerlab_constant_{len(symbols)}")
            self.constants[data], dtype = argument, argument.dtype.name
        shape = argument.shape
        return f"TENSOR({data}, ((Dtype){_dtype(dtype)}), {len(shape)}, ({self._shape(shape)}))"

    def _shape(self, shape: Shape) -> str:
        return f"(int64_t[]){_listed(map(self._size, shape))}"

    def _size(self, size: Size) -> str:
        if isinstance(size, Range):
            return f"sizes[{self._ranges.index(size)}]"
        if not isinstance(size, Op):
            return str(int(size))
        a, b = map(self._size, size.args)
        if size.name in _FUNCTIONS:
            return f"{_FUNCTIONS[size.name]}({a}, {b})"
        return f"({a} {size.name} {b})"


def _listed(items: Iterable[object]) -> str:
    """Return a C initialiser, which may not be empty."""
    return "{" + (", ".join(map(str, items)) or "0") + "}"


def _dtype(name: str) -> str:
    dtype = tvm_ffi.dtype(name)
    return _listed([int(dtype.type_code), dtype.bits, dtype.lanes])


def _string(text: str) -> str:
    """Return a C literal with every byte escaped, as the text may hold a user's names."""
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode()) + '"'
