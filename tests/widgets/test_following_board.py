"""A dashboard that follows logs."""

import logs
from jupyter import Board as BoardOnPage
from jupyter import ask, expect, lab, run_cell

from tunerlab_widgets import tabs
from tunerlab_widgets.board import Board


def append(path, *records):
    with path.open("a") as file:
        file.write(logs.lines(*records))


def page_of(board):
    board.state._read_after = 0  # as if a moment had passed
    return board.page({})


def block(page, name):
    return next(block for block in page["blocks"] if block["id"] == name)


def test_the_run_the_tab_and_the_selection_stay_as_logs_come_and_go(tmp_path):
    board = Board(tmp_path, list(tabs.TABS))
    assert page_of(board)["head"]["task"] == "Waiting for the first trial"
    append(tmp_path / "m.log", *map(logs.autotvm, (2, 4, 8)))
    assert page_of(board)["head"]["state"] == "following"
    board.handle({"ask": "trial", "trial": 1})
    board.handle({"ask": "brush", "knob": "tile_x", "range": [0.4, 1]})
    board.handle({"ask": "pick", "trials": [0, 1, 3, 4]})

    def assert_unmoved():
        page = page_of(board)
        assert (page["tab"], page["head"]["task"][:6]) == ("Trial", "conv2d")
        assert list(board.state.selection.mask(board.state.run)) == [0, 1, 0, 0, 1]

    append(tmp_path / "m.log", logs.autotvm(1), logs.autotvm(6))  # values below and in the brush
    append(tmp_path / "a.log", logs.auto_scheduler())  # a task that is listed first
    assert_unmoved()
    text = (tmp_path / "m.log").read_text()
    (tmp_path / "m.log").write_text("")  # as Kernel Tuner does for a moment, to close its cache
    assert page_of(board)["head"]["task"].startswith("matmul")
    (tmp_path / "m.log").write_text(text)
    assert_unmoved()


def test_progress_lists_every_run_and_a_row_chooses_one(tmp_path):
    append(tmp_path / "log", logs.auto_scheduler(), logs.autotvm(error=6), logs.autotvm())
    board = Board(tmp_path, ["Progress"])
    table = block(page_of(board), "runs")["body"]["table"]
    assert [row[2:5] for row in table["rows"]] == [["1", "0", "3 ms"], ["2", "1", "3 ms"]]
    board.handle(table["rows"][1][0].opens)
    assert page_of(board)["head"]["task"].startswith("conv2d")


def test_a_replaced_log_is_drawn_afresh(tmp_path):
    append(tmp_path / "log", logs.autotvm(2))
    board = Board(tmp_path / "log", ["Trial"])
    assert block(page_of(board), "trial")["body"]["table"]["rows"][0][1:] == ["2", "2"]
    board.handle({"ask": "pick", "trials": [0]})
    (tmp_path / "log").write_text(logs.lines(logs.autotvm(16)) + "torn\n")
    page = page_of(board)
    assert block(page, "trial")["body"]["table"]["rows"][0][1:] == ["16", "16"]
    assert board.state.selection.boxed is None
    assert "Skipped 1 bad line(s) of log: 2." in page["head"]["note"]


def test_a_report_does_not_say_that_it_follows(tmp_path):
    append(tmp_path / "log", logs.autotvm())
    assert Board(tmp_path, ["Progress"], synchronous=True).page({})["head"]["state"] == "recorded"


def test_in_a_browser_also_while_a_cell_runs(tmp_path):
    (path := tmp_path / "made.log").touch()
    cells = [
        "from tunerlab_widgets import Dashboard\n(board := Dashboard('made.log'))",
        "import os, time\nprint('busy')\nwhile not os.path.exists('done'): time.sleep(0.05)",
    ]
    with lab(tmp_path, cells) as (page, errors):
        board = BoardOnPage(run_cell(page, 0))
        expect(board.state).to_have_text("following")
        append(path, logs.autotvm(1), logs.autotvm(2))
        expect(board.points()).to_have_count(2)
        expect(run_cell(page, 1).locator(".jp-OutputArea")).to_contain_text("busy")
        append(path, logs.autotvm(4))
        expect(board.points()).to_have_count(3)
        (tmp_path / "done").touch()
        assert ask(page, "len(board.history)") == 3
        assert not errors


def test_a_tab_that_raises_is_answered_with_the_error_and_can_be_left(tmp_path, monkeypatch):
    append(tmp_path / "log", logs.autotvm())
    board = Board(tmp_path, list(tabs.TABS))
    monkeypatch.setitem(tabs.TABS, "Trial", lambda state, page: 1 / 0)
    assert "ZeroDivisionError" in board.answer({"ask": "tab", "name": "Trial"})["error"]
    assert board.answer({"ask": "tab", "name": "Progress"})["blocks"]
