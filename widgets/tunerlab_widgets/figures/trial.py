"""One trial: how it cuts its product into tiles and works through them, and why it is slow."""

from typing import Any

import numpy as np

from tunerlab.inspection import Run, kernels, walk
from tunerlab.inspection.account import Account
from tunerlab.inspection.walk import Box, Step
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.style import Data, Figure

_MAX_LINES = 100  # of a grid, each way; more would run together
_TILES_IN_VIEW = 32  # each way, while stepping
_WINOGRAD = (
    "With Winograd a row is a patch of pixels, and each block does this once for each point of "
    "the transform."
)


def _position(run: Run, position: int | None) -> int:
    if position is not None and not -len(run) <= position < len(run):
        raise IndexError(f"there is no trial at position {position}; expected 0 to {len(run) - 1}")
    return (run.best or 0) if position is None else position % len(run)


@Figure
def account(source: Any, position: int | None = None) -> Data:
    """Why a trial, by its row in `trials`, is slow: the analytic model's estimate of each cause.

    It is drawn beside the best's. Left out, the trial is the best.
    """
    run = style.first_run(source)
    position = _position(run, position)
    found = Account.of(run, position)
    series = [("The best", found.best, style.BLUE)]
    if not found.is_best:
        series.insert(0, (f"Trial {position + 1:,}", found.trial, style.ORANGE))
    traces = []
    for name, times, colour in series:
        percents = (100 * np.r_[times, times.sum()]).round(1)
        trace: Data = {"type": "bar", "orientation": "h", "name": name, "marker": {"color": colour}}
        trace |= {"x": percents, "y": list(range(len(percents))), "cliponaxis": False}
        trace |= {"texttemplate": "%{x:,.0f}", "textposition": "outside", "constraintext": "none"}
        traces.append(trace | {"textfont": {"size": 10}, "hoverinfo": "skip"})
    labels = [cause.name[0].upper() + cause.name[1:] for cause in found.causes]
    hints = [cause.meaning for cause in found.causes]
    longest = 100 * max(found.trial.sum(), 1)
    return style.figure(
        traces,
        style.axis("Estimated time (best: 100)", range=[0, 1.12 * longest]),
        style.categories([*labels, "In all"], autorange="reversed", showgrid=False),
        height=120 + 30 * len(labels),
        showlegend=True,
        uirevision=position,
        caption=found.sentence,
        meta={"hints": {"y": [*hints, "The sum of the causes above."]}},
    )


@Figure
def tiling(source: Any, trial: int | None = None, step: int | None = None) -> Data:
    """How a trial, by its row in `trials`, cuts up its product. Left out, it is the best.

    With a `step`, counted from 1, it shows where the program's loops have come to by then.
    """
    run = style.first_run(source, needs_success=trial is None)
    config = run.records[_position(run, trial)].config
    path, is_for_gpu = walk.of(run.space, config), kernels.is_for_gpu(run.space)
    if step is not None and not 1 <= step <= len(path):
        raise ValueError(f"step={step}: expected 1 to {len(path)}")
    cover, at = path.cover, path.step((step or 1) - 1)
    rows, columns = cover.rows, cover.columns
    view = Box(0, cover.shape[0], 0, cover.shape[1])
    if step is not None:
        down, across = (cover.block_rows, cover.block_columns) if is_for_gpu else (rows, columns)
        view = Box(*_window(down, at.active.top), *_window(across, at.active.left))

    block_kind = "blocks of threads" if is_for_gpu else "cache blocks"
    blocks_name = f"{len(cover.block_rows) - 1} x {len(cover.block_columns) - 1} {block_kind}"
    tiles, has_every_tile = _grid("Tiles", columns, rows, view, style.GREY, 0.5)
    blocks, has_every_block = _grid(
        blocks_name, cover.block_columns, cover.block_rows, view, style.BLUE, 2
    )
    traces = [_boxes("", [at.block], style.SKY, 0.25) | {"showlegend": False}]
    if step is None:
        name = f"Register tile of {rows[1]} x {columns[1]}"
        active = _boxes(name, [Box(0, rows[1], 0, columns[1])], style.ORANGE, 0.9)
        sentences = [_overview(is_for_gpu)]
    else:
        traces.append(_boxes("Visited", at.visited, style.GREEN, 0.35))
        active = _boxes("Being worked on", [at.active], style.ORANGE, 0.9)
        sentences = [f"Step {step:,} of {len(path):,}: {_movement(at)}"]
    if config.get("algorithm") == "winograd":
        sentences.append(_WINOGRAD)
    if not has_every_tile:
        too_many = "tiles" if has_every_block else "tiles and blocks"
        sentences.append(f"Some edges of {too_many} are too close to draw.")
    traces += [tiles | {"showlegend": False}, blocks, active]
    return style.figure(
        traces,
        _axis("Column of the product", view.left, view.right, cover.shape[1]),
        _axis("Row", view.bottom, view.top, cover.shape[0]),
        height=340,
        showlegend=True,
        uirevision=str((config, view)),
        caption=" ".join(sentences),
    )


