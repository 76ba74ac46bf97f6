"""How a search is getting on: its trials, its failures, and where its time went."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tunerlab.inspection import EmptyError, Run, runs
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.style import Data, Figure

_RUN_COLOURS = (style.BLUE, style.PINK, style.RED, *style.SERIES[5:], style.GREEN, style.ORANGE)
_MAX_WORDS = 3  # on one mark
_EVENT_LABELS = {"run": "resume", "configure": "change", "hand": "by hand"}
_PHASES = {
    "start": "starting the workers",
    "wait": "waiting for the CPU",
    "search": "choosing configs",
    "build": "building them",
    "measure": "checking and timing them",
    "race": "timing the best again",
}
_MAX_CAUSES = 6
_MIN_PHASE_S = 0.005


@dataclass(frozen=True)
class _Axes:
    """What the progress figure of a run plots: by time or by trial, and speed or latency."""

    run: Run
    is_by_time: bool
    shows_speed: bool

    def x(self, run: Run) -> np.ndarray:
        return run.elapsed_s if self.is_by_time else np.arange(1.0, len(run) + 1)

    def y(self, latency_s: Any) -> Any:
        return self.run.speed(latency_s) if self.shows_speed else latency_s * 1e3

    def x_axis(self) -> Data:
        clock = "Recorded time (s)" if self.run.is_replay else "Time (s)"
        return style.axis(clock if self.is_by_time else "Trial", rangemode="tozero")

    def y_axis(self) -> Data:
        origin = style.origin(self.run)
        if self.shows_speed:
            return style.axis(f"{origin} speed ({self.run.speed_unit})", rangemode="tozero")
        return style.axis(f"{origin} latency (ms)", log=True)


@Figure
def progress(
    source: Any,
    x: Literal["time", "trial"] = "time",
    y: Literal["speed", "latency"] = "speed",
    selected: np.ndarray | None = None,
    main: int | None = 0,
) -> Data:
    """Every trial and the best so far, against PyTorch and the peak, with the steering marked.

    The trials are those of the run at the position `main`, and open when they are clicked unless
    that is None. Further runs of its operator add their best so far.
    """
    if not (all_runs := runs(source)):
        raise EmptyError("No trials yet.")
    chosen = all_runs[main or 0]
    alike = [run for run in all_runs if run.task.operator == chosen.task.operator]
    alike = [run for run in alike if len(run) or run.session or run is chosen]
    shown = alike[: len(_RUN_COLOURS)]
    shown[-1] = shown[-1] if chosen in shown else chosen
    is_by_time = x == "time" and all(run.has_times for run in shown)
    axes = _Axes(chosen, is_by_time, shows_speed=y == "speed")

    labels = _run_labels(shown) if len(shown) > 1 else ["Best so far"]
    colour = _RUN_COLOURS[shown.index(chosen)] if len(shown) > 1 else style.SKY
    traces = _trial_points(axes, selected, colour)
    if main is None:
        traces = [trace | {"customdata": None} for trace in traces]
    for run, label, colour in zip(shown, labels, _RUN_COLOURS, strict=False):
        if len(run):
            traces.append(_best_so_far(axes, run, label, colour))
    if left_out := len(alike) - len(shown):
        name = f"{left_out:,} more runs are not drawn"
        traces.append(style.line(name, [None], [None], style.GREY, width=0))
    traces += _reference_lines(axes, max([1, *(axes.x(run)[-1] for run in shown if len(run))]))
    return style.figure(
        traces, axes.x_axis(), axes.y_axis(), height=340, showlegend=True, **_event_marks(axes)
    )


def _trial_points(axes: _Axes, selected: np.ndarray | None, colour: str) -> list[Data]:
    """Return traces of the successes, of the failures, and of the trials chosen by hand."""
    run = axes.run
    x, y = axes.x(run), axes.y(run.latency_s)
    ok = np.isfinite(y)
    drawn = style.visible(x, y if axes.shows_speed else np.log(y))
    name = "Trial" if len(drawn) == ok.sum() else f"Trial ({len(drawn):,} of {ok.sum():,} drawn)"
    traces = [style.points(run, name, drawn, x, y, selected, color=colour)]
    if not ok.all():  # failures are drawn beyond the slowest success
        failed_y = np.where(ok, np.nan, 0 if axes.shows_speed else 1.5 * y[ok].max(initial=1e-3))
        drawn, marker = style.visible(x, failed_y), {"color": style.RED, "symbol": "x"}
        traces.append(style.points(run, "Failed", drawn, x, failed_y, selected, **marker))
    if run.decider and run.best is not None and not run.is_replay:
        ring = {"color": style.GREY, "symbol": "circle-open", "size": 16, "line": {"width": 2}}
        name = f"Winner, timed again at {style.duration(run.best_s)}"
        traces.append(style.line(name, x[[run.best]], y[[run.best]], style.GREY) | style.NO_HOVER)
        traces[-1] |= {"mode": "markers", "marker": ring, "cliponaxis": False}
    if run.by_hand:
        marker = style.star(style.PINK)
        traces.append(style.points(run, "By hand", run.by_hand, x, y, None, **marker))
    return traces


def _best_so_far(axes: _Axes, run: Run, name: str, colour: str) -> Data:
    best_s = np.fmin.accumulate(run.latency_s)
    previous_s = np.r_[np.inf, np.nan_to_num(best_s[:-1], nan=np.inf)]
    corners = np.r_[np.flatnonzero(best_s < previous_s), -1]
    x, y = axes.x(run)[corners], axes.y(best_s[corners])
    line = style.line(name, x, y, colour, width=3, shape="hv")
    # The main run's corners would take the clicks that are meant for the trials under them.
    return line | style.NO_HOVER if run is axes.run else line


def _reference_lines(axes: _Axes, x_max: float) -> list[Data]:
    """Return level lines for the baseline and for the device's peak, where they are known."""
    run, operator, lines = axes.run, axes.run.task.operator, []
    if run.baseline_s:
        name = operator.baseline_name.removeprefix("the ")
        name, y = name[:1].upper() + name[1:], axes.y(run.baseline_s)
        lines.append(style.line(name, [0, x_max], [y, y], style.ORANGE, dash="dash"))
    if (peak := run.task.peak_gflops) and operator.flops:
        y = axes.y(operator.flops / 1e9 / peak)
        lines.append(style.line("Multiply-add peak", [0, x_max], [y, y], style.GREEN, dash="dot"))
    return lines


