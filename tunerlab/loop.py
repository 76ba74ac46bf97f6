"""One task's rounds: ask, measure, record, tell; and the race that names the winner."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from tunerlab import dispatch
from tunerlab.budget import Clock
from tunerlab.candidates import Candidates, Trials
from tunerlab.devices.interface import Cancelled, Device
from tunerlab.devices.process import CancelledError
from tunerlab.journal import Journal, Ranking
from tunerlab.models.interface import CostModel
from tunerlab.search import ftuner
from tunerlab.search.state import Search, Strategy, choices
from tunerlab.spaces.space import Config, Space
from tunerlab.trial import Trial

FINALISTS = 8
_FIRST_BATCH = 2  # small, so that the first result comes early
_MAX_BATCH = 32
_BASELINES = 5
_HOPELESS = 32  # failures with no success among them


def _is_of(a: Space, b: Space) -> bool:
    return a.operator == b.operator and a.hardware.name == b.hardware.name


class Loop:
    """Used by one thread at a time."""

    def __init__(
        self,
        space: Space,
        device: Device,
        plug_ins: tuple[Strategy, CostModel],
        journal: Journal,
        clock: Clock,
        seed: int,
        history: Sequence[Trials] | None,
        task: str | None = None,
    ) -> None:
        """`task` is its name, if it is one of a model's."""
        self.space, self.journal, self.clock, self.task = space, journal, clock, task
        # What earlier sessions found for this very task and device, which is measured first.
        same = [t for t in history or () if task and _is_of(t.space, space)]
        self.known = [config for t in same for config in t.fastest(2) if space.has(config)]
        self.runner = device.runner(space, clock)
        self.is_remote: bool = getattr(device, "is_remote", False)
        self.gpu_index: int = getattr(device, "index", 0)
        self.device = space.hardware.name
        self.search = Search(space, *plug_ins, np.random.default_rng(seed), history)
        self._choices = self.search.choices
        self._told = 0
        self._baseline_due_s = 0.0
        self._hints = Candidates(space, np.empty(0))

    @property
    def plug_ins(self) -> dict[str, Any]:
        """Their names, and the share of random picks if the strategy has one."""
        strategy = self.search.strategy
        names = {
            "strategy": type(strategy).__name__,
            "cost_model": type(self.search.model).__name__,
        }
        if hasattr(strategy, "exploration"):
            return names | {"exploration": float(strategy.exploration)}
        return names

    @property
    def trials(self) -> list[Trial]:
        return self.journal.contents.trials_on(self.device, self.task)

    def recall(self) -> None:
        """Learn what the journal holds."""
        contents, own = self.journal.contents, self.trials
        self.search.tell(self._known(own[self._told :]))
        self._told = len(own)
        with suppress(ValueError):  # it named values of another device's space
            self.restrict(contents.latest("restrict", self.task).get("knobs", {}))
        # Other devices' winners are good guesses, but only a measurement here makes one a trial.
        others = dict.fromkeys(t.device for t in contents.trials if t.device != self.device)
        self._hints = Candidates(self.space, self.space.rows(self.known))
        for device in others:
            theirs = self._known(contents.trials_on(device, self.task))
            self._hints += theirs.fastest(max(1, FINALISTS // len(others)))

    def restrict(self, knobs: dict[str, list[Any]]) -> None:
        """Confine the rounds to come. Any thread may call this."""
        self._choices = choices(self.space, knobs)

    def _known(self, trials: list[Trial]) -> Trials:
        known = [trial for trial in trials if self.space.has(trial.config)]
        rows = self.space.rows(trial.config for trial in known)
        return Trials(self.space, rows, np.array([trial.latency_s for trial in known], float))

    def round(
        self, most: int | None, cancelled: Cancelled, borrowed: Candidates | None = None
    ) -> str | None:
        """Measure one batch of up to `most`, beginning with other tasks' `borrowed` winners.
        Return the reason if the search cannot go on."""
        search = self.search
        # Each trial tells the model less as they add up, and a refit costs more.
        usual = max(self.runner.batch, min(len(search.trials) // 16, _MAX_BATCH))
        count = getattr(search.strategy, "batch", usual)
        first = 2 * _FIRST_BATCH if self.task else _FIRST_BATCH
        count = min(count, count if len(search.trials) else first, most or count)
        with suppress(CancelledError), self.runner.turn(cancelled):
            with self.clock.phase("search"):
                if not self.is_unmeasured:
                    self.runner.prepare()
                search.choices = self._choices
                hints = self._hints[: 0 if self.is_unmeasured else None]
                batch = search.fresh(hints)[:count] or search.ask(count)
                if borrowed and len(batch):
                    batch = search.fresh(batch[:1] + borrowed + batch)[:count]
                predicted = search.predict(batch)
            if not len(batch):
                return self._why_nothing() if search.choices is self._choices else None
            self._measure(batch, predicted, cancelled)
            is_plain = len(self.space.parts) == 1 and not self.task
            if is_plain and not self.space.is_recorded:
                self._time_baseline(cancelled)
        self.journal.append("clock", phases=self.clock.phases)
        if (
            len(search.trials) >= _HOPELESS
            and self.space.listed is None
            and not search.trials.ok.any()
        ):
            return self.why_none_succeeded()
        return None

    def measure_one(self, batch: Candidates) -> None:
        """Measure a config of the user's own, whatever the restriction."""
        with self.runner.turn(lambda: False):
            self.runner.prepare()
            self.search.choices = self._choices
            self._measure(batch, self.search.predict(batch), lambda: False)

    def _time_baseline(self, cancelled: Cancelled) -> None:
        """For the lines that progress is drawn against: a few times, as one may be disturbed."""
        began_s, done = (
            self.clock.elapsed_s,
            len(self.journal.contents.rankings_on(self.device, self.task)),
        )
        if self.search.trials.ok.any() and done < _BASELINES and began_s >= self._baseline_due_s:
            self._race([], 0, cancelled)
            self._baseline_due_s = began_s + max(2, 30 * (self.clock.elapsed_s - began_s))

    def _why_nothing(self) -> str:
        if len(self.search.sample(1)):
            return getattr(self.search.strategy, "reason", "the strategy proposed no new config")
        if any(
            len(own) < n for own, n in zip(self.search.choices, self.space.lengths, strict=True)
        ):
            return "the restriction leaves no config that has not been measured"
        return "every config in the space has been measured"

    def why_none_succeeded(self) -> str:
        own = self.trials
        if not own:
            return self._why_nothing()
        return f"all {len(own)} candidates failed, the last with {own[-1].status}: {own[-1].error}"

    def _measure(self, batch: Candidates, predicted: np.ndarray, cancelled: Cancelled) -> None:
        configs, trials = list(batch), self.journal.contents.trials
        number = trials[-1].round + 1 if trials else 0
        leaders = self.search.trials.fastest(FINALISTS)
        with self.clock.phase("measure"):
            results = self.runner.measure(
                configs, list(zip(leaders, leaders.latency_s, strict=True)), cancelled
            )
            for i, result in results:
                if self.search.choices is not self._choices:
                    return  # the batch was chosen before the latest restriction
                latency_s = np.array([result.latency_s or math.nan])
                self.search.tell(Trials(self.space, batch.rows[i], latency_s))
                self._told += 1
                self.journal.append(
                    "trial",
                    task=self.space.operator.name,
                    device=self.device,
                    config=configs[i],
                    predicted=float(predicted[i]) if np.isfinite(predicted[i]) else None,
                    elapsed_s=round(self.clock.elapsed_s, 4),
                    round=number,
                    **asdict(result),
                )

    def choices(self) -> list[dispatch.Choice]:
        """What to run, the best first: the finalists, or with no trials the best predicted."""
        if (ranking := self.ranking()) and ranking.configs:
            return ranking.choices
        if self.trials or "plan" not in self.space.offers:
            return []
        search = self.search
        search.choices = self._choices
        guesses = search.fresh(Candidates(self.space, self.space.rows(self.known)))
        if len(guesses):  # each is taken where the analytic model likes it best
            return dispatch.ranked(list(guesses), ftuner.cycles(guesses), bool(self.task))
        return ftuner.forecast(self.space, self._choices, bool(self.task))

    def unraced(self) -> list[dispatch.Choice]:
        """What to run by the first timings alone, if the device cannot hold a race."""
        own = sorted((t for t in self.trials if t.latency_s), key=lambda t: t.latency_s or 0)
        own = own[: 4 * FINALISTS]
        table = [t.samples_s or t.latency_s for t in own]
        return dispatch.ranked([t.config for t in own], table, bool(self.task))

    @property
    def is_unmeasured(self) -> bool:
        """Whether the strategy is one that measures nothing."""
        return getattr(self.search.strategy, "measure", None) == 0

    def ranking(self) -> Ranking | None:
        """The latest race on this device."""
        return next(reversed(self.journal.contents.rankings_on(self.device, self.task)), None)

    def is_decided(self) -> bool:
        """Whether a race has named the winner of all the trials so far."""
        ranking = self.ranking()
        return bool(ranking and ranking.decides(len(self.trials)))

    @property
    def _slow_s(self) -> float:
        """Two calls of each of the two fastest, on every sampled shape."""
        parts, slow_s = self.space.parts, 2 * self.search.trials.fastest(2).latency_s.sum()
        if len(parts) > 1:
            slow_s *= sum(part.operator.flops for part in parts) / self.space.operator.flops
        return float(slow_s + 0.02 * (len(parts) - 1))

    @property
    def least_race_s(self) -> float:
        return 0.15 + 3 * self._slow_s

    def final_seconds(self, budget_s: float | None) -> float:
        """The time to keep for the race: a twentieth of the budget, or what slow kernels need."""
        if self.space.is_recorded:
            return 0.0
        budget_s, ranking = budget_s or 10, self.ranking()
        slow_s = self._slow_s
        slow_s += 2 * (ranking.baseline_s or 0) if ranking and self.space.offers & {"plan"} else 0
        return float(np.clip(budget_s / 20, 0.3, 2) + min(4 * slow_s, budget_s / 3))

    def decide(self, seconds: float) -> None:
        """Time the fastest trials again, in turns, so that one lucky timing cannot win."""
        finalists = self.search.trials.fastest(FINALISTS)
        if self.is_decided() or not len(finalists):
            return
        # As many as can be timed three times each, and at least two.
        affordable = np.cumsum(6 * finalists.latency_s) < seconds
        contenders = affordable & (finalists.latency_s < 1.25 * finalists.latency_s[0])
        configs = list(finalists[: max(2, contenders.sum())])
        own = [t for t in self.trials if t.samples_s]
        if own:  # a range of shapes: those that are fastest together
            together = dispatch.few(np.array([t.samples_s for t in own]), gain=0)
            configs = [own[i].config for i in together]
            if self.task:  # and those that would be, if they had to share their packed weights
                table = [t.samples_s for t in own]
                shared = dispatch.Choice.among([t.config for t in own], table, True).configs
                configs = [*shared, *(config for config in configs if config not in shared)][:4]
        if (ranking := self.ranking()) and ranking.configs and ranking.configs[0] not in configs:
            configs += [config for config in self.search.trials if config == ranking.configs[0]]
        with self.runner.turn(lambda: False):
            self._race(configs, seconds, lambda: False)
        self.journal.append("clock", phases=self.clock.phases)

    def _race(self, configs: list[Config], seconds: float, cancelled: Cancelled) -> None:
        with self.clock.phase("race"):
            race = self.runner.race(configs, seconds, cancelled)
        order = [i for i in np.argsort(race.latencies_s) if math.isfinite(race.latencies_s[i])]
        ranking = Ranking(
            self.device,
            len(self.trials),
            [configs[i] for i in order],
            [race.latencies_s[i] for i in order],
            race.baseline_s,
            race.peak_gflops,
            race.samples_s and [race.samples_s[i] for i in order],
            race.baselines_s,
            self.task,
        )
        self.journal.append("ranking", **asdict(ranking))
