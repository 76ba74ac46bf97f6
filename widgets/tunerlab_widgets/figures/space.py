"""Where in its space a search has been, and what it found there."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tunerlab.inspection import EmptyError, Run, knobs
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.style import Data, Figure

_MAX_KNOBS, _MAX_TICKS, _MAX_LINES = 20, 10, 300  # of `parallel_coordinates`
_AXIS_WIDTH = 58  # the fewest pixels that hold a knob's name and values
_PREDICTED = [[0, "rgba(128,128,128,0.06)"], [1, "rgba(128,128,128,0.8)"]]
_MAX_CELLS = 40  # of `heat_map`, each way
_MAX_BARS, _MIN_TRIALS = 14, 12  # of `importance`

Brush = Mapping[str, tuple[int, int]]  # by knob, the indices of its first and last value


def _require_knobs(run: Run, count: int) -> list[str]:
    if len(names := knobs.free(run)) < count:
        noun = "knob" if count == 1 else "knobs"
        raise EmptyError(f"This needs {count} {noun} with a choice of values.")
    return names


def default_pair(run: Run) -> list[str]:
    """Return the two knobs that the heat map shows at first."""
    names = _require_knobs(run, 2)
    return ["tile_n", "tile_m"] if {"tile_n", "tile_m"} <= set(names) else names[:2]


@Figure
def parallel_coordinates(
    source: Any, brush: Brush | None = None, selected: np.ndarray | None = None
) -> Data:
    """A line a trial across the knobs, coloured by speed. `brush` has ranges of value positions."""
    run = style.first_run(source)
    all_names, names = _require_knobs(run, 1), knobs.free(run, _MAX_KNOBS)
    names = [name for name in all_names if name in names or name in (brush or {})]
    speed = _shares_of_best(run)
    last_indices = np.array([len(run.space.knobs[name]) - 1 for name in names])
    heights = np.c_[knobs.value_indices(run, names) / last_indices, speed]
    fastest_first = np.argsort(-speed, kind="stable")

    traces, drawn, dimmed = [], fastest_first, fastest_first[:0]
    if selected is not None:
        is_selected = selected[fastest_first]
        drawn, dimmed = fastest_first[is_selected], _thinned(fastest_first[~is_selected])
        traces.append(_polylines(heights[dimmed], "Not selected", style.GREY, 0.2))
    drawn = _thinned(drawn)
    top_band, percent = len(style.RAMP) - 1, 100 // len(style.RAMP)
    bands = np.minimum((speed[drawn] * len(style.RAMP)).astype(int), top_band)
    for band, colour in enumerate(style.RAMP):
        name = f"{percent * band}-{percent * (band + 1)}%"
        if band == top_band:
            name += " of the best speed"
        traces.append(_polylines(heights[drawn[bands == band]], name, colour, 0.55 + 0.05 * band))
    traces.append(_polylines(heights[[run.best or 0]], "Best", style.RED, 1, width=2.5))
    speed_x = np.full(len(run), len(names))
    line_ends = style.points(run, "", drawn, speed_x, speed, None, color=style.BLUE, size=6)
    traces += [_value_labels(run, names), line_ends | {"showlegend": False}]

    sentences = [style.thinning(len(drawn) + len(dimmed), len(run), "trials")]
    if left_out := [name for name in all_names if name not in names]:
        sentences.append(f"These knobs vary less, and have no axis: {', '.join(left_out)}.")
    hints = [*_hints(run, names), "The trial's speed as a share of the best's; 0 if it failed."]
    x_axis = style.categories([*map(_axis_name, names), "speed"], tickangle=0, fixedrange=True)
    x_axis |= {"range": [-0.5, len(names) + 0.4], "ticklabeloverflow": "allow"}
    return style.figure(
        traces,
        x_axis | {"tickfont": {"size": 10}},
        {"visible": False, "range": [-0.05, 1.05], "fixedrange": True},
        style.sentences(sentences),
        height=360,
        shapes=_brush_boxes(run, names, brush or {}),
        margin={"l": 8, "r": 8, "t": 28, "b": 40},
        dragmode="select",
        selectdirection="d",
        meta={"brush": names, "hints": {"x": hints}, "minWidth": _AXIS_WIDTH * (len(names) + 1)},
    )


def _shares_of_best(run: Run) -> np.ndarray:
    """A first timing may be lower than the winner's, and then counts as equal to it."""
    return np.nan_to_num(np.divide(run.best_s, style.latencies_s(run))).clip(max=1)


