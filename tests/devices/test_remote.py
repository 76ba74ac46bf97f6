"""Boards, clusters and bundles."""

import json
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from conftest import assert_matches, until
from faults import OPERATOR, FaultyRPC, InOrder
from servers import STOCK, free_port, kill, ray_cluster, rpc_server
from tvm_functions import matmul, tiled

import tunerlab as tl
from tunerlab.compiler import cross
from tunerlab.devices.pool import spread
from tunerlab.history.records import read_contents
from tunerlab.measure.connected import ConnectedRunner
from tunerlab.measure.interface import DeviceLostError
from tunerlab.operators import cases
from tunerlab.plans.packing import Packer
from tunerlab.spaces.registry import space_for
from tunerlab.targets import cpus

SMALL = tl.ops.dense(24, 96, 80, bias=True, activation="relu")
needs_arm = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")),
    reason="needs qemu-user and gcc-aarch64-linux-gnu",
)


@pytest.fixture(scope="module")
def port():
    with rpc_server(port := free_port()) as server:
        listening = [c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"]
        assert listening == ["127.0.0.1"]
        yield port


def test_a_layer_is_tuned_over_rpc_and_runs_here(start, port, tmp_path):
    layer, x = torch.nn.Conv2d(16, 24, 3, padding=1).eval(), torch.randn(2, 16, 13, 13)
    shapes = ({0: torch.export.Dim("b", max=3)},)
    device = f"rpc://127.0.0.1:{port}"
    session = start(layer, (x,), trials=4, device=device, dynamic_shapes=shapes, path=tmp_path)
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 4
    assert session.summary().raced
    fast = session.compile()
    assert "checked there" in fast.report
    assert_matches(fast(x[:1]), layer(x[:1]))


@pytest.mark.parametrize("workload", [tiled, matmul])
def test_a_template_and_a_primfunc_are_tuned_over_rpc(start, port, workload):
    session = start(workload(), trials=2, device=tl.RPC(port=port))
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 2
    a, b = torch.randn(24, 40), torch.randn(40, 32)
    assert_matches(session.compile()(a, b), a @ b)


def test_a_kernel_that_kills_the_servers_child_costs_one_trial(start, port):
    session = start(OPERATOR, device=FaultyRPC(port=port), strategy=InOrder([1, 2, 4, 5, 8]))
    session.wait()
    expected = ["ok", "run_error", "wrong_result", "build_error", "ok"]
    assert list(session.trials["status"]) == expected


def test_a_killed_server_ends_the_session_with_the_reason_and_it_resumes(
    start, tmp_path, monkeypatch
):
    monkeypatch.setattr(ConnectedRunner, "waits_s", (0, 0.1))
    with rpc_server(port := free_port(), STOCK) as server:
        device = tl.RPC(port=port, isa=cpus.supported_isas()[-1], threads=1)
        session = start(SMALL, trials=10_000, device=device, path=tmp_path)
        until(lambda: len(session.trials) > 4)
        kill(server)
        with pytest.raises(DeviceLostError, match="did not answer 2 attempts"):
            session.wait()
    stored = tl.open(tmp_path)
    assert set(stored.trials["status"]) == {"ok"}
    assert len(stored.trials) == (count := len(session.trials))
    fast, x = stored.compile(), torch.randn(24, 80)
    assert_matches(fast(x), fast.reference(x))
    with rpc_server(port, STOCK):
        session.step()
        session.stop()
    assert len(session.trials) > count


def test_a_server_that_is_not_there_or_is_frozen_is_named(monkeypatch, port):
    with pytest.raises(DeviceLostError, match="cannot reach RPC"):
        tl.RPC(port=free_port())
    monkeypatch.setattr(tl.RPC, "timeout_s", 3)
    server = next(child for child in psutil.Process().children() if "serve" in child.cmdline())
    server.suspend()
    try:
        with pytest.raises(DeviceLostError, match="no answer"):
            tl.RPC(port=port)
    finally:
        server.resume()


UNDER_QEMU = """
#include <stdio.h>
int main(int count, char** names) {
  int64_t arguments[count];
  long sizes[count];
  for (int i = 3; i < count; i++) {
    FILE* file = fopen(names[i], "rb");
    fseek(file, 0, SEEK_END), sizes[i] = ftell(file), rewind(file);
    fread((void*)(arguments[i] = (int64_t)allocate(0, 0, sizes[i], 0, 0)), 1, sizes[i], file);
  }
  int output = 3 + atoi(names[2]);
  int status = call(load(names[1], 4), arguments + 3, count - 3, count - 3);
  fwrite((void*)arguments[output], 1, sizes[output], stdout);
  return status;
}
"""


@needs_arm
def test_aarch64_kernels_are_right_under_qemu(tmp_path):
    host = Path(tl.__file__).with_name("bundles") / "host.c"
    (tmp_path / "main.c").write_text(host.read_text() + UNDER_QEMU)
    build = ["aarch64-linux-gnu-gcc", "-w", "-fopenmp", "main.c", "-Wl,--no-as-needed", "-lm"]
    subprocess.run(build, cwd=tmp_path, check=True)
    board = cpus.generic_target("a board", "neon", 4)
    for operator in (
        tl.ops.dense(53, 101, 67, bias=True, activation="gelu"),
        tl.ops.batch_matmul(3, 17, 29, 40, transpose_b=True, dtype="float64", activation="tanh"),
        tl.ops.conv2d((1, 12, 15, 14), 20, 3, padding=1, bias=True, activation="relu"),
    ):
        space, (case,) = space_for(operator, board), cases.for_each_sample(operator)
        configs = tl.Candidates.spread_over(space)
        by_form = {tuple(map(config.get, space.major[:2])): config for config in configs}
        for config in by_form.values():
            program = cross.program(space, config)
            (tmp_path / "kernel.so").write_bytes(program.launches[0].code)
            blanks = [(case.expected[0].size, operator.dtype), *program.scratch]
            output, *scratch = (np.full(length, np.nan, dtype) for length, dtype in blanks)
            arguments = [*case.inputs, output, *Packer(case.weights)(space.plan(config)), *scratch]
            for i, array in enumerate(arguments):
                array.tofile(tmp_path / str(i))
            command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "a.out", "./kernel.so"]
            command += map(str, [len(case.inputs), *range(len(arguments))])
            result = np.frombuffer(subprocess.check_output(command, cwd=tmp_path), operator.dtype)
            assert not case.mismatch([result.reshape(case.expected[0].shape)]), config


