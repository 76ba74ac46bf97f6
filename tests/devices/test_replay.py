import logs
import pytest
from conftest import OPEN_ENDED

import tunerlab as tl


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    return tl.read_logs(logs.landscape(tmp_path_factory.mktemp("logs") / "log", "llvm"))


def replay(history, /, **options):
    return tl.tune(history.tasks[0], device=tl.Replay(history), **{"seed": 0} | options)


@pytest.mark.parametrize("strategy", OPEN_ENDED)
@pytest.mark.parametrize("sparse", [False, True], ids=["grid", "sparse"])
def test_every_strategy_replays_recorded_configs_only(strategy, sparse, made_up):
    history = tl.datasets.bundled().select("C6", "sse") if sparse else made_up
    recorded = {str(t.config): t.latency_s for t in history.tasks[0].replayed.median_trials}
    first, second = (replay(history, trials=24, strategy=strategy, history=False) for _ in "12")
    found = [(str(t.config), t.latency_s) for t in first.journal.contents.trials]
    assert len(set(found)) == 24
    assert set(found) <= recorded.items()
    assert set(first.trials["origin"]) == {"replayed"}
    assert list(first.trials["config"]) == list(second.trials["config"])


def test_recorded_time_is_kept_apart_from_the_clock(made_up):
    session = replay(made_up, trials=40)
    assert session.summary().recorded_s == 40 * 1.5
    assert session.clock.elapsed_s < 30
    assert "replayed" in str(session)
    with pytest.raises(ValueError, match="a replay builds nothing"):
        session.compile()


def test_a_restriction_confines_a_replay(made_up):
    session = replay(made_up, trials=2)
    session.restrict(tile_x=(1, 2), tile_y=3)
    session.resume(trials=100)
    session.wait()
    later = list(session.trials["config"][2:])
    assert {(c["tile_x"], c["tile_y"]) for c in later} == {(1, 3), (2, 3)}
    assert "restriction leaves no config" in session.reason


def test_a_stored_replay_resumes_with_its_recording_alone(made_up, tmp_path):
    replay(made_up, trials=5, path=tmp_path)
    alone = tl.open(tmp_path)
    alone.resume(trials=5)
    with pytest.raises(ValueError, match="pass it again"):
        alone.wait()
    session = tl.open(tmp_path, device=tl.Replay(made_up))
    session.resume()
    session.wait()
    assert session.trials["config"].map(str).nunique() == 10


def test_replayed_trials_never_pass_for_live_ones(tmp_path):
    history = tl.datasets.bundled().select("C3")
    operator = history.tasks[0].operator
    with pytest.raises(ValueError, match="Choose one"):
        tl.start(operator, device=tl.Replay(history))
    tl.tune(operator, device=tl.Replay(history, device="sse"), trials=3, path=tmp_path)
    with pytest.raises(ValueError, match="holds a replay"):
        tl.start(operator, path=tmp_path)


def test_what_cannot_be_replayed_or_built_is_named(made_up):
    with pytest.raises(ValueError, match=r"device=tl\.Replay"):
        tl.start(made_up.tasks[0])
    with pytest.raises(ValueError, match="dense 4x4x4' is not in the history"):
        tl.start(tl.ops.dense(4, 4, 4), device=tl.Replay(made_up))
    for model in ("analytic", "tree_gru"):
        with pytest.raises(ValueError, match=r"has no '(cost|plan)' features"):
            replay(made_up, cost_model=model)
