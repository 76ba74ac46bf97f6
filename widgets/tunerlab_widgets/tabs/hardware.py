"""The Hardware tab: the same work on different devices."""

from tunerlab_widgets import figures
from tunerlab_widgets.page import Page
from tunerlab_widgets.state import State


def tab(state: State, page: Page) -> None:
    block = page.block("latencies", "Latency by workload and device", wide=True)
    block.show(figures.latencies.data, state.runs)

    block = page.block("portability", "One device's best config on another")
    block.note("A cell is blank where that config was not measured on that device.")
    block.show(figures.portability.data, state.runs_chosen_first)

    block = page.block("roofline", "Roofline")
    block.note("Winograd does fewer FLOPs than are counted, so it can pass the roof.")
    block.show(figures.roofline.data, state.runs)
