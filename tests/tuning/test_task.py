"""One task of a model's session."""

import pytest
import torch
from torch import nn

import tunerlab as tl
from tunerlab.search.ftuner import FTuner
from tunerlab.search.interface import Measuring
from tunerlab.tuning.session import SessionTask


@pytest.fixture(scope="module")
def session():
    model = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 16)).eval()
    return tl.tune(model, (torch.randn(8, 32),), trials=8, seed=0, history=False)


def test_a_task_has_its_own_trials_and_the_sessions_state(session):
    task = session.task(1)
    assert isinstance(task, SessionTask)
    assert not isinstance(task, tl.Session)
    assert task.root is session
    assert set(task.trials["task"]) == {task.task_name} == {session.tasks["task"][1]}
    assert task.summary().task == task.task_name
    assert (task.state, task.budget) == (session.state, session.budget)


def test_steering_a_task_leaves_the_others_alone(session):
    session.task(0).restrict(tile_m=2)
    session.task(0).configure(strategy="random")
    assert (session.task(0).restriction, session.task(1).restriction) == ({"tile_m": [2]}, {})
    assert session.task(0).plug_ins["strategy"] == "random"
    assert session.task(1).plug_ins["strategy"] != "random"


def test_the_whole_session_asks_which_task_is_meant(session):
    with pytest.raises(ValueError, match=r"has 2 tasks; choose one, as in session.task\(0\)"):
        session.predict([{"tile_m": 2}])


def test_the_only_task_of_an_operator_keeps_its_weights():
    session, weight = tl.tune(tl.ops.dense(4, 8, 8), trials=2), torch.randn(8, 8)
    session.task(0).compile(weight=weight)
    assert torch.equal(session.compile().weights["weight"], weight)


def test_a_replayed_range_cannot_be_swept():
    recorded = tl.tune(tl.ops.dense(range(1, 5), 8, 8), trials=2)
    replay = tl.tune(recorded.workload.operator, device=tl.Replay(recorded), trials=1)
    with pytest.raises(ValueError, match="a replay builds nothing"):
        replay.sweep()


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(UserWarning, match="is left to PyTorch") as caught:
        tl.tune(Random(), (torch.ones(2),))
    assert [warning.filename for warning in caught if "is left" in str(warning.message)] == [
        __file__
    ]


class Random(nn.Module):
    def forward(self, x):
        return x + torch.rand(2)


def test_a_wrapped_strategy_keeps_its_optional_members():
    class Wrapper:
        def __init__(self, inner):
            self._inner = inner

        def __getattr__(self, name):
            return getattr(self._inner, name)

    wrapper = Wrapper(FTuner(measure=0))
    assert isinstance(wrapper, Measuring)
    assert not isinstance(Wrapper(object()), Measuring)
    assert tl.tune(tl.ops.dense(4, 8, 8), strategy=wrapper).trials.empty
