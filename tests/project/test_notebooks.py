"""Each notebook runs from top to bottom, and what it says of its figures holds.

An exercise fails as it comes, and passes when solved.
"""

import re
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from claims import CLAIMS, HELPERS
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(FOLDER.glob("*.ipynb"))
SEE = "**What to see.**"
SOLUTIONS = dict(
    re.findall(r"## (\S+).*?```python\n(.*?)```", (FOLDER / "solutions.md").read_text(), re.DOTALL)
)


def with_solutions(path):
    """After each exercise and its check come the solution and the check again."""
    notebook, cells = nbformat.read(path, 4), []
    for cell in notebook.cells:
        cells.append(cell)
        if cell.metadata.get("tags") == ["check"]:
            solution = SOLUTIONS[cells[-2].metadata.tags[0].removeprefix("exercise-")]
            again = nbformat.v4.new_code_cell(cell.source, metadata=cell.metadata)
            cells += [nbformat.v4.new_code_cell(solution), again]
    notebook.cells = cells
    return notebook


def with_claims(notebook):
    """After each cell that says what to see come the assertions of its sentences."""
    cells = [nbformat.v4.new_code_cell(HELPERS)]
    for cell in notebook.cells:
        cells.append(cell)
        for sentence in claims_in(cell):
            cells.append(nbformat.v4.new_code_cell(f"assert ({CLAIMS[sentence]}), {sentence!r}"))
    notebook.cells = cells
    return notebook


def claims_in(cell):
    return [s for s in CLAIMS if cell.source.startswith(SEE) and s in cell.source]


def test_each_figure_of_the_lessons_on_the_papers_is_followed_by_a_claim_that_is_checked():
    checked = []
    for path in NOTEBOOKS[2:8]:
        for cell, following in pairwise(nbformat.read(path, 4).cells):
            draws = re.search(r"^(figures\.|SearchSpace\(|Shapes\()", cell.source, re.MULTILINE)
            if draws or following.source.startswith(SEE):
                assert claims_in(following), f"{path.name}: {following.source[:80]}"
                checked += claims_in(following)
    assert checked == list(CLAIMS)


@pytest.mark.parametrize(
    ("name", "offline"), [*((path.stem, False) for path in NOTEBOOKS), (NOTEBOOKS[9].stem, True)]
)
def test_a_notebook_and_its_exercises(name, offline, tmp_path, monkeypatch):
    path = FOLDER / f"{name}.ipynb"
    monkeypatch.setenv("TUNERLAB_NOTEBOOK_SECONDS", "6")
    if offline:
        monkeypatch.setenv("TUNERLAB_DATA", str(tmp_path))
    notebook = with_claims(with_solutions(path))
    notebook = NotebookClient(notebook, store_widget_state=False).execute(cwd=tmp_path)
    checks = [cell for cell in notebook.cells if cell.metadata.get("tags") == ["check"]]
    printed = ["".join(output.get("text", "") for output in cell.outputs) for cell in checks]
    verdicts = [re.search(r"Right|Not yet", text)[0] for text in printed]
    assert verdicts == ["Not yet", "Right"] * 2, printed
