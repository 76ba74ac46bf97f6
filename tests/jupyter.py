"""A real JupyterLab on loopback, opened by `tunerlab lab` and driven through a real browser."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import nbformat
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@contextmanager
def browser():
    """Yield a page and the list of its errors. A request beyond this machine is an error."""
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, errors = chromium.new_page(viewport={"width": 1280, "height": 1100}), []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: line.type == "error" and errors.append(line.text))
        local = ("http://127.0.0.1", "file:", "blob:", "data:")
        page.on("request", lambda sent: sent.url.startswith(local) or errors.append(sent.url))
        yield page, errors


@contextmanager
def lab(folder, cells=None, route="lab/tree"):
    """Yield a page that shows the first notebook, or a notebook of `cells`, and its errors.

    The `route` of Notebook 7 is "notebooks".
    """
    port, path, token = free_port(), "", secrets.token_hex(8)
    if cells:
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(metadata=kernel)
        notebook.cells = list(map(nbformat.v4.new_code_cell, cells))
        nbformat.write(notebook, folder / "test.ipynb")
        path = f"{route}/test.ipynb"
    command = [sys.executable, "-m", "tunerlab", "lab", "--folder", str(folder), "--no-browser"]
    command += ["--allow-root", "--ip=127.0.0.1", f"--port={port}", "--expose-app-in-browser"]
    command += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--JupyterNotebookApp.expose_app_in_browser=True", "--log-level=WARN"]
    private = {
        f"JUPYTERLAB_{name}_DIR": str(folder / ".lab") for name in ("SETTINGS", "WORKSPACES")
    }
    settings = folder / ".lab/@jupyterlab/apputils-extension/notification.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text('{"fetchNews": "false"}')
    env = os.environ | private | {"JUPYTER_TOKEN": token}
    with subprocess.Popen(command, env=env) as server:
        try:
            with browser() as (page, errors):
                while server.poll() is None and not is_listening(port):
                    page.wait_for_timeout(100)
                page.goto(f"http://127.0.0.1:{port}/{path}?token={token}")
                wait_for_the_kernel(page)
                errors.clear()  # Jupyter's own, before any cell has run
                yield page, errors
        finally:
            server.terminate()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def wait_for_the_kernel(page):
    kernel = "globalThis.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.status === 'idle'", timeout=60_000)


def run_cell(page, number):
    """Run a cell, counted from 0, and return it."""
    page.evaluate(
        """number => {
            jupyterapp.shell.currentWidget.content.activeCellIndex = number;
            jupyterapp.commands.execute("notebook:run-cell");
        }""",
        number,
    )
    return page.locator(f".jp-Cell[data-windowed-list-index='{number}']")


def ask(page, expression):
    """Return the value of a Python expression in the notebook's kernel, through JSON."""
    return page.evaluate(
        """async code => {
            const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
            const request = { code: "", silent: true, user_expressions: { value: code } };
            const { value } = (await kernel.requestExecute(request).done).content.user_expressions;
            if (value.status !== "ok") throw Error(value.evalue);
            return JSON.parse(atob(value.data["text/plain"].slice(2, -1)));
        }""",
        f"__import__('base64').b64encode(__import__('json').dumps({expression}).encode())",
    )


class Board:
    """Operates a dashboard on a page, as a user would."""

    def __init__(self, within):
        self.el = within.locator(".tl-dashboard")
        self.page, self.state = self.el.page, self.el.locator(".tl-state")

    def block(self, name):
        return self.el.locator(f"[data-block='{name}']")

    def settle(self):
        expect(self.el.locator("[aria-busy]")).to_have_count(0)

    def press(self, label):
        self.el.get_by_role("button", name=label, exact=True).click()
        self.settle()

    def set(self, label, value):
        field = self.el.get_by_label(label, exact=True)
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(str(value))
        else:
            field.fill(str(value))
            field.blur()
        self.settle()

    def tab(self, name, *figures):
        """Open a tab, and wait for some of its figures."""
        self.el.get_by_role("tab", name=name).click()
        for figure in figures:
            expect(self.block(figure).locator(".js-plotly-plot")).to_be_visible()

    def points(self, name="progress"):
        return self.block(name).locator(".scatterlayer .point")

    def click(self, point):
        point.scroll_into_view_if_needed()
        box = point.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.page.mouse.move(x, y)
        self.page.wait_for_timeout(150)
        self.page.mouse.click(x, y)

    def drag(self, name, start, end):
        """Drag between two points of a figure, given as shares of its width and height."""
        area = self.block(name).locator(".nsewdrag")
        area.scroll_into_view_if_needed()
        box, mouse = area.bounding_box(), self.page.mouse
        for (x, y), then in ((start, mouse.down), (end, mouse.up)):
            mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=4)
            then()

    def figure(self, name, expression):
        """Evaluate JavaScript in which `plot` is the figure of a block."""
        return self.block(name).locator(".js-plotly-plot").evaluate(f"plot => {expression}")
