"""The controls that confine a session's search to what the user has selected."""

from functools import partial
from typing import Any

from tunerlab.inspection import Run
from tunerlab_widgets.figures import style
from tunerlab_widgets.page import Block
from tunerlab_widgets.state import State

type Restriction = dict[str, list[Any]]


def controls(state: State, block: Block) -> None:
    run, session = state.full_run, state.session
    present, selected = session.restriction, state.selection.values(run)
    refusal = ""
    if not selected:
        refusal = "Brush a part of a knob's values, or draw a box around some trials, first."
    elif present | selected == present:
        refusal = "The search is already confined to the selection."
    block.button("Confine the search", partial(session.restrict, **present | selected), refusal)
    *earlier, _ = _restrictions(run)
    undo = partial(session.restrict, **earlier[-1] if earlier else {})
    block.button("Undo", undo, "" if earlier else "The search has not been confined.")
    if present:
        clauses = (f"{k} in {', '.join(map(style.knob_value, v))}" for k, v in present.items())
        block.note(f"The search is confined to {'; '.join(clauses)}.")


def _restrictions(run: Run) -> list[Restriction]:
    """Return the restrictions that led to the present one. Going back undoes those after it."""
    trail: list[Restriction] = [{}]
    for knobs in (event["knobs"] for event in run.events if event["name"] == "restrict"):
        trail = trail[: trail.index(knobs) + 1] if knobs in trail else [*trail, knobs]
    return trail
