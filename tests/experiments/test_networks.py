"""Whole networks in replays and comparisons, and the neural cost models that they share."""

import logs
import numpy as np
import pandas as pd
import pytest
from conftest import new_search

import tunerlab as tl
from benchmarks.recordings import droplet_networks
from tunerlab.experiments import metrics, splits
from tunerlab.experiments.results import Comparison
from tunerlab.history import networks


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder, sizes = tmp_path_factory.mktemp("logs"), (14, 28, 56)
    logs.landscape(folder / "a", "llvm target", (8, 4, 2), sizes)
    logs.landscape(folder / "b", "llvm alike", (8, 5, 2), sizes)
    return tl.read_logs(folder)


@pytest.fixture(scope="module")
def network(history):
    return tl.Network("three", history.select(device="target"), counts=[1, 1, 50])


def test_a_networks_latency_is_the_sum_over_its_layers(network):
    table = tl.compare(["random"], network, seeds=1, trials=60, first_batch=0)
    assert (len(table), set(table["task"])) == (60, {"three"})
    counts = {operator.name: count for operator, count in network.layers.items()}
    for trials in (5, 20, 60):
        bests_s = table[:trials].groupby("layer")["latency_s"].min()
        expected_s = sum(counts[name] * best_s for name, best_s in bests_s.items())
        assert table["best_s"][trials - 1] == pytest.approx(expected_s)
    assert list(table["quality"][:2]) == [0, 0]  # a task still had no trial
    assert table["quality"].iloc[-1] == pytest.approx(network.best_s / expected_s)
    assert table["layer"].value_counts().idxmax() == network.tasks[-1].name


def test_a_networks_replay_repeats_by_seed_and_starts_alike_for_every_method(network, history):
    methods = {"random": "random", "moses": tl.Method("moses", None, history, "device")}
    table, again = (tl.compare(methods, network, seeds=2, trials=30) for _ in range(2))
    assert list(table["config"]) == list(again["config"])
    first = table.groupby(["method", "seed", "layer"]).head(1)
    assert set(first["config"].map(str).groupby([first["seed"], first["layer"]]).nunique()) == {1}


def test_a_history_with_any_task_of_the_network_is_refused(network, history):
    with pytest.raises(ValueError, match="overlaps the target"):
        tl.compare([tl.Method(history=network.tasks[1])], network)
    held_out = tl.Method(history=history, hold_out="task")
    assert not held_out.history_for(network.layers, network.tasks).tasks


def test_a_network_is_a_session_that_is_stored_and_resumed(network, tmp_path):
    session = tl.tune(network, device=tl.Replay(network), trials=12, path=tmp_path)
    assert list(session.tasks["count"]) == [1, 1, 50]
    assert "3 of 3 tasks are tuned" in str(tl.open(tmp_path))
    session = tl.open(tmp_path, device=tl.Replay(network))
    session.resume(trials=8)
    session.wait()
    assert len(session.trials) == 20
    with pytest.raises(ValueError, match="a replay builds nothing"):
        session.compile()
    with pytest.raises(ValueError, match=r"pass device=tl\.Replay"):
        tl.start(network)


def test_what_is_no_network_is_named(history, network):
    with pytest.raises(ValueError, match="on one device"):
        tl.Network("mixed", history)
    with pytest.raises(ValueError, match=r"counts=\[1, 0, 1\]"):
        tl.Network("none", network.tasks, [1, 0, 1])
    with pytest.raises(ValueError, match="network='alexnet': expected one of resnet-18"):
        history.select(network="alexnet")
    with pytest.raises(ValueError, match="choose one"):
        tl.datasets.bundled().network("resnet-18")


def test_a_split_by_network_keeps_all_its_tasks_out():
    tasks = tl.datasets.bundled().select(device="avx2").tasks
    tested = set()
    for fold in splits.by_network(tasks, None, 0, np.random.default_rng(0)):
        held_out = {case.task.operator for case in fold.cases}
        learned = {trials.space.operator for trials in fold.history}
        for layers in networks.bundled().values():
            assert not (held_out & layers.keys() and learned & layers.keys())
        tested |= held_out
    assert tested == {operator for layers in networks.bundled().values() for operator in layers}


def test_droplets_networks_have_all_their_layers(public):
    for name, layer_count in (("resnet-18", 21), ("mobilenet", 27)):
        assert [sum(n.layers.values()) for n in droplet_networks(name)] == [layer_count] * 6


@pytest.mark.parametrize("name", ["mlp", "moses", "attention"])
def test_a_neural_model_varies_by_seed_and_is_least_sure_far_from_its_trials(
    name, history, network
):
    trials = network.tasks[0].measured
    sources = [task.measured for task in history.select(device="alike").tasks]
    searches = [new_search(trials.space, None, name, seed, sources) for seed in (0, 0, 1)]
    is_seen = trials["tile_x"] <= 4
    for search in searches:
        search.tell(trials[is_seen])
    first, same, other = (search.predict(trials) for search in searches)
    np.testing.assert_array_equal(first, same)
    assert not np.allclose(first, other)
    doubt = searches[0].promise(trials) - first
    assert doubt.min() >= 0
    assert np.median(doubt[~is_seen]) > 2 * np.median(doubt[is_seen])


def test_the_tasks_of_a_network_train_one_neural_model(network):
    even = tl.Network("even", network.tasks)  # or the heaviest task may take every later round
    options = {"cost_model": "mlp", "trials": 48, "history": False, "seed": 0}
    session = tl.tune(even, device=tl.Replay(even), **options)
    learners = [session.task(i)._tuner.search.model._learner for i in range(3)]
    assert all(learner is learners[-1] for learner in filter(None, learners))
    assert len(learners[-1].tasks) > 1


def test_confidence_intervals_are_over_the_seeds():
    bests_s = {"slow": [4.0, 4.0, 4.0], "fast": [1.0, 2.0, 4.0]}
    rows = [
        {"method": method, "seed": seed, "best_s": best_s, "quality": 1 / best_s}
        for method, by_seed in bests_s.items()
        for seed, best_s in enumerate(by_seed)
    ]
    table = Comparison(pd.DataFrame(rows).assign(task="t", device="d", trial=1, seconds=1.0))
    gains = table.against("slow").set_index("method")
    margin = 2 ** (4.303 / 3**0.5)  # Student's t for two degrees of freedom
    assert list(gains.loc["fast"]) == pytest.approx([2, 2 / margin, 2 * margin], rel=1e-3)
    assert list(gains.loc["slow"]) == [1, 1, 1]
    assert list(table.after()["quality"]) == pytest.approx([0.25, 1.75 / 3])


def test_the_noise_ceiling_is_what_the_truth_would_score():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 1, 500)
    first, second = truth + rng.normal(0, 0.2, (2, 500))
    ceiling = metrics.noise_ceiling(2**first, second - first)
    assert ceiling == pytest.approx(metrics.pairwise_accuracy(-truth, 2**first), abs=0.01)
    assert np.isnan(metrics.noise_ceiling(2**first, np.empty(0)))
