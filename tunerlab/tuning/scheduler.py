"""Share a session's budget among its tasks."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import asdict

import numpy as np

from tunerlab.cost_models import sources
from tunerlab.features.candidates import Candidates
from tunerlab.history import winners
from tunerlab.history.journal import versions
from tunerlab.measure.interface import Cancelled
from tunerlab.spaces.recorded import RecordedSpace
from tunerlab.tuning import convergence
from tunerlab.tuning.task_tuner import TaskTuner

_SIMILAR_TASKS = 2  # whose winners a task tries
_MIN_HEADROOM, _MAX_HEADROOM = 0.04, 0.4  # the share of its latency that a task may still lose


class TaskScheduler:
    """`counts` says how many of a model's layers each task stands for.

    A model that is tuned from the bundled prior starts from earlier sessions' winners, and leaves
    its own for later ones. In a replay no task borrows another's winners, so that what is compared
    is the methods alone.
    """

    def __init__(self, tuners: Mapping[str, TaskTuner], counts: Mapping[str, int]) -> None:
        self.tuners, self._counts = tuners, counts
        self._first = first = next(iter(tuners.values()))
        self._journal, self._clock = first.journal, first.clock
        self._is_model = first.task is not None
        self._is_replay = first.device.is_replay
        has_prior = first.search.history is None
        self._caches_winners = self._is_model and has_prior and not self._is_replay
        self._ended: dict[str, str] = {}  # why each of some tasks cannot go on
        self._event_count = 0
        self._gain: tuple[Hashable, float | None] = None, None
        self._bests_s: dict[str, list[float]] = defaultdict(list)  # after each round
        self._round_s: dict[str, float] = {}
        if self._caches_winners:
            for tuner in tuners.values():
                tuner.earlier_winners += winners.recall(tuner.space)

    def begin(self) -> None:
        """Record which device measures from here on, and restore the tuners from the journal."""
        hardware = self._first.space.hardware
        device: dict[str, object] = {"hardware": asdict(hardware)}
        if self._is_replay:
            spaces = (tuner.space for tuner in self.tuners.values())
            samplings = dict.fromkeys(s.sampling for s in spaces if isinstance(s, RecordedSpace))
            device = {"replays": hardware.name, "sampling": ", and ".join(samplings)}
        self._journal.append("run", **device, versions=versions(), **self._first.plug_ins)
        for tuner in self.tuners.values():
            tuner.restore()

    def close(self) -> None:
        for tuner in self.tuners.values():
            tuner.runner.close()

    @property
    def trial_count(self) -> int:
        return sum(len(tuner.search.trials) for tuner in self.tuners.values())

    @property
    def expected_gain(self) -> float | None:
        """What as many trials again should add to the speed of the tasks that are being tuned."""
        contents = self._journal.contents
        key = len(contents.trials), len(contents.events), contents.device
        if self._gain[0] != key:
            weights = contents.weights
            layers = {name: count for name, count in self._counts.items() if weights.get(name, 1)}
            self._gain = key, convergence.expected_gain(contents.trials_on(contents.device), layers)
        return self._gain[1]

    def run_round(self, limit: int | None, progress: float, cancelled: Cancelled) -> str | None:
        """Measure a batch of the most promising task. Return the reason if none can go on."""
        if not self._is_model:
            self._first.search.progress = progress
            return self._first.run_round(limit, cancelled)
        if self._event_count != (count := len(self._journal.contents.events)):
            self._ended, self._event_count = {}, count  # the user may have freed a task
        gains = {name: gain for name, gain in self._gains().items() if name not in self._ended}
        if not any(gains.values()):
            return "; ".join(dict.fromkeys(self._ended.values())) or "every task has a weight of 0"
        name = max(gains, key=gains.__getitem__)
        tuner = self.tuners[name]
        began_s, earlier_trials = self._tuning_s, len(self._journal.contents.trials)
        tuner.search.progress = progress
        borrowed = None if self._is_replay else self._winners_of_similar(tuner)
        if reason := tuner.run_round(limit, cancelled, borrowed):
            self._ended[name] = reason
        if self._is_replay:  # it goes by the recorded time, and so repeats by seed
            replayed = self._journal.contents.trials[earlier_trials:]
            self._round_s[name] = sum(trial.cost_s or 0 for trial in replayed)
        else:
            self._round_s[name] = self._tuning_s - began_s
        self._bests_s[name].append(tuner.best_s)
        return None

    @property
    def _tuning_s(self) -> float:
        """The time so far, without the workers' start, which is no task's cost."""
        return self._clock.elapsed_s - self._clock.phases.get("start", 0)

    def _gains(self) -> dict[str, float]:
        """Return what a round of each task should take off the model's latency, for its cost.

        A task's headroom is how far its FLOP/s are behind the best of its group, and it shrinks
        with each batch. A recent improvement is taken as a sign of more. Untried tasks go first.
        """
        rates: dict[Hashable, float] = defaultdict(float)
        for tuner in self.tuners.values():
            group = _group(tuner)
            rates[group] = max(rates[group], tuner.space.operator.flops / tuner.best_s)
        gains = {}
        weights = dict.fromkeys(self.tuners, 1.0) | self._journal.contents.weights
        for name, weight in weights.items():
            tuner, scale = self.tuners[name], weight * self._counts[name]
            flops, best_s, trials = tuner.space.operator.flops, tuner.best_s, tuner.search.trials
            if not math.isfinite(best_s):
                gains[name] = scale * (1 + flops) / (1 + len(trials)) ** 8
                continue
            behind = 1 - flops / best_s / rates[_group(tuner)] if flops else _MAX_HEADROOM
            headroom = np.clip(behind, _MIN_HEADROOM, _MAX_HEADROOM) + _MIN_HEADROOM
            earlier_s = [*self._bests_s[name][-3:], best_s][0]
            recent_gain = min(earlier_s / best_s - 1, _MAX_HEADROOM) / 4
            expected = headroom * 8 / (len(trials) + 4) + recent_gain
            gains[name] = scale * best_s * expected / math.sqrt(self._round_s.get(name, 0) + 0.5)
        return gains

    def _winners_of_similar(self, tuner: TaskTuner) -> Candidates:
        """Return the winners of the tasks in its group whose shapes are nearest."""

        def distance(other: TaskTuner) -> float:
            shapes = zip(tuner.space.operator.shapes, other.space.operator.shapes, strict=True)
            return float(sum(np.abs(np.log(np.divide(a, b))).sum() for a, b in shapes))

        similar = [
            other
            for other in self.tuners.values()
            if other is not tuner
            and _group(other) == _group(tuner)
            and other.search.trials.ok.any()
        ]
        nearest = sorted(similar, key=distance)[:_SIMILAR_TASKS]
        return sources.winners([other.search.trials.fastest(1) for other in nearest], tuner.space)

    def _final_shares(self, budget_s: float | None) -> dict[str, float]:
        """Return each task's seconds for measuring its finalists again."""
        if not self._is_model:
            return {name: tuner.final_seconds(budget_s) for name, tuner in self.tuners.items()}
        latencies_s = {
            name: self._counts[name] * tuner.best_s
            for name, tuner in self.tuners.items()
            if math.isfinite(tuner.best_s)
        }
        total_s = min((budget_s or 10) / 20, 8)
        return {
            name: total_s * latency_s / sum(latencies_s.values()) + self.tuners[name].min_final_s
            for name, latency_s in latencies_s.items()
        }

    def final_seconds(self, budget_s: float | None) -> float:
        """Return the time to keep for `select_winners`."""
        return sum(self._final_shares(budget_s).values())

    def select_winners(self, budget_s: float | None, left_s: float = math.inf) -> None:
        """Name each task's winner, in no more than about `left_s`."""
        shares = self._final_shares(budget_s)
        scale = min(1, max(left_s, 0.3) / (sum(shares.values()) or 1))
        for name, seconds in shares.items():
            tuner = self.tuners[name]
            tuner.select_winner(seconds * scale - (tuner.min_final_s if self._is_model else 0))
            if self._caches_winners and (ranking := tuner.ranking()) and ranking.configs:
                winners.remember(tuner.space, list(ranking.choices[0].configs))


def _group(tuner: TaskTuner) -> Hashable:
    """Tasks of one group are expected to reach similar FLOP/s, with similar configs."""
    operator = tuner.space.operator
    return operator.family, tuple(tuner.space.knobs), getattr(operator, "stride", None)
