"""`tl.template`: schedules with knobs, as a user writes them in a cell."""

import gc
import json
import linecache
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import tvm
from conftest import OPEN_ENDED, assert_matches, new_search, unpacked
from tvm import te
from tvm_functions import blocked_for_gpus, matmul, tiled

import tunerlab as tl
from tunerlab.features.groups import LOOPS, PER_LOOP
from tunerlab.inspection import kernels as listings
from tunerlab.spaces.functions.config import RequirementError, TemplateConfig
from tunerlab_widgets import report

FUNCTION = matmul()
CELL = """
import tvm, tunerlab as tl
from tvm_functions import matmul
function, ROWS = matmul(), [1, 2, 4]
def split(sch, loop, size):
    return sch.split(loop, [None, size])
def build(cfg):
    sch = tvm.s_tir.Schedule(function)
    i, j, k = sch.get_loops(sch.get_sblock("C"))
    split(sch, i, cfg.knob("rows", ROWS))
    if cfg.knob("vector", [False, True]):
        sch.vectorize(j)
    return sch
workload = tl.template(build, lambda a, b: a @ b)
"""


def run_cell(source, namespace=None):
    name, namespace = f"<cell {hash(source)}>", namespace or {"__name__": "__main__"}
    linecache.cache[name] = 0, None, source.splitlines(True), name
    exec(compile(source, name, "exec"), namespace)
    return namespace


def asking(ask):
    """A template that only asks for knobs."""

    def build(cfg):
        ask(cfg)
        return FUNCTION

    return tl.template(build, FUNCTION)


def every_config(workload):
    return list(new_search(tl.CPU().space(workload), "grid").ask(10_000))


def test_a_template_is_tuned_steered_stored_and_shipped(start, tmp_path):
    session = start(tiled(), trials=6, path=tmp_path, restrict={"vectorize": True})
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 6
    assert all(config["vectorize"] for config in session.trials["config"])
    assert session.summary().baseline == "the reference"
    assert session.summary().baseline_s > 0
    by_hand = session.measure({"vectorize": False})
    assert by_hand.status == "ok"
    assert "lanes" not in by_hand.config
    session.compile().save(tmp_path / "fast")
    a, b = torch.randn(24, 40), torch.randn(32, 40).T
    assert_matches(tl.load(tmp_path / "fast")(a, b), a @ b)
    for name in ("trials.csv", "trials.parquet"):
        session.export(tmp_path / name)
        assert list(tl.read_logs(tmp_path / name).trials["config"]) == list(
            session.trials["config"]
        )
    report(session, tmp_path / "report.html")
    assert "vectorize" in unpacked(tmp_path / "report.html")
    assert "vector " in listings.loop_nest(session.space, session.trials["config"][0])


def test_knobs_may_depend_on_other_knobs():
    def ask(cfg):
        outer = cfg.knob("outer", [2, 6])
        cfg.knob("inner", [n for n in range(1, 7) if outer % n == 0])
        if cfg.knob("pack", [False, True]) and outer == 6:
            cfg.require(cfg.knob("width", [4, 8, 16]) != 8)

    found = {tuple(config.values()) for config in every_config(asking(ask))}
    expected = {(2, n, pack) for n in (1, 2) for pack in (False, True)}
    expected |= {(6, n, *rest) for n in (1, 2, 3, 6) for rest in ((False,), (True, 4), (True, 16))}
    assert found == expected


@pytest.mark.parametrize("seed", range(4))
def test_what_a_search_proposes_is_what_the_template_runs(seed):
    limit, extent, divisor = (
        np.random.default_rng(seed).integers([8, 12, 2], [200, 400, 4]).tolist()
    )

    def ask(cfg):
        _, middle, inner = cfg.split("i", extent, parts=3)
        sizes = [cfg.knob(name, [1, 2, 4, 8, 16]) for name in "abc"]
        cfg.require(inner * sizes[0] * sizes[2] <= limit)
        if (middle + sizes[1]) % divisor:
            cfg.order("order", range(3))
            cfg.split("j", 4 * sizes[0])

    search = new_search(tl.CPU().space(asking(ask)), "random", seed=seed)
    for config in search.ask(200):
        ask(cfg := TemplateConfig(config))
        assert cfg.chosen == config


def test_the_size_of_a_large_space_of_alternatives_is_estimated():
    def ask(cfg):
        branch = cfg.knob("branch", ["a", "b"])
        for name in "uvwxyz":
            cfg.knob(branch + name, range(5))

    assert tl.CPU().space(asking(ask)).size == 31_000  # of 2 * 5**6


