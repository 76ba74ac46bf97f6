"""A dashboard's "Copy as Python": statements that do in a new kernel what has been done on it."""

import os
from collections import defaultdict
from typing import Any

import tunerlab as tl
from tunerlab.inspection import Follower, revision, scripts
from tunerlab.inspection.scripts import CallSite

_IMPORT = "import tunerlab as tl"


class Script:
    """A session's part comes from its journal, so it has every accepted act, whoever made it."""

    def __init__(self, source: Any, site: CallSite | None) -> None:
        self._source, self._site = source, site
        self._acts: dict[Any, list[Any]] = defaultdict(list)  # by session, those in no journal
        self._experiments: list[str] = []
        self._cache: tuple[Any, str] = None, ""

    def add_act(self, session: Any, statement: str) -> None:
        """Add a statement, in which `session` is that session, after all that it has done."""
        self._acts[session].append(scripts.act_now(session, statement))

    def add_experiment(self, statements: list[str]) -> None:
        self._experiments += statements

    def reading_history(self) -> list[str]:
        """Return the statements that put the trials of the dashboard's source in `history`."""
        source = self._source.path if isinstance(self._source, Follower) else self._source
        if isinstance(source, str | os.PathLike):
            return [f"history = tl.read_logs({os.path.abspath(os.path.expanduser(source))!r})"]
        if not (self._site and (code := self._site.arguments.get("source"))):
            return ["history = ...  # the trials that the dashboard was given, as a tl.History"]
        definitions = self._site.definitions([code])
        if not isinstance(source, tl.History):
            definitions.append("from tunerlab_widgets import Dashboard")
            code = f"Dashboard({code}).history"
        return definitions if code == "history" else [*definitions, f"history = {code}"]

    def text(self, sessions: list[Any]) -> str:
        """Return the script. Each session in turn goes by the name `session`."""
        progress = [(id(s), revision(s), len(self._acts[s])) for s in sessions]
        if self._cache[0] != (key := (progress, len(self._experiments))):
            lines = []
            for session in sessions:
                if len(sessions) > 1:
                    lines += ["", f"# {(session.label or session.workload.name)!r}"]
                lines += scripts.statements(session, "session", self._acts[session])
            lines = [line for line in (*lines, *self._experiments) if line != _IMPORT]
            self._cache = key, "\n".join([_IMPORT, *lines]) if lines else ""
        return self._cache[1]
