"""`tl.race`: several methods on one workload."""

import pytest
import torch
from conftest import assert_matches, workers

import tunerlab as tl
from tunerlab.inspection import runs


@pytest.fixture(scope="module")
def task():
    return tl.datasets.bundled().only("whole").select("C7", "avx2").tasks[0]


def test_each_entrant_gets_the_budget_and_its_own_plug_ins(task):
    race = tl.race(task, methods=["Random", "boosted_trees"], device=tl.Replay(task), trials=10)
    assert race.wait()
    assert race["Random"].plug_ins["strategy"] == "random"
    assert race["boosted_trees"].plug_ins["cost_model"] == "boosted_trees"
    assert list(race.standings["trials"]) == [10, 10]
    assert race.standings["latency_s"].is_monotonic_increasing
    assert (race.winner, race.state) == (race.standings.index[0], "finished")
    race.resume(trials=3)
    race.wait()
    assert list(race.standings["trials"]) == [13, 13]


def test_a_live_race_is_stored_and_compiled_and_no_clock_counts_the_others_turns(tmp_path):
    layer, x = torch.nn.Linear(48, 32), torch.randn(8, 48)
    methods = {"one / two": {}, "random": {"strategy": "random"}}
    race = tl.race(layer, (x,), methods, trials=4, path=tmp_path)
    race.wait()
    assert not any("wait" in session.clock.phases for session in race.values())
    assert race.standings.eval("latency_s * speedup").std() < 1e-12  # one timing of PyTorch
    assert_matches(race.compile(fallback=False)(x), layer(x))
    assert [(run.title, len(run)) for run in runs(tmp_path)] == [("one-two", 4), ("random", 4)]
    assert not workers()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (["random"], "2 to 8"),
        (["random", "random"], "2 to 8"),
        (["random", "nonsense"], "nonsense.*one of"),
        ({"a": {}, "A!": {}}, "must differ"),
        ({"a": {}, "b": {"trials": 3}}, "expected a dict of strategy"),
        ({"a": {}, "b": {"strategy": "nonsense"}}, "nonsense"),
    ],
)
def test_a_refused_race_starts_nothing(methods, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tl.race(tl.ops.dense(8, 8, 8), methods=methods, path=tmp_path / "race")
    assert not (tmp_path / "race").exists()
