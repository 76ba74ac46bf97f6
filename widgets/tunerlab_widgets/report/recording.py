"""Record a tab: its page, and how that changes as its menus and sliders are moved.

Nothing here knows a tab's blocks. Each control is tried, and is kept if it changes what is shown.
No button is ever pressed, so nothing is steered.
"""

from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from threading import RLock
from typing import Any, NamedTuple

from tunerlab_widgets import header, tabs
from tunerlab_widgets.jobs import Body, Jobs, Pace, Shown
from tunerlab_widgets.page import Cell, Page
from tunerlab_widgets.report.choices import Control, settings_of, values_of
from tunerlab_widgets.report.parts import Parts
from tunerlab_widgets.state import State

# Effort is counted and not timed, so that the same source always gives the same report. Describing
# a page takes 1, and making a panel takes this, and more in a long run.
_EFFORT: dict[Pace, int] = {"live": 1, "now": 1, "soon": 10, "long": 120}
_TRIALS_A_STEP, _MAX_STEPS = 2000, 20
_LINKS = ("run", "tab", "trial")  # the requests that a report can answer for a table's cell
_LEFT_OUT = {"empty": "A report of so many runs leaves this out. A report of this run has it."}


class _Order(NamedTuple):
    """A panel that a page has asked for. Equal keys give equal panels."""

    make: Callable[[], Any]
    key: Any
    pace: Pace


class _Orders(Jobs):
    """Notes the panels that a page asks for, and makes one only on demand."""

    def __init__(self) -> None:
        super().__init__(RLock(), nullcontext, synchronous=True)
        self.by_block: dict[str, _Order] = {}

    def panel(self, name: str, make: Callable[[], Any], key: Any, pace: Pace) -> Shown:
        self.by_block[name] = _Order(make, key, pace)
        return Shown("", {})

    def body(self, order: _Order) -> Body:
        return super().panel("", *order).body


class _Draft(NamedTuple):
    """A block whose panel has not been made."""

    spec: dict[str, Any]
    order: _Order | None

    @property
    def content(self) -> Any:
        return self.spec["title"], self.spec.get("note"), self.order and self.order.key


@dataclass
class _Group:
    """Controls that share a block, so that they must be recorded in combination."""

    controls: list[Control]
    blocks: set[str]


