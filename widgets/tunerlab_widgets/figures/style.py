"""What the figures share: colours, text, axes and traces.

Figures are built as plain dicts, which Plotly's classes would take tens of milliseconds to check.
A layout's `meta` tells the dashboard what Plotly has no place for:

- `caption`: plain text under the figure, such as what it leaves out.
- `hints`: for "x" or "y", an explanation of each of the axis's labels.
- `minWidth`: the pixels below which it is scrolled sideways, and not squeezed.
- `brush`: the knob of each axis of the knobs' plot.
"""

import html
import textwrap
from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np

from tunerlab.inspection import EmptyError, Run, runs

if TYPE_CHECKING:
    import plotly.graph_objects as go

Data = dict[str, Any]  # a figure, a trace or a part of a layout, in Plotly's JSON schema
P = ParamSpec("P")

# Okabe and Ito's palette, which survives colour blindness and both themes.
BLUE, SKY, ORANGE = "#0072B2", "#56B4E9", "#E69F00"
GREEN, RED, PINK = "#009E73", "#D55E00", "#CC79A7"
GREY = "#8C8C8C"
SERIES = (BLUE, ORANGE, GREEN, PINK, RED, SKY, GREY, "#B8A500")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "star", "hexagon")
# Viridis's hues, in order of lightness, and none so dark or so light as to vanish on either page.
RAMP = ("#8560D6", "#3F8AD8", "#1FA598", "#62B947", "#DDB000")
SCALE = [[i / (len(RAMP) - 1), colour] for i, colour in enumerate(RAMP)]
NO_HOVER: Data = {"hoverinfo": "skip", "hovertemplate": None}
MAX_POINTS = 2000
_CAPTION_WIDTH, _LINE_HEIGHT = 100, 16  # characters, and pixels


class Figure[**P]:
    """Decorates a function that returns a figure's dict, so that it returns a Plotly figure.

    An `EmptyError` becomes a figure that shows its message. `data` is the undecorated function.
    """

    def __init__(self, data: Callable[P, Data]) -> None:
        self.data = data
        update_wrapper(self, data)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> go.Figure:
        from tunerlab_widgets.figures.exportable import ExportableFigure  # imports Plotly

        try:
            data = self.data(*args, **kwargs)
        except EmptyError as reason:
            note = {"text": wrapped(str(reason), 70), "showarrow": False}
            hidden = {"visible": False}
            data = figure([], hidden, hidden, annotations=[note], height=160)
        layout = _with_caption(data["layout"]) | {"template": "plotly_white"}
        return ExportableFigure(data | {"layout": layout})


def _with_caption(layout: Data) -> Data:
    """Return a layout that has its caption as a title, above all else."""
    if not (caption := layout.get("meta", {}).get("caption")):
        return layout
    text = wrapped(caption, _CAPTION_WIDTH)
    room = _LINE_HEIGHT * (text.count("<br>") + 1) + 12
    height = layout["height"] + room
    title = {"text": text, "font": {"size": 12}, "x": 0, "xref": "container", "pad": {"l": 8}}
    title |= {"y": 1 - _LINE_HEIGHT / height, "yref": "container", "yanchor": "top"}
    legend = layout["legend"] | {"yref": "container", "y": 1 - room / height, "yanchor": "top"}
    margin = layout["margin"] | {"t": layout["margin"]["t"] + room}
    return layout | {"title": title, "height": height, "legend": legend, "margin": margin}


def first_run(source: Any, needs_success: bool = True) -> Run:
    """Return the first run of a source, or raise `EmptyError` if it has nothing to draw."""
    found = runs(source)
    if not found or not len(found[0]):
        raise EmptyError("No trials yet.")
    if needs_success and found[0].best is None:
        raise EmptyError("No trial has succeeded. The Progress view has the causes.")
    return found[0]


def escape(value: Any) -> str:
    """Make a value safe as a label, in which Plotly would read a few HTML tags."""
    return html.escape(str(value), quote=False)


def wrapped(text: str, width: int = 28, max_lines: int | None = None) -> str:
    """Escape a label, and break it into lines."""
    lines = textwrap.wrap(text, width, max_lines=max_lines, placeholder=" \N{HORIZONTAL ELLIPSIS}")
    return "<br>".join(map(escape, lines))


