"""A seeded sample of the conformance suites, and proof that the harness notices faults."""

import copy
import operator
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

from benchmarks.conformance import pool, results
from benchmarks.conformance.__main__ import main
from benchmarks.conformance.cases import Call, Case, Lambda, Problem
from benchmarks.conformance.comparison import Reference, mismatch
from benchmarks.conformance.observation import observe
from benchmarks.conformance.runner import judge

ROOT = Path(__file__).parents[2]
ENTRIES, NETWORKS = 3, 10


def conformance(*arguments):
    command = [sys.executable, "-m", "benchmarks.conformance", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_a_sample_of_each_suite_matches_pytorch_in_our_kernels(tmp_path):
    path = tmp_path / "results.jsonl"
    finished = conformance("--entries", ENTRIES, "--count", NETWORKS, "--results", path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    records = results.read(path)
    assert len(records) == 2 * 4 * ENTRIES + NETWORKS

    def is_traced(case):
        record = records[case]
        return "steps" in record and not (record.get("left_whole") or record.get("by_parts"))

    # torch.compile may leave a graph to PyTorch without an error, so tl.tune says what is traced.
    behind = [case for case in records if case.behind_layer and is_traced(case)]
    behind = [case for case in behind if is_traced(replace(case, interface="tl.tune"))]
    assert len(behind) >= 3 * ENTRIES
    assert [case for case in behind if not records[case]["front_in_tvm"]] == []
    assert any(records[case]["subject_in_tvm"] for case in behind)
    networks = [case for case in records if case.suite == "networks" and is_traced(case)]
    networks = [case for case in networks if records[case]["outcome"] != "rejected"]
    assert len(networks) >= 0.8 * NETWORKS
    assert [case for case in networks if not records[case]["tvm_steps"]] == []


def reusing_its_buffer():
    buffer = torch.empty(4, 8)
    return lambda model, x: (buffer.copy_(model(x)[0]), x.clone())


def then(effect):
    def function(model, x):
        result = model(x)
        effect(model, x)
        return result

    return function


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda model, x: (model(x)[0] * 1.01, x.clone()), "elements differ"),
        (lambda model, x: (model(x)[0].double(), x.clone()), "torch.float64"),
        (lambda model, x: (model(x)[0][None], x.clone()), "torch.Size"),
        (lambda model, x: list(model(x)), "structure"),
        (lambda model, x: (model(x)[0], x.detach()), "shares memory with input"),
        (reusing_its_buffer(), "the first call's output"),
        (then(lambda model, x: x.zero_()), "input[0]"),
        (then(lambda model, x: model.parts[0].bias.zero_()), "bias"),
        (then(lambda model, x: model.train()), "training modes"),
        (then(lambda model, x: torch.rand(1)), "random state"),
    ],
)
def test_a_planted_fault_is_called_wrong(function, reason):
    model = Lambda(lambda f, x: (f(x), x.clone()), nn.Linear(8, 8)).eval().requires_grad_(False)
    calls = [Call((x.clone(),)) for x in torch.randn(2, 4, 8)]
    reference, twin = Reference(Problem(model, calls, "")), copy.deepcopy(model)
    assert judge(reference, observe(twin, twin, calls)) == {}
    record = judge(reference, observe(lambda x: function(twin, x), twin, calls))
    assert record["outcome"] == "wrong"
    assert reason in record["reason"]


def test_rounding_is_excused_only_where_float64_shows_it():
    expected = torch.tensor([1.0, 2.0, 3.0, -1e9, torch.inf])
    exact = torch.tensor([1.1, 2.0, 3.0, -1e9 - 30, torch.inf], dtype=torch.float64)

    def is_wrong(index, value):
        actual = expected.clone()
        actual[index] = value
        return mismatch(actual, expected, lambda: [exact]) is not None

    assert not is_wrong(0, 1.2)
    assert not is_wrong(1, 2.001)
    assert is_wrong(1, 2.1)
    assert is_wrong(2, torch.nan)
    assert is_wrong(4, 3e38)


def test_a_segfault_costs_one_case():
    cases = [partial(signal.raise_signal, signal.SIGSEGV), partial(dict, outcome="right")]
    (_, first), (_, second) = pool.run_all(operator.call, cases, 1, 1, timeout_s=60)
    assert first["outcome"] == "crashed"
    assert "Segmentation fault" in first["traceback"]
    assert second["outcome"] == "right"


def test_a_hang_is_a_crash(monkeypatch):
    monkeypatch.setattr(pool, "STARTUP_S", 0)
    ((_, record),) = pool.run_all(time.sleep, [3600], 1, 1, timeout_s=1)
    assert (record["outcome"], record["reason"]) == ("crashed", "the case hung")


def test_a_run_resumes_and_reruns_only_its_failures(tmp_path, monkeypatch, capsys):
    def run_all(function, cases, *_):
        ran.append([case.name for case in cases])
        return [(case, {"outcome": "right"}) for case in cases]

    ran, path = [], tmp_path / "results.jsonl"
    monkeypatch.setattr(pool, "run_all", run_all)
    results.append(
        path, Case("networks", "0", "tl.tune"), {"outcome": "wrong", "reason": "planted"}
    )
    path.write_text(path.read_text() + '{"suite": "netw')
    arguments = ["networks", "--count", "3", "--results", str(path)]
    assert main(arguments) == 1
    assert "planted" in capsys.readouterr().out
    assert main([*arguments, "--failed"]) == 0
    assert ran == [["1", "2"], ["0"]]
    assert len(results.read(path)) == 3
