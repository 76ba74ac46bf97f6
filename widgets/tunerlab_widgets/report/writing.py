"""Choose what a report holds of each run, and write it."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tunerlab.inspection import Run, files, runs
from tunerlab.inspection.progress import progress_bar
from tunerlab_widgets import tabs
from tunerlab_widgets.board import Board
from tunerlab_widgets.report import columns
from tunerlab_widgets.report.document import document
from tunerlab_widgets.report.parts import Parts
from tunerlab_widgets.report.recording import Recorder

_TABS = [name for name in tabs.TABS if name not in ("Transfer", "Steer", "Result")]
# What the runs share among them, and the least and the most that one of them gets.
_EFFORT = 3000, 16, 600  # for a group of controls, as `Recorder` counts it
_FULL_TRIALS = 800, 3, 100  # that have all their panels
_RUNNER_UP_SHARE = 1 / 30  # of the effort, for each of those but the best
_SLOW_BLOCKS, _RUNS_WITH_SLOW_BLOCKS = ["models"], 24


def report(source: Any, path: str | os.PathLike[str]) -> None:
    """Write a dashboard of every run of a source, which is anything that `Dashboard` shows.

    Every trial opens. The more runs there are, the fewer of each one's trials have all their
    panels, and the fewer choices its menus and sliders have. The report says so at each place.
    """
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"cannot write a report to {file}: expected a name that ends in .html")
    if not (found := _with_distinct_labels(runs(source))):
        raise ValueError("there are no trials to report on")
    board, parts, recorded = Board(found, _TABS, synchronous=True), Parts(), []
    recorder = Recorder(board.state, parts)
    for position in progress_bar(range(len(found)), "report", unit="run", leave=False):
        board.state.choose_run(position)
        recorded.append(parts.add(_record_run(board, recorder, parts)))
        parts.end_chunk()
    labels = [run.label for run in board.state.runs]
    listing = parts.add(columns.listing_of(board.state.runs))
    contents = parts.add({"labels": labels, "runs": recorded, "listing": listing})
    parts.end_chunk()
    title = labels[0] if len(labels) == 1 else f"{len(labels):,} runs"
    files.write_atomically(file, document(title, parts, contents))


def _with_distinct_labels(found: list[Run]) -> list[Run]:
    """Number the runs that have the same label, as links and panels tell runs apart by it."""
    counts = Counter(run.label for run in found)
    return [
        replace(run, title=f"Run {number} {run.title}".strip()) if counts[run.label] > 1 else run
        for number, run in enumerate(found, 1)
    ]


def _record_run(board: Board, recorder: Recorder, parts: Parts) -> dict[str, Any]:
    state, run, names = board.state, board.state.run, board.applicable_tabs()
    effort, trial_count = (_share(len(state.runs), *limits) for limits in (_EFFORT, _FULL_TRIALS))
    left_out = _SLOW_BLOCKS if state.position >= _RUNS_WITH_SLOW_BLOCKS else []
    unrecorded = ("Runs", "Trial") if len(run) else ("Runs",)
    pages = {n: recorder.record(n, effort, left_out=left_out) for n in names if n not in unrecorded}
    trial_pages = {}
    for rank, position in enumerate(_best_first(run)[:trial_count]):
        allowed = max(round(effort * _RUNNER_UP_SHARE), 2) if rank else effort
        trial_pages[str(position)] = recorder.record(
            "Trial", allowed, {"trial/Trial": position + 1}
        )
    return {
        "tabs": names,
        "heads": {name: recorder.head(name) for name in names},
        "pages": pages,
        "trialPages": trial_pages,
        "best": run.best,
        "trials": parts.add(columns.trials_of(run)),
        "side": columns.side_of(state.position, run, parts),
    }


def _share(run_count: int, total: int, least: int, most: int) -> int:
    return min(max(total // run_count, least), most)


def _best_first(run: Run) -> list[int]:
    fastest_first = np.argsort(run.latency_s, kind="stable").tolist()
    return sorted(fastest_first, key=lambda position: position != run.best)
