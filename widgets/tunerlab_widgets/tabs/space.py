"""The Search space tab, with the brush that confines a search to a part of its space."""

from functools import partial
from typing import Any

from tunerlab.inspection import Run, knobs
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.figures.space import default_pair
from tunerlab_widgets.jobs import Body
from tunerlab_widgets.page import Block, Cell, Page, table
from tunerlab_widgets.state import State
from tunerlab_widgets.tabs import confining

_MAX_LISTED_VALUES = 40


def tab(state: State, page: Page) -> None:
    run, selection = state.run, state.selection
    names, selected = knobs.free(run), selection.mask(run)

    block = page.block("parallel", "Knobs", wide=True)
    if names:
        _brush_controls(state, block, names)
    if run.session:
        confining.controls(state, block)
    block.show(figures.parallel_coordinates.data, run, selection.brush, selected)

    block = page.block("heat", "Two knobs")
    x = y = None
    if len(names) > 1:
        default_x, default_y = default_pair(run)
        x = _knob_menu(block, "Across", run, names, default_x)
        y = _knob_menu(block, "Up", run, names, default_y)
    block.show(figures.heat_map.data, run, x, y, selected, pace="soon")

    block = page.block("map", "Where the search has moved")
    block.show(figures.search_map.data, run, selected, pace="soon")
    page.block("importance", "Knob importance").show(figures.importance.data, run, pace="soon")
    page.block("size", "Size").show(_size, run, pace="soon")


def _knob_menu(block: Block, label: str, run: Run, names: list[str], default: str) -> str:
    """Add a menu of knobs, which explains the one that is chosen."""
    chosen = entered if (entered := block.entered(label)) in names else default
    return block.select(label, names, chosen, hint=knobs.describe(run.space, chosen))


def _listed(values: list[Any]) -> str:
    text = ", ".join(map(style.knob_value, values[:_MAX_LISTED_VALUES]))
    if rest := values[_MAX_LISTED_VALUES:]:
        text += f", and {len(rest):,} more, up to {style.knob_value(rest[-1])}"
    return text


def _size(run: Run) -> Body:
    space = run.space
    heading, counted = "Values", f"About {style.counted(space.size, 'distinct program')}"
    if space.is_recorded:
        heading, counted = "Recorded values", style.counted(space.size, "recorded config")
    rows = [
        [Cell(name, hint=knobs.describe(space, name)), _listed(values)]
        for name, values in knobs.values(run).items()
    ]
    caption = f"{counted}, and {style.counted(len(run), 'trial')}."
    return table(["Knob", heading], rows) | {"caption": caption}


def _brush_controls(state: State, block: Block, names: list[str]) -> None:
    """Let a keyboard do what dragging along an axis does."""
    knob = _knob_menu(block, "Knob", state.run, names, names[0])
    labels = list(map(style.knob_value, state.run.space.knobs[knob]))
    ends = block.select("From", labels), block.select("To", labels, labels[-1])
    first, last = sorted(map(labels.index, ends))
    hint = "Pick out the trials whose knob lies between these values, in every view."
    block.button("Brush", partial(state.selection.brush_values, knob, first, last), hint=hint)
    block.note("Each line is a trial. Drag along an axis to brush a range of its knob.")
