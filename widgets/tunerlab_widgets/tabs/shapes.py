"""The Shapes tab: drag a length within its range, and see what runs it."""

from tunerlab.inspection.shapes import ChosenShape
from tunerlab_widgets import figures
from tunerlab_widgets.page import Page
from tunerlab_widgets.state import State

_NOTES = {
    "patchwork": "Tiles of several sizes cover the result with nothing left over.",
    "padding": "Tiles of one size overhang the result, and that work is thrown away.",
    "funnel": "Rules of thumb cut the space down before anything is measured.",
    "scores": "The better the analytic model is, the closer the trials lie to a rising line.",
}


def tab(state: State, page: Page) -> None:
    run, sliders = state.run, page.block("length", wide=True)
    if not run.is_ranged:
        sliders.show(ChosenShape.of, run, {})  # it raises, with the reason
        return
    sizes = {}
    for size_range, default in ChosenShape.of(run, {}).sizes.items():
        name, low, high = size_range.name, size_range.low, size_range.usual
        hint = f"The size of {name} to show, from {low:,} to {high:,}."
        if size_range.high > high:
            hint += " Larger sizes run too, but were not tuned for."
        sizes[name] = sliders.number(name, default, low, high, slider=True, hint=hint)
    sliders.note(str(ChosenShape.of(run, sizes).cover()))

    for name, title, figure in (
        ("patchwork", "Patched: an exact cover", figures.patchwork),
        ("padding", "Padded: one size of tile", figures.padding),
        ("funnel", "The funnel of filters", figures.funnel),
        ("scores", "Analytic score against measurement", figures.scores),
    ):
        block = page.block(name, title)
        block.note(_NOTES[name])
        block.show(figure.data, run, **sizes)

    block = page.block("lengths", "Latency across the range", wide=True)
    block.show(figures.lengths.data, run, **sizes)
    if run.session and not run.is_replay:
        refusal = "Stop the session first." if run.session.active else ""
        block.button("Time every length", run.session.sweep, refusal)