def test_cfg_gives_factors_orders_and_any_values():
    cfg = TemplateConfig({"i_2": 4, "i_1": 6, "o": "cab", "f": "cos", "t": "(2, 4)"})
    assert cfg.split("i", 48, parts=3) == [2, 6, 4]
    assert cfg.order("o", ["x", "y", "z"]) == ["z", "x", "y"]
    assert cfg.knob("f", [np.sin, np.cos]) is np.cos
    assert cfg.knob("t", [None, (2, 4)]) == (2, 4)
    assert type(cfg.knob("n", np.arange(3))) is int
    with pytest.raises(RequirementError):
        cfg.knob("none", [])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda cfg: None, "asks for no knob"),
        (lambda cfg: cfg.knob("a", 4), "expected a list of values"),
        (lambda cfg: cfg.knob("a", range(10**12)), "over 4,096 values"),
        (lambda cfg: [cfg.knob("a", [n, 5]) for n in (1, 2)], "two knobs"),
        (lambda cfg: cfg.split("a", 0), "positive whole extent"),
        (lambda cfg: cfg.order("a", range(9)), "takes 1 to 6"),
        (lambda cfg: cfg.require(cfg.knob("a", [1, 2]) > 2), "meets its requirements"),
        (lambda cfg: cfg.knob("a", [1, 2]) / 0, r"all \d+ configs.*line \d+.*/ 0.*ZeroDivision"),
        (lambda cfg: cfg.knob("a", [1, 2, np.random.default_rng().random()]), "depend on chance"),
        (lambda cfg: cfg.knob("a", [1, torch.finfo().bits]), "do not import PyTorch"),
    ],
)
def test_a_template_that_cannot_work_says_so_at_once(ask, message):
    with pytest.raises(ValueError, match=message):
        asking(ask)


def test_a_reference_that_does_not_fit_is_refused():
    def build(cfg):
        cfg.knob("a", [1, 2])
        return FUNCTION

    for reference, message in (
        (lambda a, b: a, r"returned \[\(24, 40\)\].*\(24, 32\)"),
        (lambda a: a, "reference failed"),
        (matmul(m=8), "must be the same"),
    ):
        with pytest.raises(ValueError, match=message):
            tl.template(build, reference)
    with pytest.raises(ValueError, match="returned NoneType"):
        tl.template(lambda cfg: None, FUNCTION)


def test_a_rejected_config_is_a_failed_trial_with_the_users_line(start):
    cell = CELL.replace("sch.vectorize(j)", "sch.parallel(k)")
    session = start(run_cell(cell)["workload"], trials=100)
    session.wait()
    trials = session.trials
    assert trials["status"].value_counts().to_dict() == {"ok": 3, "build_error": 3}
    for error in trials["error"].dropna():
        assert "line 12, in build: `sch.parallel(k)`" in error
        assert "not a data parallel" in error


def test_a_wrong_kernel_is_caught_on_negative_inputs_too(start):
    def build(cfg):
        x, floor = te.placeholder((64,)), cfg.knob("floor", [0.0, -9.0])
        return te.create_prim_func([x, te.compute((64,), lambda i: te.max(x[i], floor))])

    session = start(tl.template(build, torch.relu), trials=9)
    session.wait()
    statuses = {trial["config"]["floor"]: trial["status"] for _, trial in session.trials.iterrows()}
    assert statuses == {0.0: "ok", -9.0: "wrong_result"}


def test_tvmscript_in_a_cell_reaches_the_workers(start):
    cell = """
import tunerlab as tl
from tvm.script import tirx as T
def build(cfg):
    lanes = cfg.knob("algorithm", ["winograd"]) and cfg.knob("lanes", [4, 8])
    @T.prim_func(s_tir=True)
    def double(x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")):
        for i in range(64 // lanes):
            for j in T.vectorized(lanes):
                y[i * lanes + j] = x[i * lanes + j] * T.float32(2)
    return double
workload = tl.template(build, lambda x: 2 * x)
"""
    session = start(run_cell(cell)["workload"], trials=9)
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 2, session.trials["error"][0]
    x = torch.randn(64)
    assert torch.equal(session.compile()(x), 2 * x)


@pytest.mark.parametrize(
    "edit",
    [
        ("[1, 2, 4]", "[1, 2, 8]"),
        ("[None, size]", "[size, None]"),
        ("sch.vectorize(j)", "sch.unroll(j)"),
        ("matmul(), ", "matmul(k=41), "),
        ("a @ b", "(a @ b).relu()"),
    ],
)
def test_any_edit_makes_another_workload_and_leaves_the_first_as_it_was(edit):
    namespace = run_cell(CELL)
    first, config = namespace["workload"], {"rows": 4, "vector": True}
    before = tl.CPU().space(first).schedule(config).mod
    assert run_cell(CELL.replace(*edit), namespace)["workload"] != first
    tvm.ir.assert_structural_equal(tl.CPU().space(first).schedule(config).mod, before)
    assert run_cell(f"# a comment\n\n{CELL}")["workload"] == first


