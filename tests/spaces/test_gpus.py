"""The GPU template: run through OpenCL and a pretend CUDA driver, and compiled by nvcc."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import OPEN_ENDED, assert_matches, new_search, unpacked
from gpus import KINDS, OPERATORS, T, by_ptxas, sampled, wrong_on
from tvm_functions import blocked_for_gpus, matmul, softmax

import tunerlab as tl
from tunerlab.cli import doctor
from tunerlab.compiler import cross
from tunerlab.features import gpu_cost
from tunerlab.runtime.cuda import cubin
from tunerlab.runtime.gpu_code import CudaCode
from tunerlab.search.registry import COST_MODELS
from tunerlab.spaces.functions.describing import describe
from tunerlab.spaces.registry import space_for
from tunerlab.targets.gpus import PUBLISHED, GpuTarget
from tunerlab_widgets import figures, report

H100 = PUBLISHED["h100"]


@pytest.fixture
def pretend(monkeypatch):
    """Its tensors are the CPU's."""
    if not shutil.which("g++") or torch.cuda.is_available():
        pytest.skip("needs g++, and a PyTorch without CUDA")
    real = {
        name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "cuda"
    }
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "pretend")
    monkeypatch.setattr(CudaCode, "torch_device", torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    yield tl.CUDA()
    for name in ("cuda", "cuda.bindings"):
        del sys.modules[name]
    sys.modules.update(real)


@pytest.mark.parametrize("family", OPERATORS)
def test_sampled_configs_are_right_through_opencl(opencl, family):
    for space, config in sampled(family, opencl.hardware, 3, seed=1):
        assert not wrong_on(opencl, space, config), (space.operator.name, config)


@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=() if f == "conv2d" else pytest.mark.slow) for f in OPERATORS]
)
def test_sampled_cuda_sources_are_right_on_the_pretend_driver(pretend, family):
    for seed, (kind, options) in enumerate(KINDS.items()):
        count = 1 if kind.startswith(("float16", "float64")) else 3
        for space, config in sampled(family, pretend.hardware, count, seed, **options):
            assert not wrong_on(pretend, space, config), (space.operator.name, config)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("gpu", [pytest.param("a100", marks=pytest.mark.slow), "h100"])
def test_the_estimates_hold_against_ptxas(gpu):
    gpu = PUBLISHED[gpu]
    kinds = [[p for f in OPERATORS for p in sampled(f, gpu, 2, **kind)] for kind in KINDS.values()]
    with ThreadPoolExecutor() as pool:
        registers, spilled, shared = np.vstack(list(pool.map(by_ptxas, filter(None, kinds)))).T
    blockings = [space.blocking(config) for pairs in kinds for space, config in pairs]
    assert list(shared) == [blocking.shared_bytes for blocking in blockings]
    assert np.count_nonzero(spilled) <= 1
    assert 0.7 < np.median(registers / [blocking.registers for blocking in blockings]) < 1.3


def test_nvrtc_compiles_each_unit_with_no_headers():
    pytest.importorskip("cuda.bindings")
    for options in KINDS.values():
        for space, config in sampled("dense", H100, 1, **options):
            for launch in cross.program(space, config).launches:
                assert cubin(launch.code, 90).startswith(b"\x7fELF")
    with pytest.raises(RuntimeError, match="nonsense"):
        cubin("nonsense", 90)


@pytest.mark.parametrize("strategy", [*OPEN_ENDED, "ftuner"])
def test_no_strategy_proposes_what_cannot_launch(strategy):
    small = GpuTarget("a phone", "opencl", 2, block_threads=128, block_shared_bytes=8 << 10)
    space = space_for(tl.catalogue.RESNET18["C6"], small)
    batch = new_search(space, strategy, history=None).ask(8)
    assert len(batch) == 8
    for config in batch:
        assert space.blocking(config).shared_bytes <= 8 << 10
        assert cross.program(space, config).launches[0].threads <= 128


