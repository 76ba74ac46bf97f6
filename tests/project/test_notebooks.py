"""Each notebook runs from top to bottom, and what it says of its figures holds.

Each exercise is first solved in a kernel that has seen no other answer. Then it is tried as it
comes, with a second right answer, and with wrong ones.
"""

import re
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from answers import ANSWERS
from claims import CLAIMS
from lessons import FOLDER, NOTEBOOKS, SEE, SOLUTIONS, cells_of, tag_of
from nbclient import NotebookClient

SET_UP = f"""
__import__("sys").path.append({str(Path(__file__).parents[1])!r})
import claims as _claims
"""
REMEMBER = "_names = {*globals(), '_names'}"
FORGET = "[globals().pop(_name) for _name in set(globals()) - _names if _name[0] != '_'];"
# What must hold at a notebook's end.
AFTERWARDS = {
    "02_schedules": """
        _bars = ladder.figure().layout.yaxis.ticktext
        _threaded = [i for i, bar in enumerate(_bars) if bar.endswith(", threads")]
        assert len(_threaded) == 2, _bars  # the exercise's tile as it comes, and solved
        assert all(_bars[i] == f"{_bars[i - 1]}, threads" for i in _threaded), _bars
        assert f"c_local = T.alloc_local((2, {2 * lanes}))" in workshop.loops(tiled(2, 2))
    """,
}


def code(source, feedback=None):
    """Return a cell. With `feedback`, its output must match that pattern."""
    return nbformat.v4.new_code_cell(source, metadata={"feedback": feedback} if feedback else {})


def attempts(exercise, check, dependants):
    """Yield the cells that try every answer to an exercise, and that leave it solved."""
    number = tag_of(exercise).removeprefix("exercise-")
    solution, (second, wrong) = SOLUTIONS[number], ANSWERS[number]
    yield from (code(REMEMBER), code(solution), code(check.source, "Right"))
    yield from (code(FORGET), code(exercise.source), code(check.source, "Not yet. (?!Trying)"))
    yield from (code(cell.source) for cell in dependants)
    others = [(answer, f"Not yet.*{re.escape(words)}") for words, answer in wrong.items()]
    for answer, feedback in [*others, (second, "Right")]:
        yield from (code(FORGET), code(answer), code(check.source, feedback))
    yield from (code(FORGET), code(solution))


def cells_to_run(path):
    cells = cells_of(path)
    yield code(SET_UP)
    for index, (previous, cell) in enumerate(pairwise(cells), 1):
        if tag_of(cell) == "check":
            dependants = [c for c in cells[index : index + 3] if tag_of(c) == "uses-answer"]
            yield from attempts(previous, cell, dependants)
        elif cell.cell_type == "code" and not tag_of(cell).startswith("exercise"):
            yield code(cell.source.replace('name = "me"', '''name = "Zoë O'Brien"'''))
        elif cell.source.startswith(SEE):
            for sentence in (s for s in CLAIMS if s in cell.source):
                yield code(f"assert _claims.holds({sentence!r}, globals()), {sentence!r}")
    yield code(AFTERWARDS.get(path.stem, ""))


def faults_of(cell):
    for output in cell.outputs:
        if output.output_type == "error":
            yield f"{output.ename}: {output.evalue}\nin: {cell.source}"
    printed = "".join(output.get("text", "") for output in cell.outputs)
    if (feedback := cell.metadata.get("feedback")) and not re.search(f"^{feedback}", printed, re.M):
        yield f"expected {feedback!r}, and got {printed!r}\nin: {cell.source}"


@pytest.mark.parametrize(
    ("name", "offline"), [*((path.stem, False) for path in NOTEBOOKS), (NOTEBOOKS[9].stem, True)]
)
def test_a_notebook_and_its_exercises(name, offline, tmp_path, monkeypatch):
    monkeypatch.setenv("TUNERLAB_NOTEBOOK_SECONDS", "4")
    if offline:
        monkeypatch.setenv("TUNERLAB_DATA", str(tmp_path))
    notebook = nbformat.v4.new_notebook(cells=list(cells_to_run(FOLDER / f"{name}.ipynb")))
    NotebookClient(notebook, allow_errors=True, store_widget_state=False).execute(cwd=tmp_path)
    faults = [fault for cell in notebook.cells for fault in faults_of(cell)]
    assert not faults, "\n\n".join(faults)
