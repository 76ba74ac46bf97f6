"""The notebooks' helpers: the class's survey, budgets, verdicts, copies and data."""

import hashlib
import shutil
import subprocess
import sys
import warnings

import pytest
import torch
from safetensors.torch import save_file

import tunerlab as tl
from tunerlab_widgets import figures, workshop


@pytest.fixture(scope="module")
def handed_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("class")
    workshop.survey(" Zoë O'Brien, Jr. ", folder)
    return folder / "Zoë O'Brien, Jr"


def test_a_survey_takes_a_real_name(handed_in):
    assert workshop.pooled(handed_in.parent).devices == ["Zoë O'Brien, Jr"]


@pytest.mark.parametrize("name", ["", " . ", "a/b", "who?", "x" * 61, None])
def test_a_name_that_cannot_be_a_folder_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="expected your name"):
        workshop.survey(name, tmp_path)
    assert not any(tmp_path.iterdir())


def test_namesakes_keep_a_row_each(handed_in, tmp_path):
    for folder in ("a/me", "b/me", "c/Me", "me (2)", "me 2", ".ipynb_checkpoints/me"):
        shutil.copytree(handed_in, tmp_path / folder)
    with pytest.warns(UserWarning, match=r"is shown as '[mM]e \([34]\)'"):
        everyone = workshop.pooled(tmp_path)
    assert everyone.devices == ["me", "me (3)", "Me (4)", "me (2)", "me 2"]
    assert [len(row) for row in figures.same_configs(everyone).data[0].z] == [24] * 5


def test_a_journal_with_no_survey_is_left_out_and_named(handed_in, tmp_path):
    journal = (handed_in / "journal.jsonl").read_text()
    header = journal.partition("\n")[0] + "\n"
    for name, text in {"empty": "", "begun": header, "essay": "Dear all\n", "ok": journal}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "journal.jsonl").write_text(text)
    tl.tune(tl.ops.dense(4, 8, 8), trials=1, path=tmp_path / "another layer")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        everyone = workshop.pooled(tmp_path)
    assert everyone.devices == ["ok"]
    left_out = {journal.parent.name for journal in everyone.skipped}
    assert left_out == {"empty", "begun", "essay", "another layer"}
    assert all(any(name in str(warning.message) for warning in caught) for name in left_out)
    with pytest.warns(UserWarning, match="is empty"), pytest.raises(ValueError, match="no journal"):
        workshop.pooled(tmp_path / "empty")


def test_binder_caps_a_budget(monkeypatch):
    for name in ("TUNERLAB_NOTEBOOK_SECONDS", "BINDER_LAUNCH_HOST", "BINDER_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    assert workshop.seconds(60) == 60
    monkeypatch.setenv("BINDER_LAUNCH_HOST", "https://mybinder.org/")
    assert (workshop.seconds(60), workshop.seconds(5)) == (20, 5)


def test_the_check_of_older_copies_of_the_notebooks(capsys):
    assert workshop.check(True, "Well done.", "Try again.") is None
    workshop.check(False, "Well done.", "Try again.")
    assert capsys.readouterr().out == "Right. Well done.\nNot yet. Try again.\n"


@pytest.mark.parametrize(
    ("answer", "feedback"),
    [
        (lambda p, n: None, "Is a `return` missing?"),
        (lambda p, n: p / 0, "raised ZeroDivisionError"),
        (lambda p, n: [p, n], "has the shape (2,)"),
        (lambda p, n: p + n, "For 0.5, 2 it gives 2.5, and should give 0.75"),
    ],
)
def test_an_unforeseen_mistake_is_described(answer, feedback, capsys):
    assert not workshop.mark("3.1", answer)
    assert feedback in capsys.readouterr().out


def test_functions_are_timed_in_turns():
    calls = []
    figure = workshop.in_turns({name: lambda x, n=name: calls.append(n) for name in "ab"}, 0)
    assert list(figure.layout.yaxis.ticktext) == ["a", "b"]
    assert "".join(calls).count("ba") > 1


def test_lab_makes_no_copy_inside_a_copy(tmp_path):
    def lab(cwd, *options):
        command = [sys.executable, "-m", "tunerlab", "lab", *options, "--version"]
        subprocess.run(command, cwd=cwd, check=True, capture_output=True)

    lab(tmp_path)
    assert (tmp_path / "tunerlab-notebooks/glossary.md").exists()
    lab(tmp_path / "tunerlab-notebooks")
    renamed = (tmp_path / "tunerlab-notebooks").rename(tmp_path / "course")
    (renamed / "runs").mkdir()
    lab(renamed / "runs")
    assert list(tmp_path.rglob("glossary.md")) == [renamed / "glossary.md"]


def test_with_a_folder_of_data_no_weights_are_downloaded(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNERLAB_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.retrieve", lambda *_: pytest.fail("it downloads"))
    assert "has no resnet18.safetensors" in tl.catalogue.resnet18_layer("C2")[1]
    weight, path = torch.ones(64, 64, 3, 3), tmp_path / "resnet18.safetensors"
    save_file({"layer1.0.conv1.weight": weight}, path)
    assert "differs from the published file" in tl.catalogue.resnet18_layer("C2")[1]
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(tl.catalogue, "_WEIGHTS_SHA256", digest)
    layer, origin = tl.catalogue.resnet18_layer("C2")
    assert origin.startswith("Pretrained")
    assert torch.equal(layer.weight, weight)
