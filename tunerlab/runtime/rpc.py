"""Both ends of TVM's RPC: a server that describes its CPU, and a connection to one."""

import itertools
import json
import multiprocessing
import os
import socket
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from tunerlab.core.program import Launch
from tunerlab.runtime.connection import Memory
from tunerlab.runtime.tvm_import import tvm
from tunerlab.targets import cpus

# isort: split
# These come after `tvm_import`, which must be the first to import TVM.
from tvm import rpc
from tvm.rpc.server import _listen_loop, logger

_DESCRIBE = "tunerlab.describe"
_SESSION_TIMEOUT_S = 120  # after which the server ends a connection, and any kernel that hangs
_MAX_REPEATS = 7  # a timing is the median of so many means


def serve(port: int) -> None:
    """Serve this CPU for ever. It listens on loopback only, as it runs any code that it is sent."""
    cpu = cpus.detect()
    description = json.dumps(asdict(replace(cpu, triple=cpus.triple(cpu.isa))))
    os.environ |= {"TVM_NUM_THREADS": str(cpu.threads), "TVM_THREAD_POOL_SPIN_COUNT": "1000"}
    tvm.register_global_func(_DESCRIBE, lambda: description)
    multiprocessing.set_start_method("fork")  # so that each connection's process has that function
    logger.setLevel("WARNING")
    with socket.create_server(("127.0.0.1", port)) as listener:
        print(f"Serving {cpu.name} on 127.0.0.1:{port}", flush=True)
        while True:
            os.chdir(tempfile.gettempdir())  # a crash leaves us in a folder that is gone
            with suppress(RuntimeError):  # TVM's loop raises this when a kernel crashes
                _listen_loop(listener, port, "", None, None, None)


def describe(host: str, port: int, key: str) -> dict[str, Any]:
    """Return the fields of the server's `CpuTarget`; none if it is TVM's own server."""
    session = rpc.connect(host, port, key, session_timeout=_SESSION_TIMEOUT_S)
    try:
        return dict(json.loads(session.get_function(_DESCRIBE)()))
    except AttributeError:
        return {}


class RpcConnection:
    """A `DeviceConnection` to a server's CPU, where a program is one shared library.

    TVM sends only some 50 MB a second, so as much as possible is done on the server.
    """

    def __init__(self, host: str, port: int, key: str) -> None:
        self._session = rpc.connect(host, port, key, session_timeout=_SESSION_TIMEOUT_S)
        self._cpu = self._session.cpu()
        self._library_numbers = itertools.count()
        self._nan_bytes: Memory = None
        # The key is the array's id, which stays unique as the entry keeps the array alive.
        self._expected: dict[int, tuple[np.ndarray, Memory]] = {}

    def upload(self, array: np.ndarray) -> Memory:
        return tvm.runtime.tensor(array, self._cpu)

    def allocate(self, length: int, dtype: str) -> Memory:
        return tvm.runtime.empty((length,), dtype, self._cpu)

    def fill_nan(self, memory: Memory) -> None:
        nbytes = memory.shape[0] * np.dtype(str(memory.dtype)).itemsize
        if self._nan_bytes is None or self._nan_bytes.shape[0] < nbytes:
            self._nan_bytes = self.upload(np.full(1 << nbytes.bit_length(), 255, np.uint8))
        memory.copyfrom(self._nan_bytes._create_view(memory.shape, memory.dtype))

    def read(self, memory: Memory, array: np.ndarray) -> None:
        array[...] = memory.numpy().ravel()

    def agrees(self, launch: Launch, memory: Memory, expected: np.ndarray, allowed: float) -> bool:
        if id(expected) not in self._expected:
            self._expected[id(expected)] = expected, self.upload(expected)
        _, uploaded = self._expected[id(expected)]
        return bool(launch.code["agrees"](memory, uploaded, expected.size, float(allowed)))

    def load(self, code: bytes) -> Any:
        name = f"kernel{next(self._library_numbers)}.so"
        self._session.upload(bytearray(code), name)
        module = self._session.load_module(name)
        self._session.remove(name)
        return module

    def run(self, launches: Sequence[Launch]) -> None:
        launches[0].code["main"](*launches[0].arguments)

    def time(self, launches: Sequence[Launch], count: int) -> float:
        repeats = min(count, _MAX_REPEATS)
        timer = launches[0].code.time_evaluator("main", self._cpu, count // repeats, repeats)
        return float(timer(*launches[0].arguments).median)
