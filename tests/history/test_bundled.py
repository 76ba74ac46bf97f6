"""The data set that ships, and the models that were trained on it."""

import numpy as np
import pytest
from conftest import new_search

import tunerlab as tl
from benchmarks.data_card import random_draws
from tunerlab.compiler.programs import fingerprint
from tunerlab.cost_models import pretraining
from tunerlab.experiments import subspace
from tunerlab.experiments.metrics import pairwise_accuracy
from tunerlab.history.readers import recordings
from tunerlab.history.readers.log import Log
from tunerlab.history.readers.log_file import LogFile
from tunerlab.operators.registry import from_description
from tunerlab.spaces.registry import space_for
from tunerlab.spaces.space import hashes
from tunerlab.targets.gpus import stored_hardware

FILES = sorted(tl.datasets.RECORDINGS.glob("*.gz"))


@pytest.fixture(scope="module")
def history():
    return tl.datasets.bundled()


def test_it_is_large_and_its_files_are_small(history):
    assert len(history) >= 50_000
    assert len({task.operator for task in history.tasks}) >= 100
    assert len({network.name for network in history.networks}) >= 15
    assert sum(file.stat().st_size for file in FILES) < 10e6
    assert not history.bad_lines


def test_the_catalogue_is_on_four_targets_of_the_cpu(history):
    for name in tl.catalogue.NAMED:
        assert len(history.select(name, "EPYC").tasks) == 4


def test_every_task_has_a_uniform_sample_a_search_and_repeats(history):
    for task in history.tasks:
        assert {record.sample for record in task.records} >= {"uniform", "searched", "repeat"}
        assert task.replayed.sample in ("uniform", "whole")
        assert "searched" not in {record.sample for record in task.replayed.records}


def test_enough_subspaces_are_hard_for_random_search(history):
    whole = history.only("whole").tasks
    hard = [t.operator for t in whole if t.space.size >= 2000 and random_draws(t) >= 150]
    assert len(set(hard)) >= 6
    assert len(hard) - len(set(hard)) >= 3


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_no_template_has_changed_under_its_recordings(file):
    """If this fails, record the data set again: its latencies are of other programs."""
    (recording,) = recordings.parse(LogFile(file), Log(file))
    hardware = stored_hardware(recording.header["hardware"])
    for name, task in recording.tasks.items():
        space = space_for(from_description(task.operator), hardware)
        assert fingerprint(space, task.config(task.probe)) == task.fingerprint, name
        rows = space.rows(task.config(values) for b in task.batches for values in b.configs)
        resolved, exists = space.resolve(rows)
        assert exists.all(), name
        assert (resolved == rows).all(), name
        if task.subspace:
            assert np.isin(hashes(subspace.configs(space, task.subspace).rows), hashes(rows)).all()


def test_a_change_to_a_template_changes_its_fingerprint(monkeypatch):
    space = tl.CPU().space(tl.ops.dense(64, 256, 256))
    config = tl.Candidates.spread_over(space)[0]
    before = fingerprint(space, config)
    assert fingerprint(space, config) == before
    plan = space.plan
    monkeypatch.setattr(space, "plan", lambda c: plan(c | {"tile_m": c["tile_m"] % 2 + 1}))
    assert fingerprint(space, config) != before


@pytest.mark.parametrize("model", ["corrected", "mlp", "moses", "attention", "tree_gru"])
def test_the_shipped_models_fit_todays_features_and_need_no_training(model, history, monkeypatch):
    monkeypatch.delattr(pretraining, "pretrain")
    for task in history.select(["C2", "bert-up"], "EPYC").tasks:
        trials = task.replayed.measured
        scores = new_search(trials.space, cost_model=model, history=None).predict(trials)
        assert pairwise_accuracy(scores, trials.latency_s) > 0.8
