"""Helpers for the notebooks: budgets, exercises' checks, data, and a survey for a class."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tunerlab as tl
from tunerlab.inspection import files, schedules
from tunerlab_widgets.figures import style

if TYPE_CHECKING:
    import plotly.graph_objects as go

_BINDER_SECONDS = 20

SURVEYED = tl.ops.dense(120, 240, 256)
# Every CPU has vectors of four and one thread, so each laptop runs these very programs.
_FIXED = {"vector_axis": "n", "pack": "once", "lanes": 4, "order": "mn", "unroll": 1, "threads": 1}
_FIXED |= {"split_m": 1, "split_n": 1, "split_k": 1}
SURVEY = [_FIXED | {"tile_m": m, "tile_n": n} for n in (4, 8, 12, 16) for m in (1, 2, 3, 4, 6, 8)]


def seconds(usual: float) -> float:
    """Return the budget of a live run.

    It is `usual`, capped by `TUNERLAB_NOTEBOOK_SECONDS` or else on Binder, whose CPU is shared.
    """
    if setting := os.environ.get("TUNERLAB_NOTEBOOK_SECONDS"):
        return min(usual, float(setting) or usual)
    if "BINDER_SERVICE_HOST" in os.environ:
        return min(usual, _BINDER_SECONDS)
    return usual


def check(is_right: Any, right: str, otherwise: str) -> None:
    """Print the verdict on an exercise, followed by one of two messages."""
    print(f"Right. {right}" if is_right else f"Not yet. {otherwise}")


def devices_data() -> tl.History:
    """Return one operator on several devices: public GPU data or, offline, two bundled ones."""
    try:
        history = tl.datasets.benchmark_hub("convolution")
    except OSError:
        print("The public GPU data cannot be downloaded. Using two targets of one CPU instead.")
        return tl.datasets.bundled().only("whole").select("C6")
    print(f"Four GPUs, from {tl.datasets.HUB_CREDIT}.")
    return history


class _InOrder:
    """The strategy that proposes the survey's configs."""

    def ask(self, search: tl.Search, count: int) -> tl.Candidates:
        return search.fresh(tl.Candidates(search.space, search.space.rows(SURVEY)))


def survey(name: str, folder: str | os.PathLike[str] = "class") -> tl.Session:
    """Measure `SURVEY` on this CPU, and store the session in `folder`, under a person's name."""
    if not re.fullmatch(r"\w[\w -]{0,39}", name):
        raise ValueError(f"name={name!r}: expected up to 40 letters, digits, spaces and dashes")
    return tl.tune(
        SURVEYED,
        device=tl.CPU(threads=1),
        path=Path(folder, name),
        strategy=_InOrder,
        cost_model="analytic",
        trials=len(SURVEY),
    )


def pooled(folder: str | os.PathLike[str] = "class") -> tl.History:
    """Read the surveys under a folder. Devices are named for their owners, as many are alike."""
    if not (journals := files.journals_under(folder)):
        raise FileNotFoundError(f"there is no journal.jsonl under {folder}; put each survey there")
    histories = (tl.read_logs(journal, device=journal.parent.name) for journal in journals)
    return tl.History(task for history in histories for task in history.tasks)


class Ladder(schedules.MatmulSchedules):
    """Schedules of `a @ b`: each is checked when it is added, and all are timed for a figure."""

    def figure(self) -> go.Figure:
        speeds = self.gflops()
        return style.Figure(style.bars)(
            list(map(style.escape, speeds)),
            list(speeds.values()),
            "Measured GFLOP/s",
            texttemplate="%{x:.3g}",
            textposition="outside",
            cliponaxis=False,
        )
