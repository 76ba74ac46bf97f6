import base64
import gzip
import os
import re
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import tunerlab as tl
from tunerlab.search.registry import STRATEGIES, plug_ins

# FTuner measures a list of its own length, and only on our templates.
OPEN_ENDED = [name for name in STRATEGIES if "ftuner" not in name]


def workers(parent=None):
    """The worker processes of this process, or of another."""
    found = []
    for child in psutil.Process(parent).children(recursive=True):
        try:
            if "tunerlab.measure.worker" in child.cmdline():
                found.append(child)
        except psutil.Error:
            continue
    return found


def until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "timed out"
        time.sleep(0.02)
    return result


def unpacked(report):
    """Return the data in a report's file, as text."""
    chunks = re.findall(r'data-first="\d+">([^<]*)', report.read_text())
    return "\n".join(gzip.decompress(base64.b64decode(chunk)).decode() for chunk in chunks)


def new_search(space, strategy=None, cost_model=None, seed=0, history=()):
    return tl.Search(space, *plug_ins(strategy, cost_model), np.random.default_rng(seed), history)


def assert_matches(result, expected):
    scale = expected[expected.isfinite()].abs().max().item()
    torch.testing.assert_close(result, expected.detach(), rtol=0, atol=1e-4 * scale, equal_nan=True)


def pytest_configure():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts deaf to it


@pytest.fixture(autouse=True, scope="session")
def _private_cpu_lock(tmp_path_factory):
    """Tests that run side by side must not spend their budgets on waiting for each other."""
    os.environ["TMPDIR"] = tempfile.tempdir = str(tmp_path_factory.mktemp("t"))


@pytest.fixture(autouse=True, scope="session")
def _private_winners(tmp_path_factory):
    """Models' sessions leave their winners in the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def public():
    """The folder of other people's logs."""
    if not os.environ.get("TUNERLAB_DATA"):
        pytest.skip("TUNERLAB_DATA does not name a folder of the public data sets")
    return Path(os.environ["TUNERLAB_DATA"])


@pytest.fixture(scope="session")
def opencl():
    try:
        return tl.OpenCL()
    except RuntimeError as error:
        pytest.skip(str(error))


@pytest.fixture
def start():
    """`tl.start`, with the sessions stopped afterwards and no worker left behind."""
    sessions = []

    def started(*args, **options):
        sessions.append(tl.start(*args, **{"seed": 0} | options))
        return sessions[-1]

    yield started
    for session in sessions:
        session.stop()
    assert not workers()
