"""`tunerlab app`, in a real browser."""

import os
import subprocess
import sys
import urllib.request

import torch
from conftest import until
from jupyter import Board, browser, expect, free_port, is_listening

import tunerlab as tl


def test_the_app_needs_its_token_and_stores_what_it_tunes(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "tunerlab", "app", "--no-browser", f"--port={port}"]
    env = os.environ | {"JUPYTER_TOKEN": "for-this-test"}
    with subprocess.Popen([*command, "--Voila.ip=127.0.0.1"], cwd=tmp_path, env=env) as server:
        try:
            until(lambda: is_listening(port))
            for path in ("", "api/kernels/any"):
                assert "/login" in urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}").url
            with browser() as (page, _):
                page.goto(f"http://127.0.0.1:{port}/?token=for-this-test")
                board = Board(page)
                board.set("Trials", 2)
                board.press("Start")
                expect(board.state).to_have_text("finished")
                board.tab("Result")
                board.press("Compile")
                expect(board.block("result")).to_contain_text("seeded noise")
                expect(board.el).not_to_contain_text("variable")
                board.press("Save")
                expect(board.block("result")).to_contain_text("tl.load(")
                page.reload()
                board.set("Path", "runs")
                board.press("Open")
                expect(board.state).to_have_text("finished")
        finally:
            server.terminate()
    assert tl.load(tmp_path / "tuned.tunerlab")(torch.ones(1, 64, 56, 56)).shape == (1, 64, 56, 56)