def _hints(run: Run, names: list[str]) -> list[str]:
    return [f"{name}: {knobs.describe(run.space, name)}" for name in names]


def _axis_name(name: str) -> str:
    """Break a name into short lines, after an underscore if it can."""
    return style.wrapped(name.replace("_", "_ "), 10, 4).replace("_ ", "_")


def _thinned(positions: np.ndarray) -> np.ndarray:
    count = min(len(positions), _MAX_LINES)
    return positions[np.unique(np.linspace(0, len(positions) - 1, count).astype(int))]


def _polylines(
    heights: np.ndarray, name: str, colour: str, opacity: float, width: float = 1
) -> Data:
    """Return one trace with a line for each row of heights, and a NaN after each line."""
    count, axes = heights.shape
    gaps = np.full((count, 1), np.nan)
    x = np.c_[np.tile(np.arange(axes), (count, 1)), gaps].ravel()
    y = np.c_[heights, gaps].ravel().round(3)
    return style.line(name, x, y, colour, width=width) | {"opacity": opacity} | style.NO_HOVER


def _value_labels(run: Run, names: list[str]) -> Data:
    x, y, labels = [], [], []
    for axis, name in enumerate(names):
        values = run.space.knobs[name]
        for i in np.unique(np.linspace(0, len(values) - 1, _MAX_TICKS).round().astype(int)):
            x.append(axis)
            y.append(i / (len(values) - 1))
            labels.append(" " + style.shortened(style.knob_value(values[i]), 9))
    trace = {"mode": "text", "x": x, "y": y, "text": labels, "textposition": "middle right"}
    return trace | {"textfont": {"size": 10}, "hoverinfo": "skip", "showlegend": False}


def _brush_boxes(run: Run, names: list[str], brush: Brush) -> list[Data]:
    look = {"type": "rect", "fillcolor": style.PINK, "opacity": 0.45, "line": {"width": 0}}
    boxes = []
    for name, (first, last) in brush.items():
        if name in names:
            axis, steps = names.index(name), len(run.space.knobs[name]) - 1
            heights = {"y0": first / steps - 0.025, "y1": last / steps + 0.025}
            boxes.append(look | heights | {"x0": axis - 0.09, "x1": axis + 0.09})
    return boxes


