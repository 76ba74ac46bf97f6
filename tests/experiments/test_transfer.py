"""Learning from history, and the experiments that score it."""

import itertools

import logs
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import new_search
from hypothesis import given, settings
from hypothesis import strategies as st

import tunerlab as tl
from tunerlab.cost_models.moses import Moses
from tunerlab.experiments import metrics, pruning, splits
from tunerlab.experiments.fairness import Fair
from tunerlab.search.interface import Batched, Explaining, Exploring, Measuring
from tunerlab.search.registry import COST_MODELS, strategy_for

LEARNERS = [name for name in COST_MODELS if name != "analytic"]


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    """Three shapes on a target, on a device like it, and on one that is its opposite."""
    folder, sizes = tmp_path_factory.mktemp("logs"), (14, 28, 56)
    logs.landscape(folder / "a", "llvm target", (8, 4, 2), sizes)
    logs.landscape(folder / "b", "llvm alike", (8, 5, 2), sizes)
    logs.landscape(folder / "c", "llvm opposite", (8, 4, 2), sizes, flipped=True)
    return tl.read_logs(folder)


@pytest.fixture(scope="module")
def target(made_up):
    return made_up.select(device="target").tasks[0]


@pytest.fixture(scope="module")
def convolutions():
    return tl.datasets.bundled().select(["C2", "C4", "C6", "C9"], "avx2").only("uniform")


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_ranks_another_operator_with_no_trials(name, convolutions):
    product = tl.datasets.bundled().select("bert-projection", "avx2")
    rng_state = torch.get_rng_state()
    with torch.no_grad():
        scores = tl.evaluate(name, convolutions + product, "by_task", test=product)
    assert scores.loc[0, ["shots", "history"]].tolist() == [
        0,
        sum(t.space.size for t in convolutions.tasks),
    ]
    assert scores.loc[0, "pairwise_accuracy"] > 0.65
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["corrected", "boosted_trees", "moses", "attention"])
def test_another_device_helps(name, made_up, target):
    history = made_up.select(device="alike")
    session = tl.tune(
        target, device=tl.Replay(made_up), cost_model=name, history=history, trials=4, seed=0
    )
    assert session.summary().latency_s < 1.4 * target.best_s


def test_the_default_lets_go_of_a_history_that_misleads(made_up, target):
    methods = {
        "scratch": tl.Method(),
        "misled": tl.Method(history=made_up.select(device="opposite")),
    }
    table = tl.compare(methods, target, seeds=3, trials=80, until=1, first_batch=0)
    scratch, misled = table.to_reach(1)["trials"]
    assert misled <= scratch < 80


def test_history_reaches_a_live_session_from_another_target(start):
    recorded = tl.datasets.bundled().select("C3", "sse")
    session = start(
        tl.catalogue.RESNET18["C5"], trials=3, cost_model="boosted_trees", history=recorded
    )
    session.wait()
    assert session.trials["predicted"].notna().all()
    assert set(session.trials["status"]) == {"ok"}


def test_a_history_that_cannot_be_used_is_named(made_up, target, convolutions):
    options = {"device": tl.Replay(made_up), "trials": 2}
    with pytest.warns(UserWarning, match="starts from nothing"):
        tl.tune(target, history=convolutions, **options)
    with pytest.raises(ValueError, match="Analytic cannot use a history"):
        tl.start(target, history=made_up, cost_model="analytic", **options)
    with pytest.raises(ValueError, match="history=3"):
        tl.start(target, history=3, **options)


def test_autotvms_global_model_fades(made_up, target):
    sources = [task.measured for task in made_up.select(device="opposite").tasks]
    search = new_search(target.space, "random", "boosted_trees", history=sources)

    def accuracy():
        return metrics.pairwise_accuracy(search.predict(target.measured), target.measured.latency_s)

    assert accuracy() < 0.2
    search.tell(target.measured[::2])
    assert accuracy() > 0.8


