"""A report of many runs: its size, the time to write it, and the time to its first picture."""

import tempfile
import time
from pathlib import Path

import tunerlab as tl
from benchmarks.dashboard import seconds_until
from benchmarks.harness import verdict
from tests.jupyter import browser
from tunerlab_widgets import report

RUNS = 264


def many_runs(options):
    tasks = tl.datasets.bundled().tasks[:RUNS]
    with tempfile.TemporaryDirectory() as scratch:
        file, began = Path(scratch) / "report.html", time.perf_counter()
        report(tasks, file)
        writing_s, megabytes = time.perf_counter() - began, file.stat().st_size / 1e6
        with browser() as (page, errors):
            picture_s = seconds_until(
                page, lambda: page.goto(file.as_uri()), ".scatterlayer .point"
            )
    assert not errors, errors
    title = f"a report of {len(tasks)} runs and {sum(map(len, tasks)):,} trials"
    verdict(title, f"{megabytes:.1f} MB", "under 25 MB", megabytes < 25)
    print(f"     written in {writing_s:.0f} s")
    verdict("its first picture", f"{picture_s:.1f} s", "3 s", picture_s <= 3)
