"""The analytic model's account of why a trial is slow."""

import logs
import numpy as np
import pytest
import torch

import tunerlab as tl
from tunerlab.features.account import cycles_by_cause
from tunerlab.features.candidates import Candidates
from tunerlab.inspection import EmptyError, runs
from tunerlab.inspection.account import Account, Cause
from tunerlab.spaces.registry import space_for
from tunerlab.targets import cpus, gpus

T = torch.export.Dim("T", min=1, max=37)


def recorded_space(position):
    return tl.datasets.bundled().tasks[position].space.template


@pytest.mark.parametrize(
    "make",
    [
        *(lambda position=position: recorded_space(position) for position in range(0, 350, 50)),
        lambda: space_for(tl.ops.dense(4 * T, 70, 96), cpus.detect()),
        lambda: space_for(tl.ops.dense(4096, 4096, 4096), gpus.PUBLISHED["t4"]),
        lambda: space_for(tl.ops.dense(256, 256, 256, dtype="float16"), gpus.PUBLISHED["h100"]),
    ],
)
def test_the_causes_add_up_to_the_analytic_cost(make):
    batch = Candidates.spread_over(space := make(), 12)
    totals = [sum(cycles_by_cause(space, config).values()) for config in batch]
    # The features come from the joint plan of many configs, which is not quite each one's own.
    np.testing.assert_allclose(totals, np.exp2(batch.features("cost")[:, 0]), rtol=2e-3)


def test_a_known_fault_is_the_largest_loss():
    task = tl.datasets.bundled().select("C6", "avx2, 2").tasks[0]
    space = space_for(tl.ops.dense(96, 256, 256), task.origin.hardware)
    good = {"vector_axis": "n", "pack": "once", "lanes": 8, "tile_m": 6, "tile_n": 16, "split_m": 2}
    good |= {"split_n": 1, "split_k": 1, "order": "nm", "unroll": 1, "threads": 2}
    before = cycles_by_cause(space, good)
    assert before["spills"] == 0
    for change, cause in (({"threads": 1}, "idle_threads"), ({"tile_m": 12}, "spills")):
        after = cycles_by_cause(space, good | change)
        assert max(after, key=lambda name: after[name] - before[name]) == cause


@pytest.mark.parametrize(
    ("estimated", "measured", "start"),
    [
        (2, 2.1, "The estimate expects 2.00 times the best's time, with the largest loss to b"),
        (1.2, 3, "The model explains only part"),
        (3, 1.2, "The model overstates"),
        (0.9, 2, "The cause is not one that the model knows"),
        (2, 0.99, "The model is wrong here"),
        (1.01, 1.02, "There is little to explain"),
    ],
)
def test_the_sentence_owns_up_to_a_disagreement(estimated, measured, start):
    causes, best = [Cause("a", ""), Cause("b", "")], np.array([0.8, 0.2])
    sentence = Account(causes, np.array([0.8, estimated - 0.8]), best, measured, False).sentence
    assert sentence.startswith(start)
    assert sentence.endswith(f"took {measured:.2f} times.")


def test_with_no_estimate_the_reason_is_given(tmp_path):
    (tmp_path / "log").write_text(logs.lines(logs.autotvm(2), logs.autotvm(4, error=6)))
    (run,) = runs(tmp_path / "log")
    with pytest.raises(EmptyError, match="only knobs"):
        Account.of(run, 0)
    with pytest.raises(EmptyError, match="failed"):
        Account.of(run, 1)
