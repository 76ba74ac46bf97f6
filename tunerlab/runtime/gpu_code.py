"""A GPU's compiled kernels, called with torch tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from tunerlab.core.program import Program
from tunerlab.core.sizes import Range
from tunerlab.runtime import cuda, opencl
from tunerlab.runtime.code import Code
from tunerlab.runtime.connection import Memory
from tunerlab.targets.gpus import VECTOR_BYTES

_MAX_LENGTH = 1 << 30  # indices have 32 bits, and a block may overhang


@dataclass(frozen=True, eq=False)
class GpuCode(Code):
    """`source` is a `Program` as JSON, and `isa` the API. It is compiled for the GPU at `index`."""

    index: int = 0

    @cached_property
    def runs_here(self) -> bool:
        return False  # finding out would load a driver, which is left to the first call

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self.config, self.isa, self.threads, self.index)


class _Call(NamedTuple):
    buffers: Sequence[Any]  # the inputs, the output and the constants
    sizes: Sequence[int]  # of the ranges
    program: Program  # with the blocks and the scratch of those sizes


def _resolve(program: Program, ranges: tuple[Range, ...], arguments: Sequence[Any]) -> _Call:
    """Split a call's arguments, and fit the program to its sizes."""
    count = len(arguments) - len(ranges)
    buffers, sizes = arguments[:count], arguments[count:]
    if ranges:
        program = program.at(dict(zip(ranges, sizes, strict=True)))
        # A range with no upper bound lets any size through.
        lengths = [x.numel() for x in buffers if isinstance(x, torch.Tensor)]
        if max(*lengths, *(length for length, _ in program.scratch)) > _MAX_LENGTH:
            raise ValueError(f"a GPU kernel takes up to {_MAX_LENGTH:,} elements; split the batch")
    return _Call(buffers, sizes, program)


class CudaCode(GpuCode):
    """It takes CUDA tensors, and runs on PyTorch's current stream."""

    @property
    def torch_device(self) -> torch.device:
        return torch.device("cuda", self.index)

    def upload(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.torch_device)

    def callable(self, ranges: tuple[Range, ...]) -> Callable[..., None]:
        connection, loaded = self._loaded

        def call(*arguments: Any) -> None:
            buffers, sizes, program = _resolve(loaded, ranges, arguments)
            tensors = [x.clone() if x.data_ptr() % VECTOR_BYTES else x for x in buffers]
            scratch = [
                tensors[0].new_empty(length, dtype=getattr(torch, dtype))
                for length, dtype in program.scratch
            ]
            with connection.current():
                stream = torch.cuda.current_stream(self.index).cuda_stream
                connection.start(program.bound([*tensors, *scratch, *sizes]), stream)

        return call

    @cached_property
    def _loaded(self) -> tuple[cuda.CudaConnection, Program]:
        capability = cuda.query(self.index).capability
        compiled = Program.from_json(self.source).map(lambda text: cuda.cubin(text, capability))
        connection = cuda.CudaConnection(self.index)
        with connection.current():
            return connection, compiled.map(connection.load)


class OpenCLCode(GpuCode):
    """PyTorch has no OpenCL tensors, so it takes those of the CPU, and copies them both ways."""

    def upload(self, array: np.ndarray) -> Memory:
        connection, _ = self._loaded
        return connection.upload(array)

    def callable(self, ranges: tuple[Range, ...]) -> Callable[..., None]:
        connection, loaded = self._loaded

        def call(*arguments: Any) -> None:
            buffers, sizes, program = _resolve(loaded, ranges, arguments)
            arrays = [x.numpy() for x in buffers if isinstance(x, torch.Tensor)]
            memory = list(map(connection.upload, arrays if program.updated else arrays[:-1]))
            if not program.updated:
                memory.append(connection.allocate(arrays[-1].size, arrays[-1].dtype))
            scratch = [connection.allocate(length, dtype) for length, dtype in program.scratch]
            connection.run(program.bound([*memory, *buffers[len(arrays) :], *scratch, *sizes]))
            for position in program.updated or [-1]:
                connection.read(memory[position], arrays[position])

        return call

    @cached_property
    def _loaded(self) -> tuple[opencl.OpenCLConnection, Program]:
        connection = opencl.connect(self.index)
        compiled = Program.from_json(self.source).map(connection.compile)
        return connection, compiled.map(connection.load)


CODES: dict[str, type[GpuCode]] = {"cuda": CudaCode, "opencl": OpenCLCode}
