"""What a dashboard says is so, and no act on it is a dead end. In a real JupyterLab."""

import re

import numpy as np
from boards import button, events, hint_of, jupyter, show  # noqa: F401
from conftest import until
from jupyter import ask, expect, run_cell, wait_for_the_kernel
from random_acts import CELLS as RANDOM_CELLS
from random_acts import act_at_random

REPLAY = "task = tl.datasets.bundled().only('whole').select('C7', 'avx2').tasks[0]\n"
CELLS = {
    "live": "session = tl.start(tl.ops.dense(32, 128, 128), seconds=600, path='run')\n"
    "(board := Dashboard(session))",
    "busy": "session.wait()",
    "replay": REPLAY + "session = tl.tune(task, device=tl.Replay(task), trials=30, seed=0)\n"
    "(board := Dashboard(session))",
    "two": REPLAY + "session = tl.tune(task, device=tl.Replay(task), trials=8)\n"
    "(board := Dashboard([session, tl.datasets.bundled().select('C7', ['sse', 'avx512'])]))",
    "stored": "net = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.Linear(96, 32))\n"
    "rows = ({0: torch.export.Dim('T', max=12)},)\n"
    "session = tl.tune(net, (torch.ones(8, 64),), dynamic_shapes=rows, trials=8, path='runs/cnn')\n"
    "session.task(0).sweep()\n"
    "(board := Dashboard('runs'))",
    "many": "(board := Dashboard(tl.History(tl.datasets.bundled().tasks[:264])))",
    "random": RANDOM_CELLS["layer"],
}


def statistic(board, label):
    return board.el.locator(".tl-statistics > div", has_text=label).locator("b")


def test_budget_is_only_ever_added_and_is_kept_when_the_cell_runs_again(show):
    board = show("live")
    board.set("More", -5)
    expect(board.block("steer")).to_contain_text("More must be a number above 0")
    expect(button(board, "Add budget")).to_be_disabled()
    board.set("More", 50)
    board.press("Add budget")
    board.set("Unit", "trials")
    board.press("Add budget")
    expect(statistic(board, "Seconds")).to_contain_text("of 650")
    board = show("live")
    expect(statistic(board, "Seconds")).to_contain_text("of 650")
    expect(hint_of(board, button(board, "Resume"))).to_have_text("It is running.")
    board.press("Stop")
    expect(board.state).to_have_text("stopped")


def test_tabs_and_stop_work_while_a_cell_waits_and_there_is_one_best(show):
    board = show("live")
    expect(board.state).to_have_text("running")
    busy = run_cell(board.page, list(CELLS).index("busy"))
    expect(busy).to_contain_text("[*]")
    board.tab("Trial", "tiling")
    board.press("Stop")
    expect(busy).to_contain_text("True")
    expect(board.state).to_have_text("stopped")
    winner = ask(board.page, "session.summary().config")
    number = ask(board.page, "list(session.trials['config']).index(session.summary().config) + 1")
    expect(board.el.get_by_label("Trial", exact=True)).to_have_value(str(number))
    best = board.block("trial").locator("tr td:last-child")
    expect(best).to_have_text(list(map(str, winner.values())))
    expect(board.block("trial")).to_contain_text(statistic(board, "Best").inner_text())


def test_a_prediction_of_other_knobs_is_marked_until_it_is_replaced(show):
    board = show("replay")
    board.tab("Steer")
    forecast = board.block("forecast")
    expect(forecast).to_contain_text("Already replayed")
    knob = board.block("hand").locator("select").first
    expect(hint_of(board, knob)).to_contain_text(" ")
    ask(board.page, "globals().update(held=session.between_rounds()) or held.__enter__()")
    knob.select_option(knob.locator("option:not(:checked)").first.get_attribute("value"))
    expect(forecast).to_have_class(re.compile("tl-stale"))
    ask(board.page, "held.__exit__(None, None, None)")
    expect(forecast).not_to_have_class(re.compile("tl-stale"))


def test_confining_can_be_undone_and_never_ends_the_session(show):
    board = show("replay")
    page = board.page
    board.tab("Search space", "parallel")
    expect(hint_of(board, button(board, "Confine the search"))).to_contain_text("Brush")
    board.tab("Progress", "progress")
    board.set("By", "trial")
    expect(board.block("progress").locator(".xtitle")).to_have_text("Trial")
    board.block("progress").locator("[data-val=select]").click(force=True)
    board.drag("progress", (0.12, 0.01), (0.005, 0.99))
    expect(board.block("selection")).to_contain_text("3 of 30")
    board.tab("Search space", "parallel")
    button(board, "Confine the search").dblclick()
    expect(board.block("parallel")).to_contain_text("The search is confined to")
    assert events(page).count("restrict") == 1
    board.press("Undo")
    until(lambda: ask(page, "session.restriction") == {})
    expect(button(board, "Undo")).to_be_disabled()

    board = show("live")
    board.tab("Search space", "parallel")
    for knob, value in {"vector_axis": "k", "pack": "once"}.items():
        for label, entered in {"Knob": knob, "From": value, "To": value}.items():
            board.set(label, entered)
        board.press("Brush")
    board.press("Confine the search")
    expect(board.el.get_by_role("alert")).to_contain_text("no program has")
    expect(board.state).to_have_text("running")
    board.press("Stop")


