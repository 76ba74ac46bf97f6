"""Find stored sessions, and write a file without leaving half of it behind."""

import os
from pathlib import Path

from tunerlab.core.files import replacing, visible_under
from tunerlab.history.records import FILE_NAME


def journals_under(folder: str | os.PathLike[str]) -> list[Path]:
    """Return the journals at any depth under a folder, sorted, but for those in hidden folders."""
    return visible_under(Path(folder).expanduser(), FILE_NAME)


def write_atomically(path: Path, text: str) -> None:
    """Write UTF-8 text. If that fails, any earlier file stays as it was."""
    with replacing(path) as temporary:
        temporary.write_text(text, "utf-8")
