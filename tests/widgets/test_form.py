"""From the form to a saved function with no code, in JupyterLab."""

import subprocess
import sys

import torch
from boards import button, jupyter, show  # noqa: F401
from conftest import assert_matches
from jupyter import ask, expect

import tunerlab as tl

CELLS = {
    "form": "from tvm import s_tir, te\n"
    "torch.manual_seed(0)\n"
    "layer, x, fast = torch.nn.Linear(48, 32), torch.ones(8, 48), 'taken'\n"
    "def doubling(cfg):\n"
    "    a = te.placeholder((64,), name='a')\n"
    "    b = te.compute((64,), lambda i: 2 * a[i], 'b')\n"
    "    sch = s_tir.Schedule(te.create_prim_func([a, b]))\n"
    "    sch.split(sch.get_loops(sch.get_sblock('b'))[0], cfg.split('tile', 64))\n"
    "    return sch\n"
    "mine = tl.template(doubling, lambda a: 2 * a)\n"
    "(board := Dashboard())",
}


def copied(board):
    board.page.context.grant_permissions(["clipboard-read"])
    board.press("Copy as Python")
    return board.page.evaluate("navigator.clipboard.readText()")


def run_afresh(script, folder):
    (folder / "pasted.py").write_text(script)
    subprocess.run([sys.executable, "pasted.py"], cwd=folder, check=True)


def test_a_notebooks_module_is_tuned_compiled_saved_and_repeated(show, jupyter, tmp_path):
    board = show("form")
    page, folder = board.page, jupyter[2]
    board.set("Tune", "layer: Linear in this notebook")
    expect(board.el.get_by_label("Called with")).to_have_value("x: 8x48")
    for label, value in {"Threads": 1, "Trials": 5, "Strategy": "random"}.items():
        board.set(label, value)
    button(board, "Start").dblclick()
    expect(board.state).to_have_text("finished")
    assert ask(page, "len(board._board.state.sessions)") == 1
    expect(board.block("form")).to_contain_text("the variable session")
    assert ask(page, "session is board.session and session.plug_ins['strategy']") == "random"

    board.tab("Result")
    board.press("Compile")
    expect(board.block("result")).to_contain_text("The variable fast_2")
    expect(board.block("result")).to_contain_text("PyTorch")
    assert ask(page, "[fast, torch.allclose(fast_2(x), layer(x), atol=1e-5)]") == ["taken", True]
    (folder / "it's taken").write_text("precious")
    board.set("File", "it's taken")
    expect(button(board, "Save")).to_be_disabled()
    board.set("File", "it's mine")
    board.press("Save")
    expect(board.block("result")).to_contain_text("tl.load(")
    with page.expect_download() as download:
        board.press("Download")
    download.value.save_as(tmp_path / "downloaded")

    run_afresh(copied(board) + "\nassert len(session.trials) == 5", tmp_path)
    expected = torch.tensor(ask(page, "layer(x).tolist()"))
    for path in (folder / "it's mine", tmp_path / "downloaded"):
        assert_matches(tl.load(path)(torch.ones(8, 48)), expected)
    assert tl.load(tmp_path / "it's mine")(torch.ones(8, 48)).shape == (8, 32)
    assert (folder / "it's taken").read_text() == "precious"


def test_a_template_is_raced_after_a_mistake(show, tmp_path):
    board = show("form")
    board.set("Tune", "a shape or a file of your own")
    board.set("Which", "dense(oops)")
    board.press("Start")
    expect(board.el.get_by_role("alert")).to_contain_text("dense(oops)")
    menu = board.el.get_by_label("Tune", exact=True)
    board.set("Tune", menu.locator("option", has_text="mine: doubling").get_attribute("value"))
    board.set("Run", "a race")
    board.set("Trials", 3)
    board.el.get_by_label("from scratch").uncheck()
    board.press("Start")
    expect(board.state).to_have_text("finished")
    expect(board.el.locator(".tl-statistics")).to_contain_text(ask(board.page, "race.winner"))
    for label in ("the default", "random search"):
        expect(board.block("progress").locator(".legendtext", has_text=label)).to_be_visible()
        expect(board.block("runs")).to_contain_text(label)
    run_afresh(copied(board) + "\nassert len(session.trials) == 3", tmp_path)
    board.press("New session")
    board.press("Back")
    expect(board.state).to_have_text("finished")