def test_moses_steps_the_transferable_weights_and_decays_the_rest(made_up, target):
    model = Moses(share=0.3, decay=0.01)
    model.learn([task.measured for task in made_up.select(device="alike").tasks], target.space)
    model.fit(target.measured[:20])
    before = {name: w.detach().clone() for name, w in model._learner.network.named_parameters()}
    model.fit(target.measured[:21])  # three steps, with momentum from the first fit
    masks = np.concatenate([mask.ravel() for mask in model.transferable.values()])
    assert masks.mean() == pytest.approx(0.3, abs=0.001)
    name = "body.layers.0.weight"
    after, mask = model._learner.network.get_parameter(name).detach(), model.transferable[name]
    torch.testing.assert_close(after[~mask], before[name][~mask] * 0.99**3)
    assert (after - before[name] * 0.99**3)[mask].abs().mean() > 1e-4


def test_the_controller_stops_early_on_measured_picks(made_up, target):
    history = made_up.select(device="alike")
    session = tl.tune(
        target, device=tl.Replay(made_up), strategy="moses", history=history, trials=400, seed=0
    )
    assert "settled" in session.reason
    assert len(session.trials) < 100
    assert session.summary().latency_s == target.best_s


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([1, 2, 3, 5, np.nan])), max_size=12))
def test_pairwise_accuracy_follows_its_definition(rows):
    pairs = [(a, b) for a, b in itertools.permutations(rows, 2) if a[1] < b[1]]
    marks = [(1 + np.sign(a[0] - b[0])) / 2 for a, b in pairs]
    accuracy = metrics.pairwise_accuracy([r[0] for r in rows], [r[1] for r in rows])
    assert accuracy == pytest.approx(np.mean(marks) if marks else np.nan, nan_ok=True)


def test_the_other_metrics():
    scores, latency_s = np.array([4, 3, 2, 1]), np.array([np.nan, 4, 2, 1])
    assert [metrics.top_k(scores, latency_s, k) for k in (1, 2, 4)] == [0, 0.25, 1]
    assert metrics.line_errors(3 / latency_s + 1, latency_s) == pytest.approx((0, 1), abs=1e-6)
    assert metrics.cmat(1.5, 1.2) == pytest.approx(80)


@pytest.mark.parametrize(
    ("split", "key"),
    [
        ("within_task", lambda space, config: (space.operator, space.hardware.name, config)),
        ("by_task", lambda space, config: space.operator),
        ("by_device", lambda space, config: space.hardware.name),
    ],
)
def test_no_split_has_its_test_data_on_both_sides(split, key, made_up):
    def keys(batches):
        return {key(batch.space, config) for batch in batches for config in batch.identities()}

    for fold in splits.SPLITS[split](made_up.tasks, None, 0, np.random.default_rng(0)):
        tested = keys(case.unseen for case in fold.cases)
        assert tested
        assert fold.history
        assert not tested & keys(fold.history)


def test_pruning_drops_failures_and_starved_tasks_first(made_up):
    tasks = [task.measured for task in made_up.tasks]
    tasks[0] = tl.Trials(
        tasks[0].space, tasks[0].rows, np.r_[tasks[0].latency_s[:100], [np.nan] * 400]
    )
    tasks[1] = tasks[1][:3]
    kept = pruning.stratified(tasks, 0.5, np.random.default_rng(0))
    assert len(kept) == len(tasks) - 1
    assert all(trials.ok.all() for trials in kept)
    half = pytest.approx(sum(map(len, tasks)) / 2, rel=0.01)
    assert sum(map(len, kept)) == half
    assert sum(map(len, pruning.uniform(tasks, 0.5, np.random.default_rng(0)))) == half


class Remembers:
    """A user's model, which knows only what it has been fitted to."""

    def __init__(self):
        self.known = {}

    def fit(self, trials):
        assert len(self.known) <= len(trials), "another run has used this model"
        self.known |= zip(trials.identities(), trials.speed, strict=True)

    def predict(self, candidates):
        assert not hasattr(candidates, "latency_s")
        return [self.known.get(key, 0) for key in candidates.identities()]