def shortened(text: str, length: int) -> str:
    """Escape a label, and end it with an ellipsis if it is longer than that."""
    return escape(text if len(text) <= length else text[: length - 1] + "\N{HORIZONTAL ELLIPSIS}")


def has_words(text: str, words: str) -> bool:
    """Return whether a text has all the words of a filter, whatever their case."""
    return all(word in text.casefold() for word in words.casefold().split())


def sentences(parts: Iterable[str]) -> str:
    return " ".join(part for part in parts if part)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def thinning(drawn: int, total: int, things: str) -> str:
    """Return a sentence that says how many are drawn, unless all of them are."""
    return f"{drawn:,} of the {total:,} {things} are drawn." if drawn < total else ""


def knob_value(value: Any) -> str:
    return "none" if value is None else str(value)


def duration(seconds: float) -> str:
    if seconds >= 1000:
        return f"{seconds:,.0f} s"
    if seconds >= 1:
        return f"{seconds:.3g} s"
    if seconds >= 1e-3:
        return f"{seconds / 1e-3:.3g} ms"
    return f"{seconds * 1e6:.3g} \N{MICRO SIGN}s"


def outcome(trial: Any) -> str:
    """Return a trial's latency, or its status if it failed."""
    return trial.status if trial.latency_s is None else duration(trial.latency_s)


def latencies_s(run: Run) -> np.ndarray:
    """Return each trial's latency. The best's is as the header gives it: timed again, if it was."""
    return np.where(np.arange(len(run)) == run.best, run.best_s, run.latency_s)


def origin(run: Run) -> str:
    """Return the word that says where a run's latencies are from."""
    return "Replayed" if run.is_replay else "Measured"


def axis(title: str = "", log: bool = False, **options: Any) -> Data:
    scale = {"type": "log", "dtick": "D2", "minorloglabels": "complete"} if log else {}
    spacing = {"automargin": True, "ticklabelstandoff": 4}
    return {"title": {"text": title, "standoff": 8}} | spacing | scale | options


def categories(labels: list[str], title: str = "", **options: Any) -> Data:
    """Return an axis with labels at 0, 1, 2 and so on, as they may repeat or look like numbers."""
    ticks: Data = {"tickvals": list(range(len(labels))), "ticktext": labels, "zeroline": False}
    return axis(title, **(ticks | options))


def colour_bar(title: str) -> Data:
    return {"title": {"text": title, "side": "right"}, "thickness": 10, "outlinewidth": 0}


def figure(
    traces: list[Data], x_axis: Data, y_axis: Data, caption: str = "", **layout: Any
) -> Data:
    if caption:
        layout["meta"] = layout.get("meta", {}) | {"caption": caption}
    defaults = {
        "xaxis": x_axis,
        "yaxis": y_axis,
        "height": 300,
        "margin": {"l": 50, "r": 16, "t": 28, "b": 40},
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "hovermode": "closest",
        # The zoom is kept for as long as the axes mean the same.
        "uirevision": repr([x_axis.get("title"), y_axis.get("title")]),
    }
    return {"data": traces, "layout": defaults | layout}


def line(name: str, x: Any, y: Any, colour: str, **line_style: Any) -> Data:
    hover = "%{y:.3g}<extra>%{fullData.name}</extra>"
    trace = {"name": name, "mode": "lines", "x": x, "y": y, "hovertemplate": hover}
    return trace | {"line": {"color": colour} | line_style}


def vertical_line(x: float) -> Data:
    """Return a layout shape that marks a place on the x axis."""
    dotted = {"color": GREY, "width": 1, "dash": "dot"}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": dotted}


def star(colour: str) -> Data:
    """Return the marker for a trial that stands out."""
    return {"color": colour, "symbol": "star", "size": 14, "opacity": 1}


