"""The widgets beyond a live JupyterLab: in Notebook 7, and in a notebook that has been saved."""

import json

from boards import IMPORTS
from conftest import until
from jupyter import Board, browser, expect, lab, run_cell, wait_for_the_kernel
from nbconvert import HTMLExporter
from test_dashboard import CELLS

SAVED = [
    IMPORTS + "history = tl.datasets.bundled().select('C6')\n"
    "session = tl.tune(history.tasks[0], device=tl.Replay(history), trials=8, seed=0)",
    "Dashboard(session)",
    "Hardware(history)",
    "figures.progress(session)",
]


def test_in_notebook_7_the_curve_moves_while_a_later_cell_runs(tmp_path):
    with lab(tmp_path, [IMPORTS + CELLS["live"], CELLS["busy"]], "notebooks") as (page, errors):
        points = Board(run_cell(page, 0)).points()
        busy = run_cell(page, 1)
        drawn = until(points.count)
        until(lambda: points.count() > drawn)
        expect(busy).to_contain_text("[*]")
        assert not errors


def expect_pictures(page):
    expect(page.locator(".tl-picture img:visible")).to_have_count(2)
    assert page.locator(".tl-picture img").first.evaluate("img => img.decode().then(() => true)")
    expect(page.locator(".jp-OutputArea-output", has_text="8 trials, best").first).to_be_visible()
    assert not [word for word in ("Error", "Loading") if word in page.inner_text("body")]


def test_a_saved_notebook_reopens_to_pictures(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / ".data"))  # where trust is recorded
    boxed = "import ipywidgets\nipywidgets.VBox([Progress(session)])"
    with lab(tmp_path, [*SAVED, boxed]) as (page, errors):
        page.set_viewport_size({"width": 1280, "height": 4000})  # cells out of sight are not drawn
        cells = [run_cell(page, number) for number in range(len(SAVED) + 1)]
        for cell in (cells[1], cells[2], cells[4]):
            expect(Board(cell).el.locator(".js-plotly-plot").first).to_be_visible()
        expect(page.locator(".tl-picture:visible")).to_have_count(0)
        page.evaluate("jupyterapp.commands.execute('notebook:clear-cell-output')")  # the box's

        def saved():
            page.evaluate("jupyterapp.commands.execute('docmanager:save')")
            text = (tmp_path / "test.ipynb").read_text()
            return "image/png" in text and json.loads(text)

        notebook = until(saved)
        page.reload()
        expect(Board(cells[1]).points().first).to_be_visible()
        expect(page.locator(".tl-picture:visible")).to_have_count(0)
        assert not errors

        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        notebook["metadata"]["title"] = "Changed elsewhere, and so not trusted"
        (tmp_path / "untrusted.ipynb").write_text(json.dumps(notebook))
        origin = page.evaluate("location.origin")
        for route, name in (
            ("doc/tree", "test"),
            ("notebooks", "test"),
            ("notebooks", "untrusted"),
        ):
            page.goto(f"{origin}/{route}/{name}.ipynb")
            wait_for_the_kernel(page)
            failed_widgets = page.get_by_text("Error displaying widget")
            expect(failed_widgets).to_have_count(2 if name == "test" else 0)
            expect(page.locator(".jp-RenderedPlotly :is(img, svg):visible").first).to_be_visible()
            expect_pictures(page)

    assert "Best latency" in "".join(notebook["cells"][2]["outputs"][-1]["data"]["image/svg+xml"])
    exported = tmp_path / "exported.html"
    exported.write_text(HTMLExporter().from_filename(str(tmp_path / "test.ipynb"))[0])
    with browser() as (page, _):
        page.route("http*://**", lambda route: route.abort())  # nbconvert's scripts from the web
        page.goto(exported.as_uri())
        expect_pictures(page)
        expect(page.locator(".jp-RenderedImage img")).to_be_visible()
