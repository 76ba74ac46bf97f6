"""The Shapes tab: drag a length within its range, and see what runs it."""

from tunerlab.inspection.shapes import ChosenShape
from tunerlab_widgets import figures
from tunerlab_widgets.page import Page
from tunerlab_widgets.state import State


def tab(state: State, page: Page) -> None:
    run, sliders = state.run, page.block("length", wide=True)
    if not run.is_ranged:
        sliders.show(ChosenShape.of, run, {})  # it raises, with the reason
        return
    sizes = {}
    for size_range, default in ChosenShape.of(run, {}).sizes.items():
        name, low, high = size_range.name, size_range.low, size_range.usual
        sizes[name] = sliders.number(name, default, low, high, slider=True)
    sliders.note(str(ChosenShape.of(run, sizes).cover()))

    for name, title, figure in (
        ("patchwork", "Patched: an exact cover", figures.patchwork),
        ("padding", "Padded: one size of tile", figures.padding),
        ("funnel", "The funnel of filters", figures.funnel),
        ("scores", "Analytic score against measurement", figures.scores),
    ):
        page.block(name, title).show(figure.data, run, **sizes)

    block = page.block("lengths", "Latency across the range", wide=True)
    block.show(figures.lengths.data, run, **sizes)
    if run.session and not run.is_replay:
        refusal = "Stop the session first." if run.session.active else ""
        block.button("Time every length", run.session.sweep, refusal)
