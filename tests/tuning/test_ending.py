"""A session with no budget ends once little more is to be expected."""

import numpy as np
import pytest

import tunerlab as tl
from tunerlab.core.budget import UNTIL_CONVERGED
from tunerlab.core.trial import Trial
from tunerlab.tuning.convergence import expected_gain


def trials(latencies_s, task="a"):
    status = {True: "ok", False: "run_error"}
    return [Trial(task, "", {}, status[bool(s)], s, None, "", 0, 0, None) for s in latencies_s]


@pytest.fixture(scope="module")
def task():
    return tl.datasets.bundled().only("whole").select("C7", "avx2").tasks[0]


def test_a_search_that_still_improves_expects_more_than_one_that_has_stalled():
    improving, stalled = np.linspace(2, 1, 120).tolist(), [1.0] * 120
    assert expected_gain(trials(improving), {"a": 1}) > 0.05
    assert expected_gain(trials(stalled), {"a": 1}) < 0.01
    assert expected_gain(trials(stalled[:10]), {"a": 1}) > 0.01  # too few to tell


def test_nothing_is_expected_until_each_task_has_had_an_early_success():
    assert expected_gain([], {"a": 1}) is None
    assert expected_gain(trials([None] * 60 + [1.0] * 40), {"a": 1}) is None
    assert expected_gain(trials([1.0] * 100), {"a": 1, "b": 1}) is None


def test_a_models_tasks_count_by_their_share_of_its_time():
    pairs = zip(trials([1.0] * 100), trials(np.linspace(0.02, 0.01, 100), "b"), strict=True)
    both = [trial for pair in pairs for trial in pair]
    assert expected_gain(both, {"a": 1, "b": 1}) < 0.01 < expected_gain(both, {"a": 1, "b": 50})


@pytest.mark.parametrize("seed", range(3))
def test_with_no_budget_it_ends_near_the_best_and_long_before_the_space_does(task, seed):
    session = tl.tune(task, device=tl.Replay(task), seed=seed)
    assert session.reason == "more time is expected to gain less than 1%"
    assert session.expected_gain <= 0.01
    assert len(session.trials) < len(task) / 8
    assert task.best_s / session.summary().latency_s > 0.95


def test_what_is_added_to_such_a_session_is_spent_in_full(task, tmp_path):
    session = tl.start(task, device=tl.Replay(task), seed=0, paused=True, path=tmp_path)
    assert session.budget == UNTIL_CONVERGED
    session.resume(trials=300)
    session.wait()
    assert len(session.trials) >= 300
    count = len(session.trials)
    with pytest.raises(ValueError, match="give more"):
        session.resume()
    assert tl.open(tmp_path).budget == session.budget
    session.resume(trials=7)
    session.wait()
    assert len(session.trials) == count + 7
