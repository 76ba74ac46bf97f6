"""A survey that every laptop in a class can run, and the pooling of what is handed in."""

import os
import re
import unicodedata
import warnings
from pathlib import Path

import tunerlab as tl
from tunerlab.inspection import files

SURVEYED = tl.ops.dense(120, 240, 256)
# Every CPU has vectors of four and one thread, so each laptop runs these very programs.
_FIXED = {"vector_axis": "n", "pack": "once", "lanes": 4, "order": "mn", "unroll": 1, "threads": 1}
_FIXED |= {"split_m": 1, "split_n": 1, "split_k": 1}
SURVEY = [_FIXED | {"tile_m": m, "tile_n": n} for n in (4, 8, 12, 16) for m in (1, 2, 3, 4, 6, 8)]

_MAX_NAME_LENGTH = 60
# Folders are passed between systems, so a name must suit the strictest of them.
_UNFIT_FOR_A_FOLDER = re.compile(r'[<>:"/\\|?*\x00-\x1f]')


class _InOrder:
    """The strategy that proposes the survey's configs."""

    def ask(self, search: tl.Search, count: int) -> tl.Candidates:
        return search.fresh(tl.Candidates(search.space, search.space.rows(SURVEY)))


def survey(name: str, folder: str | os.PathLike[str] = "class") -> tl.Session:
    """Measure `SURVEY` on this CPU, and store the session in `folder`, under a person's name.

    The name may be in any script. Dots and spaces at its ends are left out of the folder's name.
    """
    return tl.tune(
        SURVEYED,
        device=tl.CPU(threads=1),
        path=Path(folder, _folder_name(name)),
        strategy=_InOrder,
        cost_model="analytic",
        trials=len(SURVEY),
    )


def _folder_name(name: str) -> str:
    # A leading dot would hide the folder, and Windows drops a trailing one.
    trimmed = name.strip(". ") if isinstance(name, str) else ""
    if not 0 < len(trimmed) <= _MAX_NAME_LENGTH or _UNFIT_FOR_A_FOLDER.search(trimmed):
        raise ValueError(
            f"name={name!r}: expected your name, in 1 to {_MAX_NAME_LENGTH} characters. "
            'It becomes a folder, so leave out < > : " / \\ | ? and *'
        )
    return trimmed


def pooled(folder: str | os.PathLike[str] = "class") -> tl.History:
    """Read the surveys under a folder. Devices are named for their owners, as many are alike.

    Owners of the same name are numbered, and a warning says which is which. A journal that holds
    no survey is left out with a warning, and `skipped` has the reason.
    """
    if not (journals := files.journals_under(folder)):
        raise FileNotFoundError(f"there is no journal.jsonl under {folder}; put each survey there")
    tasks, skipped = [], {}
    for journal, label in _labels(journals).items():
        try:
            tasks += _read_survey(journal, label).tasks
        except (ValueError, OSError) as error:
            skipped[journal] = str(error)
            warnings.warn(f"left out {journal.parent}: {error}", stacklevel=2)
            continue
        if label != _owner(journal):
            warnings.warn(f"{journal.parent} is shown as {label!r}", stacklevel=2)
    if not tasks:
        raise ValueError(f"no journal under {folder} holds a survey; run workshop.survey(name)")
    return tl.History(tasks, skipped=skipped)


def _read_survey(journal: Path, label: str) -> tl.History:
    if not journal.stat().st_size:
        raise ValueError("its journal is empty")
    tasks = tl.read_logs(journal, device=label).tasks
    surveys = [task for task in tasks if task.operator == SURVEYED and task.measured.ok.any()]
    if not surveys:
        raise ValueError("its journal has no measurement of the survey")
    return tl.History(surveys)


def _owner(journal: Path) -> str:
    # macOS may store an accent apart from its letter.
    return unicodedata.normalize("NFC", journal.resolve().parent.name)


def _labels(journals: list[Path]) -> dict[Path, str]:
    """Return a label for each journal. No two are the same, whatever their case."""
    owners = {_owner(journal).casefold() for journal in journals}
    labels, taken = {}, set()
    for journal in journals:
        label, number = _owner(journal), 1
        while label.casefold() in taken or (number > 1 and label.casefold() in owners):
            number += 1
            label = f"{_owner(journal)} ({number})"
        labels[journal] = label
        taken.add(label.casefold())
    return labels
