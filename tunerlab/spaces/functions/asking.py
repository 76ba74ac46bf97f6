"""The space of a function that asks a `cfg` for its knobs."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from tunerlab.plans.plan import Plan
from tunerlab.spaces.functions.config import Domain, RandomConfig, RequirementError, TemplateConfig
from tunerlab.spaces.functions.dependencies import Answer, Dependencies
from tunerlab.spaces.scheduled import ScheduledSpace
from tunerlab.spaces.space import MAX_COUNTED, Config, hashes

if TYPE_CHECKING:
    from tvm import IRModule

_MAX_RUNS = 24  # in one call of `resolve`. What is still unknown then is taken to exist
_SIZE_RUNS = 200


class AskingSpace(ScheduledSpace):
    """A config lacks the knobs that its run does not ask for; in a row, those are None."""

    has_slow_plans = True

    @abstractmethod
    def _ask(self, cfg: TemplateConfig) -> object:
        """Ask for a config's knobs. Scheduling as well is allowed, and slower."""

    @abstractmethod
    def scheduled_from(self, config: Config) -> "IRModule":
        """Return the user's function that a config schedules, as MetaSchedule looks it up."""

    @cached_property
    def _dependencies(self) -> Dependencies | None:
        """None if the function is not at hand."""
        return Dependencies(self._ask)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what was computed, which holds TVM's objects. A worker needs little of it."""
        return {
            name: value
            for name, value in vars(self).copy().items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    def config(self, row: Iterable[int]) -> Config:
        return {name: value for name, value in super().config(row).items() if value is not None}

    def resolve(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, exists, runs_left = rows.copy(), np.ones(len(rows), bool), _MAX_RUNS
        if (dependencies := self._dependencies) is None:
            return rows, exists
        names = list(self.knobs)
        with dependencies.lock:
            for question, table in list(dependencies.tables.items()):
                columns = [names.index(name) for name in table.support if name in names]
                for positions in _groups(rows[:, columns], exists):
                    config = self.config(rows[positions[0]])
                    if table.key(config) not in table.runs and runs_left:
                        runs_left -= 1
                        dependencies.run(config)
                    if run := table.runs.get(table.key(config)):
                        self._apply(question, run.answer(question), rows, exists, positions)
        return rows, exists

    def _apply(
        self, name: str | int, answer: Answer, rows: np.ndarray, exists: np.ndarray, at: np.ndarray
    ) -> None:
        """Make some rows agree with what the function asked for at one place."""
        if answer is False:
            exists[at] = False
        elif isinstance(name, str) and name in self.knobs:
            column, index = list(self.knobs).index(name), self._indices[name]
            if not isinstance(answer, Domain):
                if None in index:
                    rows[at, column] = index[None]
                return
            # A value that was first seen after the space was made cannot be chosen.
            present, inverse = np.unique(rows[at, column], return_inverse=True)
            nearest = [index.get(answer.nearest(self.knobs[name][i]), -1) for i in present]
            moved = np.array(nearest)[inverse]
            exists[at[moved < 0]] = False
            rows[at, column] = np.maximum(moved, 0)
            if answer.extent:
                self._divide(name, answer, rows, at[moved >= 0])

    def _divide(self, name: str, split: Domain, rows: np.ndarray, at: np.ndarray) -> None:
        """Make a factor divide what the inner ones leave."""

        def numbers(knob: str) -> np.ndarray:
            return np.array([value or 0 for value in self.knobs[knob]])

        def factors(knob: str) -> np.ndarray:
            return np.maximum(numbers(knob)[rows[at, list(self.knobs).index(knob)]], 1)

        remaining = split.extent // np.prod([np.ones_like(at), *map(factors, split.inner)], axis=0)
        fitting = np.gcd(factors(name), remaining)
        rows[at, list(self.knobs).index(name)] = np.searchsorted(numbers(name), fitting)

    @cached_property
    def size(self) -> int:
        """Random rows seldom lack just the right knobs, so such a space is sampled by running."""
        is_large = prod(map(int, self.lengths)) > MAX_COUNTED
        if not (is_large and self._dependencies and any(None in v for v in self.knobs.values())):
            return super().size
        rng, total = np.random.default_rng(0), 0
        for _ in range(_SIZE_RUNS):
            cfg = RandomConfig(rng)
            try:
                self._ask(cfg)
            except RequirementError:
                continue
            except Exception:  # a config that fails is in the space too
                pass
            total += cfg.alternatives
        return round(float(f"{total / _SIZE_RUNS:.2g}"))

    def verify(self, rows: np.ndarray) -> bool:
        for row in rows if self._dependencies else ():
            self._dependencies.run(self.config(row))  # type: ignore[union-attr]
        return True

    def plans(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Plan]]:
        """Yield the loops of each row's TensorIR. A row that cannot be scheduled is left out."""
        from tunerlab.spaces.functions.loop_nests import plan_of  # which imports TVM

        for position, row in enumerate(rows):
            try:
                function = self.schedule(self.config(row)).mod["main"]
            except Exception:  # it is the user's code, and a trial would say what is wrong
                continue
            yield np.array([position]), plan_of(function)


def _groups(keys: np.ndarray, is_wanted: np.ndarray) -> list[np.ndarray]:
    """Return the positions of each distinct row of `keys`, among those that are wanted."""
    positions = np.flatnonzero(is_wanted)
    if not len(positions):
        return []
    identities = hashes(keys[positions])
    order = np.argsort(identities, kind="stable")
    return np.split(positions[order], np.flatnonzero(np.diff(identities[order])) + 1)
