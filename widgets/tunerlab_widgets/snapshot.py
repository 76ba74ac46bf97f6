"""A dashboard's head and one figure as a small SVG, for viewers that run no JavaScript.

It draws lines, points, text and bars, which are what most figures are made of.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tunerlab.inspection import Run
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.progress import progress
from tunerlab_widgets.figures.style import Data

CAPTION = "A picture of the dashboard. Run the cell for the dashboard itself."
_WIDTH, _MARGIN, _LINE = 760, 16, 16  # pixels, the last from one line of text to the next
_CHARACTER = 6.6  # pixels, about
_MIN_PLOT_HEIGHT, _MAX_LABEL = 220, 36
_CENTRED, _RIGHT = 'text-anchor="middle"', 'text-anchor="end"'
_NOT_IN_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def svg(runs: list[Run], page: dict[str, Any] | None = None) -> str:
    """Draw a page's head and the first figure that can be drawn, or else the runs' progress."""
    head: Data = page["head"] if page else {"task": runs[0].label}
    figures = (block.get("body", {}).get("figure") for block in (page["blocks"] if page else ()))
    figure = next(filter(_can_draw, figures), None)
    if figure is None and runs and len(runs[0]):
        figure = progress.data(runs)
    title = " on ".join(filter(None, (head["task"], head.get("device"))))
    statistics = ". ".join(f"{label}: {value}" for label, value, *_ in head.get("statistics", ()))
    elements = [_text(_MARGIN, 22, title, 'font-weight="bold"'), _text(_MARGIN, 40, statistics)]
    bottom = 44.0
    if figure:
        drawn, bottom = _plot(figure, top=bottom + _LINE)
        elements += drawn
    elements.append(_text(_MARGIN, bottom + _LINE, CAPTION, 'fill="#666"'))
    height = round(bottom + _LINE + 12)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12">'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(elements)}</svg>'
    )


def _can_draw(figure: Data | None) -> bool:
    """Return whether a figure has traces, all of them of known kinds and on one pair of axes."""
    traces = figure["data"] if figure else []
    is_known = (
        trace.get("type", "scatter") in ("scatter", "bar") and not {"xaxis", "yaxis"} & set(trace)
        for trace in traces
    )
    if not traces or not all(is_known):
        return False
    return all(np.asarray(t.get(axis, "")).dtype.kind in "fiuO" for t in traces for axis in "xy")


@dataclass(frozen=True)
class _Axis:
    """`ends` are its first and last values, as their logarithms if it `is_log`."""

    spec: Data
    ends: tuple[float, float]
    is_log: bool

    @classmethod
    def of(cls, figure: Data, name: str) -> _Axis:
        spec = figure["layout"][f"{name}axis"]
        is_log = spec.get("type") == "log"
        values = _scaled(np.concatenate([_extent(t, name) for t in figure["data"]]), is_log)
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if len(values) else (0, 1)
        starts_at_zero = spec.get("rangemode") == "tozero" and low >= 0
        room = 0.04 * (high - low) or 0.5
        low, high = spec.get("range") or (0 if starts_at_zero else low - room, high + room)
        return cls(
            spec, (high, low) if spec.get("autorange") == "reversed" else (low, high), is_log
        )

    @property
    def title(self) -> str:
        return _plain(self.spec.get("title", {}).get("text", ""))

    def shares(self, values: Any) -> np.ndarray:
        """Return how far along the axis each value is, from 0 to 1."""
        return (_scaled(values, self.is_log) - self.ends[0]) / (self.ends[1] - self.ends[0] or 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Return each tick's share of the axis, and its label."""
        if self.spec.get("visible") is False or self.spec.get("showticklabels") is False:
            return []
        if "ticktext" in self.spec:
            values, labels = self.spec["tickvals"], list(map(_plain, self.spec["ticktext"]))
        else:
            low, high = sorted(self.ends)
            power = 10 ** np.floor(np.log10((high - low or 1) / 6))
            step = next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= 7)
            values = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0
            values = [float(f"{10**value:.2g}") for value in values] if self.is_log else values
            labels = [f"{value:,.6g}" for value in values]
        ticks = zip(self.shares(values), labels, strict=False)
        return [(share, label[:_MAX_LABEL]) for share, label in ticks if 0 <= share <= 1]


def _scaled(values: Any, is_log: bool) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.log10(np.asarray(values, float)) if is_log else np.asarray(values, float)


def _extent(trace: Data, name: str) -> np.ndarray:
    """Return values that an axis must span: a bar has a width, and starts at zero."""
    values = np.asarray(trace[name], float)
    if trace.get("type") != "bar":
        return values
    is_along = (name == "x") == (trace.get("orientation") == "h")
    return np.r_[values, 0] if is_along else np.r_[values - 0.5, values + 0.5]


