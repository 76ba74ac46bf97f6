"""Several ways to search, side by side on one workload."""

from __future__ import annotations

import copy
import math
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunerlab.core import background
from tunerlab.core.call_site import CallSite
from tunerlab.measure.interface import DeviceLostError
from tunerlab.runtime.applied import Applied
from tunerlab.runtime.compiled import Compiled
from tunerlab.search import registry
from tunerlab.tuning import final
from tunerlab.tuning.api import start
from tunerlab.tuning.options import SearchOptions
from tunerlab.tuning.session import Session

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_METHODS: dict[str, dict[str, Any]] = {
    "the default": {},
    "from scratch": {"cost_model": "gaussian_process", "history": False},
    "random search": {"strategy": "random"},
}
DEFAULT_TRIALS = 48
MAX_ENTRANTS = 8  # each has its own workers
_KEYWORDS = ("strategy", "cost_model", "history")


def race(
    workload: Any,
    example_inputs: Any = None,
    methods: Sequence[str] | Mapping[str, Mapping[str, Any]] | None = None,
    **options: Any,
) -> Race:
    """Start a session for each method, and return at once. They take turns on the device.

    `methods` are names of strategies or cost models, or `start`'s `strategy`, `cost_model` and
    `history` by label. `options` are `start`'s. The budget is each entrant's own, 48 trials if it
    is left out, and its clock stands still during the others' turns. A `path` gets a folder each.
    """
    entrants = _entrants(DEFAULT_METHODS if methods is None else methods)
    for keywords in entrants.values():  # so that a refused call starts nothing
        SearchOptions(*((options | keywords).get(name) for name in _KEYWORDS))
    if options.get("seconds") is None and options.get("trials") is None:
        options["trials"] = DEFAULT_TRIALS
    path, is_paused = options.pop("path", None), options.pop("paused", False)
    site = CallSite.of_caller(["race"], ["workload", "example_inputs", "methods"])
    sessions = {}
    with ExitStack() as on_error:
        for label, keywords in entrants.items():
            folder = path and Path(path, _folder_name(label))
            shared = {k: copy.deepcopy(v) if k in _KEYWORDS[:2] else v for k, v in options.items()}
            session = start(workload, example_inputs, path=folder, paused=True, **shared | keywords)
            on_error.callback(session.stop)
            session.label, session.clock.counts_waiting = label, False
            session.call_site = site and _site_of_entrant(site, label, keywords)
            sessions[label] = session
            if session.workload.module is not None:  # so that a model is traced only once
                workload = session.workload
        on_error.pop_all()
    started = Race(sessions)
    if not is_paused:
        started.resume()
    return started


def _site_of_entrant(site: CallSite, label: str, keywords: Mapping[str, Any]) -> CallSite:
    """Return the call of `start` that a call of `race` comes to for one entrant."""
    methods = site.arguments.get("methods")
    arguments = {
        name: repr(value) if isinstance(value, str | bool) else f"({methods})[{label!r}][{name!r}]"
        for name, value in keywords.items()
    }
    return replace(site, arguments={**site.arguments, **arguments})


def _entrants(methods: Any) -> dict[str, dict[str, Any]]:
    if isinstance(methods, Mapping):
        entrants = {str(label): _keywords(method) for label, method in methods.items()}
    else:
        names = [methods] if isinstance(methods, str) else methods
        entrants = {str(name): _keywords(name) for name in names}
    if not 2 <= len(entrants) <= MAX_ENTRANTS:
        raise ValueError(f"a race takes 2 to {MAX_ENTRANTS} different methods, not {len(entrants)}")
    if len(set(map(_folder_name, entrants))) < len(entrants):
        raise ValueError(f"the labels {list(entrants)} must differ in their letters or digits")
    return entrants


def _keywords(method: Any) -> dict[str, Any]:
    if isinstance(method, Mapping) and set(method) <= set(_KEYWORDS):
        return dict(method)
    for kind in _KEYWORDS[:2]:
        if isinstance(method, str) and registry.is_built_in(kind, method.lower()):
            return {kind: method.lower()}
    names = ", ".join(dict.fromkeys([*registry.STRATEGIES, *registry.COST_MODELS]))
    raise ValueError(
        f"a method of {method!r}: expected a dict of {', '.join(_KEYWORDS)}, or one of {names}"
    )


def _folder_name(label: str) -> str:
    return re.sub(r"\W+", "-", label).strip("-").lower() or "entrant"


