"""A candidate that goes wrong costs one trial."""

import numpy as np
import pytest
import torch
from conftest import assert_matches, until, workers
from faults import OPERATOR, FaultyCPU, InOrder

import tunerlab as tl
from tunerlab.core import arrays, timing
from tunerlab.core.trial import Measurement
from tunerlab.measure.local import LocalRunner
from tunerlab.operators import cases
from tunerlab.targets import cpus


def test_each_fault_is_one_failed_trial_with_its_cause(start):
    session = start(OPERATOR, device=FaultyCPU(), strategy=InOrder([1, 7, 2, 3, 4, 5, 6, 8]))
    session.wait()
    trials = session.trials
    assert list(trials["status"]) == [
        "ok", "ok", "run_error", "timeout", "wrong_result", "build_error", "run_error", "ok",
    ]  # fmt: skip
    assert list(trials["latency_s"].notna()) == list(trials["status"] == "ok")
    assert "1 of 40320 outputs" in trials["error"][4]
    assert "memory" in trials["error"][6]
    assert session.summary().config["tile_m"] in (1, 7, 8)


def test_if_every_candidate_fails_the_session_says_why(start):
    session = start(OPERATOR, device=FaultyCPU(), seconds=600, strategy=InOrder([5] * 500))
    session.wait()
    assert "candidates failed, the last with build_error" in session.reason
    with pytest.raises(RuntimeError, match="no kernel"):
        session.compile(fallback=False)
    fast, x = session.compile(), torch.randn(840, 64)
    assert "runs in PyTorch" in fast.report
    assert_matches(fast(x), x @ fast.weights["weight"].T)


def test_tuning_goes_on_after_its_workers_are_killed(start):
    session = start(OPERATOR, trials=30)
    until(lambda: len(session.trials) > 2)
    victims = workers()
    for worker in victims:
        worker.kill()
    session.wait()
    assert len(session.trials) == 30
    assert (session.trials["status"] != "ok").sum() <= len(victims)


def test_one_lucky_timing_does_not_win(start):
    class Lucky(LocalRunner):
        def measure(self, configs, leaders, cancelled):
            for i, result in super().measure(configs, leaders, cancelled):
                yield i, Measurement("ok", 1e-6) if configs[i]["lanes"] == 1 else result

    class LuckyCPU(tl.CPU):
        def runner(self, space, context):
            return Lucky(space, context)

    class GoodAndBad:
        def ask(self, search, count):
            good = search.best(search.sample(500), 1)[0]
            return [good, good | {"lanes": 1, "tile_m": 1, "tile_n": 1}]

    session = start(tl.ops.dense(64, 256, 256), trials=2, device=LuckyCPU(), strategy=GoodAndBad())
    session.wait()
    assert session.trials["latency_s"].idxmin() == 1
    assert session.summary().config == session.trials["config"][0]


def test_interleaved_timing_is_fair_while_the_machine_slows_down():
    pace = iter(np.linspace(1, 3, 18))
    times = timing.interleaved({"a": lambda: 1.1 * next(pace), "b": lambda: next(pace)}, 0, least=9)
    assert times["b"] < times["a"]


def test_rounding_in_a_long_sum_passes_and_one_missing_term_does_not():
    operator = tl.ops.conv2d((1, 512, 7, 7), 1024, 3, padding=1)
    weights = cases.random_weights(operator)
    case = cases.builtin_case(operator, weights)
    x, weight = (torch.tensor(a, dtype=torch.float64) for a in (case.inputs[0], weights["weight"]))
    assert case.mismatch([operator.reference(x, weight=weight).float().numpy()]) is None
    weight[:, -1, -1, -1] = 0
    assert "outputs are off" in case.mismatch(
        [operator.reference(x, weight=weight).float().numpy()]
    )


def test_an_unwritten_output_is_a_mismatch():
    assert arrays.mismatch(np.array([1, np.nan]), np.array([1.0, 0]), 1e-3)
    assert not arrays.mismatch(np.array([np.inf, np.nan]), np.array([np.inf, np.nan]), 1e-3)


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "100000 100000\n"},
        {"cpu.max": "50000 100000\n"},
        {"cpu/cpu.cfs_quota_us": "150000\n", "cpu/cpu.cfs_period_us": "100000\n"},
    ],
)
def test_threads_follow_a_containers_quota(files, tmp_path):
    (tmp_path / "cpu").mkdir()
    unlimited = cpus.usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert cpus.usable_cores(tmp_path) == unlimited
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cpus.usable_cores(tmp_path) == 1