def _plot(figure: Data, top: float) -> tuple[list[str], float]:
    """Return a figure's elements, and the height at which they end."""
    elements, top = _legend(figure["data"], top)
    x_axis, y_axis = _Axis.of(figure, "x"), _Axis.of(figure, "y")
    x_ticks, y_ticks = x_axis.ticks(), y_axis.ticks()
    left = 2.5 * _MARGIN + _CHARACTER * max((len(label) for _, label in y_ticks), default=0)
    width, height = _WIDTH - 2 * _MARGIN - left, max(_MIN_PLOT_HEIGHT, _LINE * len(y_ticks))
    bottom = top + height
    for share, label in y_ticks:
        y = bottom - share * height
        elements.append(f'<path d="M{left:.0f} {y:.0f}h{width:.0f}" stroke="#e5e5e5"/>')
        elements.append(_text(left - 6, y + 4, label, _RIGHT))
    room = int(width / max(len(x_ticks), 1) / _CHARACTER)
    for share, label in x_ticks:
        elements.append(_text(left + share * width, bottom + _LINE, label[:room], _CENTRED))

    def place(xs: Any, ys: Any) -> np.ndarray:
        return np.c_[left + x_axis.shares(xs) * width, bottom - y_axis.shares(ys) * height]

    for trace in figure["data"]:
        elements += _bars(trace, place) if trace.get("type") == "bar" else _scatter(trace, place)
    elements += [
        _text(left + width / 2, bottom + 2 * _LINE, x_axis.title, _CENTRED),
        _text(-top - height / 2, 20, y_axis.title, f'{_CENTRED} transform="rotate(-90)"'),
    ]
    return elements, bottom + 2.5 * _LINE


def _legend(traces: list[Data], y: float) -> tuple[list[str], float]:
    elements, x = [], float(_MARGIN)
    for trace in traces:
        if (name := _plain(trace.get("name", ""))) and trace.get("showlegend", True):
            length = _CHARACTER * len(name) + _MARGIN
            if x > _MARGIN and x + length > _WIDTH:
                x, y = _MARGIN, y + _LINE
            elements.append(_text(x, y, name, f'fill="{_colour(trace)}"'))
            x += length
    return elements, y + _LINE


def _scatter(trace: Data, place: Any) -> Iterator[str]:
    points, mode = place(trace["x"], trace["y"]), trace.get("mode", "lines")
    is_drawn, colour = np.isfinite(points).all(axis=1), _colour(trace)
    opacity = f'opacity="{trace.get("opacity", 1)}"'
    onwards = "H{:.0f}V{:.0f}" if trace.get("line", {}).get("shape") == "hv" else "L{:.0f} {:.0f}"
    commands = np.where(np.r_[False, is_drawn[:-1]], onwards, "M{:.0f} {:.0f}")
    line = "".join(map(str.format, commands[is_drawn], *points[is_drawn].T, strict=True))
    if trace.get("fill") == "toself":
        yield f'<path d="{line}" fill="{trace.get("fillcolor", colour)}" {opacity}/>'
    if "lines" in mode:
        look = trace.get("line", {})
        stroke = f'stroke="{colour}" stroke-width="{look.get("width", 2)}"'
        dashes = 'stroke-dasharray="5"' if look.get("dash", "solid") != "solid" else ""
        yield f'<path d="{line}" fill="none" {stroke} {dashes} {opacity}/>'
    if "markers" in mode:  # strokes of no length, with round caps
        dots = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in points[is_drawn])
        yield f'<path d="{dots}" stroke="{colour}" stroke-width="6" stroke-linecap="round"/>'
    if "text" in mode:
        for (x, y), label in zip(points, trace["text"], strict=False):
            if np.isfinite(x + y):
                yield _text(x + 3, y + 3, _plain(label), 'font-size="10"')


def _bars(trace: Data, place: Any) -> Iterator[str]:
    x, y = np.asarray(trace["x"], float), np.asarray(trace["y"], float)
    if trace.get("orientation") == "h":
        starts, ends = place(0 * x, y - 0.4), place(x, y + 0.4)
    else:
        starts, ends = place(x - 0.4, 0 * y), place(x + 0.4, y)
    corners = np.c_[starts, ends]
    outline = "M{0:.0f} {1:.0f}H{2:.0f}V{3:.0f}H{0:.0f}z"
    outlines = "".join(outline.format(*bar) for bar in corners if np.isfinite(bar).all())
    yield f'<path d="{outlines}" fill="{_colour(trace)}" opacity="0.8"/>'


def _colour(trace: Data) -> str:
    colours = (trace.get(part, {}).get("color") for part in ("line", "marker"))
    return next((c for c in (*colours, trace.get("fillcolor")) if isinstance(c, str)), style.BLUE)


def _plain(label: str) -> str:
    """Undo the markup of one of Plotly's labels."""
    return html.unescape(re.sub("<[^>]*>", " ", label)).strip()


def _text(x: float, y: float, content: str, attributes: str = "") -> str:
    escaped = style.escape(_NOT_IN_XML.sub(" ", content))
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escaped}</text>'
