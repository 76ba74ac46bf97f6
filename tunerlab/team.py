"""A session's loops, one for each task, and how the budget is shared among them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from tunerlab.candidates import Candidates
from tunerlab.devices.interface import Cancelled
from tunerlab.history import winners
from tunerlab.journal import versions
from tunerlab.loop import Loop
from tunerlab.transfer import sources

_KIN = 2  # similar tasks whose winners a task tries
_LEAST_ROOM, _MOST_ROOM = 0.04, 0.4  # of a task's latency, that more trials are expected to find


class Team:
    """`counts` says how many of a model's layers each task stands for. With `remembers`, the tasks
    start from earlier sessions' winners, and leave their own for later ones."""

    def __init__(
        self, loops: Mapping[str, Loop], counts: Mapping[str, int], remembers: bool
    ) -> None:
        self.loops, self.counts, self._remembers = loops, counts, remembers
        self.first = next(iter(loops.values()))
        self.journal, self.clock = self.first.journal, self.first.clock
        self._ended: dict[str, str] = {}
        self._events = 0
        self._bests_s: dict[str, list[float]] = defaultdict(list)  # after each round
        self._round_s: dict[str, float] = {}
        for loop in loops.values():
            loop.known += winners.recall(loop.space) if remembers else []

    def begin(self) -> None:
        """Record who measures from here on, and learn what the journal holds."""
        own, is_replay = self.first.space.hardware, self.first.space.is_recorded
        who = {"replays": own.name} if is_replay else {"hardware": asdict(own)}
        self.journal.append("run", **who, versions=versions(), **self.first.plug_ins)
        for loop in self.loops.values():
            loop.recall()

    def close(self) -> None:
        for loop in self.loops.values():
            loop.runner.close()

    @property
    def count(self) -> int:
        return sum(len(loop.search.trials) for loop in self.loops.values())

    @property
    def weights(self) -> dict[str, float]:
        return dict.fromkeys(self.loops, 1.0) | self.journal.contents.weights

    def round(self, most: int | None, progress: float, cancelled: Cancelled) -> str | None:
        """A batch of the task that promises most. Return the reason if none can go on."""
        if not self.first.task:
            self.first.search.progress = progress
            return self.first.round(most, cancelled)
        if self._events != (events := len(self.journal.contents.events)):
            self._ended, self._events = {}, events  # the user may have freed a task
        gains = {name: gain for name, gain in self.gains().items() if name not in self._ended}
        if not any(gains.values()):
            return "; ".join(dict.fromkeys(self._ended.values())) or "every task has a weight of 0"
        name = max(gains, key=gains.__getitem__)
        loop, began_s = self.loops[name], self.clock.elapsed_s - self.clock.phases.get("start", 0)
        loop.search.progress = progress
        if reason := loop.round(most, cancelled, self._from_kin(loop)):
            self._ended[name] = reason
        self._round_s[name] = self.clock.elapsed_s - self.clock.phases.get("start", 0) - began_s
        self._bests_s[name].append(_best_s(loop))
        return None

    def gains(self) -> dict[str, float]:
        """What a round of each task is expected to take off the model's latency, for its cost.

        A task's room is how far it is behind the fastest of its kind, and it shrinks with each
        batch; a recent improvement is taken as a sign of more. Untried tasks go first.
        """
        rates: dict[object, float] = defaultdict(float)
        for loop in self.loops.values():
            rates[_kind(loop)] = max(rates[_kind(loop)], loop.space.operator.flops / _best_s(loop))
        gains = {}
        for name, weight in self.weights.items():
            loop, scale = self.loops[name], weight * self.counts[name]
            flops, best_s = loop.space.operator.flops, _best_s(loop)
            if not math.isfinite(best_s):
                gains[name] = scale * (1 + flops) / (1 + len(loop.search.trials)) ** 8
                continue
            behind = 1 - flops / best_s / rates[_kind(loop)] if flops else _MOST_ROOM
            room = np.clip(behind, _LEAST_ROOM, _MOST_ROOM) + _LEAST_ROOM
            lately = min([*self._bests_s[name][-3:], best_s][0] / best_s - 1, _MOST_ROOM) / 4
            expected = room * 8 / (len(loop.search.trials) + 4) + lately
            gains[name] = scale * best_s * expected / math.sqrt(self._round_s.get(name, 0) + 0.5)
        return gains

    def _from_kin(self, loop: Loop) -> Candidates:
        """The winners of the tasks of its kind whose shapes are nearest."""

        def distance(other: Loop) -> float:
            shapes = zip(loop.space.operator.shapes, other.space.operator.shapes, strict=True)
            return float(sum(np.abs(np.log(np.divide(a, b))).sum() for a, b in shapes))

        kin = [o for o in self.loops.values() if o is not loop and _kind(o) == _kind(loop)]
        nearest = sorted((o for o in kin if o.search.trials.ok.any()), key=distance)[:_KIN]
        return sources.winners([o.search.trials.fastest(1) for o in nearest], loop.space)

    def _shares(self, budget_s: float | None) -> dict[str, float]:
        """Each task's time for its last race."""
        if not self.first.task:
            return {name: loop.final_seconds(budget_s) for name, loop in self.loops.items()}
        spent = {name: self.counts[name] * _best_s(loop) for name, loop in self.loops.items()}
        spent = {name: seconds for name, seconds in spent.items() if math.isfinite(seconds)}
        total_s = min((budget_s or 10) / 20, 8)
        return {
            name: total_s * seconds / sum(spent.values()) + self.loops[name].least_race_s
            for name, seconds in spent.items()
        }

    def final_seconds(self, budget_s: float | None) -> float:
        """The time to keep for the races."""
        return sum(self._shares(budget_s).values())

    def decide(self, budget_s: float | None, left_s: float = math.inf) -> None:
        """Name each task's winner, in no more than about `left_s`."""
        shares = self._shares(budget_s)
        scale = min(1, max(left_s, 0.3) / (sum(shares.values()) or 1))
        for name, seconds in shares.items():
            loop = self.loops[name]
            loop.decide(seconds * scale - loop.least_race_s * bool(loop.task))
            if self._remembers and (ranking := loop.ranking()) and ranking.configs:
                winners.remember(loop.space, list(ranking.choices[0].configs))


def _best_s(loop: Loop) -> float:
    return float(np.nanmin(loop.search.trials.latency_s, initial=math.inf))


def _kind(loop: Loop) -> object:
    operator = loop.space.operator
    return operator.family, tuple(loop.space.knobs), getattr(operator, "stride", None)
