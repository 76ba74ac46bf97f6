"""Seeded random acts on a dashboard in a real browser. The benchmarks use these too."""

import re
import subprocess
import sys
from collections import Counter

from conftest import until
from jupyter import Board, ask, expect, run_cell, wait_for_the_kernel

_IMPORTS = "import torch\nimport tunerlab as tl\nfrom tunerlab_widgets import Dashboard\n"
_STARTS = {
    "layer": "layer = torch.nn.Linear(64, 48)\n"
    "source = tl.start(layer, (torch.ones(24, 64),), trials=24)",
    "replay": "task = tl.datasets.bundled().select('C7', 'avx2').tasks[0]\n"
    "source = tl.start(task, device=tl.Replay(task), trials=24)",
    "model": "net = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.Linear(48, 16))\n"
    "source = tl.start(net, (torch.ones(8, 32),), trials=24)",
    "race": "source = tl.race(tl.ops.dense(16, 32, 48), methods=['guided', 'random'], trials=12)",
    "stored": "tl.tune(tl.ops.dense(range(1, 9), 32, 32), trials=4, path=(source := 'stored'))",
}
CELLS = {
    name: f"{_IMPORTS}{start}\n(board := Dashboard(source))" for name, start in _STARTS.items()
}
_ACTS = {"press": 36, "double press": 12, "tab": 24, "field": 17, "link": 5, "drag": 5, "reload": 1}
_SLOW_BUTTONS = ("Run", "Prune", "Train")  # they replay for seconds, so are pressed less often
_REFUSALS = r"cannot read weights|has been tried|no program has|has no exploration|needs the"
_TRUTH = """(lambda state: {
    "state": (board.race or board.session).state,
    "chosen state": board.session.state,
    "trials": len(state.full_run),
    "all trials": sum(len(run) for run in state.runs),
    "best": state.session.summary().config,
})(board._board.state)"""


def act_at_random(page, folder, cell, count, rng):
    """Make so many acts on a cell's dashboard, checking it after each. Return their kinds."""
    board = Board(run_cell(page, cell))
    expect(board.el.get_by_role("tab").first).to_be_visible()
    made = Counter()
    while made.total() < count:
        kind = str(rng.choice(list(_ACTS), p=[w / sum(_ACTS.values()) for w in _ACTS.values()]))
        state = board.state.inner_text()
        if _act(board, kind, rng):
            made[kind, state] += 1
            _check(board)
    ask(page, "(board.race or board.session).stop()")
    expect(board.el.locator(".tl-doing")).to_be_empty()
    _check(board)
    _check_script(ask(page, "board.script"), folder)
    page.evaluate("jupyterapp.commands.execute('notebook:clear-all-cell-outputs')")
    return made


def _act(board, kind, rng):
    """Return False if there is nothing to make such an act on."""
    if kind == "reload":
        board.page.evaluate("jupyterapp.commands.execute('docmanager:save')")
        board.page.reload()
        wait_for_the_kernel(board.page)
        expect(board.el.get_by_role("tab").first).to_be_visible()
        return True
    selector = {
        "tab": "[role=tab]",
        "field": ".tl-controls :is(select, input)",
        "link": ".tl-link",
        "drag": "[data-block=parallel] .nsewdrag",
    }.get(kind, ".tl-controls > button")
    # One script finds the target and acts on it, as a redraw may replace it at any moment.
    return board.el.evaluate(_ACT, [kind, selector, *rng.random(3).tolist(), _SLOW_BUTTONS])