def test_evaluate_shows_a_model_none_of_its_test_data(made_up):
    scores = tl.evaluate(Remembers(), made_up, "within_task")
    assert list(scores["pairwise_accuracy"]) == [0.5] * 9
    with pytest.raises(ValueError, match="nothing to learn from"):
        tl.evaluate(Remembers(), made_up, "by_device")
    with pytest.raises(ValueError, match="split='random'"):
        tl.evaluate("mlp", made_up, "random")


def test_compare_is_fair_and_repeats_by_seed(made_up):
    methods, tasks = ["random", "boosted_trees", Remembers()], made_up.tasks[:2]
    table, again = (tl.compare(methods, tasks, seeds=2, trials=10) for _ in range(2))
    assert len(table) == 3 * 2 * 2 * 10
    assert list(table["config"]) == list(again["config"])
    first = table[table["trial"] <= 4].assign(config=table["config"].map(str))
    assert set(first.groupby(["task", "seed", "trial"])["config"].nunique()) == {1}
    assert first["config"].nunique() > 4
    assert (table["seconds"] > 1.5 * table["trial"]).all()
    curves = table.curves()
    assert len(curves) == 3 * 2 * 10
    assert (curves["low"] <= curves["median"]).all()
    assert curves["high"].max() <= 1
    assert set(table.to_reach(0)["trials"]) == {1}
    assert table.cmat("random").set_index("method")["cmat"]["random"] == 0


def test_compare_has_no_prior_unless_asked(convolutions):
    table = tl.compare(["guided", "corrected"], convolutions.tasks[0], seeds=1, trials=1)
    assert list(table["predicted"].notna()) == [False, True]


def test_compare_refuses_a_history_with_the_target_in_it(made_up, target):
    renamed = tl.read_logs(target.origin.folder / "a", device="another name")
    for history in (made_up, renamed):
        with pytest.raises(ValueError, match="overlaps the target"):
            tl.compare([tl.Method(history=history)], target)
    for hold_out, left in (("device", 6), ("task", 6)):
        method = tl.Method(history=made_up, hold_out=hold_out)
        assert len(method.history_for([target.operator], [target]).tasks) == left
    with pytest.raises(ValueError, match="live tasks only"):
        tl.compare(["metaschedule"], target)


def test_compare_resumes_and_notices_a_changed_method(target, tmp_path):
    def run(model, seeds):
        return tl.compare({"mine": model}, target, seeds=seeds, trials=6, path=tmp_path)

    first = run(Remembers, 2)
    pd.testing.assert_frame_equal(run(Remembers, 3)[:12], first)
    assert len(list(tmp_path.iterdir())) == 3
    changed = type("Remembers", (Remembers,), {"predict": lambda self, batch: batch["tile_x"]})
    assert list(run(changed, 2)["config"]) != list(first["config"])


@pytest.mark.slow
def test_stock_metaschedule_is_a_live_method():
    operator = tl.ops.dense(32, 32, 32, bias=True, activation="relu")
    table = tl.compare(["metaschedule", "random"], operator, seeds=1, trials=2)
    assert list(table["method"]) == ["metaschedule"] * 2 + ["random"] * 2
    assert set(table["status"]) == {"ok"}
    assert "tile1_1" in table["config"][0]
    assert table["quality"].max() == 1


@pytest.mark.parametrize("name", ["random", "autotvm", "moses", "ftuner_unmeasured"])
def test_a_compared_strategy_keeps_its_optional_members(name):
    strategy = strategy_for(name)
    wrapped = Fair(strategy, 4, {})
    protocols = {Batched: "batch", Explaining: "reason", Exploring: "exploration"}
    for protocol, member in (protocols | {Measuring: "measure"}).items():
        assert isinstance(wrapped, protocol) == isinstance(strategy, protocol)
        assert getattr(wrapped, member, None) == getattr(strategy, member, None)


def test_compare_refuses_a_history_that_a_model_cannot_use(made_up, target):
    method = tl.Method(cost_model=Remembers, history=made_up, hold_out="device")
    with pytest.raises(ValueError, match="Remembers cannot use a history"):
        tl.compare([method], target)
