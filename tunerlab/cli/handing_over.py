"""Hand the console over to a server."""

import os
import subprocess
import sys
from pathlib import Path

import typer


def hand_over(module: str, arguments: list[str], folder: Path) -> None:
    """Run a module of this Python in a folder, in place of this process."""
    command = [sys.executable, "-m", module, *arguments]
    if os.name == "nt":  # where `execv` would hand the console back while the server runs
        raise typer.Exit(subprocess.call(command, cwd=folder))
    os.chdir(folder)
    os.execv(sys.executable, command)
