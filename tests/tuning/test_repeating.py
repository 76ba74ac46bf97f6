"""Running a start cell again keeps what was steered, and `script()` repeats a session."""

import subprocess
import sys

import pytest
import torch

import tunerlab as tl
from tunerlab.core.call_site import CallSite
from tunerlab.frontend import parsing

OPERATOR = tl.ops.dense(16, 32, 24, bias=True)


@pytest.fixture(scope="module")
def task():
    return tl.datasets.bundled().only("whole").select("C7", "avx2").tasks[0]


def acts(script):
    return [line for line in script.splitlines() if line.startswith("session.")]


def run(script, folder):
    (folder / "script.py").write_text(script + "\nprint(session.script())")
    done = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_same_call_keeps_added_budget_and_chosen_plug_ins(task, tmp_path):
    def cell(**changes):
        options = {"trials": 6, "strategy": "genetic"} | changes
        return tl.tune(task, device=tl.Replay(task), path=tmp_path, **options)

    session = cell()
    session.configure(strategy="autotvm", cost_model="gaussian_process", exploration=0.5)
    chosen = {"strategy": "autotvm", "cost_model": "gaussian_process", "exploration": 0.5}
    session.resume(trials=4)
    session.wait()
    for again in (cell(), tl.open(tmp_path), cell(strategy=None)):
        assert (again.budget.trials, again.plug_ins) == (10, chosen)
    changed = cell(trials=12, strategy="random")
    assert (len(changed.trials), changed.plug_ins["strategy"]) == (12, "random")


def test_a_step_of_so_many_trials_ignores_the_budget(task):
    session = tl.start(task, device=tl.Replay(task), trials=3, paused=True)
    assert (session.state, len(session.trials)) == ("paused", 0)
    session.step(until=21)
    session.step(until=5)
    assert (session.state, len(session.trials)) == ("paused", 21)
    with pytest.raises(ValueError, match="until=-1"):
        session.step(until=-1)
    session.stop()


def test_a_region_with_no_program_is_refused_and_ends_nothing(start):
    session = start(tl.ops.dense(512, 512, 512), paused=True)
    knobs = session.space.knobs
    with pytest.raises(ValueError, match="no program has"):
        session.restrict(lanes=knobs["lanes"][-1], tile_n=knobs["tile_n"][0], vector_axis="n")
    assert (session.state, session.restriction) == ("paused", {})


@pytest.mark.parametrize("is_stored", [False, True])
def test_the_script_repeats_each_act_after_as_many_trials(start, tmp_path, is_stored):
    path = tmp_path / "it's here" if is_stored else None
    session = start(OPERATOR, trials=3, strategy="random", path=path, restrict={"threads": 1})
    session.wait()
    session.restrict(tile_m=[2, 4])
    with pytest.raises(ValueError, match="tile_m"):
        session.restrict(tile_m=999)
    session.measure({"tile_m": 1, "unroll": 2})
    session.configure(cost_model="analytic")
    session.step(until=6)
    session.stop()
    script = (tl.open(path) if is_stored else session).script()
    assert [act.partition("(")[0].removeprefix("session.") for act in acts(script)] == [
        *["restrict", "step", "stop", "restrict", "measure", "step", "configure", "step", "stop"]
    ]
    assert "strategy='random'" in script
    assert acts(run(script, tmp_path)) == acts(script)
    assert len(session.trials) == 6 == len(tl.open(path).trials if is_stored else session.trials)


def test_a_script_brings_the_definitions_that_its_workload_needs(tmp_path):
    original = """
import torch
import tunerlab as tl
WIDTH = 24
secret = "unrelated"
class Wide(torch.nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, 16)
class Mine:
    def ask(self, search, count):
        return search.sample(count)
layer = Wide()
layer.eval()
print(secret)
session = tl.tune(layer, (torch.ones(4, WIDTH),), strategy=Mine, trials=2, path="run")
"""
    script = run(original, tmp_path).removeprefix("unrelated\n")
    assert "layer.eval()" in script
    assert "secret" not in script
    assert "path" not in script
    assert run(script, tmp_path) == script


def test_a_model_that_was_tuned_inside_a_function_is_repeated_by_its_tasks(start, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(16, 24), torch.nn.Linear(24, 8))
    session = start(model, (torch.ones(4, 16),), trials=2, tasks=[1])
    session.wait()
    assert acts(run(session.script(), tmp_path)) == acts(session.script())


def test_only_the_latest_definition_of_a_name_is_needed():
    cells = ["a = 1\nb = a", "def f(:", "a = 2\nxs = []", "for i in range(a):\n    xs.append(i)"]
    assert CallSite({}, cells).definitions(["len(xs)"]) == ["a = 2", "xs = []", cells[3]]


@pytest.mark.parametrize("operator", [*tl.catalogue.NAMED.values(), OPERATOR], ids=str)
def test_an_operators_code_gives_it_back(operator):
    assert parsing.parse_operator(parsing.code_of(operator))[0] == operator
