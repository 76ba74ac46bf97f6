"""Keeping a `History` up to date with a file or a folder that another process writes to."""

from collections.abc import Callable
from pathlib import Path

from tunerlab.history import reading
from tunerlab.history.growing_log import GrowingLog
from tunerlab.history.history import History
from tunerlab.history.readers import formats
from tunerlab.history.readers.interface import CompanionFileError


class FollowedLogs:
    """`history` has the trials that `read_logs` would have given at the last `update`.

    A half-written last record is no bad line, and a file that may yet become a log is not skipped.
    """

    def __init__(
        self,
        path: reading.PathLike,
        device: str | None = None,
        choose: Callable[[list[Path]], list[Path]] = list,
    ) -> None:
        """At each update, `choose` is given the files that are there, and returns those to read."""
        reading.check_device_name(device)
        self.path, self._device, self._choose = reading.absolute(path), device, choose
        if not self.path.exists():
            raise FileNotFoundError(
                f"there is no file or folder {self.path}. To wait for a log that is yet to be "
                "written, follow the folder that it will be in"
            )
        self._files: dict[Path, GrowingLog] = {}
        self.history = History()
        self.update()
        named = self._files.get(self.path)
        if named and not named.is_unfinished and (error := _error_of(named)):
            raise error

    @property
    def written_at(self) -> float | None:
        """When a log with trials was last written to, as `time.time()` counts; None if none has."""
        files = [file for file in self._files.values() if file.log.tasks]
        return max((file.stamp.written_ns / 1e9 for file in files if file.stamp), default=None)

    def update(self) -> bool:
        """Read what is new, and return whether any file has changed, appeared or gone."""
        try:
            paths = list(reading.find_files([self.path]))
        except OSError:  # it has been deleted, or is being deleted
            paths = []
        paths = self._choose(paths)
        has_other_files = paths != list(self._files)
        self._files = {path: self._files.get(path) or GrowingLog(path) for path in paths}
        updated = [file for file in self._files.values() if file.update()]
        if not (updated or has_other_files):
            return False
        logs, skipped = [], {}
        for path, file in self._files.items():
            if (error := _error_of(file)) is None:
                logs.append(file.log.snapshot())
            elif not (file.is_unfinished or isinstance(error, CompanionFileError)):
                skipped[path] = str(error)
        self.history = reading.history_of(logs, skipped, self._device)
        return True


def _error_of(file: GrowingLog) -> ValueError | OSError | None:
    try:
        formats.require_readable_trial(file.log)
    except ValueError as error:
        return error
    return file.error
