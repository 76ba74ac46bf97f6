"""The journal: reattaching, resuming, and surviving what happens to files and processes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from conftest import assert_matches, until, workers
from modules import assert_each_matches, ready
from safetensors.torch import load_file

import tunerlab as tl
from tunerlab.history.journal import JournalInUseError, versions
from tunerlab.targets.cpus import supported_isas

SMALL = tl.ops.dense(16, 48, 64)
X = torch.ones(2, 8, 64)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    layer, path = torch.nn.Linear(64, 48), tmp_path_factory.mktemp("session")
    return layer, path, tl.tune(layer, (X,), trials=6, path=path).trials


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original[1], tmp_path / "copy")


def edit(folder, change):
    journal = folder / "journal.jsonl"
    journal.write_bytes(change(journal.read_bytes()))
    return journal.read_bytes()


def test_a_stored_session_opens_whole_and_compiles_with_its_weights(original, folder):
    layer, _, trials = original
    before, session = edit(folder, bytes), tl.open(folder)
    pd.testing.assert_frame_equal(session.trials, trials)
    assert (session.state, session.summary().raced) == ("finished", True)
    x = torch.randn_like(X)
    assert_matches(session.compile(fallback=False)(x), layer(x))
    other = torch.nn.Linear(64, 48)
    assert_matches(tl.open(folder, other).compile(fallback=False)(x), other(x))
    assert edit(folder, bytes) == before


def test_the_same_call_reattaches_or_resumes(original, folder, start):
    layer, _, trials = original
    spent = start(layer, (X,), trials=6, path=folder)
    spent.wait()
    pd.testing.assert_frame_equal(spent.trials, trials)

    session = start(layer, (X,), trials=14, path=folder)
    assert start(layer, (X,), trials=14, path=str(folder)) is session is tl.open(folder)
    session.wait()
    assert session.trials["config"].map(str).nunique() == len(tl.open(folder).trials) == 14
    assert session.trials["elapsed_s"].is_monotonic_increasing


def test_another_workload_is_refused_and_nothing_changes(folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(ValueError, match=r"another workload: dense 16x48x64 bias"):
        tl.start(torch.nn.Linear(64, 32), (X,), path=folder)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_users_own_weights_file_is_not_written_over(tmp_path):
    (tmp_path / "weights.safetensors").write_text("mine")
    with pytest.raises(FileExistsError, match="belongs to no session"):
        tl.start(torch.nn.Linear(64, 32), (X,), path=tmp_path)
    assert (tmp_path / "weights.safetensors").read_text() == "mine"


def test_a_killed_process_leaves_no_worker_and_loses_no_trial(tmp_path, start):
    script = f"import tunerlab as tl; tl.tune(tl.ops.dense(16, 48, 64), path={str(tmp_path)!r})"
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        journal = tmp_path / "journal.jsonl"
        until(lambda: journal.exists() and journal.read_text().count('"type": "trial"') > 3)
        with pytest.raises(JournalInUseError, match="another session"):
            tl.start(SMALL, path=tmp_path)
        seen, orphans = tl.open(tmp_path).trials, workers(process.pid)
        process.kill()
    assert orphans
    until(
        lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in orphans), 10
    )

    count = len(tl.open(tmp_path).trials)
    session = start(SMALL, trials=count + 3, path=tmp_path)
    session.wait()
    pd.testing.assert_frame_equal(session.trials[: len(seen)], seen, check_dtype=False)
    assert session.trials["config"].map(str).nunique() == count + 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        bytes.rstrip,
    ],
    ids=["crlf", "bom", "blank lines", "no last newline"],
)
def test_a_journal_as_editors_save_it(original, folder, change):
    edit(folder, change)
    pd.testing.assert_frame_equal(tl.open(folder).trials, original[2])


def test_bad_and_torn_lines_are_named_and_the_rest_goes_on(folder):
    lines = edit(folder, bytes).splitlines()
    edit(folder, lambda _: b"\n".join([*lines[:2], b"\xff[1]", *lines[2:], b'{"type": "tri']))
    with pytest.warns(UserWarning, match=f"2 bad line.*: 3, {len(lines) + 2}"):
        session = tl.open(folder)
    session.resume(trials=2)
    session.wait()
    with pytest.warns(UserWarning, match="2 bad line"):
        assert len(tl.open(folder).trials) == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.replace(b'"format": 1', b'"format": 99'), "format 99"),
        (lambda _: b"somebody's notes\n", "no readable header"),
    ],
)
def test_a_newer_or_foreign_file_is_refused_untouched(original, folder, change, message):
    before = edit(folder, change)
    with pytest.raises(ValueError, match=message):
        tl.open(folder)
    with pytest.raises(ValueError, match=message):
        tl.start(original[0], (X,), path=folder)
    assert edit(folder, bytes) == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
def test_a_full_disk_ends_the_session_with_the_reason(tmp_path):
    script = f"""
