"""The functions that have been compiled on a dashboard, and where they were put."""

import tempfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tunerlab.inspection import launch


@dataclass(frozen=True)
class Result:
    function: Any
    variable: str  # that holds it in the notebook; empty if there is no notebook
    report: str
    trials: int  # that its session had
    saved_to: Path | None = None


class Results:
    def __init__(self) -> None:
        self.by_session: dict[Any, Result] = {}
        self.variables: dict[int, str] = {}  # by the id of a session or a race that a form started
        self._download: tuple[str, bytes] | None = None  # a file that waits to go to the browser

    def offer_download(self, function: Any, name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            function.save(path := Path(folder, "function"))
            self._download = name, path.read_bytes()

    def take_download(self) -> tuple[str, bytes] | None:
        download, self._download = self._download, None
        return download


def publish(value: Any, stem: str, replacing: Any = None) -> str:
    """Give a value a name in the notebook, and return that. No variable of the user's is lost."""
    if not (variables := launch.variables()):
        return ""
    names = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
    is_ours = value, value if replacing is None else replacing
    name = next(n for n in names if any(variables.get(n, value) is ours for ours in is_ours))
    variables[name] = value
    return name
