"""A range of shapes: how one is covered, how its uKernels were chosen, and how fast they run.

Each figure takes the shape to show by the names of the ranges, as in `patchwork(session, T=53)`.
"""

from itertools import pairwise, product
from typing import Any

import numpy as np

import tunerlab as tl
from tunerlab.inspection import shapes
from tunerlab.inspection.shapes import ChosenShape, Cover
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.style import Data, Figure

# The tiles in view. Of more, the far corner is shown, where a cover is uneven.
_TILES_DOWN, _TILES_ACROSS = 14, 6
_TILE_COLOURS = (style.BLUE, style.SKY, style.GREEN, style.ORANGE, style.PINK, style.GREY)

Tile = tuple[int, int]  # its row and column in a grid


def _far_tiles(rows: np.ndarray, columns: np.ndarray) -> list[Tile]:
    """Return the tiles to draw, given their edges: twice those in view, as some are smaller."""

    def last(edges: np.ndarray, count: int) -> range:
        return range(len(edges) - 1)[-2 * count :]

    return list(product(last(rows, _TILES_DOWN), last(columns, _TILES_ACROSS)))


def _tiles_trace(
    rows: np.ndarray, columns: np.ndarray, tiles: list[Tile], name: str, colour: str
) -> Data:
    outlines = []
    for i, j in tiles:
        top, bottom, left, right = rows[i], rows[i + 1], columns[j], columns[j + 1]
        outlines += [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        outlines.append((np.nan, np.nan))
    x, y = np.reshape(outlines, (-1, 2)).T
    border = {"mode": "lines", "line": {"color": "white", "width": 1.5}, "hoverinfo": "skip"}
    return {"name": name, "x": x, "y": y, "fill": "toself", "fillcolor": colour} | border


def _far_corner(traces: list[Data], cover: Cover) -> Data:
    """Return a figure of a cover's last tiles. Its axes are the same with and without padding."""

    def axis(title: str, end: int, extent: int, is_downward: bool) -> Data:
        start = max(end - extent, 0)
        if start:
            title += f" (the last {end - start})"
        span = [end, start] if is_downward else [start, end]
        return style.axis(title, range=span, showgrid=False, zeroline=False)

    (height, width), (tile_height, tile_width) = cover.padded, cover.tile
    x_axis = axis("Column", width, _TILES_ACROSS * tile_width, is_downward=False)
    y_axis = axis("Row", height, _TILES_DOWN * tile_height, is_downward=True)
    return style.figure(traces, x_axis, y_axis, showlegend=True, uirevision=str(cover))


@Figure
def patchwork(source: Any, **sizes: int) -> Data:
    """The tiles that cover one shape exactly, a colour for each size: `patchwork(s, T=53)`."""
    cover = ChosenShape.of(source, sizes).cover()
    heights, widths = np.diff(cover.rows), np.diff(cover.columns)
    by_size: dict[tuple[int, int], list[Tile]] = {}
    for i, j in _far_tiles(cover.rows, cover.columns):
        by_size.setdefault((heights[i], widths[j]), []).append((i, j))
    traces = []
    for series, (height, width) in enumerate(sorted(by_size, reverse=True)):
        name, colour = f"{height} x {width}", _TILE_COLOURS[series % len(_TILE_COLOURS)]
        traces.append(_tiles_trace(cover.rows, cover.columns, by_size[height, width], name, colour))
    return _far_corner(traces, cover)


@Figure
def padding(source: Any, **sizes: int) -> Data:
    """The same shape under tiles of one size, and the part of them that is wasted."""
    cover = ChosenShape.of(source, sizes).cover()
    (height, width), (tile_height, tile_width) = cover.padded, cover.tile
    rows, columns = np.arange(0, height + 1, tile_height), np.arange(0, width + 1, tile_width)
    used_rows, used_columns = np.minimum(rows, cover.shape[0]), np.minimum(columns, cover.shape[1])
    tiles = _far_tiles(rows, columns)
    traces = [
        _tiles_trace(rows, columns, tiles, f"Wasted: {cover.waste:.1%}", style.RED),
        _tiles_trace(used_rows, used_columns, tiles, f"{tile_height} x {tile_width}", style.BLUE),
    ]
    return _far_corner(traces, cover)


@Figure
def funnel(source: Any, **sizes: int) -> Data:
    """How many configs pass each of FTuner's filters on one shape, of a session or of a space."""
    counts = shapes.funnel(source, sizes)
    values = list(counts.values())
    cuts = [f", {_cut(before, after)}" for before, after in pairwise(values)]
    data = style.bars(
        [stage.capitalize() for stage in counts],
        values,
        "",
        text=[f"{count:,}{cut}" for count, cut in zip(values, ["", *cuts], strict=True)],
        textposition="auto",
        **style.NO_HOVER,
    )
    from_one = [0, np.log10(max(values)) + 0.1]
    data["layout"]["xaxis"] = style.axis("Configs that pass", type="log", dtick=1, range=from_one)
    data["layout"]["height"] += 40
    return data


def _cut(before: int, after: int) -> str:
    if after >= before:
        return "none cut"
    percent = 100 * (1 - after / before)
    return "over 99% cut" if percent > 99 else f"{percent:.2g}% cut"


@Figure
def funnel_speeds(task: tl.Task) -> Data:
    """The recorded speed of each config that passes each of FTuner's filters, and their median."""
    speeds = shapes.funnel_speeds(task)
    box = {"type": "box", "orientation": "h", "boxpoints": "all", "pointpos": 0, "jitter": 0.7}
    box |= {"marker": {"color": style.SKY, "size": 3}, "line": {"color": style.BLUE}}
    box |= {"fillcolor": "rgba(0,0,0,0)", "hoverinfo": "skip", "showlegend": False}
    traces = [box | {"x": speed, "y0": i} for i, speed in enumerate(speeds.values())]
    medians = [np.median(speed) if len(speed) else np.nan for speed in speeds.values()]
    median = {"name": "Median", "x": medians, "y": list(range(len(speeds))), "zorder": 1}
    median |= {"mode": "markers", "marker": {"color": style.RED, "symbol": "diamond", "size": 10}}
    traces.append(median | {"hovertemplate": "%{x:.2f}<extra></extra>"})
    labels = [f"{stage.capitalize()} ({len(speed):,})" for stage, speed in speeds.items()]
    y_axis = style.categories(labels, autorange="reversed", showgrid=False)
    x_axis = style.axis("Recorded speed, as a share of the best", range=[0, 1.02])
    caption = "A dot is a config. A box lies between the quartiles of those that pass."
    return style.figure(traces, x_axis, y_axis, caption, height=360, showlegend=True)


@Figure
def scores(source: Any, **sizes: int) -> Data:
    """The analytic model's speed against the measured one, for each trial on each sampled shape."""
    shape = ChosenShape.of(source, sizes)
    run, others = shape.run, shape.sample_speeds()
    chosen = others.pop(shape.sample)
    succeeded = np.flatnonzero(np.isfinite(run.latency_s))
    traces = []
    for i, sample in enumerate(others):
        x, y, marker = sample.analytic, sample.measured, {"color": style.GREY, "opacity": 0.4}
        trace = style.points(run, "Other sampled shapes", succeeded, x, y, None, **marker)
        traces.append(trace | {"showlegend": i == 0})
    name = ", ".join(f"{size_range.name} = {size}" for size_range, size in chosen.sizes.items())
    if chosen.sizes != shape.sizes:
        name += " (the next sample)"
    x, y = chosen.analytic, chosen.measured
    traces.append(style.points(run, style.escape(name), succeeded, x, y, None, color=style.BLUE))
    x_axis = style.axis("Analytic GFLOP/s, at a nominal 3 GHz")
    return style.figure(traces, x_axis, style.axis("Measured GFLOP/s"))


@Figure
def lengths(source: Any, **sizes: int) -> Data:
    """Latency across the range beside PyTorch's: on the samples, or after `sweep()` everywhere."""
    shape = ChosenShape.of(source, sizes)
    timed, ranges = shape.range_latencies(), shape.run.task.operator.ranges
    mode = "lines" if timed.is_sweep else "lines+markers"
    traces = [
        style.line(name, timed.sizes, np.multiply(seconds, 1e3), colour) | {"mode": mode}
        for name, seconds, colour in (
            ("TunerLab", timed.latencies_s, style.BLUE),
            ("PyTorch", timed.baselines_s, style.ORANGE),
        )
    ]
    title = " and ".join(size_range.name for size_range in ranges)
    if len(ranges) > 1:
        title += f", rising together (the axis is {ranges[0].name})"
    y_axis = style.axis("Measured latency (ms)", rangemode="tozero")
    marks = [style.vertical_line(shape.sizes[ranges[0]])] if sizes else []
    return style.figure(traces, style.axis(style.escape(title)), y_axis, shapes=marks)
