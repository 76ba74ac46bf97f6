"""Photograph the dashboard in a real browser: python docs/screenshots.py [FOLDER]"""

import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

from jupyter import Board, expect, lab, run_cell  # noqa: E402

PICTURES = Path(sys.argv[1]) if sys.argv[1:] else HERE / "pictures"
expect.set_options(timeout=120_000)
CELLS = [
    "import tunerlab as tl\nfrom tunerlab_widgets import Dashboard\nDashboard()",
    "Dashboard(tl.datasets.bundled())",
    "import torch\n"
    "T = torch.export.Dim('T', max=128)\n"
    "Dashboard(tl.tune(tl.ops.batch_matmul(192, T, T, 64, transpose_b=True)))",
    "from transformers import ResNetConfig, ResNetModel\n"
    "size = {'layer_type': 'basic', 'depths': [2] * 4, 'hidden_sizes': [64, 128, 256, 512]}\n"
    "net, x = ResNetModel(ResNetConfig(**size)).eval(), torch.randn(1, 3, 224, 224)\n"
    "Dashboard(tl.tune(net, (x,), seconds=25))",
    "Dashboard(tl.race(tl.catalogue.NAMED['C7'], trials=40))",
]


def photograph(board, name):
    expect(board.el.get_by_text("Working\N{HORIZONTAL ELLIPSIS}")).to_have_count(0)
    board.page.mouse.move(0, 0)
    board.page.wait_for_timeout(1000)
    board.el.screenshot(path=PICTURES / f"{name}.png")


with tempfile.TemporaryDirectory() as folder, lab(Path(folder), CELLS) as (page, _):
    page.set_viewport_size({"width": 1280, "height": 2600})
    page.evaluate("jupyterapp.commands.execute('application:toggle-left-area')")
    board = Board(run_cell(page, 0))
    board.set("Seconds", 20)
    board.set("History", "none")
    photograph(board, "launcher")
    board.press("Start")
    expect(board.state).to_have_text("finished")
    photograph(board, "progress")
    board.tab("Result")
    board.press("Compile")
    expect(board.block("save")).to_be_visible()
    photograph(board, "result")
    board.tab("Steer")
    for knob, value in {"tile_m": 2, "lanes": 8, "tile_n": 24}.items():
        board.set(knob, value)
    board.press("Measure")
    expect(board.block("score")).to_contain_text("Yours")
    photograph(board, "steer")
    board.tab("Search space")
    for label, value in {"Knob": "tile_m", "From": "4", "To": "8"}.items():
        board.set(label, value)
    board.press("Brush")
    photograph(board, "space")
    board.press("Clear selection")
    board.tab("Predictions", "predictions")
    photograph(board, "predictions")
    page.evaluate(
        "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    board.tab("Trial", "tiling")
    board.set("Trial", 2)
    board.set("Step", 5)
    page.wait_for_timeout(1500)
    photograph(board, "trial")

    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    board = Board(run_cell(page, 1))
    board.tab("Runs")
    board.set("Filter", "1x64x56x56 k3")
    board.block("runs").locator("td:first-child button").first.click()
    photograph(board, "runs")
    board.tab("Hardware", "latencies")
    photograph(board, "hardware")
    board.tab("Transfer", "matrix")
    for label in ("Run", "Prune", "Train"):
        board.press(label)
    photograph(board, "transfer")

    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    page.evaluate(
        "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Light'})"
    )
    board = Board(run_cell(page, 2))
    board.tab("Shapes", "patchwork")
    board.set("T", 53)
    board.press("Time every length")
    expect(board.block("lengths").locator(".point")).to_have_count(0)
    photograph(board, "shapes")

    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    board = Board(run_cell(page, 3))
    expect(board.state).to_have_text("finished")
    board.press("Compile and time")
    board.tab("Model", "layers")
    photograph(board, "model")

    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    board = Board(run_cell(page, 4))
    expect(board.state).to_have_text("finished")
    photograph(board, "race")
