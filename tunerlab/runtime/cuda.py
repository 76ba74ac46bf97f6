"""The CUDA driver and NVRTC: query an NVIDIA GPU, and compile, launch and time kernels on it."""

import ctypes
import math
import statistics
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from tunerlab.core.program import Launch
from tunerlab.targets.gpus import WARPGROUP_CAPABILITY, GpuTarget

GRAPH_REPLAYS = 3  # a timing is the median of so many

_INSTALL = 'pip install cuda-bindings "cuda-toolkit[nvrtc]"'
_INSTALL_12 = 'pip install "cuda-bindings==12.9.*" "cuda-toolkit[nvrtc]==12.9.*"'
_OLDEST_IN_NVRTC_12 = 50
# The driver's name for each field of `GpuTarget`.
_ATTRIBUTES = {
    "cores": "MULTIPROCESSOR_COUNT",
    "warp": "WARP_SIZE",
    "block_threads": "MAX_THREADS_PER_BLOCK",
    "block_shared_bytes": "MAX_SHARED_MEMORY_PER_BLOCK",
    "core_threads": "MAX_THREADS_PER_MULTIPROCESSOR",
    "core_shared_bytes": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "core_registers": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "l2_bytes": "L2_CACHE_SIZE",
}


class UnsupportedGpuError(RuntimeError):
    """The GPU is there, but the installed NVRTC cannot compile for it."""


def _checked(reply: tuple[Any, ...]) -> Any:
    """Return the result of a call into cuda-bindings, whose replies start with a status."""
    if reply[0]:
        raise RuntimeError(f"CUDA answered {reply[0].name}")
    return reply[-1]


def _bindings() -> tuple[Any, Any]:
    """Import and return the modules `driver` and `nvrtc`."""
    try:
        from cuda.bindings import driver, nvrtc
    except ImportError as error:
        raise RuntimeError(
            f"cuda-bindings cannot be imported ({error}). PyTorch brings it only with its CUDA "
            f"builds for Linux; on Windows, or with another build, run: {_INSTALL}"
        ) from None
    return driver, nvrtc


def _nvrtc_for(capability: int) -> Any:
    """Return NVRTC, or say what to install if it is missing or cannot compile for `capability`."""
    _, nvrtc = _bindings()
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except (RuntimeError, OSError) as error:
        raise RuntimeError(
            f"NVRTC, which compiles CUDA kernels, cannot be loaded; run: {_INSTALL}. Give both the "
            f"same major version ({str(error).splitlines()[0]})"
        ) from None
    if capability in (supported := _checked(nvrtc.nvrtcGetSupportedArchs())):
        return nvrtc
    if capability > min(supported):
        way_out = 'Upgrade it: pip install --upgrade cuda-bindings "cuda-toolkit[nvrtc]"'
    elif capability >= _OLDEST_IN_NVRTC_12:
        way_out = f"NVRTC 12 can. Use a CUDA 12 build of PyTorch, and run: {_INSTALL_12}"
    else:
        way_out = "Neither can NVRTC 12"
    raise UnsupportedGpuError(
        f"NVRTC {major}.{minor} compiles for sm_{min(supported)} to sm_{max(supported)}, and "
        f'cannot compile for this GPU, sm_{capability}. {way_out}. Or tune with device="opencl"'
    )


def _attribute(device: Any, name: str) -> int:
    driver, _ = _bindings()
    constant = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_checked(driver.cuDeviceGetAttribute(constant, device)))


def query(index: int) -> GpuTarget:
    """Describe the GPU `cuda:index`, or raise an error that says why it cannot be used."""
    driver, _ = _bindings()
    try:
        _checked(driver.cuInit(0))
    except RuntimeError as error:
        raise RuntimeError(f"there is no NVIDIA driver, or no GPU for it ({error})") from None
    if index not in range(count := _checked(driver.cuDeviceGetCount())):
        raise ValueError(f"there is no cuda:{index}; this machine has {count} NVIDIA GPU(s)")
    device = _checked(driver.cuDeviceGet(index))
    attribute = partial(_attribute, device)
    capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
    _nvrtc_for(capability)  # refuse it now, and not in every trial
    model = _checked(driver.cuDeviceGetName(256, device)).split(b"\0")[0].decode()
    limits = {field: attribute(name) for field, name in _ATTRIBUTES.items()}
    return GpuTarget(model, "cuda", capability=capability, **limits)


def architecture(capability: int) -> str:
    """Return the compilers' name for a GPU, with the instructions that only it has."""
    return f"sm_{capability}a" if capability == WARPGROUP_CAPABILITY else f"sm_{capability}"


def cubin(source: str, capability: int) -> bytes:
    """Compile CUDA source for a compute capability. This needs no GPU."""
    nvrtc = _nvrtc_for(capability)
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        options = [f"--gpu-architecture={architecture(capability)}".encode(), b"--std=c++17", b"-w"]
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0]:
            log = b" " * _checked(nvrtc.nvrtcGetProgramLogSize(program))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(log.decode(errors="replace"))
        binary = b" " * _checked(nvrtc.nvrtcGetCUBINSize(program))
        _checked(nvrtc.nvrtcGetCUBIN(program, binary))
        return bytes(binary)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class _Handle:
    """Device memory or a loaded function, which is released when this object is collected."""

    def __init__(self, value: Any, release: Callable[[], object], nbytes: int = 0) -> None:
        self.value, self.nbytes = value, nbytes
        weakref.finalize(self, release).atexit = False


