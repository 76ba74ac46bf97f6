"""The notebooks as the tests read them: their cells, their exercises and their length."""

import re
from pathlib import Path

import nbformat

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
SOLUTIONS = dict(
    re.findall(r"## (\S+).*?```python\n(.*?)```", (FOLDER / "solutions.md").read_text(), re.DOTALL)
)
SEE = "**What to see.**"  # the same for every reader, and so checked by claims.py
LOOK = "**What to look for.**"  # depends on the reader's machine
PREDICT, TRY = "**Predict.**", "**Try it.**"


def cells_of(path):
    return nbformat.read(path, 4).cells


def tag_of(cell):
    """Return "exercise-3.1", "check", "uses-answer" or ""."""
    return "".join(cell.metadata.get("tags", []))


def minutes(path):
    """Estimate a notebook's length, by the method in docs/instructors.md."""
    cells = cells_of(path)
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    code = "\n".join(c.source for c in cells if c.cell_type == "code" and tag_of(c) != "check")
    words = len(re.findall(r"\S*\w\S*", prose))
    lines = sum(bool(line.strip()) for line in code.splitlines())
    budgets_s = sum(map(int, re.findall(r"workshop\.seconds\((\d+)\)", code)))
    return (
        words / 200
        + lines * 5 / 60
        + (45 + budgets_s) / 60
        + 0.5 * sum(map(prose.count, (SEE, LOOK, PREDICT)))
        + 1.5 * prose.count(TRY)
        + 3 * sum(tag_of(cell).startswith("exercise") for cell in cells)
    )
