"""The widgets in a real JupyterLab."""

import re

import logs
from boards import events, jupyter, show  # noqa: F401
from conftest import until
from jupyter import ask, expect, wait_for_the_kernel

HOSTILE = "<img src=x onerror=alert(1)></script>"
CELLS = {
    "live": 'session = tl.start(tl.ops.dense(32, 128, 128), seconds=600, path="run")\n'
    "(board := Dashboard(session))",
    "recorded": 'history = tl.datasets.bundled().select(["C2", "C6"])\n'
    "(board := Dashboard(history))",
    "searched": "from dataclasses import replace\n"
    "def searched(task):  # so that its trials have predictions\n"
    "    session = tl.tune(task, device=tl.Replay(task), trials=40, seed=0, strategy='moses')\n"
    "    return replace(task, records=session.journal.contents.trials)\n"
    'history = tl.History(map(searched, tl.datasets.bundled().select("C2", "EPYC").tasks))\n'
    "(board := Dashboard(history))",
    "networks": 'history = tl.datasets.bundled().select(None, ["avx2", "sse"], "minilm")\n'
    "(board := Dashboard(history))",
    "alone": f"Progress(tl.read_logs('made.log', device={HOSTILE!r}))",
    "model": "import torch\n"
    "net = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.Linear(96, 32))\n"
    "rows = ({0: torch.export.Dim('T', max=60)},)\n"
    "session = tl.tune(net, (torch.ones(8, 64),), dynamic_shapes=rows, trials=8, history=False)\n"
    "(board := Dashboard(session))",
    "busy": "session.wait()",
}


def test_a_models_tasks_are_weighed_and_its_lengths_dragged(show):
    board = show("model")
    expect(board.block("tasks")).to_contain_text("x96x64")
    board.set("Task", 2)
    board.press("Only this task")
    assert ask(board.page, "list(session.tasks['weight'])") == [0, 1]
    board.press("Compile and time")
    expect(board.block("layers").locator(".js-plotly-plot")).to_be_visible()
    board.tab("Shapes", "patchwork", "padding", "funnel", "scores", "lengths")
    board.set("T", 53)
    expect(board.block("length")).to_contain_text("Rows: 53 = ")
    assert board.figure("patchwork", "Math.max(...plot.calcdata.flat().map(p => p.y || 0))") == 53
    board.press("Time every length")
    until(lambda: board.figure("lengths", "plot.calcdata[0].length") == 60)
    weighing, compiling, sweeping = ask(board.page, "board.script").splitlines()[-3:]
    assert re.fullmatch(r"session.weigh\({.*: 0.0, .*: 1.0}\)", weighing)
    assert compiling == "fast = session.compile()"
    assert sweeping.endswith(".sweep()")


def test_the_buttons_steer_a_session(show):
    board = show("live")
    page, points = board.page, board.points()
    for line in ("Best so far", "PyTorch", "Multiply-add peak"):
        expect(board.el.locator(".legendtext", has_text=line)).to_be_visible()
    board.drag("progress", (0.02, 0.02), (0.9, 0.9))
    zoomed, count = (
        board.figure("progress", e) for e in ("plot.layout.xaxis.range", "plot.data[0].x.length")
    )
    until(lambda: board.figure("progress", "plot.data[0].x.length") > count)
    assert board.figure("progress", "plot.layout.xaxis.range") == zoomed

    board.press("Pause")
    expect(board.state).to_have_text("paused")
    board.set("By", "trial")
    board.set("Show", "latency")
    expect(points).to_have_count(paused_at := ask(page, "len(session.trials)"))
    assert board.figure("progress", "plot.layout.yaxis.type") == "log"
    board.press("Step")
    until(lambda: ask(page, f"session.state == 'paused' and len(session.trials) > {paused_at}"))
    board.press("Resume")
    expect(board.state).to_have_text("running")
    board.set("More", 50)
    board.press("Add budget")
    until(lambda: ask(page, "session.budget.seconds") == 650)
    board.set("Unit", "trials")
    board.set("More", 5000)
    board.press("Add budget")
    until(lambda: ask(page, "session.budget.minimums[1]") >= 5000)
    assert ask(page, "session.budget.seconds") == 650
    board.press("Stop")
    expect(board.state).to_have_text("stopped")
    expect(board.el).to_contain_text("Best, timed again")
    assert events(page) == ["run", "pause", "step", "run", "budget", "budget", "stop", "end"]
    expect(board.block("progress").locator(".annotation", has_text="pause")).to_have_count(1)
    expect(board.block("phases")).to_contain_text("building them")
    expect(board.block("failures")).to_contain_text("No trial has failed")


