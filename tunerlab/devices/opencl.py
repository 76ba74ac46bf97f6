"""A GPU of any maker as a device, through pyopencl."""

import statistics
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tunerlab.devices.linked import LinkedDevice
from tunerlab.gpu import Gpu
from tunerlab.program import Launch


def found() -> list[Any]:
    """pyopencl's devices, the GPUs first."""
    try:
        import pyopencl as cl
    except ImportError:
        raise RuntimeError("pyopencl is not installed; install the extra `opencl`") from None
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise RuntimeError(f"there is no OpenCL driver; install your GPU's ({error})") from None
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)


class OpenCL(LinkedDevice):
    """`index` counts the devices as `tunerlab doctor` lists them, the GPUs first."""

    hardware: Gpu

    def __init__(self, index: int = 0) -> None:
        if index not in range(len(devices := found())):
            raise ValueError(f"there is no opencl:{index}; this machine has {len(devices)}")
        device, self.index = devices[index], index
        shared_bytes = min(device.local_mem_size, 64 << 10)
        self.hardware = Gpu(
            device.name.strip(),
            "opencl",
            device.max_compute_units,
            warp=64 if device.vendor.startswith("Advanced Micro") else 32,
            block_threads=min(device.max_work_group_size, 1024),
            block_shared_bytes=min(shared_bytes, 48 << 10),
            core_shared_bytes=shared_bytes,
            l2_bytes=device.global_mem_cache_size or 1 << 20,
        )

    def __repr__(self) -> str:
        return f"OpenCL({self.index})"

    def compile(self, code: str) -> bytes:
        return self.link().compile(code)

    def link(self) -> "OpenCLLink":
        return _link(self.index)


class OpenCLLink:
    def __init__(self, index: int) -> None:
        import pyopencl

        self._cl = cl = pyopencl
        self._context = cl.Context([found()[index]])
        timed = cl.command_queue_properties.PROFILING_ENABLE
        self._queue, self._lock = cl.CommandQueue(self._context, properties=timed), threading.Lock()

    def _built(self, *what: Any) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", self._cl.CompilerWarning)
            return self._cl.Program(self._context, *what).build(cache_dir=False)

    def compile(self, source: str) -> bytes:
        return bytes(self._built(source).get_info(self._cl.program_info.BINARIES)[0])

    def hold(self, array: np.ndarray) -> Any:
        flags = self._cl.mem_flags.COPY_HOST_PTR
        return self._cl.Buffer(self._context, flags, hostbuf=np.ascontiguousarray(array))

    def room(self, length: int, dtype: Any) -> Any:
        size = length * np.dtype(dtype).itemsize
        return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, size)

    def spoil(self, memory: Any) -> None:
        self._cl.enqueue_fill_buffer(self._queue, memory, np.uint8(255), 0, memory.size)

    def read(self, memory: Any, array: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, array, memory)

    def load(self, code: bytes) -> Any:
        return self._cl.Kernel(self._built(self._context.devices, [code]), "main_kernel")

    def _start(self, launch: Launch) -> Any:
        arguments = (np.int32(own) if type(own) is int else own for own in launch.arguments)
        shape = (launch.blocks * launch.threads,), (launch.threads,)
        with self._lock:  # a kernel's arguments are part of its state
            launch.code.set_args(*arguments)
            return self._cl.enqueue_nd_range_kernel(self._queue, launch.code, *shape)

    def run(self, launches: Sequence[Launch]) -> None:
        self._cl.wait_for_events(list(map(self._start, launches)))

    def time(self, launches: Sequence[Launch], count: int) -> float:
        calls = [list(map(self._start, launches)) for _ in range(count)]
        self._queue.finish()
        times_ns = (sum(own.profile.end - own.profile.start for own in call) for call in calls)
        return max(float(statistics.median(times_ns)), 1) / 1e9


_link = cache(OpenCLLink)