_ACT = """(board, [kind, selector, a, b, c, slow]) => {
    const found = board.querySelectorAll(selector);
    const node = found[Math.floor(a * found.length)];
    if (!node || (slow.includes(node.textContent) && b > 0.1)) return false;
    if (kind === "drag") {
        const plot = node.closest(".js-plotly-plot");
        const x = Math.floor(b * plot.layout.meta.brush.length);
        plot.emit("plotly_selected", { range: { x: [x, x], y: [c / 2, c / 2 + 0.5] }, points: [] });
    } else if (kind !== "field" || node.type === "checkbox") {
        node.click();
        if (kind === "double press") node.click();
    } else {
        if (node.tagName === "SELECT") node.selectedIndex = Math.floor(b * node.length);
        else if (node.type === "text") node.value = ["", "2", "a file"][Math.floor(b * 3)];
        else if (node.type === "range") node.value = +node.min + b * (node.max - node.min);
        else node.value = Math.floor(b * 9) - 2;
        node.dispatchEvent(new Event("change", { bubbles: true }));
    }
    return true;
}"""
_SHOWN = """board => ({
    state: board.querySelector(".tl-state").textContent,
    doing: board.querySelector(".tl-doing").textContent,
    alert: board.querySelector(".tl-alert").textContent,
    failed: [...board.querySelectorAll(".tl-body .tl-error")].map((node) => node.textContent),
    statistics: Object.fromEntries([...board.querySelectorAll(".tl-statistics > div")]
        .map((node) => [node.firstChild.textContent, node.lastChild.textContent])),
    tab: board.querySelector("[aria-selected=true]").textContent,
    drawn: board.querySelector("[data-block=progress] .js-plotly-plot")?.data
        ?.filter((trace) => /^(Trial|Failed)/.test(trace.name)).flatMap((trace) => trace.x).length,
    knobs: [...board.querySelectorAll("[data-block=trial] tr")].slice(1)
        .map((row) => [row.firstChild.textContent, row.lastChild.textContent]),
})"""


def _check(board):
    """Wait until the page shows what is so. While trials come in, only the state can be held to."""
    board.settle()
    seen = []

    def agrees():
        shown, truth = board.el.evaluate(_SHOWN), ask(board.page, _TRUTH)
        seen[:] = shown, truth
        assert not shown["failed"], shown
        assert not shown["alert"] or re.search(_REFUSALS, shown["alert"])
        if shown["state"] == "replay":
            return truth["chosen state"] not in ("running", "paused")
        states = truth["state"], truth["chosen state"]
        if shown["state"].replace("stopping", "running") not in states:
            return False
        return "running" in states or bool(shown["doing"]) or _same_results(shown, truth)

    try:
        until(agrees, 30)
    except AssertionError as error:
        raise AssertionError(f"{error}: {seen}") from None


def _same_results(shown, truth):
    label, text = next(pair for pair in shown["statistics"].items() if pair[0].startswith("Trials"))
    is_of_all = label == "Trials in all" or "Tasks tuned" in shown["statistics"]
    if int(text.split()[0].replace(",", "")) != truth["all trials" if is_of_all else "trials"]:
        return False
    if shown["tab"] == "Progress":
        return shown["drawn"] == truth["trials"]
    if shown["tab"] == "Trial" and truth["best"]:
        return dict(shown["knobs"]) == {k: str(v) for k, v in truth["best"].items()}
    return True


def _check_script(script, folder):
    """In a new process, the script's sessions must come to the same acts at the same counts."""
    lines = script.splitlines()
    acts = [line for line in lines if re.match(r"session\.", line)]
    starts = [i for i, line in enumerate(lines) if line.startswith("session = ")]
    for i in reversed(starts):
        lines.insert(i + 1, "sessions.append(session)")
    printing = "for each in sessions: print(each.script())"
    program = folder / "again" / "script.py"
    program.parent.mkdir(exist_ok=True)
    program.write_text("\n".join(["sessions = []", *lines, printing]))
    again = subprocess.run(
        [sys.executable, program], cwd=program.parent, capture_output=True, text=True
    )
    assert again.returncode == 0, (again.stderr, script)
    repeated = [line for line in again.stdout.splitlines() if re.match(r"session\.", line)]
    (ours, count), (theirs, their_count) = _merged(acts), _merged(repeated)
    # The new search may have come upon a config by itself, before the script asks for it.
    expected = [act for act in ours if act in theirs or ".measure(" not in act[1]]
    assert (theirs, their_count) == (expected, count), (script, again.stdout)


def _merged(acts):
    """Return each act but a stop, with the number of trials that came before it."""
    merged, count = [], 0
    for act in acts:
        if steps := re.fullmatch(r"session\.step\(until=(\d+)\)", act):
            count = int(steps[1])
        elif act != "session.stop()":
            merged.append((count, act))
    return merged, count