def test_a_lost_members_unfinished_jobs_go_to_the_others_and_none_is_done_twice():
    def work(member, jobs, _):
        for i, job in enumerate(jobs):
            if member == "frail" and i == 2:
                raise DeviceLostError("gone")
            yield job, member

    members = ["frail", "sound"]
    done = list(spread(11, members, work, share=4))
    assert sorted(job for job, _ in done) == list(range(11))
    assert [job for job, member in done if member == "frail"] == [0, 1]
    assert members == ["sound"]
    with pytest.raises(DeviceLostError, match="gone"):
        list(spread(5, ["frail"], work, share=4))


def is_lost(node):
    """An actor outlives its node by a moment, in which it still answers."""
    try:
        list(node.stream("call", lambda: False, repr))
    except DeviceLostError:
        return True
    return False


def test_a_ray_cluster_tunes_compares_and_outlives_a_node(start, tmp_path):
    pytest.importorskip("ray")
    narrow = partial(tl.CPU, 1, cpus.supported_isas()[-1])
    with ray_cluster(2) as nodes:
        cluster = tl.Cluster(nodes.address, ["cpu", narrow, "cuda:63"])
        assert [len(device.members) for device in cluster.devices] == [2, 2]
        with pytest.raises(ValueError, match="several kinds"):
            tl.start(SMALL, device=cluster)
        history = cluster.tune(SMALL, trials=2, path=tmp_path)
        assert [len(task) for task in history.tasks] == [2, 2]
        assert len(tl.read_logs(tmp_path).trials["device"].unique()) == 2

        recorded = tl.datasets.bundled().tasks[0]
        compare = partial(tl.compare, ["random"], recorded, seeds=2, trials=9, progress=False)
        here, there = (table["latency_s"] for table in (compare(), compare(device=cluster)))
        assert here.equals(there)
        cluster.devices.pop()
        template = tl.tune(tiled(), trials=2, device=cluster)
        assert list(template.trials["status"]) == ["ok"] * 2
        assert template.summary().baseline_s
        live = tl.compare(["random"], SMALL, seeds=1, trials=2, device=cluster, progress=False)
        assert list(live["status"]) == ["ok", "ok"]

        session = start(SMALL, trials=40, device=cluster)
        until(lambda: len(session.trials) > 5)
        nodes.remove_node(nodes.workers[0], allow_graceful=False)
        session.wait()
        assert list(session.trials["status"]) == ["ok"] * 40
        assert not session.trials["config"].astype(str).duplicated().any()
        fast, x = session.compile(fallback=False), torch.randn(24, 80)
        assert_matches(fast(x), fast.reference(x))

        nodes.remove_node(nodes.workers[1], allow_graceful=False)
        until(lambda: all(map(is_lost, cluster.devices[0].members)))
        session.resume(trials=5)
        with pytest.raises(DeviceLostError, match="was lost"):
            session.wait()
        assert len(session.trials) == 40


