"""Any PrimFunc, through its generated space."""

from collections import Counter
from contextlib import closing

import pytest
import torch
from conftest import assert_matches, new_search
from tvm import te, topi
from tvm_functions import matmul

import tunerlab as tl
from tunerlab.core.budget import Clock
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.local import LocalRunner
from tunerlab.spaces.functions.describing import describe


def test_sampling_decisions_are_knobs_that_choose_distinct_programs():
    space = tl.CPU().space(describe(matmul()))
    assert {"sketch", "i_1", "j_3", "k_1", "unroll"} <= set(space.knobs)
    configs = [config for config in new_search(space).sample(24) if config["sketch"] != "rules"][:6]
    assert all(24 % (c["i_1"] * c["i_2"] * c["i_3"]) == 0 for c in configs)
    assert len({space.schedule(config).mod.script() for config in configs}) == 6


def test_a_primfunc_is_tuned_stored_and_shipped(start, tmp_path):
    session = start(matmul(), trials=12, path=tmp_path)
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 12
    assert session.summary().baseline == "the unscheduled function"
    assert start(matmul(), trials=12, path=tmp_path).wait()
    tl.open(tmp_path).compile().save(tmp_path / "fast")
    a, b = torch.randn(24 * 40 + 1)[1:].view(24, 40), torch.randn(32, 40).T
    assert_matches(tl.load(tmp_path / "fast")(a, b), a @ b)


def test_a_primfunc_is_checked_and_timed_against_the_users_reference(start):
    session = start(tl.template(matmul(), reference=torch.matmul), trials=2)
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 2
    assert (session.summary().baseline, session.summary().baseline_s > 0) == ("the reference", True)
    session = start(tl.template(matmul(), reference=lambda a, b: -a @ b), trials=2)
    session.wait()
    assert list(session.trials["status"]) == ["wrong_result"] * 2


def test_a_function_of_several_stages(start):
    x = te.placeholder((16, 96))
    session = start(te.create_prim_func([x, topi.nn.softmax(x)]), trials=12, strategy="autotvm")
    session.wait()
    assert (session.trials["status"] == "ok").sum() >= 8
    x = torch.randn(16, 96)
    assert_matches(session.compile()(x), x.softmax(-1))


def test_integers_and_several_outputs_with_little_to_tune(start):
    table, index = te.placeholder((9,), "int64"), te.placeholder((5,), "int32")
    taken = te.compute((5,), lambda i: table[index[i]], name="taken")
    next_index = te.compute((5,), lambda i: index[i] + 1, name="next")
    session = start(te.create_prim_func([table, index, taken, next_index]), trials=100)
    session.wait()
    assert "every config" in session.reason
    table, index = torch.arange(9) * 10, torch.tensor([8, 0, 3, 3, 1], dtype=torch.int32)
    torch.testing.assert_close(session.compile()(table, index), (table[index], index + 1))


def test_a_symbolic_shape_is_refused():
    x = te.placeholder((te.var("n"),))
    with pytest.raises(ValueError, match="fixed shape"):
        tl.start(te.create_prim_func([x, te.compute(x.shape, lambda i: x[i] + 1)]))


def remeasurement_counts(unscheduled_s):
    """Return how often the unscheduled function and a finalist are timed, if the first seems to
    take so long; and the re-measurement."""
    counts = Counter()

    class Counting(LocalRunner):
        def _call_evaluator(self, key, *request, **options):
            latency_s = super()._call_evaluator(key, *request, **options)
            counts["unscheduled" if key is None else "finalist"] += key != "peak"
            return latency_s if key else unscheduled_s

    space = tl.CPU().space(describe(matmul()))
    with closing(Counting(space, MeasureContext(Clock()))) as runner:
        remeasurement = runner.remeasure(list(new_search(space).sample(1)), 0.5, lambda: False)
    return counts, remeasurement


def test_the_unscheduled_function_is_warmed_and_then_timed_in_every_round():
    counts, remeasurement = remeasurement_counts(1e-5)
    assert counts["unscheduled"] == 1 + counts["finalist"] > 1
    assert remeasurement.baseline_s > 0


def test_a_slow_unscheduled_function_is_timed_warm_once_and_kept_out_of_the_rounds():
    counts, remeasurement = remeasurement_counts(0.75)
    assert (counts["unscheduled"], remeasurement.baseline_s) == (1, 0.75)
