"""The Search space tab, with the brush that confines a search to a part of its space."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from tunerlab.inspection import Run
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.space import default_pair, free_knobs
from tunerlab_widgets.page import Block, Page
from tunerlab_widgets.state import State
from tunerlab_widgets.tabs import confining

_MAX_LISTED_VALUES = 40


def tab(state: State, page: Page) -> None:
    run, selection = state.run, state.selection
    knobs, selected = free_knobs(run), selection.mask(run)

    block = page.block("parallel", "Knobs", wide=True)
    if knobs:
        _brush_controls(state, block, knobs)
    if run.session:
        confining.controls(state, block)
    block.show(figures.parallel_coordinates.data, run, selection.brush, selected)

    block = page.block("heat", "Two knobs")
    x = y = None
    if len(knobs) > 1:
        default_x, default_y = default_pair(run)
        x, y = block.select("Across", knobs, default_x), block.select("Up", knobs, default_y)
    block.show(figures.heat_map.data, run, x, y, selected, pace="soon")

    block = page.block("map", "Where the search has moved")
    block.show(figures.search_map.data, run, selected, pace="soon")
    page.block("importance", "Knob importance").show(figures.importance.data, run, pace="soon")
    page.block("size", "Size").show(_size, run, pace="soon")


def _joined(values: Iterable[Any]) -> str:
    return ", ".join(map(style.knob_value, values))


def _size(run: Run) -> str:
    space = run.space
    counted = "distinct programs, roughly" if space.listed is None else "recorded configs"
    lines = [f"{space.size:,} {counted}; {len(run):,} trials", ""]
    for knob, values in space.knobs.items():
        lines.append(f"{knob}: {_joined(values[:_MAX_LISTED_VALUES])}")
    return "\n".join(lines)


def _brush_controls(state: State, block: Block, knobs: list[str]) -> None:
    """Let a keyboard do what dragging along an axis does."""
    knob = block.select("Knob", knobs)
    labels = list(map(style.knob_value, state.run.space.knobs[knob]))
    ends = block.select("From", labels), block.select("To", labels, labels[-1])
    first, last = sorted(map(labels.index, ends))
    block.button("Brush", partial(state.selection.brush_values, knob, first, last))
    block.note("Drag along an axis to brush a range of its knob.")
