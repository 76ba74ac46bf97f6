"""One tuning for a range of shapes: drag the length, and see what runs it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from tunerlab_widgets.figures import shapes as figures
from tunerlab_widgets.page import Page

if TYPE_CHECKING:
    from tunerlab_widgets.board import Board


def shapes(board: Board, page: Page) -> None:
    run, bar = board.run, page.block("length", wide=True)
    if not figures.is_ranged(run):
        bar.show(partial(figures.cover, run), run.label)
        return
    sizes = {
        own.name: bar.number(own.name, usual, own.low, own.usual, kind="range")
        for own, usual in figures.usual_sizes(run).items()
    }
    bar.note(str(figures.cover(run, **sizes)))
    for name, title in (
        ("patchwork", "Patched: an exact cover"),
        ("padding", "Padded: one size of tile"),
        ("funnel", "The funnel of filters"),
        ("scores", "Analytic score against measurement"),
        ("lengths", "Latency across the range"),
    ):
        block = page.block(name, title, wide=name == "lengths")
        make: Any = getattr(figures, name).data
        block.show(partial(make, run, **sizes), run.version, sizes)
    if run.session and not run.is_replay:
        block.button("Time every length", partial(board.call, "sweep"), not run.session.active)
