"""The views as plain functions, and their pages on every kind of source."""

import subprocess
import sys
import xml.etree.ElementTree as ET
from itertools import pairwise

import logs
import numpy as np
import plotly.graph_objects as go
import pytest
import torch

import tunerlab as tl
from tunerlab import inspection
from tunerlab_widgets import assets, figures, snapshot, tabs
from tunerlab_widgets.board import Board
from tunerlab_widgets.figures import palette, style

WITH_A_TARGET = ("pruning", "moses_weights")


@pytest.fixture(scope="module")
def history():
    return tl.datasets.bundled().select("C6")


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return tl.read_logs(logs.landscape(tmp_path_factory.mktemp("logs") / "log", "cuda a100"))


@pytest.fixture(scope="module")
def model():
    layers = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Linear(32, 8))
    shapes = ({0: torch.export.Dim("rows", max=9)},)
    session = tl.tune(layers, (torch.ones(4, 16),), dynamic_shapes=shapes, trials=6, history=False)
    session.compile()
    return session


@pytest.mark.parametrize("name", figures.__all__)
def test_every_view_is_a_plotly_figure(name, history, grid, model):
    source = tl.compare(["random"], grid, seeds=2, trials=4) if name == "curves" else history
    if name == "failures":
        source = failed(grid)
    if getattr(figures, name).__module__.endswith((".model", ".shapes")):
        source = history.tasks[0] if name == "funnel_speeds" else model
    targets = history.tasks[:1] if name in WITH_A_TARGET else []
    figure = getattr(figures, name)(source, *targets)
    assert isinstance(figure, go.Figure)
    assert figure.data


def test_a_networks_curves_are_its_latency():
    network = tl.datasets.bundled().network("minilm", "sse")
    table = tl.compare(["random"], network, seeds=1, trials=40)
    figure = figures.curves(table)
    _band, line, best = figure.data
    assert line.y[-1] == pytest.approx(1e3 * table["best_s"].iloc[-1])
    assert np.isfinite(line.y).all()
    assert best.y[0] == pytest.approx(1e3 * network.best_s)
    assert figure.layout.xaxis.title.text == "Replayed trials, among random configs"


def test_every_filter_of_the_funnel_cuts_and_the_best_config_passes(history):
    task = history.select(device="avx512, 2").tasks[0]
    speeds = list(inspection.shapes.funnel_speeds(task).values())
    assert all(len(after) < 0.9 * len(before) for before, after in pairwise(speeds[:5]))
    assert speeds[-1].max() > 0.95
    assert np.median(speeds[-1]) > 2 * np.median(speeds[0])


def failed(history):
    log = history.tasks[0].origin.folder / "failed"
    log.write_text(logs.lines(logs.autotvm(error=2), logs.autotvm(2, error=2)))
    return tl.read_logs(log)


def test_progress_shows_the_trials(start):
    operator = tl.ops.dense(32, 128, 128)
    session = start(operator, trials=6)
    assert figures.progress(session).data[0].name == "Trial"
    session.wait()
    lines = {trace.name: trace for trace in figures.progress(session).data}
    speeds = operator.flops / 1e9 / session.trials["latency_s"]
    assert list(lines["Trial"].y) == pytest.approx(list(speeds))
    assert lines["Best so far"].y[-1] == pytest.approx(speeds.max())
    baseline_s = session.summary().baseline_s
    assert lines["PyTorch"].y[0] == pytest.approx(operator.flops / 1e9 / baseline_s)


def test_of_many_points_the_outliers_are_drawn():
    x, y = np.arange(100_000.0), np.random.default_rng(0).normal(size=100_000)
    y[[5, 77_777]] = 30, -30
    shown = style.visible(x, y)
    assert {5, 77_777} <= set(shown)
    assert len(shown) <= style.MAX_POINTS


def test_the_space_views_find_what_was_put_there(grid):
    dots = figures.heat_map(grid, "tile_x", "tile_y").data[1]
    assert len(dots.x) == 100
    fastest = np.argmax(dots.marker.color)
    assert (dots.x[fastest], dots.y[fastest]) == (7, 3)  # the positions of 8 and 4
    assert figures.importance(grid).layout.yaxis.ticktext[0] == "tile_x"
    assert max(figures.roofline(grid).data[1].y) == 19500


def test_portability_is_a_ratio_of_recorded_latencies(grid, tmp_path):
    other = tl.read_logs(logs.landscape(tmp_path / "log", "llvm", best=(4, 4, 2)))
    np.testing.assert_allclose(figures.portability(grid + other).data[0].z, [[1, 1.5], [1.5, 1]])


