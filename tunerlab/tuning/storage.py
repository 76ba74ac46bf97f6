"""A session's folder: which workload it holds, and who may write to it."""

import os
import secrets
from pathlib import Path

from tunerlab.frontend import workloads
from tunerlab.frontend.stored_tensors import EXAMPLES_NAME, WEIGHTS_NAME
from tunerlab.frontend.workloads import ModelWorkload, UntracedWorkload, Workload
from tunerlab.history.journal import Journal
from tunerlab.history.records import FILE_NAME, FORMAT
from tunerlab.measure.interface import Device


def folder_at(path: str | os.PathLike[str]) -> Path:
    """Return the folder for `path=`, which may also name its journal."""
    folder = Path(path).expanduser().resolve()
    if folder.is_file() and folder.name != FILE_NAME:
        raise ValueError(f"{folder} is a file; a session is stored in a folder")
    return folder.parent if folder.is_file() else folder


def stored_workload(journal: Journal) -> Workload:
    try:
        return workloads.from_description(journal.contents.header["workload"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"the header of {journal.path} is damaged: {error!r}") from None


def reconciled(journal: Journal, workload: Workload) -> Workload:
    """Return the workload as the journal names its tasks, and with any stored weights it lacks.

    Raises `ValueError` if the journal is another workload's.
    """
    if not (header := journal.contents.header):
        return workload
    stored = stored_workload(journal)
    if isinstance(stored, UntracedWorkload) and getattr(workload, "parts", None):
        workload = UntracedWorkload(workload.name, stored.reason, module=workload.module)
    if stored != workload and not _is_as_first_released(stored, workload):
        raise ValueError(
            f"{journal.folder} holds another workload: {stored.name} on {stored.input_shapes}, "
            f"not {workload.name} on {workload.input_shapes}. Choose another path"
        )
    workload = workload.named_like(stored)
    if journal.folder is None:
        return workload
    return workload.with_stored_weights(journal.folder, bool(header.get("weights")))


def _is_as_first_released(stored: Workload, workload: Workload) -> bool:
    """Return whether a stored model is this one, as the release that fused no layers read it."""
    if not (isinstance(stored, ModelWorkload) and isinstance(workload, ModelWorkload)):
        return False
    if not (stored.is_of_first_release and workload.captured and stored.call == workload.call):
        return False
    from tunerlab.frontend.models import unfused_cores  # which imports `torch.export`

    return stored.cores <= unfused_cores(workload.captured)


def require_same_kind(journal: Journal, device: Device) -> None:
    """Replayed trials must never pass for the measurements of a CPU of the same name."""
    contents = journal.contents
    if contents.device and contents.is_replay != device.is_replay:
        kind = "a replay" if contents.is_replay else "a live session"
        raise ValueError(f"{journal.folder} holds {kind}; choose another path")


def seed_for(journal: Journal, seed: int | None) -> int:
    """Return the seed that was given, or else the stored one, or else a new one."""
    return int(journal.contents.header.get("seed", secrets.randbits(32)) if seed is None else seed)


def claim(journal: Journal, workload: Workload, seed: int) -> None:
    """Become the folder's only writer, and give a new one its header."""
    if journal.folder and not journal.contents.header:
        for name in (WEIGHTS_NAME, EXAMPLES_NAME):
            if (taken := journal.folder / name).exists():
                raise FileExistsError(f"{taken} belongs to no session; choose another path")
    journal.acquire()
    try:
        if journal.contents.header:  # another process may have written it just now
            reconciled(journal, workload)
        else:
            about = {"workload": workload.describe(), "weights": workload.stores_weights}
            journal.append("header", format=FORMAT, **about, seed=seed)
    except BaseException:
        journal.release()
        raise