@Figure
def heat_map(
    source: Any, x: str | None = None, y: str | None = None, selected: np.ndarray | None = None
) -> Data:
    """The fastest trial at each pair of two knobs' values, over the model's predictions in grey.

    The predictions have the other knobs as in the best trial. A log's model is a default one,
    fitted to its trials.
    """
    run = style.first_run(source)
    default_x, default_y = default_pair(run)
    x, y = x or default_x, y or default_y
    if x == y:
        raise EmptyError("Choose two different knobs.")
    measured = knobs.value_indices(run, [x, y])
    predicted = knobs.slice_through_best(run, x, y, _MAX_CELLS)
    fastest = _fastest_in_each_cell(run, measured)
    drawn = fastest[: style.MAX_POINTS]
    # A value with neither a prediction nor a trial would be an empty stripe, so it is left out.
    x_shown, y_shown = (np.union1d(predicted.indices[:, j], measured[drawn, j]) for j in (0, 1))

    def cells(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.searchsorted(x_shown, indices[:, 0]), np.searchsorted(y_shown, indices[:, 1])

    scores = np.full((len(y_shown), len(x_shown)), np.nan)
    columns, rows = cells(predicted.indices)
    scores[rows, columns] = predicted.scores
    surface = {"type": "heatmap", "z": scores, "colorscale": _PREDICTED, "showscale": False}
    surface |= {"hoverinfo": "skip", "xgap": 1, "ygap": 1}
    if len(finite := scores[np.isfinite(scores)]):  # one wild score must not blank the others
        surface["zmin"], surface["zmax"] = np.quantile(finite, [0.05, 0.95])
    speeds = run.speed(style.latencies_s(run)[drawn])
    marker = {"color": speeds, "colorscale": style.SCALE, "opacity": 1, "cmin": 0}
    marker |= {"size": 12 if max(scores.shape) <= 20 else 8, "line": {"width": 1, "color": "white"}}
    marker |= {"colorbar": style.colour_bar(f"{style.origin(run)} {run.speed_unit}")}
    marker |= {"cmax": speeds.max()}
    dots = style.points(run, "Measured", drawn, *cells(measured), selected, **marker)
    sentences = [
        "A dot is the fastest trial with those two values. The stronger a square's grey, the "
        "faster it is predicted to be, with the other knobs as in the best.",
        style.thinning(len(drawn), len(fastest), "dots"),
    ]
    for name in (x, y):
        if (count := len(run.space.knobs[name])) > _MAX_CELLS:
            sentences.append(f"Only {_MAX_CELLS} of the {count:,} values of {name} are predicted.")
    axes = _knob_axis(run, x, x_shown), _knob_axis(run, y, y_shown)
    caption = style.sentences(sentences)
    return style.figure([surface, dots], *axes, caption, height=340, showlegend=False)


def _fastest_in_each_cell(run: Run, cells: np.ndarray) -> np.ndarray:
    """Return the positions of those trials, the best first. `cells` has a row a trial."""
    fastest_first = np.r_[run.best or 0, np.argsort(run.latency_s)[: run.trials.ok.sum()]]
    cell_ids = cells[fastest_first] @ [1, cells[:, 0].max() + 1]
    return fastest_first[np.sort(np.unique(cell_ids, return_index=True)[1])]


def _knob_axis(run: Run, name: str, indices: np.ndarray) -> Data:
    """Return an axis of some of a knob's values, with labels on 16 of them at most."""
    ticks, values = np.arange(0, len(indices), len(indices) // 16 + 1), run.space.knobs[name]
    labels = [style.shortened(style.knob_value(values[i]), 20) for i in indices[ticks]]
    ends = [-0.5, len(indices) - 0.5]
    return style.categories(labels, style.escape(name), tickvals=ticks, showgrid=False, range=ends)


@Figure
def search_map(source: Any, selected: np.ndarray | None = None) -> Data:
    """The trials, by number, on a map of the space on which similar configs lie close together.

    Its axes are the two principal axes of the knobs, named for the knobs that follow them most.
    """
    run = style.first_run(source)
    _require_knobs(run, 2)
    projection = knobs.projection(run)
    (x, y), (sample_x, sample_y) = projection.trials.round(3).T, projection.sample.round(3).T
    drawn = style.visible(x, y)
    marker = {"color": drawn + 1, "colorscale": style.SCALE, "colorbar": style.colour_bar("Trial")}
    marker |= {"size": (5 + 7 * _shares_of_best(run)[drawn]).round(1), "line": {"width": 0}}
    background = {"name": "Random configs", "mode": "markers", "x": sample_x, "y": sample_y}
    background |= {"marker": {"color": style.GREY, "size": 3, "opacity": 0.5}, "hoverinfo": "skip"}
    traces = [
        background,
        style.points(run, "Trials (larger is faster)", drawn, x, y, selected, **marker),
        style.points(run, "Best", [run.best], x, y, None, **style.star(style.RED)),
    ]
    bare = {"showticklabels": False, "zeroline": False, "showgrid": False}
    x_axis, y_axis = (
        style.axis(style.wrapped(f"{way}: {', '.join(trends) or 'a mix of knobs'}", 38), **bare)
        for way, trends in zip(("Further right", "Further up"), projection.trends, strict=True)
    )
    caption = style.sentences(
        [
            "Configs with similar knobs lie close together. Each axis mixes all the knobs, and is "
            "named for those that follow it most.",
            style.thinning(len(drawn), len(run), "trials"),
        ]
    )
    return style.figure(traces, x_axis, y_axis, caption, height=340)


@Figure
def importance(source: Any) -> Data:
    """How much trees fitted to the trials' speeds lose when each knob is shuffled."""
    run = style.first_run(source)
    if len(run) < _MIN_TRIALS:
        raise EmptyError(f"The knobs are weighed from {_MIN_TRIALS} trials on.")
    names = _require_knobs(run, 1)
    shares = knobs.importance(run, names)
    largest, rest = np.split(np.argsort(-shares, kind="stable"), [_MAX_BARS])
    shown, values = [names[i] for i in largest], shares[largest].tolist()
    labels, hints = list(map(style.escape, shown)), _hints(run, shown)
    if len(rest):
        labels.append(style.counted(len(rest), "other knob"))
        hints.append(", ".join(names[i] for i in rest))
        values.append(shares[rest].sum())
    data = style.bars(labels, values, "Share of the effect on speed (%)")
    data["layout"]["meta"] = {"hints": {"y": hints}}
    return data