def test_a_brush_confines_the_search_and_links_the_views(show):
    board = show("live")
    page = board.page
    until(lambda: board.points().count() >= 12)  # the knobs' importance needs that many
    board.press("Pause")
    board.tab("Search space", "parallel", "heat", "map", "importance")
    expect(board.block("size")).to_contain_text("distinct programs")
    board.set("Across", "lanes")
    expect(board.block("heat").locator(".xtitle")).to_have_text("lanes")
    knobs = board.figure("parallel", "plot.layout.meta.brush")
    x = (knobs.index("tile_m") + 0.3) / (len(knobs) + 0.6)
    board.drag("parallel", (x - 0.02, 0.6), (x + 0.02, 0.99))
    expect(board.block("selection")).to_contain_text("trials are selected")
    for label, value in {"Knob": "order", "From": "mn", "To": "mn"}.items():
        board.set(label, value)
    board.press("Brush")
    board.press("Confine the search")
    allowed = until(lambda: ask(page, "session.restriction"))
    assert allowed["order"] == ["mn"]
    assert allowed["tile_m"][:2] == [1, 2]
    before = ask(page, "len(session.trials)")
    expect(board.state).to_have_text("paused")
    board.press("Step")
    until(lambda: ask(page, "session.state") == "paused")
    new = ask(page, f"list(session.trials['config'][{before}:])")
    assert new
    assert all(config[knob] in values for config in new for knob, values in allowed.items())
    board.press("Undo")
    until(lambda: ask(page, "session.restriction") == {})

    board.tab("Progress", "progress")
    until(lambda: board.figure("progress", "plot.data[0].marker.opacity.length"))
    board.press("Clear selection")
    until(lambda: board.figure("progress", "plot.data[0].marker.opacity") == 0.75)
    board.block("progress").locator("[data-val=select]").click(force=True)
    board.drag("progress", (0.001, 0.5), (0.99, 0.001))
    expect(board.block("selection")).to_contain_text(re.compile(r"[1-9]\d* of"))
    board.press("Stop")


def test_the_search_is_changed_and_a_config_is_tried_by_hand(show):
    board = show("live")
    page = board.page
    until(board.points().count)
    board.tab("Steer")
    for label, value in {
        "Strategy": "autotvm",
        "Cost model": "boosted_trees",
        "Exploration": 0.5,
    }.items():
        board.set(label, value)
    board.press("Apply")
    expect(board.block("search")).to_contain_text("autotvm with boosted_trees, and 50%")
    board.press("Pause")
    for label, value in {"lanes": 1, "tile_n": 3, "tile_m": 2, "unroll": 1, "threads": 1}.items():
        board.set(label, value)
    expect(board.block("forecast")).to_contain_text("Your config's score")
    board.press("Measure")
    expect(board.block("score")).to_contain_text("Yours")
    tried = ask(page, "session.trials['config'].iloc[-1]")
    assert (tried["lanes"], tried["tile_n"], tried["tile_m"]) == (1, 3, 2)
    assert {"configure", "hand"} <= set(events(page))
    board.press("Back to the best")
    expect(board.el.get_by_label("lanes")).to_have_value(
        str(ask(page, "session.summary().config['lanes']"))
    )

    board.block("score").get_by_role("button").nth(1).click()
    expect(board.block("tiling")).to_contain_text("Register tile of 2 x 3")
    expect(board.block("trial").locator(".tl-marked", has_text="lanes")).to_be_visible()
    for kind, words in {
        "Loop nest": "unrolled tile_m in range(2)",
        "Difference from the best": "--- best",
        "TensorIR": "T.prim_func",
        "Assembly": "ret",
    }.items():
        board.set("Code", kind)
        expect(board.block("code").locator("pre")).to_contain_text(words)
    slower = ask(page, "int(session.trials['latency_s'][:2].idxmax()) + 1")
    board.set("Trial", slower)
    expect(board.block("trial").locator("th").nth(1)).to_have_text(f"Trial {slower}")
    board.press("Best")
    expect(board.block("trial")).to_contain_text("the fastest so far")
    board.press("Stop")


