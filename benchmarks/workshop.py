"""The notebooks as on Binder: on one core, which Jupyter shares with the kernel and its workers."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import psutil

from benchmarks.harness import peak_gigabytes, verdict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from jupyter import Board, lab, run_cell, wait_for_the_kernel

_NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))


@contextmanager
def _one_core():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def notebooks(options):
    """With the budgets of a laptop, which are longer than Binder's."""
    for path in _NOTEBOOKS:
        with tempfile.TemporaryDirectory() as folder, _one_core():
            (copy := Path(folder, path.name)).write_bytes(path.read_bytes())
            began, command = time.monotonic(), ["-m", "jupyter", "execute"]
            with psutil.Popen(
                [options.python, *command, copy], stderr=subprocess.DEVNULL
            ) as process:
                most = peak_gigabytes(process)
            seconds = time.monotonic() - began
        value = f"{seconds:.0f} s, {most:.2f} GB" + ", FAILED" * bool(process.returncode)
        is_met = seconds < 180 and most < 1.8 and not process.returncode
        verdict(path.stem, value, "180 s, 1.8 GB", is_met)


def first_curve(options):
    """From asking a running JupyterLab for the notebook, and running its cells at once, until the
    curve has grown. The browser stands for the visitor's machine, and keeps all the cores."""
    cells = nbformat.read(_NOTEBOOKS[0], 4).cells
    board = next(i for i, cell in enumerate(cells) if "Dashboard(" in cell.source)
    with tempfile.TemporaryDirectory() as folder, lab(Path(folder), ["0"]) as (page, _):
        server = next(p for p in psutil.Process().children() if "jupyterlab" in p.cmdline())
        for thread in server.threads():
            os.sched_setaffinity(thread.id, [min(os.sched_getaffinity(0))])
        began = time.monotonic()
        page.goto(page.url.split("/lab")[0] + f"/lab/tree/{_NOTEBOOKS[0].name}?reset")
        wait_for_the_kernel(page)
        for i in (i for i in range(board) if cells[i].cell_type == "code"):
            run_cell(page, i)
        points, counts = Board(run_cell(page, board)).points(), {0}
        while len(counts) < 3 and time.monotonic() < began + 60:
            page.wait_for_timeout(100)
            counts.add(points.count())
        seconds = time.monotonic() - began
    verdict(
        "from opening the first notebook to a moving curve", f"{seconds:.1f} s", 20, seconds < 20
    )
