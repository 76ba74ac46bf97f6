"""Atomic writing of files."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` if the block ends without an error.

    The file keeps the permissions that it had, and a new one gets the user's usual ones.
    """
    path = path.resolve()  # so that a symbolic link stays, and its target is replaced
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"partial-{os.getpid()}-{threading.get_ident()}-{path.name}")
    try:
        partial.touch()
        mode = (path if path.exists() else partial).stat().st_mode
        yield partial
        partial.chmod(mode)  # a library may have put a private file of its own in its place
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def visible_under(folder: Path, pattern: str = "*") -> list[Path]:
    """Return what matches at any depth. Hidden folders hold copies, as Jupyter's checkpoints do."""
    found = ((path, path.relative_to(folder).parts) for path in folder.rglob(pattern))
    return sorted(path for path, parts in found if not any(part[0] == "." for part in parts))