def test_a_recording_is_played_and_looked_into(show):
    board = show("searched")
    page, points = board.page, board.points()
    board.el.get_by_label("Run", exact=True).select_option(index=1)
    expect(board.el.locator(".tl-device")).to_contain_text(ask(page, "history.tasks[1].device"))
    expect(board.block("progress").locator(".legendtext", has_text="AMD")).to_have_count(4)
    board.press("Play recording")
    expect(board.state).to_have_text("replay")
    expect(board.el).to_contain_text("Nothing is being measured")
    board.set("Speed", 0.01)
    board.press("Hold")
    board.set("Position", 5)
    expect(points).to_have_count(5)
    board.set("Speed", 1000)
    board.press("Play recording")
    expect(points).to_have_count(ask(page, "len(history.tasks[1])"))
    board.press("Leave replay")
    expect(board.state).to_have_text("recorded")

    board.el.get_by_role("tab", name="Progress").focus()
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    expect(board.block("models").locator(".legendtext")).to_have_count(3)
    board.block("models").get_by_label("analytic").uncheck()
    expect(board.block("models").locator(".legendtext")).to_have_count(2)
    board.set("Round", 2)
    expect(board.block("predictions").locator(".legendtext").last).to_have_text("Round 2")
    expect(board.block("accuracy")).to_contain_text("Top 3")
    miss = board.block("misses").get_by_role("button").first
    number = miss.inner_text()
    miss.click()
    expect(board.block("trial").locator("th").nth(1)).to_have_text(number)

    board.tab("Hardware", "latencies", "portability", "roofline")
    board.click(board.points("latencies").last)
    expect(board.el.locator(".tl-task")).to_have_text(ask(page, "history.tasks[-1].name"))
    expect(board.block("trial")).to_contain_text("the fastest so far")


def test_transfer_is_run_from_the_page(show):
    board = show("recorded")
    page, block = board.page, board.block("curves")
    board.tab("Transfer", "matrix")
    block.get_by_label("Target").select_option(index=6)  # a single task
    board.settle()  # the sources to choose from follow the target
    block.get_by_role("checkbox").first.check()
    block.get_by_label("AutoTVM's trees").check()
    board.set("Trials", 6)
    board.set("Seeds", 2)
    for label, name in {"Run": "curves", "Prune": "pruning", "Train": "moses"}.items():
        board.press(label)
        expect(board.block(name).locator(".js-plotly-plot")).to_be_visible()
    expect(block.locator(".legendtext")).to_have_text(
        ["from scratch", "the default model, with history", "AutoTVM's trees, with history"]
    )
    assert ask(page, "len(board.comparison)") == 3 * 2 * 6
    again = "exec(board.script, globals()) or list(table['config'])"
    assert ask(page, again) == ask(page, "list(board.comparison['config'])")


def test_a_whole_network_is_replayed_from_the_page(show):
    board = show("networks")
    page, block = board.page, board.block("curves")
    board.tab("Transfer", "matrix")
    block.get_by_label("Target").select_option(index=1)
    board.settle()
    board.set("Trials a task", 4)
    board.set("Seeds", 2)
    board.press("Run")
    expect(block.locator(".ytitle")).to_have_text("The network's latency (ms)")
    assert ask(page, "list(set(board.comparison['task']))") == ["minilm"]
    assert ask(page, "len(board.comparison)") == 2 * 2 * 4 * 4
    again = "exec(board.script, globals()) or list(table['config'])"
    assert ask(page, again) == ask(page, "list(board.comparison['config'])")


def test_a_view_works_alone_and_names_stay_text(show, jupyter):
    (jupyter[2] / "made.log").write_text(logs.lines(logs.autotvm(2), logs.autotvm(4, error=6)))
    board = show("alone")
    expect(board.el.locator(".tl-device")).to_have_text(HOSTILE)
    expect(board.block("failures")).to_contain_text("timeout: building")
    expect(board.el.get_by_role("tab")).to_have_count(0)
    board.click(board.points().first)
    expect(board.block("tiling")).to_contain_text("only the knobs")
    assert not board.el.locator("img").count()


def test_a_reload_reattaches(show):
    board = show("live")
    page = board.page
    until(board.points().count)
    board.tab("Trial", "tiling")
    board.press("Pause")
    expect(board.state).to_have_text("paused")

    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.reload()
    wait_for_the_kernel(page)
    expect(board.block("tiling").locator(".js-plotly-plot")).to_be_visible()
    board.press("Stop")
    until(lambda: ask(page, "session.state") == "stopped")
