"""The OpenCL driver, through pyopencl: query a device, and compile, launch and time kernels."""

import statistics
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from operator import mul
from typing import Any

import numpy as np

from tunerlab.core.program import Launch
from tunerlab.runtime.connection import Memory
from tunerlab.targets.gpus import GpuTarget


def _pyopencl() -> Any:
    try:
        import pyopencl
    except ImportError:
        raise RuntimeError("pyopencl is not installed; install the extra `opencl`") from None
    return pyopencl


def _device(index: int) -> Any:
    """Return one of pyopencl's devices. They are counted across platforms, the GPUs first."""
    cl = _pyopencl()
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    except cl.Error as error:
        raise RuntimeError(f"there is no OpenCL driver; install your GPU's ({error})") from None
    if index not in range(len(devices)):
        raise ValueError(f"there is no opencl:{index}; this machine has {len(devices)}")
    return sorted(devices, key=lambda device: not device.type & cl.device_type.GPU)[index]


def query(index: int) -> GpuTarget:
    """Describe the device `opencl:index`, or raise an error that says why it cannot be used."""
    device = _device(index)
    shared_bytes = min(device.local_mem_size, 64 << 10)
    return GpuTarget(
        device.name.strip(),
        "opencl",
        device.max_compute_units,
        warp=64 if device.vendor.startswith("Advanced Micro") else 32,
        block_threads=min(device.max_work_group_size, 1024),
        block_shared_bytes=min(shared_bytes, 48 << 10),
        core_shared_bytes=shared_bytes,
        l2_bytes=device.global_mem_cache_size or 1 << 20,
    )


class OpenCLConnection:
    """A `DeviceConnection` that also compiles. Any thread may use it."""

    def __init__(self, index: int) -> None:
        self._cl = cl = _pyopencl()
        self._context = cl.Context([_device(index)])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(self._context, properties=profiling)
        self._lock = threading.Lock()

    def _build(self, *program_arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", self._cl.CompilerWarning)
            return self._cl.Program(self._context, *program_arguments).build(cache_dir=False)

    def compile(self, source: str) -> bytes:
        return bytes(self._build(source).get_info(self._cl.program_info.BINARIES)[0])

    def upload(self, array: np.ndarray) -> Memory:
        flags = self._cl.mem_flags.COPY_HOST_PTR
        return self._cl.Buffer(self._context, flags, hostbuf=np.ascontiguousarray(array))

    def allocate(self, length: int, dtype: str | np.dtype[Any]) -> Memory:
        nbytes = length * np.dtype(dtype).itemsize
        return self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, nbytes)

    def fill_nan(self, memory: Memory) -> None:
        self._cl.enqueue_fill_buffer(self._queue, memory, np.uint8(255), 0, memory.size)

    def read(self, memory: Memory, array: np.ndarray) -> None:
        self._cl.enqueue_copy(self._queue, array, memory)

    def load(self, code: bytes) -> Any:
        return self._cl.Kernel(self._build(self._context.devices, [code]), "main_kernel")

    def _enqueue(self, launch: Launch) -> Any:
        """Queue a launch, and return its event."""
        arguments = (np.int32(x) if type(x) is int else x for x in launch.arguments)
        local_size = launch.threads, *launch.more_threads
        global_size = tuple(map(mul, (launch.blocks, *launch.more_blocks), local_size))
        with self._lock:  # a kernel's arguments are part of its state
            launch.code.set_args(*arguments)
            return self._cl.enqueue_nd_range_kernel(
                self._queue, launch.code, global_size, local_size
            )

    def run(self, launches: Sequence[Launch]) -> None:
        self._cl.wait_for_events(list(map(self._enqueue, launches)))

    def time(self, launches: Sequence[Launch], count: int) -> float:
        runs = [list(map(self._enqueue, launches)) for _ in range(count)]
        self._queue.finish()
        times_ns = (sum(event.profile.end - event.profile.start for event in run) for run in runs)
        return max(float(statistics.median(times_ns)), 1) / 1e9


@cache
def connect(index: int) -> OpenCLConnection:
    """Return this process's one connection to a device, as a context is slow to make."""
    return OpenCLConnection(index)