def test_every_mark_and_every_line_of_the_script_is_there(show):
    board = show("replay")
    expect(board.state).to_have_text("finished")
    ask(
        board.page,
        "[session.step(until=34 + 4 * i) or session.restrict() for i in range(30)] and 0",
    )
    expect(board.el.locator(".tl-script")).to_contain_text("65 lines")
    board.set("By", "trial")
    until(lambda: board.figure("progress", "plot.layout.shapes.length") == 31)
    board.press("Stop")


def test_a_transfer_figure_names_what_it_is_of_and_follows_the_session(show):
    board = show("two")
    block = board.block("curves")
    board.tab("Transfer")
    for label, value in {"Trials": 4, "Seeds": 3}.items():
        board.set(label, value)
    board.press("Run")
    expect(block.locator(".js-plotly-plot")).to_be_visible()
    expect(block).to_contain_text(re.compile(r"Shown: conv2d.*avx2.*4 trials and 3 seeds"))
    expect(block).to_contain_text("the default model, with history")
    expect(button(board, "Run")).to_be_disabled()
    board.press("Add budget")
    expect(block).to_contain_text("The settings or the trials have changed")
    block.get_by_label("Target").select_option(index=1)
    expect(block).to_contain_text(re.compile(r"Shown: conv2d[^,]*avx2"))


def test_a_stored_model_opens_as_with_tl_open(show):
    board = show("stored")
    page = board.page
    expect(board.block("tasks")).to_contain_text(re.compile(r"1\. dense.*dense 0"))
    expect(button(board, "Compile and time")).to_be_disabled()
    board.block("tasks").locator(".tl-link").nth(1).click()
    expect(board.el.get_by_label("Task", exact=True)).to_have_value("2")
    board.tab("Progress", "progress")
    expect(board.el.locator(".tl-task")).to_contain_text("x32x96")
    expect(board.el).to_contain_text("Best, timed again")
    board.tab("Model")
    board.set("Task", 1)
    board.tab("Shapes", "lengths")
    until(lambda: board.figure("lengths", "plot.calcdata[0].length") == 12)

    board.tab("Progress")
    board.press("Play recording")
    board.press("Hold")
    board.tab("Model")
    board.press("Add budget")
    board.tab("Progress")
    expect(board.el).not_to_contain_text("Nothing is being measured")
    until(lambda: ask(page, "len(board.session.trials)") == 18)
    expect(board.state).to_have_text("finished")


def test_264_runs_are_filtered_sorted_picked_and_set_side_by_side(show):
    board = show("many")
    page, runs = board.page, board.block("runs")
    expect(board.block("run")).to_contain_text("of 264")
    board.tab("Runs")
    expect(runs).to_contain_text("Rows 1 to 20 of 264.")
    board.set("Filter", "K3 avx2")
    expect(runs).to_contain_text("that match, of 264 in all")
    runs.get_by_role("button", name="Best").click()
    expect(runs.locator("th", has_text="Best \N{BLACK UP-POINTING TRIANGLE}")).to_be_visible()
    matching = "(r for r in board._board.state.runs if 'k3' in r.label and 'avx2' in r.label)"
    fastest = ask(page, f"min({matching}, key=lambda r: r.best_s).task.name")
    runs.locator("td:first-child button").first.click()
    expect(board.el.locator(".tl-task")).to_have_text(fastest)
    rival = runs.locator("td:first-child").nth(1).inner_text()
    runs.get_by_role("button", name="Compare").first.click()
    expect(board.block("pair").locator("tr").nth(1)).to_contain_text(rival.partition(". ")[2])
    expect(board.block("pair")).to_contain_text("tile_m")


def test_random_acts_leave_the_page_and_the_session_in_agreement(show, jupyter):
    page, _, folder = jupyter
    made = act_at_random(page, folder, list(CELLS).index("random"), 40, np.random.default_rng(0))
    assert len({kind for kind, _ in made}) >= 4


def test_after_a_restart_it_says_so_and_the_cell_brings_the_choices_back(show, jupyter):
    board = show("live")
    page = board.page
    board.tab("Steer")
    board.set("Strategy", "autotvm")
    board.set("Cost model", "gaussian_process")
    board.press("Apply")
    expect(board.block("search")).to_contain_text("Now: autotvm with gaussian_process")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(board.state).to_have_text("disconnected")
    expect(button(board, "Pause")).to_be_disabled()
    wait_for_the_kernel(page)
    board = show("live")
    expect(board.state).to_have_text("running")
    board.tab("Steer")
    expect(board.block("search")).to_contain_text("Now: autotvm with gaussian_process")
    board.press("Stop")
    expect(board.state).to_have_text("stopped")
