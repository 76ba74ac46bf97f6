"""Fixtures that give a test module one JupyterLab, with a notebook of the module's `CELLS`."""

import pytest
from jupyter import Board, ask, lab, run_cell

IMPORTS = "import torch\nimport tunerlab as tl\nfrom tunerlab_widgets import *\n"


@pytest.fixture(scope="module")
def jupyter(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with lab(folder, [IMPORTS + cell for cell in request.module.CELLS.values()]) as (page, errors):
        yield page, errors, folder


@pytest.fixture
def show(request, jupyter):
    """Yield a function from a cell's name to its dashboard. No error may reach the console."""
    page, errors, _ = jupyter
    yield lambda name: Board(run_cell(page, list(request.module.CELLS).index(name)))
    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    found, errors[:] = errors[:], []
    assert not found


def events(page):
    return ask(page, "[event['name'] for event in board.session.journal.contents.events]")


def button(board, label):
    return board.el.get_by_role("button", name=label, exact=True)


def hint_of(board, target):
    target.hover(force=True)
    return board.el.get_by_role("tooltip")
