import csv
import gzip
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import logs
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tunerlab as tl
from tunerlab.core.trial import COLUMNS
from tunerlab.history.readers import log_file

JOURNAL = Path(__file__).parents[1] / "formats/1/journal.jsonl"
SAMPLES = {
    "autotvm": logs.lines(logs.autotvm(2), logs.autotvm(4, [1e9], 6), logs.autotvm(8)),
    "old autotvm": logs.lines(*map(logs.old_autotvm, (1, 2, 4))),
    "auto_scheduler": logs.lines(*map(logs.auto_scheduler, (1, 2, 4))),
    "metaschedule": logs.lines(*map(logs.metaschedule, (1, 2, 4))),
    "kernel_tuner": logs.kernel_tuner(),
    "journal": JOURNAL.read_text(),
    "export": "task,device,config,status,latency_s\n"
    + "".join(f'saxpy 64x8,Card,"{{""block"": {n}}}",ok,0.00{n}\n' for n in (1, 2, 4)),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="log", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tl.read_logs(path, **options)

    return read


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
class TestEveryFormat:
    def test_gives_the_columns_of_a_session(self, read, sample):
        trials = read(sample).trials
        assert (*trials, "sample") == COLUMNS
        assert len(trials) >= 3
        assert (trials["latency_s"].notna() == (trials["status"] == "ok")).all()
        assert trials["latency_s"].max() < 0.01

    @pytest.mark.parametrize(
        "saved",
        [
            lambda text: text.replace("\n", "\r\n"),
            lambda text: "\ufeff" + text,
            lambda text: "\n" + text.replace("\n", "\n\n  "),
            lambda text: gzip.compress(text.encode()),
            str.rstrip,
        ],
        ids=["crlf", "bom", "blank lines", "gzip", "no last newline"],
    )
    def test_reads_the_same_as_people_save_it(self, read, sample, saved):
        with warnings.catch_warnings(action="error"):
            pd.testing.assert_frame_equal(read(saved(sample), "A.TXT").trials, read(sample).trials)

    def test_names_a_bad_line_and_loads_the_rest(self, read, sample, tmp_path):
        lines = sample.splitlines(keepends=True)
        with pytest.warns(UserWarning, match="1 bad line.*: 3$"):
            history = read("".join([*lines[:2], lines[2][:30] + "\n", *lines[2:]]))
        assert history.bad_lines == {tmp_path / "log": [3]}
        pd.testing.assert_frame_equal(history.trials, read(sample).trials)

    def test_replays_and_stores_its_replay(self, read, sample, tmp_path):
        history = read(sample)
        session = tl.tune(history.tasks[0], device=tl.Replay(history), path=tmp_path / "run")
        assert session.summary().latency_s == history.trials["latency_s"].min()
        assert sorted(map(json.dumps, session.trials["config"])) == sorted(
            map(json.dumps, history.trials["config"])
        )
        pd.testing.assert_frame_equal(tl.open(tmp_path / "run").trials, session.trials)

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(data=st.data())
    def test_damage_never_crashes_it(self, sample, tmp_path_factory, data):
        start = data.draw(st.integers(0, len(sample)))
        junk = data.draw(st.sampled_from(["", "null", "[]", '"x"', "-1", "{}", "1e999", "\n"]))
        path = tmp_path_factory.mktemp("damaged") / "log"
        path.write_text(sample[:start] + junk + sample[start + data.draw(st.integers(0, 9)) :])
        try:
            with warnings.catch_warnings(action="ignore"):
                history = tl.read_logs(path)
        except ValueError as error:
            assert str(path) in str(error)  # noqa: PT017
        else:
            assert sum(len(task.measured) for task in history.tasks) <= len(history.trials)


def test_autotvm(read):
    history = read(SAMPLES["autotvm"] + SAMPLES["old autotvm"])
    conv, dense = history.tasks
    assert list(conv.trials["status"]) == ["ok", "timeout", "ok"]
    assert conv.trials.loc[0, ["config", "latency_s", "cost_s"]].tolist() == [
        {"tile_x": 2},
        0.003,
        1.5,
    ]
    assert conv.operator.flops == tl.ops.conv2d((1, 8, 14, 14), 16, 3, stride=2, padding=1).flops
    assert dense.trials["config"][2] == {
        "tile_x_1": 3,
        "tile_x_2": 4,
        "ann": "unroll,vec",
        "pad": 1,
    }
    assert history.devices == ["llvm -keys=cpu", "cuda"]


def test_auto_scheduler(read):
    trials = read("# best\n" + logs.lines(logs.auto_scheduler(), logs.auto_scheduler(2, 5))).trials
    assert list(trials["status"]) == ["ok", "wrong_result"]
    assert trials["config"][0] == {
        "split2.0_1": 2,
        "split2.0_2": 4,
        "annotate2": "0,3",
        "unroll2": 16,
    }


def test_metaschedule_knows_a_workload_by_its_hash(read, tmp_path):
    records = [logs.metaschedule(2, [1e10]), logs.metaschedule(4, None), logs.metaschedule(8)]
    read(logs.lines(*records), "a/database_tuning_record.json")
    read(logs.lines(logs.metaschedule(16, workload=1)), "b/database_tuning_record.json")
    (tmp_path / "a/database_workload.json").write_text(logs.lines(["123456789", "AA=="]))
    (tmp_path / "b/database_workload.json").write_text(logs.lines(["5", "AA=="], ["123456789", ""]))
    with warnings.catch_warnings(action="error"):
        [task] = tl.read_logs(tmp_path, device="laptop").tasks
    assert task.name == "sum 64x8 #456789"
    assert list(task.trials["status"]) == ["run_error", "run_error", "ok", "ok"]
    assert task.trials["config"][2].items() >= {"tile1": 8, "choice1": 16}.items()
    with pytest.raises(ValueError, match="only MetaSchedule's workloads"):
        tl.read_logs(tmp_path / "a/database_workload.json")


def test_a_database_that_this_tvm_writes(tmp_path):
    from tvm import s_tir
    from tvm.s_tir import meta_schedule as ms

    from tunerlab.compiler import metaschedule

    sch = s_tir.Schedule(metaschedule.function(tl.ops.dense(8, 8, 8)))
    database = ms.database.JSONDatabase(work_dir=str(tmp_path))
    workload = database.commit_workload(sch.mod)
    sch.sample_perfect_tile(sch.get_loops(sch.get_sblock("y"))[0], 3, decision=[1, 2, 4])
    sch.sample_categorical([0, 16], [0.5, 0.5], decision=1)
    about = (
        metaschedule.target(tl.CPU().hardware, True),
        ms.arg_info.ArgInfo.from_prim_func(sch.mod["main"]),
    )
    database.commit_tuning_record(ms.database.TuningRecord(sch.trace, workload, [0.25], *about))
    [trial] = tl.read_logs(tmp_path).trials.to_dict("records")
    assert trial["task"].startswith("y 8x8 8x8 8x8 #")
    assert trial["config"].items() >= {"tile1_1": 2, "tile1_2": 4, "choice1": 16}.items()
    assert trial["latency_s"] == 0.25


@pytest.mark.parametrize(
    "cache",
    [logs.kernel_tuner(), logs.kernel_tuner(indent=2), logs.kernel_tuner()[:-3] + ",\n"],
    ids=["closed", "indented", "left open"],
)
def test_kernel_tuner(read, cache):
    with warnings.catch_warnings(action="error"):
        trials = read(cache).trials
    assert list(trials["status"]) == ["ok", "build_error", "ok"]
    assert trials.loc[2, ["device", "latency_s", "cost_s"]].tolist() == ["Card", 0.002, 1.0]
    assert read(logs.kernel_tuner(device=""), "MI250X.json").devices == ["MI250X"]


def test_devices_stay_apart(read, tmp_path):
    both = logs.lines(logs.autotvm(), logs.autotvm(target="cuda"))
    assert read(both, device="lab").devices == ["lab (llvm -keys=cpu)", "lab (cuda)"]
    amd, intel = (read(SAMPLES["autotvm"], f"cpus-{name}/log") for name in ("3700X", "i7-3770"))
    assert (amd + intel).devices == ["cpus-3700X (llvm -keys=cpu)", "cpus-i7-3770 (llvm -keys=cpu)"]
    assert [task.space.hardware.cores for task in (amd + intel).tasks] == [8, 4]
    assert (amd + intel).without(device="3700x").devices == ["cpus-i7-3770 (llvm -keys=cpu)"]
    assert [len(task) for task in sum([amd, amd]).tasks] == [6]
    assert tl.read_logs(tmp_path.glob("cpus-*"), device="one").devices == ["one"]
    with pytest.raises(ValueError, match=r"device='A7' is not in the history.*llvm"):
        amd.select(device="A7")


def test_what_is_no_log_is_named(read, tmp_path):
    for name, content in {"notes": "hello", "blob": b"\x80\x04\x00", "data.json": "{}"}.items():
        with pytest.raises(ValueError, match=f"{name} is not a TunerLab journal"):
            read(content, name)
    with pytest.raises(ValueError, match="there is no log under"):
        tl.read_logs(tmp_path)
    read(SAMPLES["autotvm"])
    read(SAMPLES["autotvm"], ".ipynb_checkpoints/log")
    with pytest.warns(UserWarning, match="skipped 3 file.*notes"):
        history = tl.read_logs(tmp_path)
    assert (len(history), {path.name for path in history.skipped}) == (
        3,
        {"notes", "blob", "data.json"},
    )
    with pytest.raises(FileNotFoundError, match="absent"):
        tl.read_logs(tmp_path / "absent")
    with pytest.raises(ValueError, match="journal format 9"):
        read(SAMPLES["journal"].replace('"format": 1', '"format": 9'))


def test_a_cut_archive_gives_what_it_has(read):
    whole = gzip.compress(logs.lines(*map(logs.autotvm, range(1, 3000))).encode())
    with pytest.warns(UserWarning, match="1 bad line"):
        assert 1000 < len(read(whole[: len(whole) // 2])) < 2000


def test_a_file_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(log_file, "MAX_BYTES", 500)
    for content in (SAMPLES["autotvm"], gzip.compress(SAMPLES["autotvm"].encode())):
        with pytest.raises(OSError, match="over the limit"):
            read(content)


def test_a_session_folder_needs_neither_tvm_nor_torch(tmp_path):
    shutil.copy(JOURNAL, tmp_path)
    script = f"""
import sys, tunerlab as tl
assert "plan" in tl.read_logs({str(tmp_path)!r}).tasks[0].space.offers
assert not {{"tvm", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_export_keeps_text_as_text(read, tmp_path):
    more = [["@name", "ot", "-2+3"], ["shift", "ot", -1]]
    history = read(logs.lines(logs.autotvm(more=more), logs.old_autotvm()), device="=1+1")
    history.export(tmp_path / "out.CSV")
    row = next(csv.DictReader((tmp_path / "out.CSV").read_text().splitlines()))
    assert row["device"] == "'=1+1 (llvm -keys=cpu)"
    assert (row["config.@name"], row["config.shift"], row["latency_s"]) == ("'-2+3", "-1", "0.003")
    history.export(tmp_path / "out.parquet")
    back = pd.read_parquet(tmp_path / "out.parquet")
    assert list(back["config"].map(json.loads)) == list(history.trials["config"])
    assert list(back["device"]) == history.devices
    with pytest.raises(ValueError, match=r"\.parquet"):
        history.export(tmp_path / "out.xlsx")


@pytest.mark.parametrize(
    ("name", "trials", "ok", "tasks"),
    [
        ("logs/autotvm/bennu/conv2d_128_128_28_28_128_3_3_1_SAME.log", 368, 339, 1),
        ("logs/auto_scheduler/bennu/cpu_matmul.json", 876, 876, 1),
        ("logs/auto_scheduler/tenset/resnet-18-NHWC-B1-cuda.json", 24, 24, 24),
        ("logs/metaschedule/bennu/database_tuning_record.json", 60, 60, 1),
        ("logs/metaschedule/mlc-llm/database_tuning_record.json", 760, 760, 17),
        ("droplet/arm_cortex-a7/resnet-18.gridsearch.log.gz", 9947, 7347, 28),
        ("benchmark_hub/cachefiles/convolution_milo/A100.json.gz", 4362, 4201, 1),
    ],
)
def test_real_logs(public, name, trials, ok, tasks):
    history = tl.read_logs(public / name)
    counts = len(history), history.trials["latency_s"].count(), len(history.tasks)
    assert (counts, history.bad_lines) == ((trials, ok, tasks), {})
    task = max(history.tasks, key=len)
    session = tl.tune(task, device=tl.Replay(history), trials=12)
    assert len(session.trials) == min(12, task.space.size)
