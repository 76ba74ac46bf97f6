"""Run PyTorch on as many threads as the kernel that it is compared with, and end idle ones.

`torch.set_num_threads` will not do: it also sets the count of every thread that starts later, and
a count that was never set cannot be unset. OpenMP and MKL both keep a count for each calling
thread, so those are set directly.
"""

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

# Elsewhere, a library's symbols are found through the extension module that links it.
_WINDOWS_LIBRARIES = ("libiomp5md.dll", "torch_cpu.dll")
_OMP_PAUSE_SOFT = 1


@cache
def _pytorch_function(name: str) -> Callable[[int], int] | None:
    """Return a C function of PyTorch's libraries, or None if this build lacks it."""
    import torch

    folder = Path(torch.__file__).with_name("lib")
    # Not from `torch_private`, whose checks would stop a bundle under another release of PyTorch.
    extension = Path(torch._C.__file__)
    for path in (extension, *(folder / dll for dll in _WINDOWS_LIBRARIES)):
        if path.exists() and (function := getattr(ctypes.CDLL(str(path)), name, None)):
            return function
    return None


def end_idle_threads() -> None:
    """End the OpenMP threads that serve the calling thread. Its next operator starts new ones.

    GNU OpenMP keeps a team for each calling thread. Once all the teams together outnumber the
    cores, their threads sleep between operators, and each operator pays some 40 microseconds to
    wake them. So a thread that hands the work over to another must not keep its team.
    """
    has_gnu_openmp = sys.platform == "linux" and "torch" in sys.modules
    if has_gnu_openmp and (pause := _pytorch_function("omp_pause_resource_all")):
        pause(_OMP_PAUSE_SOFT)


@contextmanager
def pytorch_threads(count: int) -> Iterator[None]:
    """Run the calling thread's PyTorch operators on `count` threads, inside the block.

    Other threads keep their counts meanwhile, and this one gets its count back afterwards. A build
    of PyTorch without OpenMP has one pool whose size is fixed once it has run, and is left alone.
    """
    import torch

    if count < 1:
        raise ValueError(f"count={count!r}: expected 1 or more threads")
    # PyTorch sets up a thread's counts on first use, which must not happen after they are set here.
    previous = torch.get_num_threads()
    with ExitStack() as restore:
        if set_openmp := _pytorch_function("omp_set_num_threads"):
            set_openmp(count)
            restore.callback(set_openmp, previous)
        if set_mkl := _pytorch_function("MKL_Set_Num_Threads_Local"):
            restore.callback(set_mkl, set_mkl(count))  # it returns the previous setting
        yield
