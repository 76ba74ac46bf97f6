"""The Runs tab: a table of all the runs to filter, sort and pick from, and two side by side."""

import math
from collections.abc import Callable
from typing import Any

from tunerlab.inspection import EmptyError, Run, knobs
from tunerlab_widgets import figures
from tunerlab_widgets.figures import style
from tunerlab_widgets.jobs import Body
from tunerlab_widgets.page import Block, Cell, Page, table
from tunerlab_widgets.state import State

_PAGE_ROWS = 20
_UP, _DOWN = " \N{BLACK UP-POINTING TRIANGLE}", " \N{BLACK DOWN-POINTING TRIANGLE}"
_RIVAL = "pair/With run"

type Numbered = list[tuple[int, Run]]  # with each one's position


def _speedup(run: Run) -> float:
    return (run.baseline_s or math.nan) / run.best_s


def _gflops(run: Run) -> float:
    return run.speed(run.best_s) if run.task.operator.flops else math.nan


def _or_dash(number: float, layout: str) -> str:
    return "-" if math.isnan(number) else layout.format(number)


# Each column's value to sort by, and its text.
_COLUMNS: dict[str, tuple[Callable[[Run], Any], Callable[[Any], str]]] = {
    "Device": (lambda run: run.task.device, str),
    "Trials": (len, "{:,}".format),
    "Failed": (lambda run: run.failure_count, "{:,}".format),
    "Best": (lambda run: run.best_s, lambda s: "-" if math.isnan(s) else style.duration(s)),
    "GFLOP/s": (_gflops, lambda gflops: _or_dash(gflops, "{:,.1f}")),
    "Gain": (_speedup, lambda gain: _or_dash(gain, "{:.2f}\N{MULTIPLICATION SIGN}")),
}


def tab(state: State, page: Page) -> None:
    listing(state, page.block("runs", wide=True), offers_pairs=True)
    run, count = state.full_run, len(state.runs)
    block = page.block("pair", "Side by side", wide=True)
    others = [i for i in range(count) if i != state.position] or [0]
    alike = (i for i in others if state.runs[i].task.operator == run.task.operator)
    rival = block.number("With run", next(alike, others[0]) + 1, 1, count) - 1
    block.show(_side_by_side, [(state.position, run), (rival, state.runs[rival])])
    if state.runs[rival].task.operator == run.task.operator:
        block = page.block("pair curves", wide=True)
        block.show(figures.progress.data, [run, state.runs[rival]], "trial")
    else:
        for name, position in (("first", state.position), ("second", rival)):
            block = page.block(f"{name} curve", f"Run {position + 1}")
            block.show(figures.progress.data, state.runs[position], "trial", main=None)


def listing(state: State, block: Block, offers_pairs: bool = False) -> None:
    """Fill a block with a page of the runs. A click on a column's title sorts by it."""
    listed = list(enumerate(state.runs))
    if state.race and not offers_pairs:
        entrants = list(state.race.values())
        listed = [(i, run) for i, run in listed if run.session and run.session.root in entrants]
    total = len(listed)
    if offers_pairs or total > _PAGE_ROWS:
        words = block.text("Filter", "words of a name or a device")
        listed = [(i, run) for i, run in listed if style.has_words(run.label, words)]
    order = str(block.entered("Order", "Best" + _UP if state.race else ""))
    listed, first = _sorted(listed, order), 0
    if (pages := math.ceil(len(listed) / _PAGE_ROWS)) > 1:
        first = (block.number("Page", 1, 1, pages) - 1) * _PAGE_ROWS
    shown = listed[first : first + _PAGE_ROWS]
    if len(shown) < total:
        matching = f" that match, of {total:,} in all" if len(listed) < total else ""
        block.note(
            f"Rows {first + bool(shown)} to {first + len(shown)} of {len(listed):,}{matching}."
        )
    block.show(_table, shown, state.position, order, offers_pairs, pace="live")


def _sorted(listed: Numbered, order: str) -> Numbered:
    """Runs that have no value come last, in either direction."""
    title = order.removesuffix(_UP).removesuffix(_DOWN)
    value_of = _COLUMNS[title][0] if title in _COLUMNS else None
    if title == "Run":
        return listed[::-1] if order.endswith(_DOWN) else listed
    if value_of is None:
        return listed
    missing = [row for row in listed if value_of(row[1]) != value_of(row[1])]
    known = [row for row in listed if row not in missing]
    return sorted(known, key=lambda row: value_of(row[1]), reverse=order.endswith(_DOWN)) + missing


def _table(shown: Numbered, chosen: int, order: str, offers_pairs: bool) -> Body:
    if not shown:
        raise EmptyError("No run has all those words.")

    def title_cell(title: str) -> Cell:
        wanted = title + (_DOWN if order == title + _UP else _UP)
        request = {"ask": "set", "control": "runs/Order", "value": wanted}
        return Cell(order if order.startswith(title) else title, request)

    titles = [t for t in _COLUMNS if t != "Gain" or any(run.baseline_s for _, run in shown)]
    rows = []
    for position, run in shown:
        name = f"{position + 1}. " + f"{run.title}: {run.task.name}".removeprefix(": ")
        row: list[Any] = [Cell(name, {"ask": "run", "run": position})]
        row += [_COLUMNS[title][1](_COLUMNS[title][0](run)) for title in titles]
        if offers_pairs:
            request = {"ask": "set", "control": _RIVAL, "value": position + 1}
            row.append("" if position == chosen else Cell("Compare", request))
        rows.append(row)
    head: list[Any] = [*map(title_cell, ["Run", *titles]), *([""] if offers_pairs else [])]
    return table(head, rows, [position == chosen for position, _ in shown])


def _side_by_side(pair: Numbered) -> Body:
    """Tabulate two runs' results, and their best configs with the knobs that differ marked."""
    both = [run for _, run in pair]
    rows: list[list[Any]] = [["Workload", *(run.task.name for run in both)]]
    if any(run.plug_in_names for run in both):
        rows.append(["Search", *(" with ".join(run.plug_in_names) or "-" for run in both)])
    rows += [
        [title, *(text(value(run)) for run in both)] for title, (value, text) in _COLUMNS.items()
    ]
    marked = [False] * len(rows)
    configs = [{} if run.best is None else run.records[run.best].config for run in both]
    for knob in configs[0] | configs[1]:
        values = [style.knob_value(c[knob]) if knob in c else "-" for c in configs]
        space = both[0 if knob in configs[0] else 1].space
        rows.append([Cell(knob, hint=knobs.describe(space, knob)), *values])
        marked.append(values[0] != values[1])
    head = [f"Run {position + 1} {run.title}".strip() for position, run in pair]
    return table(["", *head], rows, marked)
