"""What can be told of the notebooks without running them."""

import re
from itertools import pairwise

import pytest
from answers import ANSWERS
from claims import CLAIMS
from lessons import FOLDER, LOOK, NOTEBOOKS, PREDICT, SEE, SOLUTIONS, TRY, cells_of, minutes, tag_of

from tunerlab_widgets.workshop.checks import CHECKS

GLOSSARY = dict(
    re.findall(r"^\| (.+?) \|.*\| (\d+) \|$", (FOLDER / "glossary.md").read_text(), re.M)
)
CELLS = [(int(path.name[:2]), cell) for path in NOTEBOOKS for cell in cells_of(path)]
DRAWS = re.compile(r"^(figures\.|ladder\.figure|workshop\.in_turns|[A-Z]\w+\()", re.MULTILINE)
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def paragraphs(with_code):
    """Yield each paragraph and its notebook. A heading may name what its section explains."""
    for number, cell in CELLS:
        if cell.cell_type == "markdown":
            yield from ((number, line) for line in cell.source.splitlines() if line[:1] != "#")
        elif with_code:
            yield number, cell.source


def test_each_term_is_explained_where_it_is_first_used():
    unexplained = {}
    for term, notebook in GLOSSARY.items():
        is_code = term.startswith("`")
        if is_code:  # in a call, a string or backticks
            use, bold = rf"[.`\"]{term.strip('`')}[(`\"]", re.escape(term)
        else:
            bold = rf"{re.escape(term)}(s|es)?"
            use = rf"(?<![\w`-]){bold}(?![\w`])"
        number, first = next(p for p in paragraphs(is_code) if re.search(use, p[1], re.I))
        if number != int(notebook) or not re.search(rf"\*\*{bold}\*\*", first, re.I):
            unexplained[term] = f"{number}: {first[:80]}"
    assert not unexplained


def test_each_term_in_bold_is_in_the_glossary():
    text = "\n".join(paragraph for _, paragraph in paragraphs(with_code=False))
    bold = {term.lower() for term in re.findall(r"\*\*(.+?)\*\*", text) if term[-1] not in ".?"}
    known = {term.lower() + ending for term in GLOSSARY for ending in ("", "s", "es")}
    assert bold <= known


@each_notebook
def test_a_notebook_takes_20_to_30_minutes(path):
    assert 20 <= minutes(path) <= 30


@each_notebook
def test_a_notebook_has_the_usual_shape(path):
    text = "\n".join(cell.source for cell in cells_of(path))
    parts = [r"# \d+\. .*\n\n\*\*.*\?\*\*", "## The baseline", "## (One change|Change 1)"]
    assert re.match(r"[\s\S]*".join([*parts, "## What to take away"]), text)
    assert PREDICT in text
    assert TRY in text
    assert [link for link in re.findall(r"\]\((.+?)\)", text) if link not in _shipped()] == []


def _shipped():
    return {file.name for file in FOLDER.iterdir()}


@each_notebook
def test_each_figure_is_followed_by_a_word_on_it(path):
    for cell, following in pairwise(cells_of(path)):
        if cell.cell_type == "code" and DRAWS.search(cell.source):
            assert following.source.startswith((SEE, LOOK, TRY)), cell.source


def test_what_every_reader_should_see_is_claimed():
    checked = []
    for _, cell in CELLS:
        if SEE in cell.source:
            assert cell.source.startswith(SEE)
            claimed = [sentence for sentence in CLAIMS if sentence in cell.source]
            assert claimed, cell.source
            checked += claimed
    assert checked == list(CLAIMS)


def test_each_exercise_has_a_check_a_solution_and_other_answers():
    numbers = []
    for (_, cell), (_, following) in pairwise(CELLS):
        if tag_of(cell).startswith("exercise"):
            numbers.append(tag_of(cell).removeprefix("exercise-"))
            assert f'workshop.mark("{numbers[-1]}"' in following.source
    assert numbers == list(CHECKS) == list(SOLUTIONS) == list(ANSWERS)
    assert all(len(answers.wrong) >= 3 for answers in ANSWERS.values())


def test_no_check_shows_its_answer():
    for (_, cell), (_, check) in pairwise(CELLS):
        if tag_of(check) == "check":
            solution = SOLUTIONS[tag_of(cell).removeprefix("exercise-")]
            for line in set(solution.splitlines()) - set(cell.source.splitlines()):
                expression = re.sub(r"^\s*(return|[\w, ]+ =) ", "", line)
                assert expression not in check.source
            assert "==" not in check.source


def test_the_first_notebook_compares_only_timings_taken_in_turns():
    code = "\n".join(c.source for number, c in CELLS if number == 1 and c.cell_type == "code")
    assert "workshop.in_turns(" in code
    assert ".trials" not in code
