"""A search space: named knobs, and which of their combinations are distinct programs."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from math import prod
from typing import Any

import numpy as np

from tunerlab.operators.base import Computation
from tunerlab.plans.plan import Plan
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget
from tunerlab.targets.specs import Specs

Config = dict[str, Any]
MAX_COUNTED = 200_000  # rows; the size of a larger space is estimated from as many


@cache
def _salt(width: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1 << 63, size=width) | 1


def hashes(rows: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row."""
    return rows @ _salt(rows.shape[1])


def key_of(config: Config) -> Hashable:
    return frozenset(config.items())


class Space:
    """The configs of one computation on one device.

    Many configs are held as `rows`: an array with a row for each, whose entries are the positions
    of its knobs' values. `choices` has, for each knob, the positions that a search may use.
    """

    offers = frozenset({"knobs", "workload", "hardware"})  # the groups of features that it has
    major: tuple[str, ...] = ()  # the knobs that choose the kind of program, not its sizes
    listed: np.ndarray | None = None  # every row, where they are few enough to score them all
    has_slow_plans = False  # whether each takes a run of TVM
    guesses: np.ndarray | None = None  # rows that are worth measuring before any others

    def __init__(
        self,
        operator: Computation,
        hardware: CpuTarget | GpuTarget | Specs,
        knobs: Mapping[str, Sequence[Any]],
    ) -> None:
        self.operator, self.hardware = operator, hardware
        self.knobs = {name: tuple(values) for name, values in knobs.items()}
        if not self.knobs or not all(self.knobs.values()):
            raise ValueError(f"knobs={self.knobs}: expected at least one, each with some values")
        self.lengths = np.array([len(values) for values in self.knobs.values()], int)
        self._indices = {
            name: {value: i for i, value in enumerate(values)}
            for name, values in self.knobs.items()
        }

    @property
    def is_recorded(self) -> bool:
        return isinstance(self.hardware, Specs)

    @property
    def target(self) -> CpuTarget | GpuTarget:
        """The hardware that its programs are built for."""
        if isinstance(self.hardware, Specs):
            raise ValueError(f"{self.operator.name} was recorded elsewhere, and cannot be built")
        return self.hardware

    @property
    def cpu(self) -> CpuTarget:
        if not isinstance(target := self.target, CpuTarget):
            raise ValueError(f"this needs a CPU, and {target.name} is not one")
        return target

    @cached_property
    def parts(self) -> tuple[Space, ...]:
        """The space at each sampled shape of a range. A space of one shape is its only part."""
        return (self,)

    def __repr__(self) -> str:
        knobs = "".join(f"\n  {name}: {list(values)}" for name, values in self.knobs.items())
        return f"<space of about {self.size:,} configs for {self.operator.name}{knobs}>"

    def resolve(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the canonical row of each row's program, and whether that program exists."""
        return rows, np.ones(len(rows), bool)

    def verify(self, rows: np.ndarray) -> bool:
        """Make `resolve` exact for some rows. Return False if it always is."""
        return False

    def plans(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Plan]]:
        """Yield the positions of some of the rows, and the joint plan of those."""
        raise ValueError(f"{self.operator.name} has no loop-nest plans")

    def derived(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return log2 of sizes that several knobs make together, such as a block's threads.

        By default, the knobs whose names start alike, or end alike, are multiplied.
        """
        groups: dict[str, list[str]] = {}
        for name, values in self.knobs.items():
            is_size = len(values) > 1 and all(type(value) is int and value > 0 for value in values)
            start, _, end = name.rpartition("_")
            if is_size and start:
                groups.setdefault(f"{start}_*", []).append(name)
                groups.setdefault(f"*_{end}", []).append(name)
        return {
            group: np.log2([self.column(rows, name) for name in names]).sum(axis=0)
            for group, names in groups.items()
            if len(names) > 1
        }

    def within(self, rows: np.ndarray, choices: list[np.ndarray]) -> np.ndarray:
        """Return whether each row keeps to the `choices` of every knob."""
        is_within = np.ones(len(rows), bool)
        for knob, allowed in enumerate(choices):
            if len(allowed) < self.lengths[knob]:
                is_within &= np.isin(rows[:, knob], allowed)
        return is_within

    def mutate(
        self, rng: np.random.Generator, rows: np.ndarray, choices: list[np.ndarray]
    ) -> np.ndarray:
        """Return each row with one knob drawn again, unresolved."""
        rows = rows.copy()
        free = [knob for knob, allowed in enumerate(choices) if len(allowed) > 1] or [0]
        mutated = rng.choice(free, len(rows))
        for knob in free:
            is_mutated = mutated == knob
            rows[is_mutated, knob] = rng.choice(choices[knob], np.count_nonzero(is_mutated))
        return rows

    def neighbours(self, rows: np.ndarray, choices: list[np.ndarray]) -> np.ndarray:
        """Return every unresolved row that differs from one of `rows` in a single knob."""
        by_knob = []
        for knob, allowed in enumerate(choices):
            varied = np.repeat(rows, len(allowed), axis=0)
            varied[:, knob] = np.tile(allowed, len(rows))
            by_knob.append(varied)
        return np.concatenate(by_knob)

    def draw(self, rng: np.random.Generator, count: int, choices: list[np.ndarray]) -> np.ndarray:
        """Return unresolved random rows, each knob taken from its `choices`."""
        return np.stack([rng.choice(allowed, count) for allowed in choices], axis=1)

    def grid(self, choices: list[np.ndarray], start: int, count: int) -> np.ndarray:
        """Return a slice of all the unresolved rows within `choices`. The last knob varies most."""
        remaining = np.arange(start, min(start + count, prod(map(len, choices))))
        columns = []
        for allowed in reversed(choices):
            remaining, position = np.divmod(remaining, len(allowed))
            columns.append(allowed[position])
        return np.stack(columns[::-1], axis=1)

    @cached_property
    def size(self) -> int:
        """The number of distinct programs: counted in a small space, estimated in a large one."""
        choices, total = [np.arange(n) for n in self.lengths], prod(map(int, self.lengths))
        if total <= MAX_COUNTED:
            rows = self.grid(choices, 0, total)
        else:
            rows = self.draw(np.random.default_rng(0), MAX_COUNTED, choices)
        resolved, exists = self.resolve(rows)
        size = total * np.mean(exists & (resolved == rows).all(axis=1))
        return round(size if len(rows) == total else float(f"{size:.2g}"))

    def config(self, row: Iterable[int]) -> Config:
        return {name: self.knobs[name][i] for name, i in zip(self.knobs, row, strict=True)}

    def index(self, name: str, value: Any) -> int:
        """Return the position of a value among its knob's."""
        if name not in self.knobs:
            raise ValueError(f"there is no knob {name!r}; the knobs are {', '.join(self.knobs)}")
        if value not in self._indices[name]:
            raise ValueError(f"{name} cannot be {value!r}; it is one of {list(self.knobs[name])}")
        return self._indices[name][value]

    def has(self, config: Mapping[str, Any]) -> bool:
        """Return whether a config has exactly these knobs, each with one of its values."""
        fits = (config.get(name) in values for name, values in self.knobs.items())
        return config.keys() <= self.knobs.keys() and all(fits)

    def rows(self, configs: Iterable[Mapping[str, Any]]) -> np.ndarray:
        """Return the row of each config. Raise `ValueError` if one is not in the space."""
        configs = list(configs)
        lookups = [(name, indices.get) for name, indices in self._indices.items()]
        flat = [lookup(config.get(name), -1) for config in configs for name, lookup in lookups]
        rows = np.array(flat, np.int64).reshape(len(configs), len(lookups))
        has_extra_knobs = np.fromiter(map(len, configs), int) > len(self.knobs)
        if len(invalid := np.flatnonzero((rows < 0).any(axis=1) | has_extra_knobs)):
            config = configs[invalid[0]]
            for name, value in config.items():
                self.index(name, value)  # which raises for an unknown knob or value
            missing = [name for name in self.knobs if name not in config]
            raise ValueError(f"the config {dict(config)} lacks {', '.join(missing)}")
        return rows

    def column(self, rows: np.ndarray, name: str) -> np.ndarray:
        """Return a knob's value in each row."""
        return np.asarray(self.knobs[name])[rows[:, list(self.knobs).index(name)]]
