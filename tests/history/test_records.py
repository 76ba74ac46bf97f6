import json
import subprocess
import sys
from pathlib import Path

import orjson
import pytest

from tunerlab.history.journal import Journal, installed_tvm_version
from tunerlab.history.records import FILE_NAME, FORMAT, Contents, append_line, read_contents

JOURNAL = Path(__file__).parents[1] / "formats/1/journal.jsonl"
HEADER = {"type": "header", "format": FORMAT, "workload": {}}
EVENT = {"type": "event", "name": "end", "elapsed_s": 1.0}


def test_a_journal_is_read_without_the_packages_that_a_bundle_lacks():
    script = f"""
import sys
from pathlib import Path
sys.modules |= dict.fromkeys(["filelock", "orjson", "pandas", "psutil", "cachetools", "tvm"])
from tunerlab.history.records import read_contents
assert read_contents(Path({str(JOURNAL)!r})).trials
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_both_json_parsers_give_the_same_contents():
    assert read_contents(JOURNAL) == read_contents(JOURNAL, orjson.loads)


def test_a_missing_file_is_an_empty_journal(tmp_path):
    assert read_contents(tmp_path / FILE_NAME) == Contents()


def test_a_record_after_a_torn_line_is_kept(tmp_path):
    path = tmp_path / FILE_NAME
    path.write_text(json.dumps(HEADER) + '\n{"type": "tri')
    assert append_line(path, EVENT) == path.stat().st_size
    contents = read_contents(path)
    assert (contents.events, contents.bad_lines) == ([EVENT | {"after": ("", 0)}], [2])


def test_a_record_that_is_not_valid_json_is_not_written(tmp_path):
    path = tmp_path / FILE_NAME
    size = append_line(path, HEADER)
    with pytest.raises(ValueError, match="JSON"):
        append_line(path, EVENT | {"elapsed_s": float("nan")})
    assert path.stat().st_size == size


def test_results_of_another_tvm_are_filed_under_another_device():
    records = map(json.loads, JOURNAL.read_text().splitlines())
    version = next(record for record in records if record["type"] == "run")["versions"][
        "apache-tvm"
    ]
    same, other = (read_contents(JOURNAL, tvm_version=wanted) for wanted in (version, "0.1"))
    assert same.device == read_contents(JOURNAL).device
    assert other.device == f"{same.device} with TVM {version}"
    assert len(other.trials_on(other.device)) == len(same.trials_on(same.device)) > 0


def test_a_writer_holds_what_a_later_reader_sees(tmp_path):
    journal = Journal(tmp_path)
    journal.acquire()
    journal.append("header", format=FORMAT, workload={"shape": (1, 2)})
    journal.release()
    assert journal.contents == read_contents(journal.path, tvm_version=installed_tvm_version())
