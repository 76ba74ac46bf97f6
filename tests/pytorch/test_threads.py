"""PyTorch's baseline runs on the device's threads, warm, and the user's setting is left alone."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import torch
from conftest import new_search

import tunerlab as tl
from tunerlab.bundles.host import Host
from tunerlab.core import timing
from tunerlab.core.budget import Clock
from tunerlab.measure.context import MeasureContext
from tunerlab.pytorch.threads import pytorch_threads


def counts():
    """Of ATen, OpenMP and MKL, for the calling thread."""
    torch.get_num_threads()
    pattern = r"(?:at::get_num|get_max)_threads\(\) : (\d+)"
    return set(map(int, re.findall(pattern, torch.__config__.parallel_info())))


def test_only_the_calling_thread_is_changed_and_only_inside_the_block():
    before = counts()
    other = 2 if before == {1} else 1
    with ThreadPoolExecutor(1) as old, ThreadPoolExecutor(1) as new:
        old.submit(counts).result()
        with pytest.raises(ZeroDivisionError), pytorch_threads(other):  # noqa: PT012
            assert counts() == {other}
            assert old.submit(counts).result() == new.submit(counts).result() == before
            raise ZeroDivisionError
    assert counts() == before


@pytest.mark.parametrize(("users", "devices"), [(1, 2), (2, 1)])
def test_a_remeasurement_times_pytorch_on_the_devices_threads(users, devices):
    if devices > tl.CPU().hardware.threads:
        pytest.skip("needs two cores")
    script = f"""
import torch, tunerlab as tl
from tunerlab.core import timing
seen, time_call = set(), timing.time_call
timing.time_call = lambda call: (seen.add(torch.get_num_threads()), time_call(call))[1]
before = torch.get_num_threads()
tl.tune(tl.ops.dense(16, 48, 64), trials=2, device=tl.CPU(threads={devices}))
assert seen == {{{devices}}}, seen
assert torch.get_num_threads() == before
"""
    environment = os.environ | {"OMP_NUM_THREADS": str(users)}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_a_bundle_times_pytorch_on_its_kernels_threads(tmp_path):
    seen, before = set(), counts()
    Host(tl.CPU(threads=1).hardware, tmp_path).torch_latency(lambda: seen.update(counts()), 0)
    assert (seen, counts()) == ({1}, before)


def test_pytorchs_first_call_is_never_its_baseline(monkeypatch):
    latencies_s = iter([7.0])
    monkeypatch.setattr(timing, "time_call", lambda call: next(latencies_s, 0.5))
    space = tl.CPU().space(tl.ops.dense(16, 48, 64))
    with closing(tl.CPU().runner(space, MeasureContext(Clock()))) as runner:
        result = runner.remeasure(list(new_search(space).sample(1)), 0, lambda: False)
    assert result.baseline_s == pytest.approx(0.5)


@pytest.mark.skipif(sys.platform != "linux", reason="it is GNU OpenMP that slows down")
def test_a_session_and_its_caller_never_both_keep_a_team_of_threads():
    """With two teams, every operator of PyTorch's has to wake its threads."""
    script = """
import os, threading, time, pandas, torch, tunerlab as tl
def expect(count):
    for _ in range(200):  # a thread that was told to end takes a moment
        if (found := len(os.listdir("/proc/self/task")) - threading.active_count()) == count:
            return
        time.sleep(0.05)
    raise AssertionError((found, count))
class Busy:
    def ask(self, search, count):
        torch.ones(1 << 20).sum()
        return search.sample(count)
torch.get_num_threads()
without = len(os.listdir("/proc/self/task")) - threading.active_count()
torch.ones(1 << 20).sum()
expect(without + 1)
session = tl.start(tl.ops.dense(16, 48, 64), trials=1000, strategy=Busy, cost_model="analytic")
while not len(session.trials):
    time.sleep(0.05)
session.pause()
session.wait()
expect(without)
session.step()
session.wait()
session.stop()
expect(without)
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)