@pytest.mark.parametrize("model", sorted(set(COST_MODELS) - {"analytic"}))
def test_each_cost_model_learns_a_planted_effect_from_another_gpus_trials(model):
    """The latencies are made up: a second buffer costs 4 times, which the analytic model does not
    expect. This shows that GPU trials reach each model, and nothing about its accuracy."""
    operator = tl.ops.dense(512, 768, 768, dtype="float16")
    source, target = (space_for(operator, PUBLISHED[name]) for name in ("a100", "h100"))

    def trials(space):
        batch = tl.Candidates.spread_over(space, 1024)
        batch = batch[batch["buffers"] <= 2][:96]
        return tl.Trials(space, batch.rows, np.where(batch["buffers"] == 2, 4e-4, 1e-4))

    known = trials(target)
    seen, unseen = known[:32], known[32:]
    seen = seen[seen["buffers"] == 1][:8]  # so the effect shows only in the history

    def correlation(name):
        search = new_search(target, None, name, history=[trials(source)])
        search.tell(seen)
        return np.corrcoef(search.predict(unseen), unseen.speed)[0, 1]

    assert correlation("analytic") < 0.2
    assert correlation(model) > 0.4


def test_the_analytic_cost_counts_the_blocks_that_a_core_really_holds():
    """Blocks of one warp wait for memory, and 32 of them to a core hide more of that than 16."""
    space = space_for(tl.ops.dense(1024, 1024, 1024), PUBLISHED["a100"])
    config = {"unit": "plain", "buffers": 1, "threads_m": 4, "threads_n": 8, "tile_m": 1}
    config |= {"tile_n": 1, "tile_k": 4, "split_k": 1, "vector": 1, "unroll": 4}
    blocking = space.blocking(config)
    capped = replace(space.hardware, core_threads=16 * 32)
    assert gpu_cost.cycles(blocking, space.hardware)[0] < gpu_cost.cycles(blocking, capped)[0]


def test_a_range_is_tuned_compiled_saved_and_shown_through_opencl(start, opencl, tmp_path):
    layer = torch.nn.Sequential(torch.nn.Linear(40, 72), torch.nn.ReLU()).eval()
    options = {"dynamic_shapes": ({0: T},), "trials": 2, "path": tmp_path}
    session = start(layer, (torch.randn(5, 40),), device="OpenCL", **options)
    session.wait()
    assert list(session.trials["status"]) == ["ok", "ok"]
    tl.open(tmp_path).compile(fallback=False).save(tmp_path / "fast")
    fast, x = tl.load(tmp_path / "fast"), torch.randn(40, 37).T
    x[3, 4] = torch.nan
    for rows in (1, 23, 37):
        assert_matches(fast(x[:rows]), layer(x[:rows]))
    assert figures.tiling(session).data
    assert figures.funnel(session).data
    report([session, tl.datasets.bundled().tasks[0]], tmp_path / "report.html")
    assert "(opencl)" in unpacked(tmp_path / "report.html")


def test_float16_is_tuned_and_compiled_on_the_pretend_driver(start, pretend, tmp_path):
    session = start(
        tl.ops.dense(24, 48, 64, dtype="float16"), device="cuda", trials=3, path=tmp_path
    )
    session.restrict(unit="tensor")
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 3
    fast, x = session.compile(fallback=False), torch.randn(24 * 64 + 1).half()[1:].view(24, 64)
    torch.testing.assert_close(fast(x), fast.reference(x), atol=0.01, rtol=0)


def test_a_template_that_binds_threads_runs_on_the_pretend_driver(pretend):
    space = pretend.space(blocked_for_gpus(reference=torch.matmul))
    for config in new_search(space).sample(3):
        assert not wrong_on(pretend, space, config), config


def test_a_primfunc_of_several_kernels_is_tuned_and_compiled_through_opencl(start, opencl):
    session = start(softmax(), device=opencl, trials=2, restrict={"sketch": 0})
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 2
    assert len(cross.program(session.space, session.summary().config).launches) == 3
    x = torch.randn(16, 96)
    assert_matches(session.compile()(x), x.softmax(-1))


