"""The HTML report, in a browser with no kernel and no network."""

import re
import subprocess
import sys
from contextlib import contextmanager

import logs
import numpy as np
import pytest
import torch
from conftest import unpacked
from jupyter import Board, browser, expect

import tunerlab as tl
from tunerlab import inspection
from tunerlab_widgets import report
from tunerlab_widgets.figures import style
from tunerlab_widgets.report.choices import settings_of, values_of
from tunerlab_widgets.report.parts import shortened

HOSTILE = "<img src=x onerror=alert(1)></script>"
OPACITIES = "plot.data.flatMap(trace => trace.customdata?.length > 1 ? trace.marker.opacity : [])"


@contextmanager
def opened(file, **device):
    with browser() as (page, errors):
        if device:
            page = page.context.browser.new_page(**device)
            page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(file.as_uri())
        yield Board(page)
        assert not errors


def expect_dimmed(board, name):
    """Return how many of a figure's trials are selected, once some are not."""
    plot = board.block(name).locator(".js-plotly-plot").element_handle()
    board.page.wait_for_function(f"plot => {OPACITIES}.includes(0.12)", arg=plot)
    return board.figure(name, OPACITIES).count(1)


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """A report of 26 runs, and those runs. The first is a replayed session."""
    history, file = tl.datasets.bundled(), tmp_path_factory.mktemp("report") / "many.html"
    task = history.select("C6").tasks[0]
    session = tl.tune(task, device=tl.Replay(history), trials=40, seed=0)
    short = [run.first(14) for run in inspection.runs(history)[100:125]]
    report([session, *short], file)
    return file, inspection.runs([session, *short])


def test_a_report_lists_every_run_to_filter_sort_pick_and_compare(many):
    file, runs = many
    with opened(file) as board:
        board.tab("Runs", "first curve", "second curve")
        listing = board.block("runs")
        rows = listing.locator("tr")
        expect(listing).to_contain_text("Rows 1 to 20 of 26.")
        board.set("Page", 2)
        expect(rows).to_have_count(1 + 6)
        board.set("Page", 1)
        listing.get_by_role("button", name="Best").click()
        fastest = min(range(26), key=lambda i: runs[i].best_s)
        expect(rows.nth(1)).to_contain_text(f"{fastest + 1}. {runs[fastest].task.name}")
        board.set("Filter", runs[25].label.upper())
        expect(listing).to_contain_text("that match, of 26 in all")
        rows.filter(has_text="26. ").get_by_role("button", name="Compare").click()
        expect(board.block("pair").locator("th")).to_have_text(["", "Run 1", "Run 26"])
        expect(board.block("pair")).to_contain_text(style.duration(runs[25].best_s))
        listing.get_by_role("button", name="26. ").click()
        expect(board.el.locator(".tl-task")).to_have_text(runs[25].task.name)
        board.tab("Predictions")
        expect(board.block("models")).to_contain_text("leaves this out")
        board.set("Run", 1)
        board.tab("Progress")
        expect(board.block("progress")).to_contain_text("Replayed speed")
        board.tab("Hardware", "latencies")
        label, best = board.figure("latencies", "plot.data[0].customdata.at(-1)")
        board.click(board.block("latencies").locator(".trace").first.locator(".point").last)
        expect(board.el.get_by_label("Trial", exact=True)).to_have_value(str(best + 1))
        assert label.startswith(board.el.locator(".tl-task").inner_text())


def test_a_reports_clicks_brushes_menus_and_sliders_work(many):
    file, (run, *_) = many
    with opened(file) as board:
        trial = board.el.get_by_label("Trial", exact=True)
        board.set("Show", "latency")
        expect(board.block("progress")).to_contain_text("latency (ms)")
        slowest = int(np.nanargmax(run.latency_s))
        board.click(
            board.points().nth(
                board.figure("progress", f"plot.data[0].customdata.indexOf({slowest})")
            )
        )
        expect(trial).to_have_value(str(slowest + 1))
        expect(board.block("trial")).to_contain_text(style.duration(run.latency_s[slowest]))
        shown = board.block("trial").locator("td:nth-child(2)").all_inner_texts()
        assert sorted(shown) == sorted(map(style.knob_value, run.records[slowest].config.values()))
        expect(board.block("left out")).to_contain_text("only the best 30 of this run's 40 trials")
        board.press("Best")
        expect(board.block("tiling").locator(".js-plotly-plot")).to_be_visible()
        board.set("Code", "Difference from the best")
        expect(board.block("code").locator(".tl-empty")).to_be_visible()
        expect(board.block("code")).to_contain_text("choices of Code")

        step = board.el.get_by_label("Step", exact=True)
        step.press("ArrowRight")
        expect(board.block("tiling")).to_contain_text(re.compile(r"Step [1-9]\d* of"))

        board.tab("Predictions", "predictions")
        board.set("Round", 1)
        expect(board.block("predictions")).to_contain_text("Round 1")
        link = board.block("misses").get_by_role("button").first
        number = link.inner_text().removeprefix("Trial ")
        link.click()
        expect(trial).to_have_value(number)

        board.tab("Search space", "parallel", "map")
        knobs = board.figure("parallel", "plot.layout.meta.brush")
        across = (knobs.index("tile_m") + 0.3) / (len(knobs) + 0.6)
        board.drag("parallel", (across - 0.02, 0.01), (across + 0.02, 0.5))
        indices = inspection.knobs.value_indices(run, ["tile_m"])[:, 0]
        brushed = int((indices >= (len(run.space.knobs["tile_m"]) - 1) * 0.51).sum())
        expect(board.block("selection")).to_contain_text(f"{brushed} of 40 trials are selected")
        board.tab("Progress", "progress")
        assert expect_dimmed(board, "progress") == brushed
        board.press("Clear selection")
        expect(board.block("selection")).to_have_count(0)

        board.block("progress").hover()
        board.block("progress").locator("[data-val='select']").click()
        board.drag("progress", (0.3, 0.01), (0.7, 0.99))
        boxed = expect_dimmed(board, "progress")
        board.tab("Search space", "map")
        assert expect_dimmed(board, "map") == boxed > 0


