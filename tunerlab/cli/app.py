"""`tunerlab app`: serve the dashboard's form as a page of its own, through Voilà."""

import os
from importlib.resources import files
from pathlib import Path

import typer

from tunerlab.cli.handing_over import hand_over


def app(context: typer.Context) -> None:
    """Open a page that tunes, compiles and saves with no code. Other options go to Voilà."""
    notebook = files("tunerlab_widgets") / "static" / "app.ipynb"
    os.environ["TUNERLAB_APP_FOLDER"] = os.getcwd()
    # Voilà asks for no token by default, and the page can read and write this user's files.
    hand_over("voila", [str(notebook), "--token", *context.args], Path.cwd())