BARE = """
import sys
from importlib.machinery import PathFinder

missing = "tvm tvm_ffi psutil orjson filelock cloudpickle"
missing += " pandas scipy xgboost safetensors typer pooch"
sys.modules.update(dict.fromkeys(missing.split()))


class OnlyInTheBundle:
    def find_spec(self, name, path, target=None):
        if name == "cachetools" and ".pyz" not in PathFinder.find_spec(name).origin:
            raise ModuleNotFoundError(name)


sys.meta_path.insert(0, OnlyInTheBundle())
"""


def measured(bundle, folder):
    """As on a machine with nothing but NumPy and PyTorch."""
    (folder / "sitecustomize.py").write_text(BARE)
    options = {"cwd": folder, "env": {"PYTHONPATH": str(folder), "PATH": "/usr/bin"}, "text": True}
    return subprocess.run([sys.executable, bundle], capture_output=True, **options)


def test_a_bundle_is_measured_without_tvm_and_comes_back_as_trials(tmp_path):
    conv = tl.ops.conv2d((1, 8, 9, 9), 16, 3, padding=1)
    write = partial(tl.bundle, path=tmp_path / "a.pyz", target=tl.CPU().hardware.isa, threads=1)
    done = measured(write([SMALL, conv], count=3), tmp_path)
    assert done.stdout.count("beside PyTorch's") == 2, done.stderr
    first = tl.read_logs(tmp_path / "results")
    assert list(first.trials["status"]) == ["ok"] * 6
    assert first.trials["predicted"].notna().all()
    with zipfile.ZipFile(tmp_path / "a.pyz") as archive:
        assert b"Permission is hereby granted" in archive.read("cachetools/LICENSE")

    measured(write(SMALL, count=3, history=first), tmp_path)
    session = tl.open(next(tmp_path.glob("results/dense*")))
    assert len(set(map(str, session.trials["config"]))) == 6
    assert session.summary().baseline_s
    fast, x = session.compile(fallback=False), torch.randn(24, 80)
    assert_matches(fast(x), fast.reference(x))


@needs_arm
def test_a_bundle_for_another_machine_says_what_this_one_lacks(tmp_path):
    bundle = tl.bundle(SMALL, tmp_path / "a.pyz", "neon", threads=2, count=1)
    assert "isa='neon' does not run on this CPU" in measured(bundle, tmp_path).stderr
    assert not (tmp_path / "results").exists()


def test_a_bundle_keeps_under_its_limit_or_leaves_the_old_file(tmp_path, monkeypatch):
    path = tl.bundle(tl.catalogue.RESNET18["C2"], tmp_path / "a.pyz", "H100", count=40)
    before = path.read_bytes()
    assert len(json.loads(zipfile.ZipFile(path).read("manifest.json"))["tasks"][0]["configs"]) == 40
    monkeypatch.setattr("tunerlab.bundles.writing.MAX_BYTES", len(before) // 2)
    with pytest.raises(ValueError, match="lower count"):
        tl.bundle(SMALL, path, "h100", count=4)
    assert path.read_bytes() == before
    with pytest.raises(ValueError, match="expected one of t4"):
        tl.bundle(SMALL, path, "tpu")


def test_a_bundle_of_a_range_is_ranked_on_each_shape_and_survives_a_torn_journal(tmp_path):
    operator = tl.ops.dense(torch.export.Dim("rows", min=1, max=8), 32, 32)
    bundle = tl.bundle(operator, tmp_path / "a.pyz", tl.CPU().hardware.isa, threads=1, count=2)
    assert "beside PyTorch's" in (done := measured(bundle, tmp_path)).stdout, done.stderr
    (journal,) = tmp_path.glob("results/*/journal.jsonl")
    with journal.open("a") as file:
        file.write('{"type": "tri')
    assert "beside PyTorch's" in (done := measured(bundle, tmp_path)).stdout, done.stderr
    contents = read_contents(journal)
    assert (len(contents.trials), len(contents.bad_lines)) == (2, 1)
    assert contents.plug_ins["strategy"] == "guided"
    ranking = contents.rankings[-1]
    assert len(ranking.samples_s[0]) == len(ranking.baselines_s) == len(operator.samples) > 1
