"""What is dropped is freed."""

import gc
import sys
import threading
import weakref

import psutil
import pytest
import torch
from conftest import assert_matches, until

import tunerlab as tl
from tunerlab.compiler import programs
from tunerlab.runtime.tvm_kernel import Kernel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the process's mappings")


def machine_code_bytes():
    """Of the executable mappings that belong to no file."""
    gc.collect()
    maps = psutil.Process().memory_maps(grouped=False)
    return sum(
        mapping.size for mapping in maps if "x" in mapping.perms and mapping.path == "[anon]"
    )


def test_distinct_kernels_take_their_machine_code_with_them():
    spaces = [tl.CPU().space(tl.ops.dense(rows, 16, 16)) for rows in (3, 5, 7)]
    configs = [tl.Candidates.spread_over(space)[0] for space in spaces]
    sources = [
        built.inspect_source("ll") for built, _ in map(programs.build, spaces, configs, strict=True)
    ]
    before = machine_code_bytes()
    kernels = [Kernel.beside_pytorch(source, 1) for source in sources]
    assert machine_code_bytes() > before
    del kernels
    assert machine_code_bytes() <= before


def test_a_loaded_function_outlives_its_copies_and_they_leave_nothing(start, tmp_path):
    layer, x = torch.nn.Linear(64, 48), torch.randn(4, 64)
    session = start(layer, (x,), trials=1)
    session.wait()
    session.compile(fallback=False).save(tmp_path / "fast")
    kept = tl.load(tmp_path / "fast")
    kept(x)
    before = machine_code_bytes()
    for _ in range(5):
        tl.load(tmp_path / "fast")(x)
    assert machine_code_bytes() <= before
    assert_matches(kept(x), layer(x))


def test_a_dropped_session_leaves_no_thread_or_file():
    def run(rows):
        session = tl.tune(tl.ops.dense(rows, 48, 64), trials=1)
        session.compile(fallback=False)(torch.ones(rows, 64))
        return weakref.ref(session)

    run(3)
    files, threads = psutil.Process().num_fds(), threading.active_count()
    session = run(5)
    until(lambda: threading.active_count() <= threads)
    gc.collect()
    assert session() is None
    assert psutil.Process().num_fds() <= files
