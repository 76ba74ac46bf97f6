import csv
import gzip
import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import logs
import pandas as pd
import pytest
import torch

import tunerlab as tl
from tunerlab.core.trial import Trial
from tunerlab.history import export
from tunerlab.history.readers import log_file, names, parquet_export
from tunerlab.history.task import Origin
from tunerlab.targets import gpus

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

JOURNAL = Path(__file__).parents[1] / "formats/1/journal.jsonl"
FILES = ["out.csv", "OUT.CSV.GZ", "out.parquet"]
HEADER = "task,device,config,status,latency_s\n"


@pytest.fixture
def history(tmp_path):
    """One task of ours and some of other tools, with text that is awkward in a table."""
    more = [["@name", "ot", "-2+3"], ["text", "ot", "007"], ["flag", "ot", True]]
    records = [logs.autotvm(2, more=more), logs.autotvm(4, [1e9], 6), logs.metaschedule()]
    (path := tmp_path / "cpus-3700X/log").parent.mkdir()
    path.write_text(logs.lines(*records))
    errors = ['-x; "y",\n\nstatus, z', "'=guarded", "'quoted'"]
    trials = [
        Trial("", "", {"n": 1}, "ok", 1 / 3e4, -1.5, "replayed", 1.234, 2, None, 1, [1.0, 2.0])
    ]
    trials += [Trial("", "", {}, "run_error", None, None, "measured", 1234.5, 3, e) for e in errors]
    awkward = [
        tl.Task(names.parse_operator(name), Origin(device), device, trials)
        for name, device in [("@sum 4x4", "=1+1"), ("NA", "Caf\xe9, 007")]
    ]
    return tl.read_logs([JOURNAL, path]) + tl.History(awkward)


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "x.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return tl.read_logs(tmp_path / "x.csv")

    return read


def resaved(content, change=lambda column, cell: cell, **dialect):
    header, *rows = csv.reader(io.StringIO(content))
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(
        [header, *(map(change, header, row, strict=True) for row in rows)]
    )
    return file.getvalue()


def with_commas(column, cell):
    is_number = column in ("latency_s", "predicted", "elapsed_s", "cost_s")
    return cell.replace(".", ",") if is_number else cell


@pytest.mark.parametrize("name", FILES)
def test_an_export_reads_back(history, tmp_path, name):
    history.export(tmp_path / name)
    back = tl.read_logs(tmp_path / name)
    pd.testing.assert_frame_equal(back.trials, history.trials, check_exact=True)
    for before, after in zip(history.tasks, back.tasks, strict=True):
        assert after.operator.describe() == before.operator.describe()
        assert (after.origin.hardware, after.specs) == (before.origin.hardware, before.specs)


@pytest.mark.parametrize("name", FILES)
def test_an_export_with_names_alone_reads_back(history, tmp_path, name):
    export.write(history.trials, tmp_path / name)
    back = tl.read_logs(tmp_path / name)
    pd.testing.assert_frame_equal(back.trials, history.trials, check_exact=True)
    assert back.tasks[0].operator == history.tasks[0].operator
    assert "plan" in back.tasks[0].space.offers


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: resaved(text, lineterminator="\r\n"),
        lambda text: "\ufeff" + resaved(text, quoting=csv.QUOTE_ALL),
        lambda text: "\n" + resaved(text, lineterminator="\0").replace("\0", "\n\n,,,\n"),
        lambda text: gzip.compress(text.encode()),
        lambda text: "Trials\nsep=;\n" + resaved(text, delimiter=";"),
        lambda text: resaved(text, with_commas, delimiter=";"),
        lambda text: resaved(text, with_commas),
        lambda text: resaved(text, delimiter="\t"),
        lambda text: resaved(text, lambda _, cell: cell or "#N/A"),
        lambda text: resaved(text, lambda _, cell: cell.replace("1234.5", "1,234.5")),
        lambda text: resaved(text, lambda c, cell: cell.upper() if c in "status origin" else cell),
        lambda text: text.partition("\n")[0].upper() + "\n" + text.partition("\n")[2].rstrip(),
    ],
    ids=[
        *("crlf", "bom", "blank lines", "gzip", "semicolons", "decimal commas", "quoted commas"),
        *("tabs", "n/a", "thousands", "upper-case cells", "upper-case header"),
    ],
)
def test_a_csv_reads_the_same_as_people_save_it(history, read, tmp_path, saved):
    history.export(tmp_path / "out.csv")
    back = read(saved((tmp_path / "out.csv").read_text("utf-8")))
    pd.testing.assert_frame_equal(back.trials, history.trials, check_exact=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (HEADER + 'f,d,{},ok,"1,234"', "line 2: '1,234' may be a fraction or thousands"),
        (HEADER + 'f,d,{},ok,"0,5"\nf,d,{},ok,0.5\nf,d,{},ok,1.234', "line 4: '1.234' may be"),
        (HEADER + "f,d,{},ok,0,5", "6 cells, and the header has 5"),
        (HEADER + "f,d,{},ok,0.00", "Did a spreadsheet round"),
        (HEADER + "f,d,{},fine,1", "status='fine'"),
        (HEADER + "f,d,x=1,ok,1", "expected a JSON object"),
        (HEADER + "f,,{},ok,1", "no task or no device"),
        (HEADER.replace("latency_s", "latency_ms"), "no column latency_s"),
        (HEADER.replace("status", "status,Status"), "status more than once"),
        (HEADER, "no trials"),
        ((HEADER + "f,Caf\xe9,{},ok,1").encode("cp1252"), "line 2 is not UTF-8"),
        (HEADER.encode("utf-16"), "in UTF-8"),
        (b"PAR1\x15 cut short", "damaged Parquet"),
    ],
    ids=range(13),
)
def test_a_refusal_names_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=f"x.csv.*{cause}"):
        read(content)


