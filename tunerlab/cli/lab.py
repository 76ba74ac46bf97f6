"""`tunerlab lab`: open the notebooks in JupyterLab."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from tunerlab.cli.handing_over import hand_over

_DEFAULT_FOLDER = "tunerlab-notebooks"


def lab(
    context: typer.Context,
    folder: Annotated[
        Path | None, typer.Option(help="Where your copies go.", show_default=_DEFAULT_FOLDER)
    ] = None,
) -> None:
    """Copy the notebooks to a folder, keeping any that are there, and open the first.

    Inside a folder of copies, it opens that one. Other options go to JupyterLab.
    """
    shipped = files("tunerlab_notebooks")
    names = sorted(file.name for file in shipped.iterdir() if file.name.endswith((".ipynb", ".md")))
    folder = folder or _enclosing_copy(names) or Path(_DEFAULT_FOLDER)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (folder / name).exists():
            (folder / name).write_bytes((shipped / name).read_bytes())
    open_first = f"--LabApp.default_url=/lab/tree/{names[0]}"
    arguments = [open_first, *context.args]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # as in most containers
        arguments.append("--allow-root")
    hand_over("jupyterlab", arguments, folder)


def _enclosing_copy(names: list[str]) -> Path | None:
    """Return the folder of copies that the command was run in or under, if there is one."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        # A stray notebook or two, as among someone's downloads, do not make a folder ours.
        has_most = 2 * sum(os.path.exists(folder / name) for name in names) > len(names)
        if has_most or folder.name == _DEFAULT_FOLDER:
            return folder
    return None