def test_nvrtc_compiles_a_primfuncs_kernels():
    pytest.importorskip("cuda.bindings")
    for function in (softmax(), matmul(64, 64, 64)):
        space = space_for(describe(function), H100)
        for config in new_search(space, "random").ask(3):
            for launch in cross.program(space, config).launches:
                assert cubin(launch.code, 90).startswith(b"\x7fELF")


def test_a_gpu_that_is_not_here_is_refused_with_the_cause():
    with pytest.raises((RuntimeError, ValueError), match=r"NVIDIA|cuda-bindings"):
        tl.start(tl.ops.dense(8, 8, 8), device="cuda:63")
    with pytest.raises(ValueError, match="it needs CUDA"):
        tl.start(tl.ops.dense(8, 8, 8, dtype="float16"))


@pytest.mark.parametrize(
    ("major", "minor", "way_out"),
    [
        (7, 0, "cuda-bindings==12.9"),
        (6, 1, "cuda-bindings==12.9"),
        (3, 7, "opencl"),
        (13, 0, "--upgrade"),
    ],
)
def test_a_gpu_that_nvrtc_cannot_compile_for_is_refused_at_once(
    pretend, monkeypatch, tmp_path, major, minor, way_out
):
    attributes = sys.modules["cuda.bindings"]._SM90
    monkeypatch.setitem(attributes, "MAJOR", major)
    monkeypatch.setitem(attributes, "MINOR", minor)
    message = f"NVRTC 13.0 .* sm_{major}{minor}.*{way_out}"
    with pytest.raises(RuntimeError, match=message):
        tl.tune(tl.ops.dense(8, 8, 8), device="cuda", trials=1, path=tmp_path / "session")
    assert not (tmp_path / "session").exists()
    assert re.match(f"unusable: {message}", next(doctor.devices())[1])


def test_the_real_nvrtc_names_the_way_out_for_an_old_gpu():
    if pytest.importorskip("cuda.bindings.nvrtc").nvrtcVersion()[1] < 13:
        pytest.skip("NVRTC 12 compiles for these")
    for capability in (60, 70):
        with pytest.raises(RuntimeError, match=rf"sm_{capability}\. NVRTC 12 can.*pip install"):
            cubin("", capability)


def test_missing_cuda_packages_are_named(pretend, monkeypatch):
    def not_found():
        raise RuntimeError("libnvrtc.so.13 was not found")

    command = re.escape('pip install cuda-bindings "cuda-toolkit[nvrtc]"')
    monkeypatch.setattr(sys.modules["cuda.bindings"].nvrtc, "nvrtcVersion", not_found)
    with pytest.raises(RuntimeError, match=f"NVRTC.*{command}"):
        tl.CUDA()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cuda.bindings", None)
        for attempt in (tl.CUDA, lambda: cubin("", 80)):
            with pytest.raises(RuntimeError, match=f"Linux.*{command}"):
                attempt()


def test_a_gpu_bundle_comes_back_as_a_session(opencl, tmp_path):
    bundle = tl.bundle(tl.ops.dense(16, 32, 32), tmp_path / "a.pyz", "opencl", count=2)
    subprocess.run([sys.executable, bundle], cwd=tmp_path, check=True)
    (task,) = tl.read_logs(tmp_path / "results").tasks
    assert task.device == opencl.hardware.name
    assert list(task.trials["status"]) == ["ok", "ok"]
    assert len(tl.tune(task, device=tl.Replay(task), trials=2).trials) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_cuda_layer_takes_and_gives_cuda_tensors(start, dtype):
    layer = torch.nn.Linear(320, 200).to("cuda", dtype).eval()
    x = torch.randn(77, 320, device="cuda", dtype=dtype)
    session = start(layer, (x,), trials=16)
    session.wait()
    assert set(session.trials["status"]) == {"ok"}
    assert session.summary().baseline_s
    torch.testing.assert_close(session.compile(fallback=False)(x), layer(x), atol=0.01, rtol=0)
