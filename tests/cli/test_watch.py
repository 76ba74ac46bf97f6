import signal
import subprocess
import sys

import logs
import pytest
from typer.testing import CliRunner

from tunerlab.cli.commands import app


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGINT to send")
def test_watch_prints_each_improvement_and_ends_on_ctrl_c(tmp_path):
    command = [sys.executable, "-m", "tunerlab", "watch", str(tmp_path)]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    ) as process:
        try:
            assert process.stdout.readline() == f"Following {tmp_path}.\n"
            for times_s, expected in (
                ([0.004], ("4 ms", "trial 1")),
                ([1, 0.002], ("2 ms", "trial 3")),
            ):
                with (tmp_path / "log").open("a") as file:
                    file.write(logs.lines(*(logs.autotvm(2, [seconds]) for seconds in times_s)))
                line = process.stdout.readline()
                assert all(part in line for part in (*expected, "GFLOP/s", "conv2d_nchw.x86"))
        finally:
            process.send_signal(signal.SIGINT)
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    assert "3 trial(s) in 1 task(s)" in output


def test_watch_ends_when_idle_and_prints_names_as_text(tmp_path):
    (tmp_path / "cache.json").write_text(logs.kernel_tuner(device="Card\x1b[2J"))
    result = CliRunner().invoke(app, ["watch", str(tmp_path), "--idle", "0"])
    assert result.exit_code == 0
    assert result.output.splitlines()[-1].split() == (
        ["2", "ms", "3", "trial(s),", "1", "failed", "saxpy", "64", "on", "Card?[2J"]
    )
