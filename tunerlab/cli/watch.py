"""`tunerlab watch`: follow another tuner's log in a terminal."""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tunerlab.inspection import Follower, Run

_ERASE_LINE = "\r\x1b[K"


def watch(
    path: Annotated[Path, typer.Argument(help="A log, or a folder such as a work_dir.")],
    device: Annotated[str | None, typer.Option(help="A name for the logs' device.")] = None,
    idle: Annotated[
        float | None, typer.Option(min=0, help="End after so many seconds with no new trial.")
    ] = None,
) -> None:
    """Follow a tuner's log, and print each task's best as it improves.

    It follows MetaSchedule, AutoTVM, auto_scheduler, Kernel Tuner and TunerLab. Ctrl-C ends it.
    """
    follower = None
    with suppress(KeyboardInterrupt):
        from tunerlab.inspection import Follower

        follower = Follower(path, device)
        _report_changes(follower, idle)
    if follower:
        _print("")
        _print(f"{_totals(follower)}.")
        for run in follower.runs:
            counts = f"{len(run):,} trial(s), {run.failure_count:,} failed"
            _print(f"{_best(run)}  {counts:<28}  {run.label}")


def _report_changes(follower: Follower, idle_s: float | None) -> None:
    notes: list[str] = []
    for improved in follower.watch(idle_s):
        earlier_notes, notes = notes, [follower.status, *follower.problems]
        for note in notes:
            if note not in earlier_notes:
                _print(note)
        has_several_devices = len(follower.history.devices) > 1
        for run in improved:
            name = run.label if has_several_devices else run.task.name
            _print(f"{time.strftime('%X')}  {_best(run)}  trial {(run.best or 0) + 1:<7,} {name}")
        if sys.stdout.isatty():
            print(f"{_ERASE_LINE}{_totals(follower)}. Ctrl-C ends.", end="", flush=True)


def _best(run: Run) -> str:
    if run.best is None:
        return f"{'no success':<29}"
    speed = f"{run.speed(run.best_s):,.1f} {run.speed_unit}" if run.task.operator.flops else ""
    return f"{run.best_s * 1e3:>9.4g} ms {speed:>16}"


def _totals(follower: Follower) -> str:
    return f"{len(follower.history):,} trial(s) in {len(follower.runs):,} task(s)"


def _print(line: str) -> None:
    """Print a line over the running count. A name from a log cannot control the terminal."""
    printable = "".join(character if character.isprintable() else "?" for character in line)
    printable = printable.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding)
    print(_ERASE_LINE + printable if sys.stdout.isatty() else printable, flush=True)