class Race(Mapping[str, Session]):
    """The sessions of `tl.race`, by label. Its controls act on them all.

    When all have ended, their winners are timed again in turns.
    """

    def __init__(self, sessions: Mapping[str, Session]) -> None:
        self._sessions = dict(sessions)
        self._finals: list[threading.Event] = []  # one for each request, set when it is dealt with
        self._final_lock = threading.Lock()
        self._final_after: list[int] = []  # each entrant's count of events at the latest final

    def _hold_final_when_ended(self) -> None:
        done = threading.Event()
        self._finals = [*(event for event in self._finals if not event.is_set()), done]

        def watch() -> None:
            try:
                for session in self.values():
                    with suppress(Exception):  # `wait` raises a plug-in's error to its caller
                        session.wait()
                with self._final_lock, suppress(DeviceLostError, OSError):
                    counts = [len(session.journal.contents.events) for session in self.values()]
                    if counts != self._final_after and not any(s.active for s in self.values()):
                        self._final_after = counts
                        final.hold(list(self.values()))
            finally:
                done.set()

        background.start(watch)

    @property
    def _is_settled(self) -> bool:
        return all(event.is_set() for event in self._finals)

    def __getitem__(self, label: str) -> Session:
        return self._sessions[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._sessions)

    def __len__(self) -> int:
        return len(self._sessions)

    def __repr__(self) -> str:
        name = next(iter(self.values())).workload.name
        return f"A race on {name}, {self.state}\n{self.standings.to_string()}"

    @property
    def state(self) -> str:
        """The first of "running", "paused", "failed", "stopped" and "finished" that any is."""
        order = ("running", "paused", "failed", "stopped", "finished")
        state = min((session.state for session in self.values()), key=order.index)
        return state if self._is_settled else "running"

    @property
    def active(self) -> bool:
        return not self._is_settled or any(session.active for session in self.values())

    @property
    def progress(self) -> float:
        """The share of the budgets that is spent."""
        return sum(session.progress for session in self.values()) / len(self)

    def pause(self, *, wait: bool = True) -> None:
        for session in self.values():
            session.pause(wait=False)
        if wait:
            self.wait()

    def stop(self, *, wait: bool = True) -> None:
        for session in self.values():
            session.stop(wait=False)
        self._hold_final_when_ended()
        if wait:
            self.wait()

    def step(self, *, until: int | None = None, wait: bool = True) -> None:
        for session in self.values():
            session.step(until=until, wait=False)
        if wait:
            self.wait()

    def resume(self, *, seconds: float | None = None, trials: int | None = None) -> None:
        """Let those with budget left go on; or give each so many more `seconds` or `trials`."""
        adds = seconds is not None or trials is not None
        going_on = [s for s in self.values() if adds or s.active or s.progress < 1]
        for session in going_on or self.values():
            session.resume(seconds=seconds, trials=trials)
        self._hold_final_when_ended()

    def wait(self, timeout: float | None = None) -> bool:
        """Return True once all have ended or paused, or False after `timeout` seconds."""
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        try:
            if not all(s.wait(max(end - time.monotonic(), 0)) for s in self.values()):
                return False
            while not self._is_settled and time.monotonic() < end:
                time.sleep(0.02)
            return self._is_settled
        except KeyboardInterrupt:
            self.stop()
            raise

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of `standings`, each with its `label`."""
        rows = []
        for label, session in self.items():
            summary = session.summary()
            tuned, count, layers_s = summary.tasks or (0, 0, None)
            latency_s = layers_s if summary.tasks and tuned == count else summary.latency_s
            spent = {"trials": sum(summary.statuses.values()), "seconds": session.clock.elapsed_s}
            rows.append(
                {"label": label, "latency_s": latency_s, "speedup": summary.speedup} | spent
            )
        return sorted(rows, key=lambda row: row["latency_s"] or math.inf)

    @property
    def standings(self) -> pd.DataFrame:
        """A row for each entrant, the fastest first. A model's latency is its tuned layers'."""
        import pandas as pd

        return pd.DataFrame(self.rows()).set_index("label")

    @property
    def winner(self) -> str | None:
        """The label of the entrant with the fastest result so far."""
        first = self.rows()[0]
        return first["label"] if first["latency_s"] else None

    def apply(self, **options: Any) -> Applied:
        """Apply the winner to the user's module, as `Session.apply` does."""
        return self[self.winner or next(iter(self))].apply(**options)

    def compile(self, **options: Any) -> Compiled:
        """Compile the winner's result. The options are `Session.compile`'s."""
        return self[self.winner or next(iter(self))].compile(**options)
