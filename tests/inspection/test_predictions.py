"""Which model made each prediction, and predictions for trials that keep none."""

from dataclasses import replace

import logs
import numpy as np
import pytest
import torch

import tunerlab as tl
from tunerlab.inspection import predictions, runs


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return tl.read_logs(logs.landscape(tmp_path_factory.mktemp("logs") / "log", "llvm"))


def test_no_batch_mixes_two_models(grid):
    options = {"device": tl.Replay(grid), "seed": 0, "cost_model": "gaussian_process"}
    session = tl.tune(grid.tasks[0], trials=21, **options)
    session.configure(exploration=0.2)
    session.configure(cost_model="boosted_trees")
    session.resume(trials=19)
    session.wait()
    (run,) = runs(session)
    assert list(predictions.of(run).models) == ["gaussian_process"] * 21 + ["boosted_trees"] * 19
    assert 21 in predictions.accuracy(run)[0].ends
    assert list(predictions.of(run.first(25)).by_model()) == ["gaussian_process", "boosted_trees"]


def test_a_task_of_a_model_counts_its_own_trials(start):
    layers = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Linear(32, 8))
    session = start(layers, (torch.ones(4, 16),), trials=4, history=False)
    session.wait()
    counts = [len(run) for run in runs(session)]
    session.configure(cost_model="analytic")
    session.resume(trials=4)
    session.wait()
    for run, count in zip(runs(session), counts, strict=True):
        is_analytic = predictions.of(run).models == "analytic"
        assert list(is_analytic) == [False] * count + [True] * (len(run) - count)


def test_a_refitted_prediction_has_not_seen_its_trial(grid):
    task = grid.tasks[0]
    spoilt = [*task.records[:-1], replace(task.records[-1], latency_s=1e-9)]
    found, other = (predictions.of(runs(t)[0]) for t in (task, replace(task, records=spoilt)))
    assert found.are_refitted
    assert len(found.positions) > 400
    np.testing.assert_allclose(found.scores, other.scores)
