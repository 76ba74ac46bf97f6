"""The figures in a real JupyterLab: that they say what is so, and that they can be read."""

import re

import logs
import pytest
from jupyter import Board, ask, expect, lab, run_cell

IMPORTS = """from dataclasses import replace
import tunerlab as tl
from tunerlab.history.records import Ranking
from tunerlab_widgets import *
recorded = tl.datasets.bundled().select("C6", "avx2, 2").tasks[0]
"""
CELLS = {
    "two models": """grid = tl.read_logs("grid.log")
options = {"device": tl.Replay(grid), "seed": 0, "cost_model": "boosted_trees"}
session = tl.tune(grid.tasks[0], trials=24, **options)
session.configure(cost_model="gaussian_process")
session.resume(trials=16)
session.wait()
trials = session.journal.contents.trials
trials[30] = replace(trials[30], predicted=275_219.0)
Dashboard(session)""",
    "recorded": "Dashboard(replace(recorded, records=recorded.records[::20]))",
    "winner": """records = sorted(recorded.records[::100], key=lambda trial: trial.latency_s)
configs, again_s = [records[1].config, records[0].config], [1e-3, 2e-3]
ranking = Ranking(recorded.device, len(records), configs, again_s, None, None)
Dashboard(replace(recorded, records=records, rankings=[ranking]))""",
    "devices": "Hardware(tl.read_logs('devices'))",
    "failed": "Hardware(tl.read_logs('pair'))",
    "droplet": "import os\nHardware(os.environ['TUNERLAB_DATA'] + '/droplet')",
    "hub": "Hardware(tl.datasets.benchmark_hub('convolution'))",
    "curves": """def compared(*methods):
    grid = tl.read_logs("grid.log")
    return Transfer(tl.compare(methods, grid, seeds=2, trials=4, progress=False))
display(compared("grid", "genetic"), compared("random", "genetic"))""",
}

# The pairs of a board's blocks, and of the texts of its figures, that lie on each other; and the
# texts that stick out of their figure.
COLLISIONS = """board => {
    const found = [], box = node => node.getBoundingClientRect();
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
    const check = nodes => nodes.forEach((a, i) => nodes.slice(0, i).forEach(
        b => meet(box(a), box(b)) && found.push(`${a.textContent} on ${b.textContent}`)));
    check([...board.querySelectorAll(".tl-blocks > .tl-block")]);
    for (const block of board.querySelectorAll(".tl-blocks > .tl-block")) {
        if (block.scrollWidth > block.clientWidth + 1) found.push(block.dataset.block);
    }
    for (const plot of board.querySelectorAll(".js-plotly-plot")) {
        const kinds = ".legendtext, .xtick text, .ytick text, .xtitle, .ytitle, .colorbar text";
        const texts = [...plot.querySelectorAll(kinds)], frame = box(plot);
        check(texts);
        for (const text of texts) {
            const { left, right, width } = box(text);
            const sticksOut = left < frame.left - 2 || right > frame.right + 2;
            if (width && sticksOut) found.push(text.textContent);
        }
    }
    return found;
}"""


@pytest.fixture(scope="module")
def jupyter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    logs.landscape(folder / "grid.log", "llvm")
    (folder / "devices").mkdir()
    for device in range(10):
        shapes = (["TENSOR", [1, 8, 9 + device, size], "float32"] for size in range(9, 14))
        target = f"llvm -mcpu=chip{device}"
        records = (logs.autotvm(target=target, arguments=[x, *logs.CONV[1:]]) for x in shapes)
        (folder / f"devices/{device}.log").write_text(logs.lines(*records))
    (folder / "pair").mkdir()
    (folder / "pair/a.log").write_text(logs.lines(logs.autotvm(2, target="llvm")))
    records = logs.autotvm(2, error=4, target="cuda"), logs.autotvm(4, target="cuda")
    (folder / "pair/b.log").write_text(logs.lines(*records))
    with lab(folder, [IMPORTS + cell for cell in CELLS.values()]) as (page, errors):
        yield page, errors


@pytest.fixture
def show(jupyter):
    """Yield a function from a cell's name to its dashboard. No error may reach the console."""
    page, errors = jupyter
    yield lambda name: Board(run_cell(page, list(CELLS).index(name)))
    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    found, errors[:] = errors[:], []
    assert not found


