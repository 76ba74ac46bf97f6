"""The tuning loop of one task: ask, measure, record and tell; and then name the winner."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from tunerlab.core import dispatch
from tunerlab.core.trial import Trial
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.history.journal import Journal
from tunerlab.history.records import Ranking
from tunerlab.measure.context import MeasureContext
from tunerlab.measure.interface import Cancelled, Device, never_cancelled
from tunerlab.measure.process import CancelledError
from tunerlab.search import ftuner, registry
from tunerlab.search.interface import Batched, Explaining, Exploring, Measuring
from tunerlab.search.state import Search, choices
from tunerlab.spaces.space import Config

FINALISTS = 8
_FIRST_BATCH = 2  # small, so that the first result comes early
_MAX_BATCH = 32
_BASELINE_TIMINGS = 5
_MAX_FAILURES = 32  # with no success among them


class TaskTuner:
    """One thread uses it at a time. `task` is its name if it is one of a model's, or else None."""

    def __init__(
        self,
        search: Search,
        device: Device,
        context: MeasureContext,
        journal: Journal,
        task: str | None = None,
    ) -> None:
        self.search, self.device, self.journal, self.task = search, device, journal, task
        self.space = space = search.space
        self.clock, self.device_name = context.clock, space.hardware.name
        self.runner = device.runner(space, context)
        # These are measured first.
        self.earlier_winners = self._winners_in_history() if task or space.has_slow_plans else []
        self._choices = search.choices
        self._told = 0  # how many of the journal's trials the search has been told
        self._baseline_due_s = 0.0
        self._hints = Candidates(space, np.empty(0))

    def _winners_in_history(self) -> list[Config]:
        """Return the best configs that the history has of this very task and device."""
        identity = self.space.operator, self.device_name
        history = self.search.history or ()
        same = [t for t in history if (t.space.operator, t.space.hardware.name) == identity]
        return [config for t in same for config in t.fastest(2) if self.space.has(config)]

    @property
    def plug_ins(self) -> dict[str, Any]:
        """Their names, and the share of random picks if the strategy has one."""
        strategy, model = self.search.strategy, self.search.model
        names = {"strategy": registry.name_of(strategy), "cost_model": registry.name_of(model)}
        if isinstance(strategy, Exploring):
            return names | {"exploration": float(strategy.exploration)}
        return names

    def restore_plug_ins(self) -> None:
        """Go on with the built-in strategy and cost model that the journal last had."""
        contents, search, present = self.journal.contents, self.search, self.plug_ins
        stored = contents.latest("configure", self.task)
        stored = (stored or contents.asked) if self.task else stored | contents.plug_ins
        changed = [
            kind
            for kind in ("strategy", "cost_model")
            if registry.is_built_in(kind, stored.get(kind)) and stored[kind] != present[kind]
        ]
        if "strategy" in changed:
            search.strategy = registry.strategy_for(stored["strategy"])
        if "cost_model" in changed:
            with suppress(ValueError):  # another device's space may lack its features
                search.use(registry.cost_model_for(stored["cost_model"]))
        if "exploration" in stored and isinstance(search.strategy, Exploring):
            search.strategy.exploration = float(stored["exploration"])

    @property
    def trials(self) -> list[Trial]:
        return self.journal.contents.trials_on(self.device_name, self.task)

    @property
    def best_s(self) -> float:
        """The lowest latency so far; infinite if no trial has succeeded."""
        return float(np.nanmin(self.search.trials.latency_s, initial=math.inf))

    @property
    def _measures_nothing(self) -> bool:
        return isinstance(strategy := self.search.strategy, Measuring) and strategy.measure == 0

    def restore(self) -> None:
        """Catch up with the journal's trials and its restriction."""
        contents, trials = self.journal.contents, self.trials
        self.search.tell(self._in_space(trials[self._told :]))
        self._told = len(trials)
        with suppress(ValueError):  # it named values of another device's space
            self.restrict(contents.latest("restrict", self.task).get("knobs", {}))
        # Other devices' winners are good guesses, but only a measurement here makes one a trial.
        others = dict.fromkeys(t.device for t in contents.trials if t.device != self.device_name)
        self._hints = Candidates(self.space, self.space.rows(self.earlier_winners))
        for device in others:
            theirs = self._in_space(contents.trials_on(device, self.task))
            self._hints += theirs.fastest(max(1, FINALISTS // len(others)))

    def _in_space(self, trials: list[Trial]) -> Trials:
        known = [trial for trial in trials if self.space.has(trial.config)]
        rows = self.space.rows(trial.config for trial in known)
        return Trials(self.space, rows, np.array([trial.latency_s for trial in known], float))

    def allowed_values(self, knobs: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Return the values that a restriction leaves to each knob that it names."""
        allowed = choices(self.space, knobs)
        if knobs and not self.search.has_config_within(allowed):
            wanted = ", ".join(f"{name}={values!r}" for name, values in knobs.items())
            raise ValueError(f"no program has {wanted}; allow more values")
        pairs = zip(self.space.knobs.items(), allowed, strict=True)
        return {name: [values[i] for i in kept] for (name, values), kept in pairs if name in knobs}

    def restrict(self, knobs: dict[str, list[Any]]) -> None:
        """Confine the rounds to come. Any thread may call this."""
        self._choices = choices(self.space, knobs)

    def run_round(
        self,
        limit: int | None,
        cancelled: Cancelled = never_cancelled,
        borrowed: Candidates | None = None,
    ) -> str | None:
        """Measure a batch of up to `limit` configs, with other tasks' `borrowed` winners in it.

        Return the reason if the search cannot go on.
        """
        search = self.search
        with suppress(CancelledError), self.runner.lock(cancelled):
            with self.clock.phase("search"):
                batch = self._next_batch(self._batch_size(limit), borrowed)
                predicted = search.predict(batch)
            if not len(batch):
                return self._why_no_config() if search.choices is self._choices else None
            self._measure(batch, predicted, cancelled)
            if len(self.space.parts) == 1 and not self.task and not self.device.is_replay:
                self._time_baseline(cancelled)
        self.journal.append("clock", phases=self.clock.phases)
        is_failing = len(search.trials) >= _MAX_FAILURES and not search.trials.ok.any()
        return self.why_no_winner() if is_failing and self.space.listed is None else None

    def _batch_size(self, limit: int | None) -> int:
        strategy, done = self.search.strategy, len(self.search.trials)
        # Each trial tells the model less as they add up, and a refit costs more.
        usual = max(self.runner.batch, min(done // 16, _MAX_BATCH))
        count = strategy.batch if isinstance(strategy, Batched) else usual
        if not done:
            count = min(count, 2 * _FIRST_BATCH if self.task else _FIRST_BATCH)
        return min(count, limit or count)

    def _next_batch(self, count: int, borrowed: Candidates | None) -> Candidates:
        search, hints = self.search, self._hints
        if self._measures_nothing:
            hints = hints[:0]
        else:
            self.runner.prepare()
        search.choices = self._choices
        batch: Candidates = search.fresh(hints)[:count] or search.ask(count)
        if borrowed and len(batch):
            batch = search.fresh(batch[:1] + borrowed + batch)[:count]
        return batch

    def measure_one(self, config: Config) -> None:
        """Measure a config that the user chose, whatever the restriction."""
        batch = Candidates(self.space, self.space.rows([config]))
        with self.runner.lock(never_cancelled):
            self.runner.prepare()
            self.search.choices = self._choices
            self._measure(batch, self.search.predict(batch), never_cancelled)

    def _measure(self, batch: Candidates, predicted: np.ndarray, cancelled: Cancelled) -> None:
        configs, trials = list(batch), self.journal.contents.trials
        number = trials[-1].round + 1 if trials else 0
        fastest = self.search.trials.fastest(FINALISTS)
        leaders = list(zip(fastest, fastest.latency_s, strict=True))
        with self.clock.phase("measure"):
            for i, result in self.runner.measure(configs, leaders, cancelled):
                if self.search.choices is not self._choices:
                    return  # the batch was chosen before the latest restriction
                latency_s = np.array([result.latency_s or math.nan])
                self.search.tell(Trials(self.space, batch.rows[i], latency_s))
                self._told += 1
                self.journal.append(
                    "trial",
                    task=self.space.operator.name,
                    device=self.device_name,
                    config=configs[i],
                    predicted=float(predicted[i]) if np.isfinite(predicted[i]) else None,
                    elapsed_s=round(self.clock.elapsed_s, 4),
                    round=number,
                    **asdict(result),
                )

    def _time_baseline(self, cancelled: Cancelled) -> None:
        """Time what progress is drawn against: a few times, as one timing may be disturbed."""
        began_s = self.clock.elapsed_s
        is_due = began_s >= self._baseline_due_s and len(self._rankings) < _BASELINE_TIMINGS
        if is_due and self.search.trials.ok.any():
            self._remeasure([], 0, cancelled)
            self._baseline_due_s = began_s + max(2, 30 * (self.clock.elapsed_s - began_s))

    def _why_no_config(self) -> str:
        search = self.search
        if len(search.sample(1)):
            if isinstance(search.strategy, Explaining):
                return search.strategy.reason
            return "the strategy proposed no new config"
        if any(len(kept) < n for kept, n in zip(search.choices, self.space.lengths, strict=True)):
            return "the restriction leaves no config that has not been measured"
        return "every config in the space has been measured"

    def why_no_winner(self) -> str:
        if not (trials := self.trials):
            return self._why_no_config()
        last = trials[-1]
        return f"all {len(trials)} candidates failed, the last with {last.status}: {last.error}"

    @property
    def _rankings(self) -> list[Ranking]:
        return self.journal.contents.rankings_on(self.device_name, self.task)

    def ranking(self) -> Ranking | None:
        """Return the latest re-measurement on this device."""
        return next(reversed(self._rankings), None)

    @property
    def has_winner(self) -> bool:
        """Whether a re-measurement has named the winner of all the trials so far."""
        return bool((ranking := self.ranking()) and ranking.decides(len(self.trials)))

    def choices(self) -> list[dispatch.Choice]:
        """Return what to run, best first: the finalists, or with no trials the best predicted."""
        if (ranking := self.ranking()) and ranking.configs:
            return ranking.choices
        if self.trials:
            return []
        self.search.choices = self._choices
        guesses = self.search.fresh(Candidates(self.space, self.space.rows(self.earlier_winners)))
        if (
            len(guesses) and "cost" in self.space.offers
        ):  # each runs the shapes on which the analytic model likes it best
            return dispatch.ranked(list(guesses), ftuner.cycles(guesses), bool(self.task))
        return ftuner.forecast(self.space, self._choices, bool(self.task))

    def choices_by_first_timings(self) -> list[dispatch.Choice]:
        """Return what to run if the device is lost before it can measure the finalists again."""
        trials = sorted((t for t in self.trials if t.latency_s), key=lambda t: t.latency_s or 0)
        trials = trials[: 4 * FINALISTS]
        table = [t.samples_s or t.latency_s for t in trials]
        return dispatch.ranked([t.config for t in trials], table, bool(self.task))

    @property
    def _top_two_s(self) -> float:
        """The time for two calls of each of the two fastest configs, on every sampled shape."""
        parts, seconds = self.space.parts, 2 * self.search.trials.fastest(2).latency_s.sum()
        if len(parts) > 1:
            seconds *= sum(part.operator.flops for part in parts) / self.space.operator.flops
        return float(seconds + 0.02 * (len(parts) - 1))

    @property
    def min_final_s(self) -> float:
        """The least that `select_winner` takes."""
        return 0.15 + 3 * self._top_two_s

    def final_seconds(self, budget_s: float | None) -> float:
        """Return the time for `select_winner`: 5% of the budget, and more for slow kernels."""
        if self.device.is_replay:
            return 0.0
        budget_s, calls_s = budget_s or 10, self._top_two_s
        if (ranking := self.ranking()) and "cost" in self.space.offers:
            calls_s += 2 * (ranking.baseline_s or 0)
        return float(np.clip(budget_s / 20, 0.3, 2) + min(4 * calls_s, budget_s / 3))

    def select_winner(self, seconds: float) -> None:
        """Time the finalists again, interleaved, so that one lucky timing cannot win."""
        if self.has_winner or not self.search.trials.ok.any():
            return
        configs = self._finalists_for_range() or self._finalists(seconds)
        if (ranking := self.ranking()) and ranking.configs and ranking.configs[0] not in configs:
            configs += [config for config in self.search.trials if config == ranking.configs[0]]
        with self.runner.lock(never_cancelled):
            self._remeasure(configs, seconds, never_cancelled)
        self.journal.append("clock", phases=self.clock.phases)

    def _finalists(self, seconds: float) -> list[Config]:
        """Return as many close contenders as can be timed three times each, and at least two."""
        fastest = self.search.trials.fastest(FINALISTS)
        is_affordable = np.cumsum(6 * fastest.latency_s) < seconds
        is_close = fastest.latency_s < 1.25 * fastest.latency_s[0]
        return list(fastest[: max(2, (is_affordable & is_close).sum())])

    def _finalists_for_range(self) -> list[Config]:
        """Return the configs that together are fastest on a range of shapes; none for one shape."""
        if not (trials := [t for t in self.trials if t.samples_s]):
            return []
        table = [t.samples_s for t in trials]
        configs = [trials[i].config for i in dispatch.choose_kernels(np.array(table), gain=0)]
        if not self.task:
            return configs
        # A model's kernels for one layer must share their packed weights.
        sharing = dispatch.Choice.among([t.config for t in trials], table, True).configs
        return [*sharing, *(config for config in configs if config not in sharing)][:4]

    def _remeasure(self, configs: list[Config], seconds: float, cancelled: Cancelled) -> None:
        with self.clock.phase("race"):  # the phase's name in journals
            result = self.runner.remeasure(configs, seconds, cancelled)
        ranking = result.ranking(configs, self.device_name, len(self.trials), self.task)
        self.journal.append("ranking", **asdict(ranking))
