"""The `tunerlab` command: its entry point, and the subcommands too short for a file each.

A subcommand imports what is slow only when it runs, so that `tunerlab --help` is quick.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer

import tunerlab as tl
from tunerlab.cli import app as page
from tunerlab.cli import lab, report, training, tune, watch
from tunerlab.frontend import parsing

app = typer.Typer(
    help="Tune tensor programs with Apache TVM.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_PASSING_ON = {"allow_extra_args": True, "ignore_unknown_options": True}
app.command(context_settings=_PASSING_ON)(lab.lab)
app.command(context_settings=_PASSING_ON)(page.app)
app.command()(tune.tune)
app.command()(watch.watch)
app.command()(training.record)
app.command()(training.prior)
app.command()(report.report)


@app.command()
def bundle(
    workloads: Annotated[list[str], typer.Argument(help="Catalogue names, or calls of tl.ops.")],
    target: Annotated[
        str, typer.Option("--for", help="t4, a100, rtx3080, l4, h100, opencl, neon, avx2, ...")
    ],
    threads: Annotated[int | None, typer.Option(help="The cores of a CPU.")] = None,
    count: Annotated[int, typer.Option(help="Candidates for each workload.")] = 64,
    history: Annotated[list[Path] | None, typer.Option(help="Earlier bundles' results.")] = None,
    save: Annotated[Path, typer.Option("--save", "-o", help="The file.")] = Path("bundle.pyz"),
) -> None:
    """Pack candidates for a machine that you cannot connect to."""
    operators = [parsing.parse_operator(text)[0] for text in workloads]
    tl.bundle(operators, save, target, threads=threads, count=count, history=history or None)
    print(f"Wrote {save} ({save.stat().st_size / 1e6:.1f} MB). There, run: python {save.name}")


@app.command()
def serve(
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 9090,
) -> None:
    """Let another machine tune on this CPU, through an SSH tunnel.

    The server runs any code for whoever connects, so it listens on loopback only.
    """
    from tunerlab.runtime import rpc

    rpc.serve(port)


@app.command()
def doctor() -> None:
    """Show the versions and the devices, and measure this CPU's peak and noise."""
    from tunerlab.cli.doctor import findings

    for label, value in findings():
        print(f"{label:<16}{value}", flush=True)


def main() -> None:
    try:
        app()
    except (ValueError, OSError, RuntimeError) as error:
        sys.exit(f"tunerlab: {error}")