def caption(board, name):
    return board.block(name).locator(".tl-caption")


def test_each_cost_model_has_its_own_plot_which_a_wild_score_does_not_flatten(show):
    board = show("two models")
    board.tab("Predictions", "predictions")
    block = board.block("predictions")
    expect(block.locator(".xtitle")).to_have_text("Score predicted by boosted_trees")
    expect(block.locator(".x2title")).to_have_text("Score predicted by gaussian_process")
    expect(block).to_contain_text("Off the scale")
    assert board.figure("predictions", "plot._fullLayout.xaxis2.range[1]") < 1000
    board.set("Round", 1)
    expect(block).to_contain_text(re.compile("round 1", re.IGNORECASE))


def test_a_recording_has_predictions_by_a_model_of_its_earlier_trials(show):
    board = show("recorded")
    board.tab("Predictions", "predictions", "accuracy")
    expect(caption(board, "predictions")).to_contain_text("keep no predictions")
    expect(board.block("misses").get_by_role("button").first).to_be_visible()


def test_every_device_is_drawn_and_the_pages_have_every_workload(show):
    board, workloads = show("devices"), set()
    for number in (1, 2, 3):
        expect(board.block("latencies").locator(".legendtext")).to_have_count(10)
        board.set("Page", number)
        expect(caption(board, "latencies")).to_contain_text(f"Page {number} of 3")
        workloads |= set(board.figure("latencies", "plot.layout.yaxis.ticktext"))
    assert len(workloads) == 50
    board.set("Only", "CHIP9")
    expect(board.block("latencies")).to_contain_text("5 of the 50 runs match")
    expect(board.points("latencies")).to_have_count(5)
    board.set("Only", "nothing")
    expect(board.block("latencies")).to_contain_text("No run has all those words")


@pytest.mark.usefixtures("public")
def test_the_first_page_of_the_droplet_logs_has_both_gpus(show):
    board = show("droplet")
    expect(caption(board, "latencies")).to_contain_text("on 6 of 6 devices")
    for gpu in ("gtx1650", "rtx3080"):
        expect(board.block("latencies").locator(".legend")).to_contain_text(gpu)


def test_a_config_that_failed_on_another_device_says_so(show):
    board = show("failed")
    expect(board.block("portability").locator(".textpoint")).to_have_text(["failed", "notmeasured"])


@pytest.mark.usefixtures("public")
def test_the_roofline_has_the_hubs_gpus(show):
    board = show("hub")
    expect(board.points("roofline")).to_have_count(4)
    assert board.figure("roofline", "plot.data.filter(trace => trace.name == 'Peak').length") == 4
    expect(caption(board, "roofline")).to_contain_text("does not give its bytes")


def test_the_best_is_the_winner_in_every_view(show):
    board = show("winner")
    board.tab("Trial", "account")
    expect(board.el.get_by_label("Trial", exact=True)).to_have_value("2")
    expect(board.block("trial")).to_contain_text("The winner, timed again at 1 ms")
    expect(caption(board, "account")).to_contain_text("This is the best")
    board.set("Trial", 1)
    expect(board.block("trial")).to_contain_text("First timings are noisy")
    board.press("Best")
    expect(board.el.get_by_label("Trial", exact=True)).to_have_value("2")
    board.tab("Search space", "parallel", "heat", "map")
    best = "plot.data.find(trace => trace.name == 'Best')"
    assert board.figure("map", f"{best}.customdata") == [1]
    assert board.figure("heat", "plot.data[1].customdata[0]") == 1
    axis = board.figure("parallel", "plot.layout.meta.brush.indexOf('tile_m')")
    tile_m, values = ask(
        board.page, "[records[1].config['tile_m'], recorded.space.knobs['tile_m']]"
    )
    height = values.index(tile_m) / (len(values) - 1)
    assert board.figure("parallel", f"{best}.y[{axis}]") == pytest.approx(height, abs=1e-3)


