"""What the widgets' controls call."""

import time

import logs
import pytest

import tunerlab as tl
from tunerlab.devices import quiet

pytestmark = pytest.mark.alone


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
    assert session.plug_ins == {"strategy": "Guided", "cost_model": "Counting", "exploration": 0.2}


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
    assert session.plug_ins == {"strategy": "Random", "cost_model": "Corrected"}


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