def test_a_journal_has_no_code_opens_without_it_and_resumes_with_it(start, tmp_path):
    cell = CELL.replace("[1, 2, 4]", "[1, 2, 3]")
    script = f"{cell}\ntl.tune(workload, trials=2, path={str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])
    header = json.loads((tmp_path / "journal.jsonl").read_text().splitlines()[0])
    assert len(json.dumps(header)) < 800
    gc.collect()
    stored = tl.open(tmp_path)
    assert len(stored.trials) == 2
    assert stored.space.knobs == {"rows": (1, 2, 3), "vector": (False, True)}
    report(stored, tmp_path / "report.html")
    for needs_code in (stored.compile, stored.schedule):
        with pytest.raises(ValueError, match="define it again"):
            needs_code()
    with pytest.raises(ValueError, match="holds another workload"):
        tl.start(run_cell(CELL)["workload"], path=tmp_path)
    session = start(run_cell(cell)["workload"], trials=4, path=tmp_path)
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 4


def test_loop_features_are_read_from_the_scheduled_function():
    space = tl.CPU().space(tiled())
    config = {"rows": 4, "columns_1": 16, "order": "ab", "vectorize": True, "lanes": 8}
    table = tl.Candidates(space, space.rows([config])).features("plan")[0, : LOOPS * PER_LOOP]
    by_loop = (2 ** table.reshape(LOOPS, PER_LOOP) - 1).round()  # the innermost first
    assert by_loop[:7, 0].tolist() == [8, 2, 4, 40, 2, 6, 0]
    assert by_loop[:7, 5].tolist() == [1, 0, 0, 0, 0, 0, 0]  # which are vectors
    assert by_loop[3, 6::3].tolist() == [0, 1, 32]  # the strides of C, A and B along k


def made_up(space, count, seed):
    """The latencies are made up: they fall with the width of the vectors."""
    batch = new_search(space, seed=seed).sample(count)
    return tl.Trials(space, batch.rows, [1e-3 / config.get("lanes", 1) for config in batch])


@pytest.mark.parametrize("model", ["corrected", "boosted_trees", "tree_gru", "attention"])
def test_history_carries_from_one_shape_to_another(model):
    source, target = (tl.CPU().space(tiled(*shape)) for shape in ((48, 64, 16), (24, 32, 40)))
    search = new_search(target, None, model, history=[made_up(source, 96, 0)])
    unseen = made_up(target, 30, 1)
    assert np.corrcoef(search.predict(unseen), unseen.speed)[0, 1] > 0.6


@pytest.mark.parametrize("strategy", [*OPEN_ENDED, "ftuner"])
def test_every_strategy_searches_a_template_and_schedules_few_configs_to_do_so(
    strategy, monkeypatch
):
    space, scheduled = tl.CPU().space(tiled(96, 192, 40)), []
    schedule = space.schedule
    monkeypatch.setattr(space, "schedule", lambda c: scheduled.append(c) or schedule(c))
    search = new_search(space, strategy)
    search.tell(made_up(space, 16, 0))
    batch = search.ask(8)
    assert len(batch) == 8
    assert all(config["rows"] * config["columns_1"] <= 256 for config in batch)
    assert len(scheduled) < 400 < space.size


def test_methods_are_compared_on_a_template():
    table = tl.compare(["random", "guided"], tiled(), seeds=1, trials=3, progress=False)
    assert list(table["status"]) == ["ok"] * 6


def test_a_template_that_binds_threads_runs_through_opencl(start, opencl, tmp_path):
    session = start(blocked_for_gpus(), device=opencl, trials=2, restrict={"shared": True})
    session.wait()
    assert list(session.trials["status"]) == ["ok"] * 2
    assert "__kernel" in listings.assembly(session.space, session.summary().config)
    session.compile().save(tmp_path / "fast")
    a, b = torch.randn(32, 40), torch.randn(40, 64)
    assert_matches(tl.load(tmp_path / "fast")(a, b), a @ b)


def test_a_template_that_binds_no_threads_is_told_what_a_gpu_needs(start, opencl):
    session = start(tiled(), device=opencl, trials=1)
    session.wait()
    assert "sch.bind(outer, 'blockIdx.x')" in session.trials["error"][0]