def test_a_report_works_on_a_phone(many):
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    with opened(many[0], **phone) as board:
        for tab in ("Runs", "Search space", "Predictions", "Hardware", "Trial", "Progress"):
            board.el.get_by_role("tab", name=tab).tap()
            expect(board.el.get_by_role("tab", selected=True)).to_have_text(tab)
            board.page.evaluate("new Promise(requestAnimationFrame)")
            expect(board.el.locator(".tl-blocks .js-plotly-plot").first).to_be_visible()
            boxes = [block.bounding_box() for block in board.el.locator(".tl-blocks > *").all()]
            assert min(box["width"] for box in boxes) > 300, tab
            board.page.wait_for_function("document.documentElement.scrollWidth <= 390")
        point = board.points().first
        point.scroll_into_view_if_needed()
        box = point.bounding_box()
        board.page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(board.el.get_by_role("tab", selected=True)).to_have_text("Trial")


def test_the_command_shows_a_folder_of_sessions_as_they_open(tmp_path):
    layers = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.Linear(32, 8))
    options = {"dynamic_shapes": ({0: torch.export.Dim("rows", max=9)},), "history": False}
    session = tl.tune(layers, (torch.ones(4, 16),), trials=6, path=tmp_path / "runs/a", **options)
    session.task(0).sweep()
    subprocess.run([sys.executable, "-m", "tunerlab", "report", "runs"], cwd=tmp_path, check=True)
    first, second = inspection.runs(tl.open(tmp_path / "runs/a"))
    assert "import tunerlab" not in unpacked(tmp_path / "report.html")
    with opened(tmp_path / "report.html") as board:
        expect(board.el.get_by_role("tab", selected=True)).to_have_text("Model")
        expect(board.el.locator(".tl-blocks .tl-controls > *")).to_have_count(0)
        expect(board.el.locator(".tl-top :is(button, input), .tl-script:visible")).to_have_count(0)
        board.tab("Shapes", "patchwork", "lengths")
        statistics = board.el.locator(".tl-statistics")
        expect(statistics).to_contain_text(f"Best, timed again{style.duration(first.best_s)}")
        assert board.figure("lengths", "Math.max(...plot.data.map(trace => trace.x.length))") >= 9
        cover = board.block("length").locator(".tl-note")
        before = cover.inner_text()
        board.set("rows", 1)
        expect(cover).not_to_have_text(before)
        board.tab("Model")
        board.block("tasks").get_by_role("button", name="2. ").click()
        board.tab("Progress")
        expect(statistics).to_contain_text(style.duration(second.best_s))


def test_names_stay_text_and_runs_of_one_name_stay_apart(tmp_path):
    paths = [logs.landscape(tmp_path / f"{n}.log", "llvm", flipped=bool(n)) for n in range(2)]
    runs = [inspection.runs(tl.read_logs(path, HOSTILE))[0].first(10) for path in paths]
    report(runs, tmp_path / "report.html")
    with opened(tmp_path / "report.html") as board:
        expect(board.el.locator(".tl-device")).to_have_text(HOSTILE)
        board.tab("Hardware", "latencies")
        expect(board.el.locator(".legendtext").first).to_contain_text("<img src=x")
        board.el.get_by_label("Run", exact=True).select_option(index=1)
        board.tab("Trial")
        expect(board.block("trial")).to_contain_text(style.duration(runs[1].best_s))
        assert not board.el.locator("img").count()


def test_a_report_refuses_another_suffix_and_an_empty_source(tmp_path):
    with pytest.raises(ValueError, match=r"ends in \.html"):
        report([], tmp_path / "report.pdf")
    with pytest.raises(ValueError, match="no trials"):
        report([], tmp_path / "report.html")


def test_a_slider_is_recorded_coarsely_first_and_every_setting_once():
    slider = {"type": "range", "value": 3, "min": 1, "max": 9, "step": 1}
    assert values_of(slider)[:4] == [3, 9, 1, 5]
    settings = list(settings_of([slider, {"type": "select", "value": "a", "options": "abc"}]))
    assert settings[:2] == [(9, "a"), (3, "b")]
    assert len(set(settings)) == len(settings) == 9 * 3 - 1


def test_numbers_lose_only_digits_that_cannot_be_seen():
    values = np.array([0, 1234567, -1.23456789e-7, np.nan])
    np.testing.assert_array_equal(shortened(values), [0, 1234567, -1.2346e-7, np.nan])
