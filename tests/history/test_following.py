"""A log that is followed as it is written, against `tl.read_logs` of the same bytes."""

import gzip
import json
import os
import shutil
import warnings
from itertools import pairwise
from pathlib import Path

import logs
import numpy as np
import pytest

import tunerlab as tl
from tunerlab.history.readers import json_lines, kernel_tuner
from tunerlab.inspection import Follower, runs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FORMATS = Path(__file__).parents[1] / "formats"
WORKLOADS = logs.lines(["111111111", "bW9k"], ["222222222", "bW9k"])


def append(path, data):
    with path.open("ab") as file:
        file.write(data.encode() if isinstance(data, str) else data)


def described(history):
    return [
        (task.name, task.device, task.operator.flops, repr(task.records), len(task.rankings))
        for task in history.tasks
    ]


def read(path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return tl.read_logs(path)
        except ValueError, FileNotFoundError:
            return tl.History()


def assert_up_to_date(follower):
    follower.update()
    expected = read(follower.path)
    assert described(follower.history) == described(expected)
    return expected


def cache(count=12):
    """As Kernel Tuner leaves it while it runs. Only the later entries give the FLOPs."""
    header = logs.kernel_tuner_cache([]) | {"device_name": "Cärd"}
    text = json.dumps(header, indent="", ensure_ascii=False)[:-3]
    for block in range(1, count + 1):
        entry = {"block": block, "counters": {"l2": {"hits": 3}}, "note": "µs } {"}
        entry |= {"time": 9.0 / block if block % 4 else "InvalidConfig", "compile_time": 5.0}
        entry |= {"GFLOP/s": 2.0 * block} if block > 2 else {}
        text += f'\n"{block}": {json.dumps(entry, ensure_ascii=False)},'
    return text


TEXTS = {
    "autotvm": lambda: logs.lines(
        *(logs.autotvm(i, [1 / i], i % 3, ["llvm", "cuda"][i % 2]) for i in range(1, 12)),
        logs.old_autotvm(),
    ),
    "auto_scheduler": lambda: logs.lines(*(logs.auto_scheduler(i, i % 2) for i in range(1, 12))),
    "metaschedule": lambda: logs.lines(
        *(logs.metaschedule(i, [1 / i], i // 5) for i in range(1, 12))
    ),
    "journal": lambda: (FORMATS / "1" / "journal.jsonl").read_text(),
    "model's journal": lambda: (FORMATS / "1-model" / "journal.jsonl").read_text(),
    "open cache": cache,
    "closed cache": lambda: cache()[:-1] + "}\n}",
    "indented cache": lambda: logs.kernel_tuner(indent=2),
    "cache with its header last": lambda: json.dumps(
        json.loads(logs.kernel_tuner()), sort_keys=True
    ),
}
ENCODINGS = {
    "plain": str.encode,
    "Windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
    "gzip": lambda text: gzip.compress(text.encode(), mtime=0),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", TEXTS)
def test_wherever_a_log_is_cut_it_has_the_trials_of_read_logs(tmp_path, name, encoding):
    data, path = ENCODINGS[encoding](TEXTS[name]()), tmp_path / "log"
    rng = np.random.default_rng(0)
    # Besides random places, those around the ends of records, where most can go wrong.
    breaks = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    near_breaks = (rng.permutation(breaks)[:4, None] + np.arange(-2, 2)).ravel()
    cuts = np.unique(np.r_[0, 1, 2, rng.integers(len(data), size=20), near_breaks, len(data)])
    cuts = cuts[cuts >= 0]
    path.touch()
    follower = Follower(path)
    for start, end in pairwise(cuts):
        append(path, data[start:end])
        assert_up_to_date(follower)
        if (name, encoding) != ("indented cache", "gzip"):  # which is cut within several lines
            assert not follower.problems
    assert len(follower.history) >= 3
    assert not follower.problems


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["autotvm", "metaschedule", "journal", "open cache"])
def test_a_damaged_log_has_the_trials_and_the_bad_lines_of_read_logs(tmp_path, name, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "log"
    lines = TEXTS[name]().encode().splitlines(keepends=True)
    torn, glued, foreign = len(lines) - 2 - rng.permutation(5)[:3]
    lines[torn] = lines[torn][: rng.integers(5, 30)] + b"\n"
    lines[glued] = lines[glued].rstrip()
    lines[foreign] = b"\xff\xfe killed\n" + lines[foreign]
    data = b"".join(lines)
    ends = np.cumsum(list(map(len, lines)))
    cuts = np.unique(np.r_[0, rng.integers(len(data), size=10), ends[-8:]])
    follower = Follower(tmp_path)
    for start, end in pairwise(cuts):
        append(path, data[start:end])
        expected = assert_up_to_date(follower)
    assert follower.history.bad_lines == expected.bad_lines != {}
    assert "bad line(s) of log" in follower.problems[0]


def test_only_what_is_new_is_parsed(tmp_path, monkeypatch):
    append(tmp_path / "log", TEXTS["autotvm"]())
    append(tmp_path / "cache.json", cache())
    follower, parsed = Follower(tmp_path), []
    for module, name in ((json_lines, "parse_json"), (kernel_tuner, "_entries")):
        parse = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=parse: parsed.append(a[0]) or f(*a))
    assert not follower.update()
    line, entry = logs.lines(logs.autotvm()), cache(13)[len(cache()) :]
    append(tmp_path / "log", line)
    append(tmp_path / "cache.json", entry)
    assert follower.update()
    assert "".join(parsed) == "," + entry + line.strip()


def test_a_cache_is_closed_and_reopened(tmp_path):
    path, closed = tmp_path / "cache.json", cache(4)[:-1] + "}\n}"
    follower = Follower(tmp_path)
    for text, count in [(cache(4), 4), (closed, 4), (cache(4), 4), ("", 0), (cache(6), 6)]:
        path.write_text(text, "utf-8")
        assert len(assert_up_to_date(follower)) == count
        assert not follower.problems


def test_a_log_is_truncated_rewritten_replaced_and_deleted(tmp_path):
    def log(*tiles):
        return logs.lines(*map(logs.autotvm, tiles))

    path = tmp_path / "log"
    path.write_text(log(1, 2, 3))
    follower = Follower(path)
    before = follower.history
    for i, text in enumerate([log(1), log(4, 5, 6), log(4, 7, 6), "", cache(), log(8)]):
        path.write_text(text, "utf-8")
        os.utime(path, (i, i))  # a file system's clock is coarse
        assert_up_to_date(follower)
    (tmp_path / "new").write_text(log(9, 8))
    (tmp_path / "new").replace(path)
    assert len(assert_up_to_date(follower)) == 2
    path.write_text("no log\n")
    assert follower.update()
    assert "is not a TunerLab journal" in follower.problems[0]
    path.unlink()
    assert_up_to_date(follower)
    assert "has been deleted" in follower.status
    path.write_text(log(2))
    assert len(assert_up_to_date(follower)) == 1
    assert len(before) == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_work_dir_whose_files_grow_in_any_order(tmp_path, seed):
    rng, work_dir = np.random.default_rng(seed), tmp_path / "work"
    (work_dir / "logs").mkdir(parents=True)
    (work_dir / "other").mkdir()
    unwritten = {
        "database_workload.json": WORKLOADS,
        "database_tuning_record.json": TEXTS["metaschedule"](),
        "logs/task_0.log": "2025-01-01 [INFO] Initializing Task #0\n",
        "other/autotvm.log": TEXTS["autotvm"](),
        "second.log": TEXTS["autotvm"](),
        "first.log": TEXTS["autotvm"](),
    }
    follower = Follower(work_dir)
    while names := [name for name, text in unwritten.items() if text]:
        name = rng.choice(names)
        size = rng.integers(1, 30 if "workload" in name else 1500)
        append(work_dir / name, unwritten[name][:size])
        unwritten[name] = unwritten[name][size:]
        assert_up_to_date(follower)
    assert {"#111111", "#222222"} < {run.task.name.split()[-1] for run in follower.runs}
    assert not follower.problems
    follower.history.export(work_dir / "export.csv")
    assert_up_to_date(follower)
    shutil.rmtree(work_dir)
    assert follower.update()
    assert not follower.runs


@pytest.mark.parametrize("name", ["random knobs", "journal"])
def test_a_growing_runs_columns_are_those_of_a_run_read_whole(tmp_path, name):
    rng, path = np.random.default_rng(0), tmp_path / "log"

    def record(i):
        more = [[knob, "ot", int(rng.integers(9))] for knob in "abc" if rng.random() < i / 20]
        return logs.autotvm(int(rng.integers(1, 9)), [rng.random()], i % 5 == 0, more=more)

    text = TEXTS[name]() if name in TEXTS else logs.lines(*map(record, range(30)))
    follower, snapshots = Follower(tmp_path), []
    for line in text.splitlines(keepends=True):
        append(path, line)
        if follower.update() and rng.random() < 0.7:
            (run,), (whole,) = follower.runs, runs(read(path))
            assert run.space.knobs == whole.space.knobs
            assert run.space.offers == whole.space.offers
            np.testing.assert_array_equal(run.space.listed, whole.space.listed)
            np.testing.assert_array_equal(run.trials.rows, whole.trials.rows)
            np.testing.assert_array_equal(run.latency_s, whole.latency_s)
        snapshots += follower.runs
    assert len({run.table for run in snapshots}) == 1
    for run in snapshots:  # also those that are first asked after later ones
        assert list(run.trials) == [record.config for record in run.records]


def test_watch_yields_each_new_best(tmp_path):
    append(tmp_path / "log", logs.lines(logs.autotvm(1, [0.5])))
    updates = Follower(tmp_path, device="Board").watch()
    assert [(run.task.device, run.best_s) for run in next(updates)] == [("Board", 0.5)]
    for seconds, expected in ((0.7, []), (0.2, [0.2])):
        append(tmp_path / "log", logs.lines(logs.autotvm(2, [seconds])))
        assert [run.best_s for run in next(updates)] == expected
    assert len(list(Follower(tmp_path).watch(idle_s=0))) == 1


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (None, FileNotFoundError, "follow the folder"),
        ("Dear reader\n", ValueError, "is not a TunerLab journal"),
        ('{\n"name": "package"\n}', ValueError, "is not a TunerLab journal"),
        (logs.kernel_tuner().replace('["block"]', '["tile"]'), ValueError, "no readable trial"),
        (WORKLOADS, ValueError, "pass its folder"),
    ],
)
def test_a_path_that_cannot_become_a_log_is_refused(tmp_path, text, error, message):
    if text:
        append(tmp_path / "log", text)
    with pytest.raises(error, match=message):
        Follower(tmp_path / "log")
