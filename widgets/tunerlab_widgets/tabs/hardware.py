"""The Hardware tab: the same work on different devices."""

from collections.abc import Callable
from typing import Any

from tunerlab.inspection import EmptyError, Run
from tunerlab_widgets import figures
from tunerlab_widgets.figures.hardware import matching, page_count
from tunerlab_widgets.figures.style import Data
from tunerlab_widgets.page import Page
from tunerlab_widgets.state import State


def tab(state: State, page: Page) -> None:
    block, words = page.block("latencies", "Latency by workload and device", wide=True), ""
    if page_count(state.runs) > 1:
        hint = "Keep only the runs whose workload or device has all these words; the roofline too."
        words = block.text("Only", "such as: conv2d cuda", hint=hint)
    kept = matching(state.runs, words)
    pages = page_count(kept)
    number = block.number("Page", 1, 1, pages) if pages > 1 else 1
    if words:
        block.note(f"{len(kept):,} of the {len(state.runs):,} runs match.")
    block.show(_of_matches, figures.latencies.data, kept, number)

    block = page.block("portability", "One device's best config on another")
    block.show(figures.portability.data, state.runs_chosen_first)

    block = page.block("roofline", "Roofline")
    block.note(
        "Arithmetic limits a kernel under the level part of its device's roof, and memory under "
        "the slope. Winograd does fewer FLOPs than are counted, so it can pass the roof."
    )
    block.show(_of_matches, figures.roofline.data, kept)


def _of_matches(figure: Callable[..., Data], kept: list[Run], *arguments: Any) -> Data:
    if not kept:
        raise EmptyError("No run has all those words.")
    return figure(kept, *arguments)
