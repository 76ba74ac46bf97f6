import hashlib
import http.server
import threading
from functools import partial

import logs
import pooch
import pytest

from tunerlab import datasets


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A server on loopback in the hub's place, and the one file that it has."""
    file = tmp_path / "benchmark_hub/cachefiles/convolution_milo/A100.json.gz"
    file.parent.mkdir(parents=True)
    file.write_text(logs.kernel_tuner())
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "benchmark_hub")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        monkeypatch.setitem(datasets._HUB_SHA256["convolution"], "A100", digest)
        monkeypatch.setattr(datasets, "_HUB_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
        monkeypatch.delenv("TUNERLAB_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield file
        server.shutdown()


def test_the_hub_is_downloaded_once(hub):
    assert len(datasets.benchmark_hub("Convolution", "a100")) == 3
    hub.unlink()
    assert len(datasets.benchmark_hub("convolution", "A100")) == 3
    with pytest.raises(OSError, match=r"cannot download.*TUNERLAB_DATA"):
        datasets.benchmark_hub("convolution", "A4000")
    with pytest.raises(ValueError, match="device='A6000'"):
        datasets.benchmark_hub("convolution", "A6000")


def test_a_changed_file_is_refused(hub, tmp_path, monkeypatch):
    hub.write_text(logs.kernel_tuner([1.0]))
    with pytest.raises(ValueError, match="hash"):
        datasets.benchmark_hub("convolution", "A100")
    monkeypatch.setenv("TUNERLAB_DATA", str(tmp_path))
    with pytest.raises(ValueError, match="differs from the published"):
        datasets.benchmark_hub("convolution", "A100")


def test_the_real_hub(public):
    history = datasets.benchmark_hub("convolution")
    assert [(len(t), t.space.hardware.family) for t in history.tasks] == [
        (4362, family) for family in ("nvidia", "nvidia", "amd", "amd")
    ]
