"""Learn a template's knobs by running it: which there are, and on which others each depends.

A search resolves thousands of configs in a round, and a run takes milliseconds. So each thing that
a template asks for gets a table, from the values of the few knobs that it depends on to what was
asked. A run that contradicts a table shows one more such knob.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tunerlab.spaces.functions.config import Domain, KnobError, RequirementError, TemplateConfig
from tunerlab.spaces.space import Config, key_of

# What was asked: a knob's domain, False for a requirement that failed, or else None.
Answer = Domain | bool | None
_MAX_VARIED = 24  # of one knob's values, that are each tried
_RANDOM_RUNS, _MAX_RUNS_TO_SUCCEED, _MAX_FAILURES = 48, 4000, 200
_MAX_DISCOVERY_RUNS = 2000


class Run(NamedTuple):
    """`stopped` is what ended it early: a failed requirement, or an error."""

    asked: dict[str | int, Domain | bool]
    config: Config
    stopped: Exception | None

    def says(self, question: str | int) -> bool:
        return self.stopped is None or question in self.asked

    def answer(self, question: str | int) -> Answer:
        return None if (answer := self.asked.get(question)) is True else answer


@dataclass
class Table:
    """The answers to one question, by the values of the knobs in `support`."""

    support: list[str] = field(default_factory=list)
    runs: dict[Hashable, Run] = field(default_factory=dict)

    def key(self, config: Mapping[str, Any]) -> Hashable:
        return tuple(map(config.get, self.support))


class Dependencies:
    """`tables` are in the order of asking. A knob's is under its name, and a requirement's under
    its line. Hold `lock` while using them."""

    def __init__(self, template: Callable[[TemplateConfig], object]) -> None:
        self._template = template
        self.lock = threading.RLock()
        self.tables: dict[str | int, Table] = {}
        self._runs: dict[Hashable, Run] = {}  # by the config that was wanted
        self._learned: list[Run] = []

    def run(self, wanted: Config) -> Run:
        """Run the template on a config, unless that has been done, and learn from it."""
        with self.lock:
            if (key := key_of(wanted)) not in self._runs:
                self._runs[key] = run = self._try(wanted)
                self._runs.setdefault(key_of(run.config), run)
                self._learn(run)
            return self._runs[key]

    def _try(self, wanted: Config) -> Run:
        cfg, stopped = TemplateConfig(wanted), None
        try:
            self._template(cfg)
        except KnobError:
            raise
        except Exception as error:
            stopped = error
        if isinstance(stopped, RequirementError):
            stopped = stopped.with_traceback(None)  # which would keep a schedule alive
        return Run(cfg.asked, cfg.chosen, stopped)

    def _learn(self, run: Run) -> None:
        self._learned.append(run)
        order = list(self.tables)
        new = [question for question in run.asked if question not in self.tables]
        position = len(order)
        for question in reversed(run.asked):  # a new one goes just ahead of the next that is known
            if question in new:
                order.insert(position, question)
            position = order.index(question)
        self.tables = {question: self.tables.get(question, Table()) for question in order}
        for question in order:
            self._fill(question, self._learned if question in new else [run])

    def _fill(self, question: str | int, runs: list[Run]) -> None:
        table = self.tables[question]
        for run in (run for run in runs if run.says(question)):
            other = table.runs.setdefault(table.key(run.config), run)
            if other.answer(question) != run.answer(question):
                pair = (run, other) if question in run.asked else (other, run)
                table.support.append(self._cause(question, *pair))
                table.runs.clear()
                return self._fill(question, self._learned)

    def _cause(self, question: str | int, asking: Run, other: Run) -> str:
        """Return a knob for which two runs answer differently, changing one knob after another."""
        earlier = list(asking.asked)[: list(asking.asked).index(question)]
        differing = [
            name
            for name in earlier
            if isinstance(name, str) and asking.config[name] != other.config.get(name)
        ]
        if not differing:
            raise KnobError(
                f"the same config gave other knobs or requirements, at {question!r}; a template "
                "must not depend on chance or on its earlier runs"
            )
        config = dict(asking.config)
        for name in differing[:-1]:
            config[name] = other.config.get(name)
            run = self._try(config)
            if run.says(question) and run.answer(question) != asking.answer(question):
                return name
        return differing[-1]

    def discover(self) -> list[Run]:
        """Try each value of each knob that appears, and some random configs. Return all the runs.

        It gives up early if they all fail.
        """
        rng, varied = np.random.default_rng(0), set[tuple[str, Any]]()
        first, attempts = self.run({}), 0
        while first.stopped and attempts < _MAX_RUNS_TO_SUCCEED:
            first, attempts = self.run(self._random(rng)), attempts + 1
            errors = (not isinstance(run.stopped, RequirementError) for run in self._learned)
            if first.stopped and sum(errors) > _MAX_FAILURES:
                break
        if first.stopped:
            return list(self._learned)
        queue = [first]
        for _ in range(_RANDOM_RUNS):
            while queue and len(self._learned) < attempts + _MAX_DISCOVERY_RUNS:
                queue += self._vary(queue.pop(0), varied)
            queue.append(self.run(self._random(rng)))
        return list(self._learned)

    def _vary(self, run: Run, varied: set[tuple[str, Any]]) -> list[Run]:
        """Change a run's knobs, one at a time, to each value that has not been tried."""
        runs = []
        for name, value in run.config.items():
            domain = run.asked[name]
            assert isinstance(domain, Domain)
            varied.add((name, value))
            for other in domain.values[:: -(-len(domain.values) // _MAX_VARIED)]:
                if (name, other) not in varied:
                    varied.add((name, other))
                    runs.append(self.run(run.config | {name: other}))
        return runs

    def _random(self, rng: np.random.Generator) -> Config:
        return {name: values[rng.integers(len(values))] for name, values in self.knobs().items()}

    def knobs(self) -> dict[str, tuple[Any, ...]]:
        """Return all the values that each knob has had, with None if a run went without it.

        Numbers are in order, and come before strings.
        """
        knobs = {}
        for name, table in self.tables.items():
            answers = [run.answer(name) for run in table.runs.values()]
            domains = dict.fromkeys(answer for answer in answers if isinstance(answer, Domain))
            if isinstance(name, str) and domains:
                values = dict.fromkeys(value for domain in domains for value in domain.values)
                numbers = sorted(value for value in values if not isinstance(value, str))
                words = [value for value in values if isinstance(value, str)]
                knobs[name] = (*([None] if None in answers else []), *numbers, *words)
        return knobs