def test_a_torn_row_is_named_and_joined_files_load(read):
    row = 'f,d,"{""x"": 1}",ok,0.5\n'
    with pytest.warns(UserWarning, match="1 bad line.*: 3$"):
        history = read(HEADER + row + row[:9] + "\n" + row + "\ufeff" + HEADER + row)
    assert list(history.trials["latency_s"]) == [0.5] * 3


@pytest.mark.parametrize(
    ("module", "limit"), [(parquet_export, "MAX_ROWS"), (log_file, "MAX_BYTES")]
)
def test_parquet_over_a_limit_is_refused(history, tmp_path, monkeypatch, module, limit):
    sum([history] * 200).export(tmp_path / "out.parquet")
    size = (tmp_path / "out.parquet").stat().st_size
    monkeypatch.setattr(module, limit, 10 if module is parquet_export else 2 * size)
    with pytest.raises(OSError, match="over the limit"):
        tl.read_logs(tmp_path / "out.parquet")


@pytest.mark.parametrize("name", FILES)
def test_a_sessions_export_replays_and_serves_as_history(tmp_path, name):
    shutil.copy(JOURNAL, tmp_path)
    session = tl.open(tmp_path)
    session.export(tmp_path / name)
    back = tl.read_logs(tmp_path / name)
    pd.testing.assert_frame_equal(back.trials, session.trials)
    replay = tl.tune(session.workload.operator, device=tl.Replay(back), history=False)
    assert replay.summary().latency_s == session.trials["latency_s"].min()
    # It warns, which fails this test, if the history has nothing to teach.
    bundled = tl.datasets.bundled().select("C2", device="avx2")
    assert len(tl.tune(bundled.tasks[0], device=tl.Replay(bundled), trials=2, history=back).trials)


def test_a_folder_counts_a_log_and_its_exports_once(tmp_path):
    shutil.copy(JOURNAL, tmp_path)
    (tmp_path / "tvm.log").write_text(
        logs.lines(logs.autotvm(), logs.autotvm(), logs.metaschedule())
    )
    history = tl.read_logs(tmp_path)
    renamed = tl.read_logs(tmp_path, device="laptop")
    renamed.export(tmp_path / "exports/renamed.csv")
    export.write(history.trials[:2], tmp_path / "early.csv")
    for name in FILES:
        history.export(tmp_path / name)
    rounded = resaved(
        (tmp_path / "out.csv").read_text(),
        lambda column, cell: f"{float(cell):.2E}" if cell and column == "latency_s" else cell,
    )
    (tmp_path / "rounded.csv").write_text(rounded)
    pd.testing.assert_frame_equal(tl.read_logs(tmp_path).trials, history.trials)
    pd.testing.assert_frame_equal(tl.read_logs(tmp_path, device="laptop").trials, renamed.trials)
    exports = [tmp_path / name for name in ("early.csv", *FILES)]
    pd.testing.assert_frame_equal(tl.read_logs(exports).trials, history.trials)


def test_other_measurements_of_the_same_configs_are_no_copies(tmp_path):
    [task] = tl.read_logs(JOURNAL).tasks
    again = [replace(trial, elapsed_s=trial.elapsed_s + 0.0123) for trial in task.records]
    tl.History([replace(task, records=task.records + again)]).export(tmp_path / "more.csv")
    [joined] = tl.read_logs([JOURNAL, tmp_path / "more.csv"]).tasks
    assert joined.records == task.records + again


def test_exports_that_name_only_a_target_stay_apart_by_folder(tmp_path):
    for folder, time_s in (("a", 0.001), ("b", 0.002)):
        (tmp_path / "log").write_text(logs.lines(logs.autotvm(times=[time_s], target="cuda")))
        tl.read_logs(tmp_path / "log").export(tmp_path / folder / "out.csv")
    assert tl.read_logs([tmp_path / "a", tmp_path / "b"]).devices == ["a (cuda)", "b (cuda)"]


TOKENS = torch.export.Dim("tokens", min=2, max=64)
CONV = tl.ops.conv2d((1, 8, 9, 10), 4, (3, 1), stride=2, padding=(0, 1, 2, 3), dilation=2, groups=2)


@pytest.mark.parametrize(
    "operator",
    [
        *tl.catalogue.NAMED.values(),
        CONV,
        replace(CONV, channels_last=True, residual=True, chained=True, streamed=True),
        tl.ops.dense(4, 8, 16, bias=True, activation="gelu", dtype="float64"),
        tl.ops.dense(range(3, 100, 8), 8, 16),
        tl.ops.batch_matmul(range(1, 9), TOKENS, 2 * TOKENS + 1, 8, transpose_b=True),
        tl.ops.conv2d((range(1, 5), 3, TOKENS, TOKENS), 8, 1, activation="relu6"),
    ],
    ids=lambda operator: operator.name,
)
def test_an_operator_is_known_by_its_name(operator):
    assert names.parse_operator(operator.name) == operator


def test_a_name_is_never_run(tmp_path):
    name = f"dense [open({json.dumps(str(tmp_path / 'ran'))}, 'w')]x8x8"
    assert names.parse_operator(name).flops == 0
    assert not (tmp_path / "ran").exists()


def test_hardware_is_known_by_its_name():
    cpu = names.parse_hardware("Xeon(R) Gold (avx2, 1 thread) with TVM 0.20")
    assert (cpu.model, cpu.isa, cpu.threads) == ("Xeon(R) Gold", "avx2", 1)
    for published in gpus.PUBLISHED.values():
        assert names.parse_hardware(published.name) == published
    assert names.parse_hardware("Card (opencl)").name == "Card (opencl)"
    assert names.parse_hardware("laptop") is None
