"""The Trial tab: one trial's knobs, why it is slow, its tiling and its code."""

import difflib
from collections.abc import Callable
from functools import partial
from typing import Any

from tunerlab.inspection import EmptyError, Run, kernels, knobs, walk
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.jobs import Body
from tunerlab_widgets.page import Block, Cell, Page, table
from tunerlab_widgets.state import State

_LOOP_NEST, _DIFFERENCE = "Loop nest", "Difference from the best"
_COMPILED = {"TensorIR": kernels.tensor_ir, "Trace": kernels.trace, "Assembly": kernels.assembly}
_CODE_HINT = (
    "The loop nest is a summary. TensorIR is the program as TVM has it, the trace is the steps "
    "that scheduled it, and the assembly is what runs."
)
_MAX_CHARACTERS = 300_000


def tab(state: State, page: Page) -> None:
    run, block = state.run, page.block("trial", "Knobs")
    if not len(run):
        block.show(style.first_run, run)  # it raises, with the reason
        return
    position = block.number("Trial", (run.best or 0) + 1, 1, len(run)) - 1
    refusal = "This is the best trial." if position == run.best else ""
    if run.best is None:
        refusal = "No trial has succeeded."
    block.button("Best", partial(block.reset, "Trial"), refusal)
    block.note(_outcome(run, position))
    block.show(_knobs, run, position, pace="live")
    block = page.block("account", "Why is it slow? An estimate")
    block.show(figures.account.data, run, position, pace="live")
    _tiling(page.block("tiling", "Tiling"), run, position)
    _code(page.block("code"), run, position)


def _outcome(run: Run, position: int) -> str:
    trial = run.records[position]
    if trial.latency_s is None:
        return f"{trial.status}: {trial.error or 'no cause was given'}"
    timing = f"{trial.origin.capitalize()} at {style.duration(trial.latency_s)}"
    best = style.duration(run.best_s)
    is_retimed = run.decider and not run.is_replay
    if position == run.best and is_retimed:
        return f"The winner, timed again at {best}. {timing} during the search."
    if position == run.best:
        return f"{timing}, the fastest so far."
    if not is_retimed:
        return f"{timing}, {trial.latency_s / run.best_s:.2f} times the fastest."
    sentence = f"{timing}, {trial.latency_s / run.best_s:.2f} times the winner's {best}."
    if trial.latency_s < run.best_s:
        sentence += " First timings are noisy, so the winner is named by timing the fastest again."
    return sentence


def _knobs(run: Run, position: int) -> Body:
    configs = {f"Trial {position + 1:,}": run.records[position].config}
    if run.best is not None:
        configs["Best"] = run.records[run.best].config
    names = dict.fromkeys(name for config in configs.values() for name in config)
    values = {name: [style.knob_value(c.get(name)) for c in configs.values()] for name in names}
    rows = [[Cell(name, hint=knobs.describe(run.space, name)), *values[name]] for name in names]
    return table(["Knob", *configs], rows, marked=[len(set(v)) > 1 for v in values.values()])


def _tiling(block: Block, run: Run, position: int) -> None:
    """Add the picture, and the controls that step through its loops."""
    try:
        path = walk.of(run.space, run.records[position].config)
    except EmptyError:
        block.show(figures.tiling.data, run, position)  # it raises, with the reason
        return
    hint = (
        "Steps through the loops in the program's order; 0 shows the whole. Blocks that threads "
        "work on side by side are shown one after another, for one product of a batch."
    )
    step = block.number("Step", 0, 0, len(path), slider=True, hint=hint)
    later_blocks = (start + 1 for start in path.block_starts().tolist() if start + 1 > step)
    for label, target, refusal in (
        ("Back", step - 1 if step else None, "This is before the first step."),
        ("Next step", step + 1 if step < len(path) else None, "This is the last step."),
        ("Next block", next(later_blocks, None), "This is the last block."),
    ):
        block.button(label, partial(block.enter, "Step", target), refusal if target is None else "")
    block.show(figures.tiling.data, run, position, step or None)


def _code(block: Block, run: Run, position: int) -> None:
    kind = block.select("Code", [_LOOP_NEST, _DIFFERENCE, *_COMPILED], hint=_CODE_HINT)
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
        raise EmptyError("No trial has succeeded." if run.best is None else "This is the best.")
    best_lines = _loop_nest(run, run.best).split("\n")
    name = f"trial {position + 1}"
    return "\n".join(difflib.unified_diff(best_lines, lines, "best", name, lineterm="", n=99))


def _compiled(listing: Callable[[Any, Any], str], space: Any, config: Any) -> Body:
    code = listing(space, config)
    if len(code) <= _MAX_CHARACTERS:
        return {"code": code}
    caption = f"These are the first {_MAX_CHARACTERS:,} of its {len(code):,} characters."
    return {"code": code[:_MAX_CHARACTERS], "caption": caption}
