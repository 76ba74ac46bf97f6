"""What the widgets' controls call."""

import time

import logs
import pytest
import torch

import tunerlab as tl
from tunerlab.measure import quiet


@pytest.fixture
def session(tmp_path):
    history = tl.read_logs(logs.landscape(tmp_path / "log", "llvm"))
    options = {"strategy": "random", "trials": 12, "seed": 0, "path": tmp_path / "run"}
    return tl.tune(history.tasks[0], device=tl.Replay(history), **options)


def test_a_new_model_starts_from_the_trials_so_far(session):
    class Counting:
        def fit(self, trials):
            self.count = len(trials)

        def predict(self, candidates):
            return [self.count] * len(candidates)

    session.configure(strategy="guided", cost_model=Counting(), exploration=0.2)
    session.step()
    session.stop()
    assert session.trials["predicted"][12] == 12
    assert session.plug_ins == {"strategy": "guided", "cost_model": "Counting", "exploration": 0.2}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"exploration": 0.5}, "Random has no exploration"),
        ({"strategy": "guided", "exploration": 2}, "exploration=2"),
        ({"strategy": "guided", "cost_model": "analytic"}, "no 'cost' features"),
    ],
)
def test_a_bad_change_is_named_and_changes_nothing(session, change, message):
    with pytest.raises(ValueError, match=message):
        session.configure(**change)
    assert session.plug_ins == {"strategy": "random", "cost_model": "corrected"}


def test_a_config_by_hand_is_predicted_measured_once_and_stored(session, tmp_path):
    ideal = {"tile_x": 8, "tile_y": 4, "unroll": 2}
    session.restrict(tile_x=1)
    [score] = session.predict([ideal])
    trial = session.measure(ideal)
    assert (trial.config, trial.predicted) == (ideal, pytest.approx(score))
    assert session.measure({}) == trial  # what is left out is as in the best trial
    stored = tl.open(tmp_path / "run")
    assert (len(stored.trials), stored.state) == (13, "finished")
    assert stored.restriction == {"tile_x": [1]}
    assert stored.predict([ideal, {"tile_x": 1}]).argmax() == 0
    with pytest.raises(ValueError, match="no knob 'tile'"):
        session.measure({"tile": 1})


def test_a_timing_waits_for_a_redraw_and_is_taken_again_if_one_breaks_in():
    began, starts = time.monotonic(), []

    def timing():
        starts.append(time.monotonic() - began)
        if len(starts) == 1:
            quiet.disturb(timing, 0.05)
        return len(starts)

    quiet.disturb(timing, 0.05)
    assert quiet.undisturbed(timing) == 2
    assert starts[0] >= 0.05
    assert starts[1] >= 0.1


def test_a_restriction_holds_from_the_first_trial(start):
    wanted = {"algorithm": "direct", "tile_m": (2, 3)}
    session = start(tl.ops.conv2d((1, 16, 12, 12), 16, 3), trials=6, restrict=wanted)
    session.wait()
    assert session.restriction == {"algorithm": ["direct"], "tile_m": [2, 3]}
    assert [
        c["algorithm"] == "direct" and c["tile_m"] in (2, 3) for c in session.trials["config"]
    ] == [True] * 6


def test_each_task_of_a_model_takes_the_knobs_that_it_has(start):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.Flatten(), nn.Linear(1600, 8))
    example = (torch.randn(1, 16, 12, 12),)
    session = start(model, example, trials=8, restrict={"algorithm": "direct", "threads": 1})
    session.wait()
    assert session.task(0).restriction == {"algorithm": ["direct"], "threads": [1]}
    assert session.task(1).restriction == {"threads": [1]}
    assert {config["threads"] for config in session.trials["config"]} == {1}
    with pytest.raises(ValueError, match="typo"):
        start(model, example, restrict={"typo": 1})