def test_knobs_explain_themselves_on_hover_and_focus(show):
    board = show("recorded")
    hint = board.el.get_by_role("tooltip")
    board.tab("Search space", "parallel", "heat", "map", "importance")
    for place in (
        board.block("parallel").locator(".xtick text", has_text="tile_m"),
        board.block("importance").locator(".ytick text", has_text="tile_m"),
        board.block("size").get_by_text("tile_m"),
        board.el.get_by_label("Up", exact=True),
    ):
        place.hover()
        expect(hint).to_contain_text("The rows of the register tile")
        board.page.mouse.move(0, 0)
        expect(hint).to_be_hidden()
        place.focus()
        expect(hint).to_contain_text("The rows of the register tile")
        expect(hint).to_be_visible()
    expect(board.block("parallel").locator(".xtick text").first).to_be_visible()
    expect(board.block("size")).to_contain_text("Recorded values")
    expect(board.block("heat").locator(".colorbar")).to_have_count(1)
    expect(board.block("map").locator(".xtitle")).to_contain_text(
        re.compile(r"Further right: (larger|smaller|\w+ =) \w+")
    )


def test_a_trial_is_accounted_for_and_stepped_through_and_downloaded_as_svg(show):
    board = show("recorded")
    board.tab("Trial", "account", "tiling")
    board.set("Trial", 1)
    expect(caption(board, "account")).to_contain_text("estimate expects")
    board.press("Next step")
    expect(caption(board, "tiling")).to_contain_text("Step 1 of")
    first = board.figure("tiling", "[plot.data.at(-1).x, plot.data.at(-1).y]")
    board.el.get_by_label("Step", exact=True).press("ArrowRight")
    expect(caption(board, "tiling")).to_contain_text("the loop inner moves to the next tile")
    assert board.figure("tiling", "[plot.data.at(-1).x, plot.data.at(-1).y]") != first
    board.press("Next block")
    expect(caption(board, "tiling")).to_contain_text(re.compile("the loop split_[mn] moves"))
    board.block("account").locator(".js-plotly-plot").hover()
    with board.page.expect_download() as download:
        board.block("account").locator(".modebar-btn").last.click()
    assert download.value.suggested_filename.endswith(".svg")


def test_a_method_keeps_its_colour_and_a_band_says_what_it_is(show):
    boards = show("curves")
    plots = boards.block("curves").locator(".js-plotly-plot")
    expect(plots).to_have_count(2)
    expect(caption(boards, "curves").first).to_contain_text("between their quartiles")
    lines = "plots => plots.map(plot => plot.data.filter(t => t.line).map(t => t.line.color))"
    (grid, genetic), (random, genetic_again) = plots.evaluate_all(lines)
    assert genetic == genetic_again
    assert len({grid, genetic, random}) == 3


def luminance(colour):
    shares = [channel / 255 for channel in colour]
    red, green, blue = (c / 12.92 if c < 0.04 else ((c + 0.055) / 1.055) ** 2.4 for c in shares)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_slow_trials_show_on_a_dark_page(show):
    board = show("recorded")
    board.tab("Search space", "parallel")
    colour, opacity = board.figure("parallel", "[plot.data[0].line.color, plot.data[0].opacity]")
    page = 17  # each channel of JupyterLab's dark background
    blend = [opacity * channel + (1 - opacity) * page for channel in bytes.fromhex(colour[1:])]
    assert (luminance(blend) + 0.05) / (luminance([page] * 3) + 0.05) > 2


@pytest.mark.parametrize(
    ("cell", "tabs"),
    [
        (
            "recorded",
            {
                "Search space": ["parallel", "heat", "map", "importance"],
                "Predictions": ["predictions", "accuracy", "models"],
                "Trial": ["account", "tiling"],
            },
        ),
        ("devices", {"": ["latencies", "roofline"]}),
    ],
)
def test_nothing_prints_over_anything_else(show, cell, tabs):
    board = show(cell)
    fits = """board => [...board.querySelectorAll(".js-plotly-plot")].every(plot => {
        const width = Math.max(plot.parentNode.clientWidth, plot.layout.meta?.minWidth ?? 0);
        return Math.abs(plot._fullLayout.width - width) <= 2;
    })"""
    for tab, names in tabs.items():
        if tab:
            board.tab(tab)
        for name in names:
            expect(board.block(name).locator(".js-plotly-plot")).to_be_visible()
        for width in (374, 884):  # what a page of 390 or of 900 pixels leaves
            board.el.evaluate("(board, width) => board.style.width = `${width}px`", width)
            board.page.wait_for_function(fits, arg=board.el.element_handle())
            assert board.el.evaluate(COLLISIONS) == []
