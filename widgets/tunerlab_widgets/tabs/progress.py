"""The Progress tab: every trial, the failures, and where the time went."""

from functools import partial
from typing import Any

from tunerlab.inspection import Run
from tunerlab_widgets import figures
from tunerlab_widgets.figures.style import duration
from tunerlab_widgets.jobs import Body
from tunerlab_widgets.page import Page, table
from tunerlab_widgets.state import State


def tab(state: State, page: Page) -> None:
    run, runs = state.run, state.runs_chosen_first
    block = page.block("progress", wide=True)
    x: Any = block.select("By", ["time", "trial"] if run.has_times else ["trial"])
    default_y = "speed" if run.task.operator.flops else "latency"
    y: Any = block.select("Show", ["speed", "latency"], default_y)
    make = partial(figures.progress.data, runs, x, y, state.selection.mask(run))
    block.show(make, [shown.version for shown in runs], x, y, state.selection.key)

    if state.followers and len(runs) > 1:
        block = page.block("runs", "Every run", wide=True)
        block.note("Click a run for its best trial.")
        make_table = partial(_runs_table, state.runs, state.full_run)
        block.show(make_table, run.label, [each.version for each in state.runs])

    key = run.label, run.session.state if run.session else None
    block = page.block("failures", "Failures by cause")
    block.show(partial(figures.failures.data, run), key, refresh_key=run.version)
    block = page.block("phases", "Where the time went")
    block.show(partial(figures.phases.data, run), key, refresh_key=run.version)


def _runs_table(runs: list[Run], chosen: Run) -> Body:
    rows = [
        [
            f"{number}. {run.label}",
            f"{len(run):,}",
            f"{run.failure_count:,}",
            "-" if run.best is None else duration(run.best_s),
        ]
        for number, run in enumerate(runs, 1)
    ]
    bests = [(run.label, run.best or 0) for run in runs]
    return table(["Run", "Trials", "Failed", "Best"], rows, bests, [run is chosen for run in runs])
