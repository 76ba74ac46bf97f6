"""From a session back into TVM, and from MetaSchedule's database into a session."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import tvm
from conftest import assert_matches
from tvm import te, topi
from tvm.s_tir import meta_schedule as ms
from tvm_functions import matmul, tiled

import tunerlab as tl
from tunerlab.spaces.functions.describing import as_module

STOCK_TVM = """
import sys
sys.modules["tunerlab"] = sys.modules["torch"] = None
import numpy as np, tvm
from tvm.s_tir import meta_schedule as ms
function = tvm.ir.load_json(open("function.json").read())
sch = ms.tir_integration.compile_tir(ms.database.JSONDatabase(work_dir="db"), function, "llvm")
tensors = [np.random.default_rng(0).random(tuple(map(int, p.shape)), "f") for p in function.params]
results = []
for module in (sch.mod, function):
    arguments = list(map(tvm.runtime.tensor, tensors))
    tvm.compile(module, "llvm")(*arguments)
    results.append(arguments[-1].numpy())
np.testing.assert_allclose(*results, rtol=1e-5)
open("applied.json", "w").write(tvm.ir.save_json(sch.mod))
"""


def named():
    """It has a name, and weights that MetaSchedule may lay out afresh."""
    x, weight = te.placeholder((16, 24)), te.placeholder((32, 24))
    function = te.create_prim_func([x, weight, topi.nn.matmul(x, weight, transpose_b=True)])
    assert function.attrs["layout_free_buffers"]
    return function.with_attr("global_symbol", "dense")


def template_of_named():
    function = named()

    def rows(cfg):
        sch = tvm.s_tir.Schedule(function)
        (block,) = sch.get_child_blocks(sch.get_sblock("root"))
        sch.split(sch.get_loops(block)[0], cfg.split("rows", 16))
        return sch

    return tl.template(rows, function)


def assert_same_loops(module, other):
    functions = (m["main"].without_attr("layout_free_buffers") for m in (module, other))
    tvm.ir.assert_structural_equal(*map(as_module, functions))


@pytest.mark.parametrize(
    ("workload", "function"), [(tiled, matmul), (named, named), (template_of_named, named)]
)
def test_the_winner_goes_back_as_a_schedule_as_python_and_as_a_database(
    start, tmp_path, workload, function
):
    session = start(workload(), trials=5)
    session.wait()
    winner, namespace = session.schedule(), {"s_tir": tvm.s_tir}
    exec(str(winner.trace), namespace)
    namespace["apply_trace"](pasted := tvm.s_tir.Schedule(function()))
    assert_same_loops(pasted.mod, winner.mod)
    assert len({session.schedule(row).mod.script() for row in (0, 1, -1)}) > 1
    with pytest.raises(ValueError, match="row of session"):
        session.schedule(5)

    session.export(tmp_path / "db", format="metaschedule")
    records = (tmp_path / "db" / "database_tuning_record.json").read_text()
    session.export(tmp_path / "db", format="MetaSchedule")
    assert (tmp_path / "db" / "database_tuning_record.json").read_text() == records
    (tmp_path / "function.json").write_text(tvm.ir.save_json(function()))
    subprocess.run([sys.executable, "-c", STOCK_TVM], cwd=tmp_path, check=True)
    applied = tvm.ir.load_json((tmp_path / "applied.json").read_text())
    assert_same_loops(applied, winner.mod)


def test_a_layer_has_a_schedule_but_no_database(start, tmp_path):
    session = start(tl.ops.dense(8, 32, 16), trials=2)
    session.wait()
    assert "T.sblock" in session.schedule().mod.script()
    with pytest.raises(ValueError, match="export_library"):
        session.export(tmp_path / "db", format="metaschedule")
    with pytest.raises(ValueError, match="expected 'metaschedule'"):
        session.export(tmp_path / "db", format="ansor")
    assert not (tmp_path / "db").exists()


def test_a_database_of_the_same_function_starts_the_search(start, tmp_path):
    """Its schedules are drawn by MetaSchedule for this CPU. Their latencies are made up."""
    module, target = as_module(matmul()), tvm.target.Target({"kind": "llvm", "num-cores": 2})
    generator, strategy = ms.space_generator.PostOrderApply(), ms.search_strategy.ReplayTrace()
    context = ms._ffi_api.TuneContext(module, target, generator, strategy, "main", 1, 7, None)
    ms._ffi_api.TuneContextInitialize(context)
    strategy.pre_tuning(12, 12, context.generate_design_space())
    database, drawn = ms.database.JSONDatabase(work_dir=str(tmp_path)), []
    for rank, candidate in enumerate(strategy.generate_measure_candidates(), 1):
        drawn.append(candidate.sch)
        workload, trace = database.commit_workload(module), candidate.sch.trace.simplified(False)
        record = ms.database.TuningRecord(
            trace, workload, [rank / 1e4], target, candidate.args_info
        )
        database.commit_tuning_record(record)
    session = start(matmul(), history=tmp_path, trials=2)
    session.wait()
    for row in range(2):
        tvm.ir.assert_structural_equal(session.schedule(row).mod, drawn[row].mod)


def test_a_released_session_of_a_primfunc_opens_compiles_and_resumes(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats" / "1-function", tmp_path / "s")
    session = tl.open(folder, matmul())
    assert len(stored := session.trials) == 6
    assert all(map(session.space.has, stored["config"]))
    a, b = torch.randn(24, 40), torch.randn(40, 32)
    assert_matches(session.compile()(a, b), a @ b)
