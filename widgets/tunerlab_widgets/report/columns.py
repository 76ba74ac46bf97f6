"""What the browser needs for the choices that are too many to record: trials and runs as data."""

from typing import Any

from tunerlab.inspection import Run, knobs
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.report.parts import Parts
from tunerlab_widgets.tabs import runs as runs_tab


def trials_of(run: Run) -> dict[str, Any]:
    """Return every trial's knobs, as indices of their values, its outcome, and its speed."""
    if not len(run):
        return {"knobs": [], "outcomes": [], "speeds": []}
    columns = [
        {
            "name": name,
            "hint": knobs.describe(run.space, name),
            "values": list(map(style.knob_value, values)),
            "indices": indices.copy(),
        }
        for (name, values), indices in zip(run.space.knobs.items(), run.trials.rows.T, strict=True)
    ]
    outcomes = [
        f"{trial.origin.capitalize()} at {style.outcome(trial)}."
        if trial.latency_s
        else f"{trial.status}: {trial.error or 'no cause given'}"
        for trial in run.records
    ]
    return {"knobs": columns, "outcomes": outcomes, "speeds": run.trials.speed.round(3)}


def listing_of(runs: list[Run]) -> dict[str, Any]:
    """Return the rows of the table of runs, and its head and order for each way to sort it."""
    listed, orders, wanted = list(enumerate(runs)), {}, {""}
    while wanted:
        order = min(wanted)
        table = runs_tab._table(listed, -1, order, offers_pairs=True)["table"]
        positions = [position for position, _ in runs_tab._sorted(listed, order)]
        orders[order] = {"head": table["head"], "positions": positions}
        wanted |= {cell.opens["value"] for cell in table["head"] if cell}
        wanted -= orders.keys()
    return {"rows": table["rows"], "orders": orders, "pageRows": runs_tab._PAGE_ROWS}


def side_of(position: int, run: Run, parts: Parts) -> dict[str, Any]:
    """Return a run's half of any pair that is set side by side."""
    table = runs_tab._side_by_side([(position, run)] * 2)["table"]
    rows = [row[:2] for row in table["rows"]]
    first_knob = len(rows) - (0 if run.best is None else len(run.records[run.best].config))
    return {
        "title": table["head"][1],
        "results": rows[:first_knob],
        "config": rows[first_knob:],
        "curve": parts.add_figure(figures.progress.data(run, "trial", main=None)),
    }
