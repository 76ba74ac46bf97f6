"""The Trial tab: one trial's knobs, tiling and code."""

import difflib
from collections.abc import Callable
from functools import partial
from typing import Any

from tunerlab.inspection import EmptyError, Run, kernels
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.jobs import Body
from tunerlab_widgets.page import Block, Page, table
from tunerlab_widgets.state import State

_LOOP_NEST, _DIFFERENCE = "Loop nest", "Difference from the best"
_COMPILED = {"TensorIR": kernels.tensor_ir, "Trace": kernels.trace, "Assembly": kernels.assembly}
_MAX_CHARACTERS = 300_000


def tab(state: State, page: Page) -> None:
    run, block = state.run, page.block("trial", "Knobs")
    if not len(run):
        block.show(style.first_run, run)  # it raises, with the reason
        return
    position = block.number("Trial", (run.best or 0) + 1, 1, len(run)) - 1
    refusal = "This is the best trial." if position == run.best else ""
    block.button("Best", partial(block.reset, "Trial"), refusal)
    block.note(_outcome(run, position))
    block.show(_knobs, run, position, pace="live")
    block = page.block("tiling", "Tiling")
    block.show(figures.tiling.data, run, position)
    _code(page.block("code", wide=True), run, position)


def _outcome(run: Run, position: int) -> str:
    trial = run.records[position]
    if trial.latency_s is None:
        return f"{trial.status}: {trial.error}"
    standing = "the fastest so far"
    if position != run.best:
        standing = f"{trial.latency_s / run.best_s:.2f} times the fastest"
    return f"{trial.origin.capitalize()} at {style.duration(trial.latency_s)}, {standing}."


def _knobs(run: Run, position: int) -> Body:
    config, best = run.records[position].config, run.records[run.best or 0].config
    rows = [
        [name, style.knob_value(config.get(name)), style.knob_value(best.get(name))]
        for name in config | best
    ]
    differs = [value != best_value for _, value, best_value in rows]
    return table(["Knob", f"Trial {position + 1}", "Best"], rows, marked=differs)


def _code(block: Block, run: Run, position: int) -> None:
    kind = block.select("Code", [_LOOP_NEST, _DIFFERENCE, *_COMPILED])
    if kind == _LOOP_NEST:
        block.show(_loop_nest, run, position)
    elif kind == _DIFFERENCE:
        block.show(_difference, run, position)
    else:
        block.show(_compiled, _COMPILED[kind], run.space, run.records[position].config, pace="long")


def _loop_nest(run: Run, position: int) -> str:
    return kernels.loop_nest(run.space, run.records[position].config)


def _difference(run: Run, position: int) -> str:
    lines = _loop_nest(run, position).split("\n")
    if run.best is None or run.best == position:
        raise EmptyError("No other trial is faster than this one.")
    best_lines = _loop_nest(run, run.best).split("\n")
    name = f"trial {position + 1}"
    return "\n".join(difflib.unified_diff(best_lines, lines, "best", name, lineterm="", n=99))


def _compiled(listing: Callable[[Any, Any], str], space: Any, config: Any) -> str:
    return listing(space, config)[:_MAX_CHARACTERS]
