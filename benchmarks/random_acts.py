"""Random acts on dashboards of each kind, and how soon Stop is answered while a cell runs."""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.harness import verdict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from jupyter import Board, expect, lab, run_cell
from random_acts import CELLS, act_at_random

_ACTS, _ON_ONE_BOARD = 2000, 200


def many(options):
    """A disagreement ends its board's acts, and counts as an error."""
    made = Counter()
    with (
        tempfile.TemporaryDirectory() as name,
        lab(Path(name), list(CELLS.values())) as (page, errors),
    ):
        for i in range(_ACTS // _ON_ONE_BOARD):
            rng = np.random.default_rng([options.seed, i])
            try:
                made += act_at_random(page, Path(name), i % len(CELLS), _ON_ONE_BOARD, rng)
            except AssertionError as error:
                errors.append(str(error))
                page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
            kind = list(CELLS)[i % len(CELLS)]
            print(f"     {made.total():,} acts, after a {kind}; {len(errors)} errors", flush=True)
    print(*errors, sep="\n")
    for part in (0, 1):
        print("    ", dict(Counter(key[part] for key in made.elements())))
    verdict(f"errors in {made.total():,} acts", len(errors), 0, not errors)


def stop_while_waiting(options):
    cells = [
        "import tunerlab as tl\nfrom tunerlab_widgets import Dashboard\n"
        "Dashboard(session := tl.start(tl.catalogue.RESNET18['C6'], seconds=600))",
        "session.wait()",
    ]
    times_s = []
    with tempfile.TemporaryDirectory() as folder, lab(Path(folder), cells) as (page, _):
        for i in range(10):
            board = Board(run_cell(page, 0))
            expect(board.state).to_have_text("running")
            waiting = run_cell(page, 1)
            time.sleep(3 + 0.37 * i)
            expect(waiting).to_contain_text("[*]")
            times_s.append(board.el.evaluate(_TIME_STOP) / 1e3)
            expect(waiting).to_contain_text("True")
            page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    print(f"     median {np.median(times_s):.2f} s")
    verdict(
        "Stop acknowledged, slowest of 10", f"{max(times_s):.2f} s", "0.5 s", max(times_s) <= 0.5
    )


_TIME_STOP = """board => new Promise((done) => {
    const state = board.querySelector(".tl-state"), began = performance.now();
    const check = () => /stop/.test(state.textContent) && done(performance.now() - began);
    new MutationObserver(check).observe(state, { childList: true });
    [...board.querySelectorAll("button")].find((button) => button.textContent === "Stop").click();
})"""
