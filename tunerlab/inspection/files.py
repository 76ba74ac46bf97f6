"""Find stored sessions, and write a file without leaving half of it behind."""

import os
from pathlib import Path

from tunerlab.core.files import replacing
from tunerlab.history.records import FILE_NAME


def journals_under(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the journals at any depth under a folder, sorted.

    Hidden folders are passed over: they hold copies, such as Jupyter's checkpoints.
    """
    root = Path(folder).expanduser()
    return sorted(
        journal
        for journal in root.rglob(FILE_NAME)
        if not any(part.startswith(".") for part in journal.relative_to(root).parts)
    )


def write_atomically(path: Path, text: str) -> None:
    """Write UTF-8 text. If that fails, any earlier file stays as it was."""
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")