class CudaConnection:
    """A `DeviceConnection` in the GPU's primary context, which is PyTorch's too.

    That context must be current in the calling thread: see `make_current` and `current`.
    """

    def __init__(self, index: int) -> None:
        self._driver, _ = _bindings()
        _checked(self._driver.cuInit(0))
        device = _checked(self._driver.cuDeviceGet(index))
        self._context = _checked(self._driver.cuDevicePrimaryCtxRetain(device))
        self._most_shared_bytes = _attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def make_current(self) -> None:
        """Make the context this thread's from now on."""
        _checked(self._driver.cuCtxSetCurrent(self._context))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Make the context this thread's inside the block, and then put the user's back."""
        _checked(self._driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent()

    def allocate(self, length: int, dtype: str | np.dtype[Any]) -> _Handle:
        driver, nbytes = self._driver, length * np.dtype(dtype).itemsize
        pointer = _checked(driver.cuMemAlloc(nbytes))
        return _Handle(pointer, lambda: driver.cuMemFree(pointer), nbytes)

    def upload(self, array: np.ndarray) -> _Handle:
        array = np.ascontiguousarray(array)
        memory = self.allocate(array.size, array.dtype)
        _checked(self._driver.cuMemcpyHtoD(memory.value, array.ctypes.data, array.nbytes))
        return memory

    def fill_nan(self, memory: _Handle) -> None:
        _checked(self._driver.cuMemsetD8(memory.value, 255, memory.nbytes))

    def read(self, memory: _Handle, array: np.ndarray) -> None:
        _checked(self._driver.cuMemcpyDtoH(array.ctypes.data, memory.value, array.nbytes))

    def load(self, code: bytes) -> _Handle:
        driver = self._driver
        module = _checked(driver.cuModuleLoadData(code))
        function = _checked(driver.cuModuleGetFunction(module, b"main_kernel"))
        names = driver.CUfunction_attribute
        declared = driver.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        limit = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        spare_bytes = self._most_shared_bytes - _checked(declared)
        _checked(driver.cuFuncSetAttribute(function, limit, spare_bytes))
        return _Handle(function, lambda: driver.cuModuleUnload(module))

    def start(self, launches: Sequence[Launch], stream: Any) -> None:
        """Queue launches on a stream. An argument is a size, device memory or a CUDA tensor."""
        for launch in launches:
            arguments = launch.arguments
            types = tuple(ctypes.c_int if type(x) is int else ctypes.c_void_p for x in arguments)
            parameters = tuple(map(_as_number, arguments)), types
            blocks, threads = launch.more_blocks, launch.more_threads
            grid = launch.blocks, *blocks, launch.threads, *threads, launch.shared_bytes
            _checked(self._driver.cuLaunchKernel(launch.code.value, *grid, stream, parameters, 0))

    def run(self, launches: Sequence[Launch]) -> None:
        self.start(launches, 0)
        _checked(self._driver.cuCtxSynchronize())

    def time(self, launches: Sequence[Launch], count: int) -> float:
        """Time a graph of calls between two events, so that no launch waits for Python."""
        driver, calls_in_graph = self._driver, math.ceil(count / GRAPH_REPLAYS)
        with ExitStack() as stack:

            def scoped(reply: tuple[Any, ...], destroy: Callable[[Any], object]) -> Any:
                handle = _checked(reply)
                stack.callback(destroy, handle)
                return handle

            stream = scoped(driver.cuStreamCreate(0), driver.cuStreamDestroy)
            start = scoped(driver.cuEventCreate(0), driver.cuEventDestroy)
            end = scoped(driver.cuEventCreate(0), driver.cuEventDestroy)
            mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            _checked(driver.cuStreamBeginCapture(stream, mode))
            self.start(list(launches) * calls_in_graph, stream)
            graph = scoped(driver.cuStreamEndCapture(stream), driver.cuGraphDestroy)
            executable = scoped(driver.cuGraphInstantiate(graph, 0), driver.cuGraphExecDestroy)
            times_ms = []
            for _ in range(1 + GRAPH_REPLAYS):  # the first warms up
                _checked(driver.cuEventRecord(start, stream))
                _checked(driver.cuGraphLaunch(executable, stream))
                _checked(driver.cuEventRecord(end, stream))
                _checked(driver.cuEventSynchronize(end))
                times_ms.append(_checked(driver.cuEventElapsedTime(start, end)))
        return float(statistics.median(times_ms[1:])) / 1e3 / calls_in_graph


def _as_number(argument: Any) -> int:
    """Return a size as it is, and the address of anything else."""
    if isinstance(argument, _Handle):
        return int(argument.value)
    return argument if type(argument) is int else argument.data_ptr()
