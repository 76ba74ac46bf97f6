"""The progress figure as a small SVG, for viewers that run no JavaScript, such as GitHub's."""

import numpy as np

from tunerlab.inspection import Run
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.progress import progress
from tunerlab_widgets.figures.style import Data

_WIDTH, _HEIGHT = 760, 320
_LEFT, _TOP, _PLOT_WIDTH, _PLOT_HEIGHT = 60, 56, 680, 220
_CENTRED = 'text-anchor="middle"'


def svg(runs: list[Run]) -> str:
    figure, run = progress.data(runs), runs[0]
    traces = [trace for trace in figure["data"] if len(trace["x"])]
    x_max, y_max = (
        np.nanmax(np.r_[1e-9, *(trace[axis] for trace in traces)]) * 1.04 for axis in "xy"
    )
    title = run.label if run.best is None else f"{run.label}: best {style.duration(run.best_s)}"
    elements = [_text(_LEFT, 20, style.escape(title), 'font-weight="bold"')]
    elements += _axes(figure["layout"], x_max, y_max)
    legend_x = _LEFT
    for trace in traces:
        colour = (trace.get("line") or trace["marker"])["color"]
        elements.append(_path(trace, colour, x_max, y_max))
        elements.append(_text(legend_x, 42, trace["name"].replace("<br>", " "), f'fill="{colour}"'))
        legend_x += 7 * len(trace["name"]) + 16
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        f"{''.join(elements)}</svg>"
    )


def _text(x: float, y: float, content: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{content}</text>'


def _axes(layout: Data, x_max: float, y_max: float) -> list[str]:
    elements = []
    for share in np.linspace(0, 1, 5):
        x, y = _LEFT + share * _PLOT_WIDTH, _TOP + (1 - share) * _PLOT_HEIGHT
        elements += [
            f'<path d="M{_LEFT} {y:.0f}h{_PLOT_WIDTH}" stroke="#e5e5e5"/>',
            _text(_LEFT - 6, y + 4, f"{share * y_max:.3g}", 'text-anchor="end"'),
            _text(x, _TOP + _PLOT_HEIGHT + 16, f"{share * x_max:.3g}", _CENTRED),
        ]
    x_title, y_title = (layout[axis]["title"]["text"] for axis in ("xaxis", "yaxis"))
    return [
        *elements,
        _text(_WIDTH / 2, _HEIGHT - 8, x_title, _CENTRED),
        _text(-_HEIGHT / 2, 14, y_title, f'{_CENTRED} transform="rotate(-90)"'),
    ]


def _path(trace: Data, colour: str, x_max: float, y_max: float) -> str:
    """Draw a line as steps, and markers as strokes of no length with round caps."""
    xs = _LEFT + np.array(trace["x"]) / x_max * _PLOT_WIDTH
    ys = _TOP + (1 - np.nan_to_num(trace["y"]) / y_max) * _PLOT_HEIGHT
    command, width = ("H{:.0f}V{:.0f}", 2) if "line" in trace else ("M{:.0f} {:.0f}h0", 5)
    commands = "".join(map(command.format, xs, ys, strict=True))
    return (
        f'<path d="M{xs[0]:.0f} {ys[0]:.0f}{commands}" fill="none" stroke="{colour}" '
        f'stroke-width="{width}" stroke-linecap="round"/>'
    )
