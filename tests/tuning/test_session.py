"""Sessions on real workers: budgets, steering and plug-ins."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
from conftest import assert_matches, until, workers

import tunerlab as tl

SMALL = tl.ops.dense(16, 48, 64)


def test_a_session_measures_its_budget_and_names_a_winner(start):
    session = start(SMALL, trials=13)
    assert session.state == "running"
    session.wait()
    trials, summary = session.trials, session.summary()
    assert (session.state, len(trials)) == ("finished", 13)
    assert set(trials["status"]) == {"ok"}
    assert set(trials["origin"]) == {"measured"}
    assert set(trials["task"]) == {SMALL.name}
    assert set(trials["device"]) == {tl.CPU().hardware.name}
    assert trials["predicted"].notna().all()
    assert trials["elapsed_s"].is_monotonic_increasing
    assert summary.raced
    assert summary.config in list(trials["config"])
    assert summary.baseline_s > 0 < summary.peak_gflops
    assert {"start", "search", "build", "measure", "race"} <= set(summary.phases_s)
    assert not workers()

    with pytest.raises(ValueError, match="budget is spent"):
        session.resume()
    session.resume(trials=3)
    session.wait()
    assert session.trials["config"].map(str).nunique() == 16


def test_steering(start):
    session = start(SMALL, seconds=600)
    until(lambda: len(session.trials))
    assert session.compile(fallback=False).config in list(session.trials["config"])
    assert session.state == "running"

    session.pause()
    count, elapsed_s = len(session.trials), session.clock.elapsed_s
    time.sleep(0.5)
    assert session.wait()
    assert (session.state, len(session.trials)) == ("paused", count)
    assert session.clock.elapsed_s == elapsed_s

    session.restrict(tile_m=(2, 3), threads=1)
    session.step()
    stepped = session.trials[count:]
    assert session.state == "paused"
    assert stepped["round"].nunique() == 1
    assert all(c["tile_m"] in (2, 3) and c["threads"] == 1 for c in stepped["config"])

    session.restrict()
    session.resume()
    assert not session.wait(timeout=0.05)
    until(lambda: any(c["tile_m"] > 3 for c in session.trials[count:]["config"]))
    session.stop()
    assert (session.state, session.summary().raced) == ("stopped", True)
    names = [event["name"] for event in session.journal.contents.events]
    assert names == ["run", "pause", "restrict", "step", "restrict", "run", "stop", "end"]


def test_a_restriction_that_is_used_up_ends_with_the_reason(start):
    session = start(SMALL, seconds=600, paused=True)
    session.restrict(**session.nearest({}))
    session.resume()
    session.wait()
    assert "restriction leaves no config" in session.reason
    assert len(session.trials) == 1


def test_a_space_smaller_than_the_budget_ends_with_the_reason(start):
    session = start(tl.ops.dense(1, 1, 1), trials=1000, device=tl.CPU(threads=1))
    session.wait()
    assert "every config" in session.reason
    assert len(session.trials) == session.space.size


def test_a_budget_too_small_for_any_trial_still_gives_a_checked_kernel(start):
    session = start(SMALL, seconds=0.01)
    session.wait()
    assert session.trials.empty
    fast, x = session.compile(fallback=False), torch.randn(16, 64)
    assert fast.config
    assert_matches(fast(x), x @ fast.weights["weight"].T)


def test_plug_ins_written_in_a_cell(start):
    class CountsTrials:
        seen = 0

        def fit(self, trials):
            self.seen = len(trials)

        def predict(self, candidates):
            return [self.seen for _ in candidates]

    class OneRow:
        def ask(self, search, count):
            return [config | {"tile_m": 1} for config in search.sample(count)]

    session = start(SMALL, trials=12, strategy=OneRow(), cost_model=CountsTrials())
    session.wait()
    trials = session.trials
    assert {config["tile_m"] for config in trials["config"]} == {1}
    # Each prediction knew only the rounds before its own.
    before = trials["round"].map(lambda number: (trials["round"] < number).sum())
    np.testing.assert_array_equal(trials["predicted"].fillna(0), before)


def test_wait_raises_what_a_plug_in_raised_and_the_trials_survive(start):
    class Broken:
        def fit(self, trials):
            raise ZeroDivisionError("my model")

        def predict(self, candidates):
            return np.zeros(len(candidates))

    session = start(SMALL, trials=50, cost_model=Broken())
    with pytest.raises(ZeroDivisionError, match="my model"):
        session.wait()
    assert session.state == "failed"
    assert session.compile(fallback=False).config in list(session.trials["config"])


def test_an_interrupt_stops_tune_and_keeps_the_results(tmp_path):
    def interrupt():
        journal = tmp_path / "journal.jsonl"
        until(lambda: journal.exists() and '"trial"' in journal.read_text())
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()
    session = tl.tune(SMALL, seconds=600, path=tmp_path)
    assert session.state == "stopped"
    assert session.summary().raced
    assert not workers()


def test_two_sessions_take_turns(start):
    log = []

    class Logged:
        def ask(self, search, count):
            log.append(self)
            time.sleep(0.2)
            assert log[-1] is self, "the other session searched during this one's turn"
            return search.sample(count)

    sessions = [start(SMALL, trials=26, strategy=Logged()) for _ in range(2)]
    for session in sessions:
        session.wait()
    assert [len(session.trials) for session in sessions] == [26, 26]
    assert len(set(log[:3])) == 2
    spans = [session.summary().phases_s["wait"] for session in sessions]
    assert min(spans) > 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": 0}, "seconds=0"),
        ({"seconds": float("nan")}, "seconds=nan"),
        ({"trials": 2.5}, "trials=2.5"),
        ({"strategy": "best"}, "strategy='best'.*guided"),
        ({"cost_model": object()}, "fit and predict"),
        ({"device": "tpu"}, "device='tpu'"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tl.start(SMALL, path=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_the_users_process_is_left_as_it_was(tmp_path):
    script = """
import os, sys, psutil
def state():
    affinity = getattr(psutil.Process(), "cpu_affinity", list)()
    return dict(os.environ), affinity, sys.excepthook
before = state()
import tunerlab as tl
assert not {"torch", "tvm", "numpy", "pandas"} & set(sys.modules) and state() == before
import torch, xgboost
before, rng, threads = state(), torch.get_rng_state(), torch.get_num_threads()
tl.tune(tl.ops.dense(64, 64, 64), trials=4).compile(fallback=False)(torch.ones(64, 64))
assert state() == before and threads == torch.get_num_threads()
assert torch.equal(rng, torch.get_rng_state())
tl.start(tl.ops.dense(64, 64, 64))  # exit with a session still running
"""
    (tmp_path / "unguarded.py").write_text(script)
    subprocess.run([sys.executable, "unguarded.py"], cwd=tmp_path, check=True, env=os.environ)
