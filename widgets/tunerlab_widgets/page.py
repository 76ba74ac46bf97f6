"""A page as data, described anew for each request.

A tab adds blocks to it. Adding a control to a block returns the control's present value, and a
block's panel is made again only when its key has changed.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tunerlab_widgets.jobs import Body, Jobs, Pace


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
    """A row of controls, a note, and a panel that shows a figure, a table or code."""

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

    def reset(self, label: str) -> None:
        """Let a control follow its default again."""
        self._page.controls.pop(self._control_id(label), None)

    def note(self, text: str) -> None:
        self._spec["note"] = text

    def button(
        self, label: str, action: Callable[[], Any], enabled: bool = True, primary: bool = False
    ) -> None:
        self._add("button", label, disabled=not enabled, primary=primary)
        if enabled:
            self._page.buttons[self._control_id(label)] = action

    def select(self, label: str, options: Sequence[str], default: str | None = None) -> str:
        """Add a menu. Its value is the user's choice, the default, or else the first option."""
        preferences = (self.entered(label), default, *options)
        value = str(next(option for option in preferences if option in options))
        self._add("select", label, options=options, value=value)
        return value

    def checkboxes(self, label: str, options: Sequence[str], default: Sequence[str]) -> list[str]:
        value = [option for option in options if option in self.entered(label, default)]
        self._add("checkboxes", label, options=options, value=value)
        return value

    def number(
        self,
        label: str,
        default: float,
        low: float,
        high: float,
        step: float | Literal["any"] = 1,
        slider: bool = False,
    ) -> Any:
        """Add a field for a number within limits. With a step of 1, its value is an int."""
        entered = self.entered(label)
        value = min(max(entered if isinstance(entered, int | float) else default, low), high)
        if step == 1:
            value = round(value)
        kind = "range" if slider else "number"
        self._add(kind, label, value=value, min=low, max=high, step=step)
        return value

    def text(self, label: str, hint: str) -> str:
        value = str(self.entered(label, ""))
        self._add("text", label, value=value, hint=hint)
        return value.strip()

    def show(
        self, make: Callable[[], Any], *key: Any, pace: Pace = "now", refresh_key: Any = None
    ) -> None:
        """Show what `make` returns: a figure's data, a `table`, or code as a string.

        It is called again at once if `key` changes, and within a few seconds if `refresh_key` does.
        """
        if self._page.drawn is None:
            return
        name = self._spec["id"]
        version, body = self._page.jobs.panel(name, make, repr(key), repr(refresh_key), pace)
        self._spec["version"] = version
        if self._page.drawn.get(name) != version:
            self._spec["body"] = body


def table(
    head: Sequence[str],
    rows: Sequence[Sequence[Any]],
    trials: Sequence[int | tuple[str, int]] | None = None,
    marked: Sequence[bool] | None = None,
) -> Body:
    """`trials` has the position of the trial that each row opens. `marked` highlights rows.

    A trial of another run is that run's label and its position.
    """
    cells = [list(map(str, row)) for row in rows]
    return {"table": {"head": head, "rows": cells, "trials": trials, "marked": marked}}