def _run_labels(shown: list[Run]) -> list[str]:
    """Name runs by their titles or their devices, and number them if that is not enough."""
    names = [run.title or run.task.device for run in shown]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return [style.wrapped(name, 48) for name in names]


def _event_marks(axes: _Axes) -> Data:
    """Return a layout with a line for each act of steering. Close ones share a line."""
    run = axes.run
    events = [event for event in run.events if event["name"] not in ("end", "profile")]
    events = [e for e in events if e["name"] not in ("run", "pause") or e["after"][1]]  # not starts
    trial_ends_s = [trial.elapsed_s for trial in run.records] if events else []
    x_by_trial_count = np.r_[0, axes.x(run)]
    nearness = x_by_trial_count[-1] / 40
    marks: dict[float, list[str]] = {}
    for event in events:
        x = event["elapsed_s"]
        if run.is_replay or not axes.is_by_time:  # the axis is not the session's clock
            x = float(x_by_trial_count[np.searchsorted(trial_ends_s, x, "right")])
        x = next((earlier for earlier in marks if abs(earlier - x) <= nearness), x)
        marks.setdefault(x, []).append(_event_label(event))
    upright = {"yref": "paper", "y": 0.02, "showarrow": False, "textangle": -90}
    upright |= {"font": {"size": 10}, "xanchor": "right", "yanchor": "bottom"}
    return {
        "shapes": list(map(style.vertical_line, marks)),
        "annotations": [
            upright | {"x": x, "text": _mark_text(labels)} for x, labels in marks.items()
        ],
    }


def _mark_text(labels: list[str]) -> str:
    distinct = list(dict.fromkeys(labels))
    more = f" and {len(distinct) - _MAX_WORDS} more" if len(distinct) > _MAX_WORDS else ""
    return style.escape(", ".join(distinct[:_MAX_WORDS]) + more)


def _event_label(event: dict[str, Any]) -> str:
    name = event["name"]
    if name == "restrict" and not event["knobs"]:
        return "free"
    return _EVENT_LABELS.get(name, name)


@Figure
def failures(source: Any) -> Data:
    """The failed trials, counted by cause."""
    run = style.first_run(source, needs_success=False)
    failed = (run.records[i] for i in np.flatnonzero(np.isnan(run.latency_s)))
    causes = Counter(f"{t.status}: {(t.error or 'no cause given')[:60]}" for t in failed)
    if not causes:
        raise EmptyError("No trial has failed.")
    shown = dict(causes.most_common(_MAX_CAUSES))
    if others := len(causes) - len(shown):
        shown[f"{others:,} other causes"] = causes.total() - sum(shown.values())
    names, counts = list(shown), list(shown.values())
    return style.bars([style.wrapped(name, 36, 2) for name in names], counts, "Trials", style.RED)


@Figure
def phases(source: Any) -> Data:
    """Where the time went: by phase for a session, and by outcome for a log."""
    run = runs(source)[0]
    spent_s: dict[str, float] = defaultdict(float)
    if run.session:
        spent_s.update({_PHASES.get(k, k): s for k, s in run.session.clock.phases.items()})
    if run.is_replay or not run.session:
        for trial in run.records:
            spent_s[f"{trial.status}, as recorded"] += trial.cost_s or 0
    shown = {name: seconds for name, seconds in spent_s.items() if seconds >= _MIN_PHASE_S}
    if not shown:
        raise EmptyError(
            "No time has been accounted for." if run.session else "This log has no times."
        )
    return style.bars(list(map(style.escape, shown)), list(shown.values()), "Time (s)")