class Recorder:
    """Records pages of the state's chosen run."""

    def __init__(self, state: State, parts: Parts) -> None:
        self._state, self._parts, self._orders = state, parts, _Orders()
        self._panels: dict[Any, int] = {}  # their parts, by key

    def record(
        self,
        tab: str,
        effort: int,
        fixed: dict[str, Any] | None = None,
        left_out: Collection[str] = (),
    ) -> int:
        """Record a tab with some controls `fixed`, and return the number of its part.

        Each group of its other controls is given the `effort`. Blocks that are `left_out` say so.
        """
        fixed = fixed or {}
        drafts = self._describe(tab, fixed)
        for name in drafts.keys() & left_out:
            spec = drafts[name].spec | {"controls": [], "note": ""}
            drafts[name] = _Draft(spec, _Order(_LEFT_OUT.copy, "left out", "now"))
        blocks = {name: self._block(draft) for name, draft in drafts.items()}
        groups = [
            {
                "controls": [control["id"] for control in group.controls],
                "settings": self._settings(tab, fixed, group, effort),
            }
            for group in self._groups(tab, fixed, drafts, left_out)
        ]
        return self._parts.add({"blocks": list(blocks.items()), "groups": groups})

    def head(self, tab: str) -> header.Head:
        """Return the text above a tab, as it will still be true when the report is read."""
        head = header.describe(self._state, Page({}, self._orders, None), tab)
        if self._state.session and self._state.session.active:
            head |= {"state": "recorded", "note": "It had not ended when this report was written."}
        return head

    def _describe(self, tab: str, entered: dict[str, Any]) -> dict[str, _Draft]:
        """Return a tab's blocks by name; none if what was entered has chosen another run."""
        state, position = self._state, self._state.position
        state.controls, self._orders.by_block = dict(entered), {}
        tabs.TABS[tab](state, page := Page(state.controls, self._orders, {}))
        if state.position != position:
            state.choose_run(position)
            return {}
        orders = self._orders.by_block
        return {spec["id"]: _Draft(spec, orders.get(spec["id"])) for spec in page.blocks}

    def _groups(
        self, tab: str, fixed: dict[str, Any], drafts: dict[str, _Draft], left_out: Collection[str]
    ) -> list[_Group]:
        """Find the controls that change what is shown, and the blocks that each of them changes."""
        groups: list[_Group] = []
        for name, draft in drafts.items():
            for control in draft.spec["controls"]:
                if control["id"] in fixed or len(values := values_of(control)) < 2:
                    continue
                tried = self._describe(tab, fixed | {control["id"]: values[1]})
                if tried and (changed := _differences(drafts, tried) - set(left_out)):
                    groups = _joined(groups, _Group([control], changed | {name}))
        return groups

    def _settings(self, tab: str, fixed: dict[str, Any], group: _Group, effort: int) -> list[Any]:
        """Return the values and the blocks of each setting, for as long as the effort lasts."""
        names = [control["id"] for control in group.controls]
        recorded: list[Any] = [([control["value"] for control in group.controls], [])]
        for values in settings_of(group.controls):
            if (effort := effort - 1) < 0:
                break
            drafts = self._describe(tab, fixed | dict(zip(names, values, strict=True)))
            shown = {name: draft for name, draft in drafts.items() if name in group.blocks}
            if shown and (needed := sum(map(self._effort_for, shown.values()))) <= effort:
                effort -= needed
                blocks: dict[str, int | None] = dict.fromkeys(sorted(group.blocks))
                blocks |= {name: self._block(draft) for name, draft in shown.items()}
                recorded.append((values, list(blocks.items())))
        return recorded

    def _effort_for(self, draft: _Draft) -> int:
        if draft.order is None or draft.order.key in self._panels:
            return 0
        steps = min(1 + len(self._state.run) // _TRIALS_A_STEP, _MAX_STEPS)
        return _EFFORT[draft.order.pace] * (1 if draft.order.pace == "long" else steps)

    def _block(self, draft: _Draft) -> int:
        spec = {k: v for k, v in draft.spec.items() if k not in ("body", "version", "stale")}
        spec["controls"] = [control for control in spec["controls"] if control["type"] != "button"]
        if order := draft.order:
            if order.key not in self._panels:
                self._panels[order.key] = self._add_body(self._orders.body(order))
            spec["panel"] = self._panels[order.key]
        return self._parts.add(spec)

    def _add_body(self, body: Body) -> int:
        if "figure" in body:
            return self._parts.add_figure(body["figure"])
        if table := body.get("table"):
            head, *rows = (list(map(_offline, row)) for row in (table["head"], *table["rows"]))
            body = body | {"table": table | {"head": head, "rows": rows}}
        return self._parts.add(body)


def _offline(cell: str | Cell) -> str | Cell:
    is_dead = isinstance(cell, Cell) and cell.opens and cell.opens["ask"] not in _LINKS
    return replace(cell, opens=None) if isinstance(cell, Cell) and is_dead else cell


def _differences(first: dict[str, _Draft], second: dict[str, _Draft]) -> set[str]:
    """Return the blocks that only one page has, or that differ in more than their controls."""
    both = first.keys() & second.keys()
    changed = {name for name in both if first[name].content != second[name].content}
    return changed | (first.keys() ^ second.keys())


def _joined(groups: list[_Group], new: _Group) -> list[_Group]:
    """Add a group, which takes in those that share a block with it."""
    apart = [group for group in groups if not group.blocks & new.blocks]
    for group in groups:
        if group not in apart:
            new = _Group(group.controls + new.controls, group.blocks | new.blocks)
    return [*apart, new]
