"""TVM's MetaSchedule, unmodified, as a method to compare with. It runs in a child process."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil

from tunerlab.core.budget import Budget
from tunerlab.core.trial import Trial
from tunerlab.history.readers import metaschedule
from tunerlab.measure import cpu_lock
from tunerlab.operators.base import Computation
from tunerlab.spaces.space import Space
from tunerlab.targets.cpus import CpuTarget, supported_isas

_CHILD_MODULE = "tunerlab.compiler.metaschedule"  # by name, as importing it would load TVM here


def run(operator: Computation, cpu: CpuTarget, budget: Budget, seed: int) -> dict[str, Any]:
    """Return MetaSchedule's `seconds`, and its `trials`: each a `trace` and a trial's columns."""
    job = {"operator": operator.describe(), "cpu": asdict(cpu), "seed": int(seed)}
    job |= {"seconds": budget.seconds, "trials": budget.trials}
    job["is_widest"] = cpu.isa == supported_isas()[0]
    environment = {"TVM_NUM_THREADS": str(cpu.threads), "PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as folder, cpu_lock.locked():
        (Path(folder) / "job.json").write_text(json.dumps(job))
        command = [sys.executable, "-Pm", _CHILD_MODULE, folder]
        with psutil.Popen(
            command, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            try:
                output = process.communicate()[0].decode(errors="replace")
            finally:
                with suppress(psutil.Error):
                    for member in [*process.children(recursive=True), process]:
                        member.kill()
        if not (result := Path(folder) / "result.json").exists():
            raise RuntimeError(f"MetaSchedule failed on {operator.name}: {output.strip()[-500:]}")
        return json.loads(result.read_text())


def tune(space: Space, budget: Budget, seed: int) -> list[Trial]:
    """Return MetaSchedule's trials. Its own runner times them, and no output is checked."""
    rows = run(space.operator, space.cpu, budget, seed)["trials"]
    return [
        Trial(
            task=space.operator.name,
            device=space.cpu.name,
            config=metaschedule.config(*row["trace"]),
            status=row["status"],
            latency_s=row["latency_s"],
            predicted=None,
            origin="measured",
            elapsed_s=row["elapsed_s"],
            round=row["round"],
            error=row["error"],
        )
        for row in rows[: budget.trials]
    ]