def _overview(is_for_gpu: bool) -> str:
    if is_for_gpu:
        return (
            "The result is cut into blocks, and each thread of a block sums one tile in its "
            "registers. A thread's rows and columns may be interleaved with other threads'."
        )
    return "The result is cut into blocks, and those into tiles that are summed in registers."


def _movement(step: Step) -> str:
    """Say which loop has moved, and where all those with several passes stand."""
    loop = step.advanced
    moved = f"the loop {loop.name} moves to {loop.moves_to}." if loop else "the loops begin."
    places = [f"{c.name} {c.passes:,} of {c.extent:,}" for c in step.counters if c.extent > 1]
    return f"{moved} Outermost first: {', '.join(places)}." if places else moved


def _window(edges: np.ndarray, place: int) -> tuple[int, int]:
    """Return the ends of the stretch of tiles around a place. It moves a whole stretch at once."""
    first = int(edges.searchsorted(place)) // _TILES_IN_VIEW * _TILES_IN_VIEW
    last = min(first + _TILES_IN_VIEW, len(edges) - 1)
    return int(edges[max(last - _TILES_IN_VIEW, 0)]), int(edges[last])


def _axis(title: str, start: int, end: int, extent: int) -> Data:
    if abs(end - start) < extent:
        title += f" ({abs(end - start):,} of {extent:,} in view)"
    return style.axis(title, range=[start, end], showgrid=False, zeroline=False)


def _grid(
    name: str, xs: np.ndarray, ys: np.ndarray, view: Box, colour: str, width: float
) -> tuple[Data, bool]:
    """Return the lines of a grid as one trace, and whether it has all that are in view."""
    top, bottom, left, right = view
    within = xs[(left <= xs) & (xs <= right)], ys[(top <= ys) & (ys <= bottom)]
    xs, ys = (edges if len(edges) <= _MAX_LINES else edges[[0, -1]] for edges in within)
    strokes = [[(x, top), (x, bottom)] for x in xs] + [[(left, y), (right, y)] for y in ys]
    x, y = np.array([[*ends, (np.nan, np.nan)] for ends in strokes]).reshape(-1, 2).T
    is_complete = max(map(len, within)) <= _MAX_LINES
    return style.line(name, x, y, colour, width=width) | style.NO_HOVER, is_complete


def _boxes(name: str, boxes: list[Box], colour: str, opacity: float) -> Data:
    x = np.ravel([[box.left, box.right, box.right, box.left, box.left, np.nan] for box in boxes])
    y = np.ravel([[box.top, box.top, box.bottom, box.bottom, box.top, np.nan] for box in boxes])
    outlines = {"name": name, "x": x, "y": y, "mode": "none", "hoverinfo": "skip"}
    return outlines | {"fill": "toself", "fillcolor": colour, "opacity": opacity}
