"""Call compiled code, with TVM's thread pool kept from disturbing the rest of the process."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tvm_ffi

from tunerlab.core.locks import ForkSafeLock
from tunerlab.runtime.openmp import on_pytorch_threads
from tunerlab.runtime.tvm_import import tvm
from tunerlab.targets.cpus import usable_cores

# Each calling thread has a pool of its own, which reads these when it starts. Left alone, TVM
# pins the caller to one core, and spins for a tenth of a second after its work.
_POOL_SETTINGS = {"TVM_BIND_THREADS": "0", "TVM_THREAD_POOL_SPIN_COUNT": "1000"}
SPIN_S = 0.002  # a pool with those settings is asleep this long after its work


class _ThreadPool(threading.local):
    threads: int | None = 0  # the size that the calling thread's pool is set to


_pool = _ThreadPool()
_environment_lock = ForkSafeLock()


@contextmanager
def environment(settings: dict[str, str]) -> Iterator[None]:
    """Set environment variables inside the block, and restore them for the user's use of TVM."""
    with _environment_lock.current:
        before = {name: os.environ[name] for name in settings if name in os.environ}
        os.environ.update(settings)
        try:
            yield
        finally:
            for name in settings:
                del os.environ[name]
            os.environ.update(before)


class Kernel:
    """A compiled function. It takes contiguous tensors or arrays, and checks none of them."""

    def __init__(self, module: Any, threads: int | None) -> None:
        """`threads` is the size of TVM's pool, or None if the code does not use that pool."""
        self._module, self._function, self._threads = module, module["main"], threads

    @classmethod
    def beside_pytorch(cls, source: str, threads: int) -> "Kernel":
        """Compile LLVM IR to a kernel that runs on PyTorch's threads, where that is possible."""
        openmp_source = on_pytorch_threads(source, threads)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.ll")
            path.write_text(openmp_source or source, encoding="utf-8")
            # By default TVM keeps a loaded module, and so its JIT, until the process ends. A kernel
            # returns no object that could outlive its code, so the module may go with the kernel.
            module = tvm_ffi.load_module(path, keep_module_alive=False)
        return cls(module, None if openmp_source else threads)

    @property
    def handle(self) -> int:
        """The address by which native code calls it."""
        return int(self._function.__chandle__())

    def on_same_threads(self, module: Any) -> Callable[..., Any]:
        """Return the function of a module that calls this kernel and others like it."""
        return module["main"] if self._threads is None else Kernel(module, self._threads)

    def __call__(self, *arguments: Any) -> Any:
        if self._threads in (None, _pool.threads):
            return self._function(*arguments)
        with environment(_POOL_SETTINGS):
            # Only the list's length counts: it is the most threads that the pool may use.
            cores = [str(core) for core in range(usable_cores())]
            tvm.get_global_func("runtime.config_threadpool")(1, self._threads, cores)
            result = self._function(*arguments)
        _pool.threads = self._threads
        return result


def share(array: Any) -> Any:
    """Return a TVM tensor over an array's memory. It is quicker to pass than the array."""
    return tvm.runtime.from_dlpack(array)
