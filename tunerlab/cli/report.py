"""`tunerlab report`: the dashboard as one HTML file."""

from pathlib import Path
from typing import Annotated

import typer

import tunerlab as tl


def report(
    logs: Annotated[list[Path], typer.Argument(help="Stored sessions, or other tools' logs.")],
    save: Annotated[Path, typer.Option("--save", "-o", help="The file.")] = Path("report.html"),
    device: Annotated[str | None, typer.Option(help="A name for the logs' device.")] = None,
) -> None:
    """Write the dashboard, with every run, to one HTML file that needs no network."""
    import tunerlab_widgets

    tunerlab_widgets.report(tl.read_logs(logs, device) if device else logs, save)
    print(f"Wrote {save} ({save.expanduser().stat().st_size / 1e6:.1f} MB).")
