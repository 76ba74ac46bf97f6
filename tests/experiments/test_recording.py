"""Recording a data set, and reading it back."""

import gzip
import json

import numpy as np
import pytest

import tunerlab as tl
from tunerlab.cli.commands import app
from tunerlab.experiments import subspace
from tunerlab.experiments.recording import Job, record
from tunerlab.history import drift

OPERATOR = tl.ops.dense(8, 32, 16)


def jobs(uniform=10):
    counts = {"uniform": uniform, "searched": 4, "repeat": 3}
    return [Job(tl.CPU(), OPERATOR, sample, count) for sample, count in counts.items()]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    assert [added for _, added in record(folder, jobs())] == [10, 4, 3]
    (path,) = folder.iterdir()
    return path


def test_each_trial_is_labelled_and_timed_between_the_references(file):
    (task,) = tl.read_logs(file).tasks
    counts = task.trials["sample"].value_counts().to_dict()
    assert counts == {"uniform": 10, "searched": 4, "repeat": 3}
    assert (task.space.size, task.replayed.space.size, len(task.repeat_errors)) == (14, 10, 3)
    assert (task.sample, task.replayed.sample) == ("searched", "uniform")
    _header, about, _peak, *batches = map(json.loads, file.read_text().splitlines())
    for timings in (timings for batch in batches for timings in batch["timings_s"]):
        assert {len(timing) for timing in timings} == {1 + len(about["references"])}


def test_it_resumes_after_a_line_that_was_cut_off(file, tmp_path):
    (tmp_path / file.name).write_bytes(file.read_bytes()[:-20])
    assert [added for _, added in record(tmp_path, jobs(uniform=12))] == [2, 0, 3]
    assert [added for _, added in record(tmp_path, jobs(uniform=12))] == [0, 0, 0]
    with pytest.warns(UserWarning, match="line"):
        assert len(tl.read_logs(tmp_path)) == 12 + 4 + 3


def test_another_machines_file_is_not_added_to(file, tmp_path):
    content = file.read_text().replace('"l2_bytes": ', '"l2_bytes": 1')
    (tmp_path / file.name).write_text(content)
    with pytest.raises(ValueError, match="other hardware"):
        list(record(tmp_path, jobs()))
    assert (tmp_path / file.name).read_text() == content


@pytest.mark.parametrize(
    "saved",
    [gzip.compress, lambda b: b.replace(b"\n", b"\r\n\r\n"), lambda b: b"\xef\xbb\xbf\n" + b],
    ids=["gzip", "crlf", "bom"],
)
def test_it_reads_the_same_however_it_was_saved(saved, file, tmp_path):
    (tmp_path / "copy").write_bytes(saved(file.read_bytes()))
    assert tl.read_logs(tmp_path / "copy").tasks[0].records == tl.read_logs(file).tasks[0].records


def test_a_field_of_the_users_is_ignored_and_an_unknown_task_is_named(file, tmp_path):
    (tmp_path / "noted").write_text(file.read_text().replace('{"type"', '{"note": 1, "type"'))
    assert len(tl.read_logs(tmp_path / "noted")) == 17
    (tmp_path / "renamed").write_text(file.read_text().replace(OPERATOR.name, "other", 1))
    with pytest.raises(ValueError, match="no earlier line describes the task 'dense 8x32x16'"):
        tl.read_logs(tmp_path / "renamed")


def test_a_later_format_is_refused(file, tmp_path):
    later, content = tmp_path / file.name, file.read_text().replace('"format": 1', '"format": 2')
    later.write_text(content)
    with pytest.raises(ValueError, match="upgrade TunerLab"):
        tl.read_logs(later)
    with pytest.raises(ValueError, match="upgrade TunerLab"):
        list(record(tmp_path, jobs()))
    assert later.read_text() == content


def test_an_empty_file_is_begun_again(file, tmp_path):
    (tmp_path / file.name).touch()
    list(record(tmp_path, jobs(uniform=1)[:1]))
    assert len(tl.read_logs(tmp_path)) == 1


@pytest.mark.parametrize("name", ["trials.csv", "trials.parquet"])
def test_an_export_keeps_the_labels(name, file, tmp_path):
    tl.read_logs(file).export(tmp_path / name)
    assert tl.read_logs(tmp_path / name).tasks[0].replayed.space.size == 10


def test_a_replay_holds_the_uniform_sample_and_says_what_it_holds(file):
    history = tl.read_logs(file)
    for recording, count, words in (
        (history, 10, "drawn at random"),
        (history.only("searched"), 4, "no fair sample"),
    ):
        session = tl.tune(OPERATOR, device=tl.Replay(recording), trials=99)
        assert len(session.trials) == count
        assert words in str(session)
    # The trials of a replay were chosen by its search.
    again = tl.tune(OPERATOR, device=tl.Replay(session), trials=1)
    assert "drawn at random" not in str(again)


def test_a_subspace_is_measured_whole(tmp_path):
    ((_, added),) = record(tmp_path, [Job(tl.CPU(), tl.ops.dense(2, 4, 4), "whole", 4)])
    (task,) = tl.read_logs(tmp_path).tasks
    space = task.space.template
    listed = subspace.configs(space, subspace.restriction(space, 4))
    assert (task.sample, added) == ("whole", len(listed))
    assert set(task.measured.identities()) == set(listed.identities())


def test_the_command_records_named_layers_and_resumes(tmp_path, capsys):
    command = ["record", str(tmp_path), "c3", "--trials", "3", "--threads", "1"]
    for _ in range(2):
        app(command, standalone_mode=False)
    assert "0 more uniform trials" in capsys.readouterr().out
    assert len(tl.read_logs(tmp_path).select("C3")) == 3
    with pytest.raises(ValueError, match=r"'resnet' is not one of .*resnet-18"):
        app(["record", str(tmp_path), "resnet"], standalone_mode=False)


def test_drift_is_taken_out_of_a_trial_that_never_had_a_calm_moment():
    usual_s, config = [1.0, 2.0], {"threads": 2}
    calm = drift.corrected(config, 1.3, [[1.6, 1.5, 2.0], [1.1, 1.0, 2.0]], usual_s)
    disturbed = drift.corrected(config, 1.6, [[1.6, 1.5, 2.0], [1.7, 1.5, 2.0]], usual_s)
    assert calm == 1.1
    assert 1.0 < disturbed < 1.5
    # One thread is judged by the reference on one thread.
    assert drift.corrected({"threads": 1}, 3.0, [[3.0, 1.5, 2.0]], usual_s) == 3.0
    assert np.isclose(drift.corrected(config, 1.2, [], []), 1.2)