def test_only_earlier_predictions_are_drawn(grid):
    few = inspection.runs(grid)[0].first(5)
    assert "No trial has a prediction" in figures.predictions(few).layout.annotations[0].text
    session = tl.tune(grid.tasks[0], device=tl.Replay(grid), trials=30, seed=0)
    drawn = np.concatenate([trace.x for trace in figures.predictions(session).data])
    assert list(drawn) == list(session.trials["predicted"].dropna())
    misses = inspection.predictions.worst_misses(inspection.runs(session)[0])
    assert all(miss.predicted_rank != miss.true_rank for miss in misses)


@pytest.mark.parametrize(
    "kind",
    ["model", "one task", "paused", "failed", "one trial", "left to PyTorch", "no tasks", "stored"],
)
def test_no_panel_fails_on_a_thin_source(kind, grid, model, tmp_path, start):
    if kind == "left to PyTorch":
        with pytest.warns(UserWarning, match="left to PyTorch"):
            source = start(torch.nn.ReLU(inplace=True), (torch.ones(3),))
    elif kind == "no tasks":
        source = start(torch.nn.Softmax(0), (torch.ones(3),))
    elif kind == "model":
        source = model
    elif kind == "one task":
        source = model.task(1)
    elif kind == "paused":
        source = start(tl.ops.dense(8, 8, 8))
        source.pause()
    elif kind == "failed":
        source = failed(grid)
    else:
        source = tl.tune(grid.tasks[0], device=tl.Replay(grid), trials=1, path=tmp_path)
        source = tl.open(tmp_path) if kind == "stored" else source
    board = Board(source, list(tabs.TABS), synchronous=True)
    for board.tab in tabs.TABS:
        page = board.page({})
        assert not [block for block in page["blocks"] if "failed" in block.get("body", {})]
        assert assets.to_json(page)
    assert ET.fromstring(snapshot.svg(board.state.runs_chosen_first)).tag.endswith("svg")


def test_a_board_of_one_task_shows_and_steers_that_task(model):
    task = model.task(1)
    board = Board(task, list(tabs.TABS), synchronous=True)
    assert [run.task.name for run in board.state.runs] == [task.task_name]
    assert board.page({})["tabs"] == [name for name in tabs.TABS if name != "Runs"]
    board.state.session.restrict()
    assert board.page({})["script"].endswith(f"session.task({task.task_name!r}).restrict()")
    assert model.journal.contents.events[-1]["task"] == task.task_name


def test_importing_the_widgets_loads_no_slow_library():
    slow = ["pandas", "scipy", "torch.export", "tvm", "xgboost"]
    script = f"import sys, tunerlab_widgets; print([m for m in {slow} if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_a_figure_says_what_it_leaves_out(tmp_path):
    rng = np.random.default_rng(0)

    def trial():
        more = [[f"knob{i}", "ot", int(rng.integers(3))] for i in range(24)]
        return logs.autotvm(int(rng.integers(1, 60)), [rng.uniform(1, 2)], more=more)

    (tmp_path / "log").write_text(logs.lines(*(trial() for _ in range(400))))
    source = tl.read_logs(tmp_path / "log")
    layout = figures.parallel_coordinates(source).layout
    assert "300 of the 400 trials" in layout.title.text
    unnamed = set(source.tasks[0].space.knobs) - set(layout.meta["brush"])
    assert set(layout.meta["caption"].split(": ")[1].rstrip(".").split(", ")) == unnamed
    bars = figures.importance(source)
    assert bars.layout.yaxis.ticktext[-1] == "11 other knobs"
    assert sum(bars.data[0].x) == pytest.approx(100)
    assert "values of tile_x" in figures.heat_map(source).layout.meta["caption"]
    size = Board(source, ["Search space"], synchronous=True).page({})["blocks"][-1]["body"]
    assert "more, up to 59" in size["table"]["rows"][0][1]


def test_a_models_layers_are_named_and_its_tasks_count_from_one(model):
    assert "Linear 0" in figures.layers(model).layout.yaxis.ticktext
    assert [trace.name for trace in figures.budget(model).data] == ["Task 1", "Task 2"]


def test_names_that_share_a_colour_differ_in_their_dashes_and_symbols():
    looks = palette.Palette().looks(map(str, range(30))).values()
    assert len({(look.colour, look.dash) for look in looks}) == 30
    assert len({(look.colour, look.symbol) for look in looks}) == 30
