"""Stand-ins for `cuda.bindings.nvrtc`, which runs g++, and for `cuda.bindings.driver`."""

import ctypes
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_SM90 = {"COUNT": 4, "WARP_SIZE": 32, "MAJOR": 9, "MINOR": 0, "L2_CACHE_SIZE": 1 << 20}
_SM90 |= {"THREADS_PER_BLOCK": 1024, "THREADS_PER_MULTIPROCESSOR": 2048}
_SM90 |= {"MEMORY_PER_BLOCK": 48 << 10, "MEMORY_PER_MULTIPROCESSOR": 228 << 10}
_SM90 |= {"REGISTERS_PER_MULTIPROCESSOR": 1 << 16, "OPTIN": 227 << 10}
_memory = {}


class _Names:
    def __getattr__(self, name):
        return name


def _compile(program, *_):
    text = program.source[program.source.index('extern "C"') :]
    text = re.sub(r"__shared__ (alignas\(\d+\))", r"\1 static", text)
    text = text.replace("extern __shared__ __align__(1024) char launch_memory[];", "")
    # A misaligned vector is an error on a GPU, so it is one here.
    options = ["-shared", "-fPIC", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", *options, "-include", Path(__file__).with_name("threads.h"), "-xc++", "-"]
        subprocess.run(command, input=text, text=True, cwd=folder, check=True)
        program.binary = Path(folder, "a.out").read_bytes()


def _load(code):
    file = tempfile.NamedTemporaryFile()  # noqa: SIM115
    file.write(code)
    file.flush()
    return SimpleNamespace(file=file, library=ctypes.CDLL(file.name))


def _allocate(size):
    """Allocate memory with NaN on both sides, so that a read out of bounds shows."""
    memory = np.full(size + 8192, 255, np.uint8)
    address = (memory.ctypes.data + 4096) // 256 * 256
    _memory[address] = memory
    return address


def _launch(library, blocks, y, z, threads, ty, tz, shared, stream, parameters, extra):
    assert z == tz == 1
    arguments = (ctypes.c_long * 8)(*parameters[0])
    sizes = blocks, y, threads, ty, shared
    call = partial(library.launch, library.main_kernel, *sizes, arguments)
    stream.calls.append(call) if stream else call()


def _succeeding(**functions):
    """Wrap functions to return a status of 0 and then their result, as the bindings do."""

    def call(function, *args):
        return 0, function(*args)

    return {name: partial(call, function) for name, function in functions.items()}


def _nothing(*_):
    return None


nvrtc = SimpleNamespace(
    nvrtcVersion=lambda: (0, 13, 0),
    **_succeeding(
        nvrtcGetSupportedArchs=lambda: [75, 80, 86, 89, 90, 100, 120],
        nvrtcCreateProgram=lambda source, *_: SimpleNamespace(source=source.decode()),
        nvrtcCompileProgram=_compile,
        nvrtcGetCUBINSize=lambda program: len(program.binary),
        nvrtcGetCUBIN=lambda program, into: ctypes.memmove(into, program.binary, len(into)),
        nvrtcDestroyProgram=_nothing,
    ),
)
_NO_OPS = """Init DeviceGet DevicePrimaryCtxRetain CtxSetCurrent CtxPushCurrent CtxPopCurrent
CtxSynchronize ModuleUnload StreamDestroy StreamBeginCapture EventDestroy EventSynchronize
GraphDestroy GraphExecDestroy FuncSetAttribute"""
driver = SimpleNamespace(
    CUstream=type("CUstream", (), {}),  # TVM looks for it
    CUdevice_attribute=_Names(),
    CUfunction_attribute=_Names(),
    CUstreamCaptureMode=_Names(),
    **_succeeding(
        **{f"cu{name}": _nothing for name in _NO_OPS.split()},
        cuDeviceGetCount=lambda: 1,
        cuDeviceGetName=lambda *_: b"A pretend GPU\0  ",
        cuDeviceGetAttribute=lambda name, _: next(n for e, n in _SM90.items() if name.endswith(e)),
        cuMemAlloc=_allocate,
        cuMemFree=_memory.pop,
        cuMemsetD8=ctypes.memset,
        cuMemcpyHtoD=ctypes.memmove,
        cuMemcpyDtoH=ctypes.memmove,
        cuModuleLoadData=_load,
        cuModuleGetFunction=lambda module, name: module.library,
        cuFuncGetAttribute=lambda *_: 0,
        cuLaunchKernel=_launch,
        cuStreamCreate=lambda flags: SimpleNamespace(calls=[]),
        cuStreamEndCapture=lambda stream: stream.calls,
        cuGraphInstantiate=lambda calls, flags: calls,
        cuGraphLaunch=lambda calls, stream: [call() for call in calls],
        cuEventCreate=lambda flags: [],
        cuEventRecord=lambda event, stream: event.append(time.perf_counter()),
        cuEventElapsedTime=lambda start, end: (end[-1] - start[-1]) * 1e3,
    ),
)