import resource, tunerlab as tl
session = tl.start(tl.ops.dense(16, 48, 64), trials=500, path={str(tmp_path)!r})
resource.setrlimit(resource.RLIMIT_FSIZE, (4000, -1))
session.wait()
"""
    result = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert "cannot write to" in result.stderr
    with pytest.warns(UserWarning, match="1 bad line"):
        assert len(tl.open(tmp_path).trials) >= 2


@pytest.mark.parametrize("what", ["cpu", "tvm"])
def test_results_from_elsewhere_guide_but_are_not_shown_as_ours(original, folder, start, what):
    here = tl.CPU().hardware
    old = here.model if what == "cpu" else versions()["apache-tvm"]
    edit(folder, lambda data: data.replace(json.dumps(old)[:-1].encode(), b'"other'))
    assert "other" in tl.open(folder).summary().device

    session = start(original[0], (X,), trials=2, path=folder)
    session.wait()
    trials, theirs = session.trials, original[2]
    assert list(trials["device"] == here.name) == [False] * 6 + [True] * 2
    assert trials["config"][6] == theirs["config"][theirs["latency_s"].idxmin()]
    assert session.summary().statuses == {"ok": 2}


def test_a_gpus_journal_of_format_1_opens_whole_without_that_gpu(tmp_path):
    session = tl.open(
        shutil.copytree(Path(__file__).parents[1] / "formats/1-gpu", tmp_path / "session")
    )
    assert list(session.trials["status"]) == ["ok"] * 2
    assert session.summary().raced
    assert session.compile(fallback=False).config == session.summary().config


def test_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats" / "1", tmp_path / "session")
    session = tl.open(folder)
    assert list(session.trials["status"]) == ["ok"] * 4
    assert session.summary().raced
    layer = torch.nn.Linear(8, 8)
    layer.load_state_dict(load_file(folder / "weights.safetensors"))
    x = torch.randn(4, 8)
    assert_matches(session.compile(fallback=False)(x), layer(x))
    if "sse" in supported_isas() and sys.platform == "linux":
        assert_matches(tl.load(folder / "compiled.tunerlab")(x), layer(x))


@pytest.mark.skipif("sse" not in supported_isas() or sys.platform != "linux", reason="its code")
def test_a_range_of_format_1_opens_whole(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/1-range", tmp_path / "session")
    session, layer = tl.open(folder), torch.nn.Linear(8, 8)
    layer.load_state_dict(load_file(folder / "weights.safetensors"))
    assert [len(samples) for samples in session.trials["samples_s"]] == [5, 5]
    for fast in (tl.load(folder / "compiled.tunerlab"), session.compile(fallback=False)):
        for x in (torch.randn(2, length, 8) for length in range(1, 7)):
            assert_matches(fast(x), layer(x))
        assert list(fast.coverage["runs_in"]) == ["tvm"]


class Features(torch.nn.Module):
    """The model of formats/1-model."""

    def __init__(self):
        super().__init__()
        self.conv, self.head = torch.nn.Conv2d(8, 8, 3, padding=1), torch.nn.Linear(8, 4)

    def forward(self, **features):
        x = self.conv(features["image"] + features["bias"]).relu()
        return self.head(x.mean((2, 3))).clone(), x[:, :1]


@pytest.mark.skipif("sse" not in supported_isas() or sys.platform != "linux", reason="its code")
@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_model_opens_whole_and_is_guarded(version, tmp_path):
    formats = Path(__file__).parents[1] / "formats"
    folder, model = shutil.copytree(formats / "1-model", tmp_path / "run"), Features().eval()
    model.load_state_dict(load_file(folder / "model.safetensors"))
    session = tl.open(folder, model)
    assert list(session.trials["status"]) == ["ok"] * 4
    saved = folder / "compiled.tunerlab" if version == 1 else formats / f"{version}/model.tunerlab"
    inputs = {"image": torch.randn(3, 8, 12, 12), "bias": torch.randn(8, 1, 1)}
    for fast in (tl.load(saved), session.compile(fallback=False)):
        call = {name: inputs[name] for name in ("bias", "image")} if version == 1 else inputs
        torch.testing.assert_close(fast(**call), model(**call), rtol=0, atol=1e-4)
        assert fast.coverage.query("layer == 'conv'")["runs_in"].eq("tvm").any()
    inputs["image"][0, :, 6, 6] = -1e9
    assert_each_matches(tl.load(saved)(**inputs)[1], model(**inputs)[1])


@pytest.mark.skipif("sse" not in supported_isas() or sys.platform != "linux", reason="its code")
@pytest.mark.usefixtures("no_grad")
def test_a_saved_layer_of_each_format_takes_other_weights():
    formats, nn = Path(__file__).parents[1] / "formats", torch.nn
    normed = nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    for path, layer, x in [
        (formats / "1" / "compiled.tunerlab", nn.Linear(8, 8), torch.randn(4, 8)),
        (formats / "2" / "layer.tunerlab", ready(normed), torch.randn(1, 8, 12, 12)),
    ]:
        fast = tl.load(path)
        fast.load_state_dict(layer.state_dict())
        assert_matches(fast(x), layer(x))
        assert list(fast.coverage["runs_in"]) == ["tvm"]


@pytest.mark.parametrize(
    "options", [{"tasks": ["typo"]}, {"restrict": {"tile_m": 999}}, {"restrict": {"typo": 1}}]
)
def test_a_refused_call_changes_nothing(options, folder, tmp_path):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for path in (folder, tmp_path / "new"):
        with pytest.raises(ValueError, match=r"typo|999"):
            tl.start(torch.nn.Linear(64, 48), (X,), path=path, **options)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert not (tmp_path / "new").exists()


def test_an_opened_session_keeps_its_own_weights(original, folder):
    earlier, other, x = tl.open(folder), torch.nn.Linear(64, 48), torch.randn_like(X)
    tl.tune(other, (X,), trials=6, path=folder)
    assert_matches(earlier.compile(fallback=False)(x), original[0](x))
    assert_matches(tl.open(folder).compile(fallback=False)(x), other(x))


def test_weights_given_to_compile_stay_with_the_session(tmp_path):
    weight, x = torch.randn(48, 64), torch.randn(16, 64)
    session = tl.tune(SMALL, trials=1, path=tmp_path / "run")
    noise = session.compile()
    session.compile(weight=weight).save(tmp_path / "fast")
    again = tl.tune(SMALL, trials=2, path=tmp_path / "run")
    for later in (session, again, tl.open(tmp_path / "run")):
        assert_matches(later.compile()(x), x @ weight.T)
    with pytest.raises(FileExistsError, match="holds real weights"):
        noise.save(tmp_path / "fast")


def test_lost_weights_are_not_made_up(folder):
    (folder / "weights.safetensors").unlink()
    session = tl.open(folder)
    assert len(session.trials) == 6
    with pytest.raises(ValueError, match="cannot read weights"):
        session.compile()


@pytest.mark.skipif(sys.platform == "win32", reason="has no such modes")
def test_files_get_the_usual_permissions_and_keep_those_that_they_have(original, tmp_path):
    (tmp_path / "usual").touch()
    fast = tl.open(original[1]).compile()
    fast.save(tmp_path / "fast")
    for path in (tmp_path / "fast", original[1] / "weights.safetensors"):
        assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    (tmp_path / "fast").chmod(0o640)
    fast.save(tmp_path / "fast")
    assert (tmp_path / "fast").stat().st_mode & 0o777 == 0o640


def test_weights_given_to_compile_never_replace_a_stored_layers(original, folder):
    session, x = tl.open(folder), torch.randn_like(X)
    session.compile(weight=torch.zeros(48, 64), bias=torch.zeros(48))
    for later in (session, tl.open(folder)):
        assert_matches(later.compile()(x), original[0](x))
