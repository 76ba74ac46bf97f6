"""A page as data, described anew for each request.

A tab adds blocks to it. Adding a control to a block returns the control's present value, and a
block's panel is made again only when what it is made from has changed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from tunerlab_widgets.fingerprints import fingerprint
from tunerlab_widgets.jobs import Body, Jobs, Pace

type Request = dict[str, Any]  # what the browser sends; `Board.handle` lists the kinds


class Page:
    """`controls` has what the user has entered, and `drawn` is as for `Board.page`."""

    def __init__(self, controls: dict[str, Any], jobs: Jobs, drawn: dict[str, str] | None) -> None:
        self.controls, self.jobs, self.drawn = controls, jobs, drawn
        self.blocks: list[dict[str, Any]] = []
        self.buttons: dict[str, Callable[[], Any]] = {}

    def block(self, name: str, title: str = "", wide: bool = False, top: bool = False) -> Block:
        """Add a block. `wide` gives it both columns, and `top` puts it above the tabs."""
        self.blocks.append({"id": name, "title": title, "wide": wide, "top": top, "controls": []})
        return Block(self, self.blocks[-1])


class Block:
    """A row of controls, a note, and a panel that shows a figure, a table or code.

    A control's `hint` is shown while it has the pointer or the focus.
    """

    def __init__(self, page: Page, spec: dict[str, Any]) -> None:
        self._page, self._spec = page, spec

    def _control_id(self, label: str) -> str:
        return f"{self._spec['id']}/{label}"

    def _add(self, kind: str, label: str, **details: Any) -> None:
        control = {"id": self._control_id(label), "type": kind, "label": label}
        self._spec["controls"].append(control | details)

    def entered(self, label: str, default: Any = None) -> Any:
        """Return what the browser last sent for a control, unchecked."""
        return self._page.controls.get(self._control_id(label), default)

    def enter(self, label: str, value: Any) -> None:
        """Set a control, as the user would."""
        self._page.controls[self._control_id(label)] = value

    def reset(self, label: str) -> None:
        """Let a control follow its default again."""
        self._page.controls.pop(self._control_id(label), None)

    def note(self, text: str) -> None:
        self._spec["note"] = text

    def button(
        self,
        label: str,
        action: Callable[[], Any],
        refusal: str = "",
        primary: bool = False,
        hint: str = "",
    ) -> None:
        """Add a button. With a `refusal` it is disabled, and that sentence says why."""
        self._add("button", label, disabled=bool(refusal), primary=primary, hint=refusal or hint)
        if not refusal:
            self._page.buttons[self._control_id(label)] = action

    def select(
        self, label: str, options: Sequence[str], default: str | None = None, hint: str = ""
    ) -> str:
        """Add a menu. Its value is the user's choice, the default, or else the first option."""
        preferences = (self.entered(label), default, *options)
        value = str(next(option for option in preferences if option in options))
        self._add("select", label, options=options, value=value, hint=hint)
        return value

    def checkboxes(
        self, label: str, options: Sequence[str], default: Sequence[str], hint: str = ""
    ) -> list[str]:
        ticked = entered if isinstance(entered := self.entered(label), list) else default
        value = [option for option in options if option in ticked]
        self._add("checkboxes", label, options=options, value=value, hint=hint)
        return value

    def number(
        self,
        label: str,
        default: float,
        low: float,
        high: float,
        step: float | Literal["any"] = 1,
        slider: bool = False,
        hint: str = "",
    ) -> Any:
        """Add a field for a number, which is moved into its limits. A step of 1 gives an int."""
        entered = self.entered(label)
        value = min(max(entered if isinstance(entered, int | float) else default, low), high)
        if step == 1:
            value = round(value)
        kind = "range" if slider else "number"
        self._add(kind, label, value=value, min=low, max=high, step=step, hint=hint)
        return value

    def amount(self, label: str, default: float | None, placeholder: str = "") -> float | None:
        """Add a field for a number that is taken as it is typed, so that its user can refuse it."""
        entered = self.entered(label, default)
        value = entered if isinstance(entered, int | float) else None
        shown = "" if value is None else value
        self._add("number", label, value=shown, step="any", placeholder=placeholder)
        return value

    def text(self, label: str, placeholder: str, default: str = "", hint: str = "") -> str:
        value = str(self.entered(label, default))
        self._add("text", label, value=value, placeholder=placeholder, hint=hint)
        return value.strip()

    def show(
        self, make: Callable[..., Any], /, *args: Any, pace: Pace = "now", **named: Any
    ) -> None:
        """Show what `make` returns for these arguments: a figure's data, a `table`, or code.

        It is called again only when an argument changes, so it must read nothing else.
        """
        if self._page.drawn is None:
            return
        name, key = self._spec["id"], fingerprint((make, args, named))
        panel = self._page.jobs.panel(name, partial(make, *args, **named), key, pace)
        self._spec |= {"version": panel.version, "stale": panel.is_stale}
        if self._page.drawn.get(name) != panel.version:
            self._spec["body"] = panel.body


@dataclass(frozen=True)
class Cell:
    """A table's cell that sends a request when it is clicked, or that explains itself."""

    text: str
    opens: Request | None = None
    hint: str = ""


def trial_link(position: int) -> Cell:
    return Cell(f"Trial {position + 1:,}", {"ask": "trial", "trial": position})


def table(
    head: Sequence[str | Cell], rows: Sequence[Sequence[Any]], marked: Sequence[bool] | None = None
) -> Body:
    """`marked` highlights rows. What is not a `Cell` is shown as text."""
    cells = [[cell if isinstance(cell, Cell) else str(cell) for cell in row] for row in rows]
    return {"table": {"head": head, "rows": cells, "marked": marked}}
