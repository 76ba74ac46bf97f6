"""The Progress tab: every trial, the failures, and where the time went."""

from typing import Any

from tunerlab.inspection import Run
from tunerlab_widgets import figures
from tunerlab_widgets.page import Page
from tunerlab_widgets.state import State
from tunerlab_widgets.tabs import runs


def tab(state: State, page: Page) -> None:
    run = state.run
    block = page.block("progress", wide=True)
    axes = ["time", "trial"] if run.has_times else ["trial"]
    x: Any = block.select("By", axes, "trial" if state.race else None)
    default_y = "speed" if run.task.operator.flops else "latency"
    y: Any = block.select("Show", ["speed", "latency"], default_y)
    alike = [run if other is state.full_run else other for other in _of_same_task(state)]
    block.show(
        figures.progress.data, alike, x, y, state.selection.mask(run), alike.index(run), pace="live"
    )

    if state.race or (state.followers and len(state.runs) > 1):
        runs.listing(state, page.block("runs", "Standings" if state.race else "Every run", True))

    page.block("failures", "Failures by cause").show(figures.failures.data, run)
    page.block("phases", "Where the time went").show(figures.phases.data, run)


def _of_same_task(state: State) -> list[Run]:
    """They stay in their order whichever is chosen, so that each keeps its colour."""
    return [run for run in state.runs if run.task.operator == state.full_run.task.operator]
