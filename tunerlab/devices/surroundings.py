"""Inside a worker: time a model's layer with the caches as its neighbours will leave them."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tunerlab import arrays
from tunerlab.compiler import programs, runtime
from tunerlab.hardware import Hardware
from tunerlab.sizes import UNBOUNDED, Range
from tunerlab.spaces.plan import Buffer, Loop, Plan, Store, nest, share

Call = Callable[[], None]
_POOL_LENGTH = 32 << 20
_LINE = 16


class Surrounded:
    """A call whose tensors have just been written, each thread an even run of each.

    `streamed` weights are in no cache: the call is checked on the `real` ones, and timed on one
    stretch after another of a block of memory that is too large to cache.
    """

    _next = 0

    def __init__(
        self,
        bind: Callable[[list[Any]], Call],
        tensors: Sequence[Any],
        constants: Callable[[], list[np.ndarray]],
        streamed: bool,
        cpu: Hardware,
    ) -> None:
        self._bind, self._tensors, self._rewrite = bind, tensors, _rewriter(cpu)
        self._constants = constants
        self._lengths = [own.size for own in constants()] if streamed else []
        self._call = None if streamed else self.real()

    def real(self) -> Call:
        """Not kept, as a model's tasks would together hold many copies of its weights."""
        return self._bind(list(map(runtime.share, self._constants())))

    def prepare(self) -> None:
        if self._lengths:
            self._call = self._bind(list(map(self._stretch, self._lengths)))
        for tensor in self._tensors:
            self._rewrite(tensor, tensor, int(np.prod(tensor.shape)) // _LINE)

    def _stretch(self, length: int) -> Any:
        pool = _pool(max(_POOL_LENGTH, length))
        start = Surrounded._next if Surrounded._next + length <= len(pool) else 0
        Surrounded._next = start + -(-length // 1024) * 1024
        return runtime.share(pool[start : start + length])

    def __call__(self) -> None:
        assert self._call is not None
        self._call()


@cache
def _pool(length: int) -> np.ndarray:
    pool = arrays.room(length, "float32")
    pool.fill(0.01)
    return pool


@cache
def _rewriter(cpu: Hardware) -> runtime.Kernel:
    """Copies the first number of each line of the cache."""
    lines = Range("lines", 0, UNBOUNDED, 1)
    x, y = Buffer("x", (lines, _LINE), "input"), Buffer("y", (lines, _LINE), "output")
    thread = Loop("thread", cpu.threads, "parallel", threads=cpu.threads)
    first, line = share("line", thread, lines)
    stage = nest("rewrite", (thread, line), Store(y[first + line, 0], x[first + line, 0]))
    return runtime.Kernel(
        programs.planned(Plan((x,), y, (stage,), (lines,)), "float32", cpu), cpu.threads
    )