def bars(labels: list[str], values: Any, title: str, colour: str = BLUE, **options: Any) -> Data:
    """Return a figure of horizontal bars. `options` are the trace's."""
    trace = {"type": "bar", "orientation": "h", "x": values, "y": list(range(len(labels)))}
    trace |= {"marker": {"color": colour}, "hovertemplate": "%{x:.3g}<extra></extra>"} | options
    y_axis = categories(labels, autorange="reversed", showgrid=False)
    height, margin = max(150, 60 + 20 * len(labels)), {"l": 50, "r": 16, "t": 8, "b": 40}
    return figure([trace], axis(title), y_axis, height=height, margin=margin)


def matrix(
    values: np.ndarray,
    labels: list[str],
    columns: str,
    rows: str,
    caption: str,
    gaps: np.ndarray | None = None,
    **options: Any,
) -> Data:
    """Return a figure of a square table of numbers. `columns` and `rows` are titles.

    `gaps` is a table of words, for the cells that have no number.
    """
    trace = {"type": "heatmap", "z": values, "colorscale": SCALE, "xgap": 2, "ygap": 2}
    trace |= {
        "text": [
            ["" if np.isnan(v) else f"{v:.{2 if v < 10 else 0}f}" for v in row] for row in values
        ]
    }
    trace |= {"texttemplate": "%{text}", "textfont": {"color": "black", "size": 12}}
    traces = [trace | {"hoverinfo": "skip", "showscale": False} | options]
    if gaps is not None and np.isnan(values).any():
        y, x = np.nonzero(np.isnan(values))
        words = {"mode": "text", "x": x, "y": y, "text": [wrapped(w, 8) for w in gaps[y, x]]}
        traces.append(words | {"textfont": {"size": 10}, "hoverinfo": "skip", "showlegend": False})
    # Long names would run together under the columns, which are then known by number.
    is_numbered = max(map(len, labels)) > 10
    numbers = [str(i + 1) for i in range(len(labels))]
    x_labels = numbers if is_numbered else list(map(escape, labels))
    if is_numbered:
        labels = [f"{number}: {label}" for number, label in zip(numbers, labels, strict=True)]
        columns += ", numbered as the rows are"
    ends = [-0.5, len(labels) - 0.5]
    x_axis = categories(x_labels, columns, showgrid=False, range=ends)
    y_axis = categories([wrapped(y, 26) for y in labels], rows, showgrid=False, range=ends[::-1])
    height, meta = max(260, 80 + 46 * len(labels)), {"minWidth": 160 + 36 * len(labels)}
    return figure(traces, x_axis, y_axis, caption, height=height, meta=meta)


def visible(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the positions of the points to draw.

    Of too many, one is kept in each cell of an ever coarser grid, so that every outlier stays.
    """

    def cell(values: np.ndarray, cells: float) -> np.ndarray:
        return ((values - values.min()) / (np.ptp(values) or 1) * cells).astype(int)

    positions = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    for columns in (240, 160, 100, 70):
        if len(positions) <= MAX_POINTS:
            break
        cell_ids = cell(x[positions], columns) * 1000 + cell(y[positions], columns / 3)
        positions = np.sort(positions[np.unique(cell_ids, return_index=True)[1]])
    return positions


def points(
    run: Run, name: str, positions: Any, x: Any, y: Any, selected: np.ndarray | None, **marker: Any
) -> Data:
    """Return a trace of some trials, which open when they are clicked.

    `x`, `y` and `selected` have an entry for each of the run's trials. The unselected are dimmed.
    """
    positions = np.asarray(positions, int)
    opacity = marker.pop("opacity", 0.75)
    if selected is not None:
        opacity = np.where(selected[positions], 1, 0.18)
    return {
        "name": name,
        "mode": "markers",
        "x": x[positions],
        "y": y[positions],
        "customdata": positions,
        "text": [_trial_label(run, position) for position in positions.tolist()],
        "hovertemplate": "%{text}<extra></extra>",
        "marker": {"size": 7, "opacity": opacity} | marker,
        "cliponaxis": False,
    }


def _trial_label(run: Run, position: int) -> str:
    label = f"Trial {position + 1:,}: {outcome(run.records[position])}"
    if position == run.best and run.decider:
        return f"{label}<br>The winner, timed again at {duration(run.best_s)}"
    return label
