"""Run cases in worker processes. A worker that dies or hangs costs one case, and is replaced."""

import faulthandler
import multiprocessing
import os
import tempfile
import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path

CASES_PER_WORKER = 400  # loaded kernels and Dynamo's caches add up
STARTUP_S = 120


def _serve(connection, folder, threads):
    # The CPU lock lives in TMPDIR, and workers must not wait for each other.
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
    log = os.open(Path(folder, "log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    function = connection.recv()  # only now, as unpickling it imports PyTorch
    with suppress(EOFError):
        while True:
            case = connection.recv()
            os.ftruncate(log, 0)
            connection.send(function(case))


class Worker:
    def __init__(self, function, threads):
        context = multiprocessing.get_context("spawn")
        self._folder = tempfile.TemporaryDirectory(prefix="conformance-")
        self.connection, remote = context.Pipe()
        self._process = context.Process(target=_serve, args=(remote, self._folder.name, threads))
        self._process.start()
        remote.close()
        self.connection.send(function)
        self.served = 0

    def submit(self, case, timeout_s):
        self.case, self._began = case, time.monotonic()
        self.deadline = self._began + timeout_s + (0 if self.served else STARTUP_S)
        self.served += 1
        with suppress(ConnectionError):  # `result` reports the death
            self.connection.send(case)

    def result(self):
        """Return the case's record, and whether the worker can take another."""
        timing = {"duration_s": round(time.monotonic() - self._began, 3)}
        if self.connection.poll():
            try:
                return self.connection.recv() | timing, self.served < CASES_PER_WORKER
            except EOFError, ConnectionError:
                self._process.join(5)
                reason = f"the worker died with exit code {self._process.exitcode}"
        else:
            reason = "the case hung"
        log = Path(self._folder.name, "log")
        output = log.read_text(errors="replace") if log.exists() else ""
        # A Python traceback ends with the cause, and faulthandler's begins with it.
        start = output.find("Fatal Python error")
        trace = output[start : start + 2000] if start >= 0 else output[-2000:]
        return {"outcome": "crashed", "reason": reason, "traceback": trace} | timing, False

    def close(self):
        self.connection.close()  # an idle worker then ends by itself
        self._process.join(3)
        self._process.kill()
        self._process.join()
        self._folder.cleanup()


def run_all(function, cases, jobs, threads, timeout_s):
    """Yield each case with the record that `function` returns for it, as they finish."""
    pending, busy = deque(cases), []
    try:
        while pending or busy:
            while pending and len(busy) < jobs:
                busy.append(Worker(function, threads))
                busy[-1].submit(pending.popleft(), timeout_s)
            remaining_s = min(worker.deadline for worker in busy) - time.monotonic()
            ready = wait([worker.connection for worker in busy], max(remaining_s, 0))
            for worker in list(busy):
                if worker.connection in ready or time.monotonic() >= worker.deadline:
                    record, is_reusable = worker.result()
                    yield worker.case, record
                    if is_reusable and pending:
                        worker.submit(pending.popleft(), timeout_s)
                    else:
                        busy.remove(worker)
                        worker.close()
    finally:
        for worker in busy:
            worker.close()
