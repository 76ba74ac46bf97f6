"""The space of a recording: the configs that it holds, and no others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tunerlab.operators.base import Computation
from tunerlab.plans.plan import Plan
from tunerlab.spaces.space import Config, Space, hashes
from tunerlab.targets.cpus import CpuTarget
from tunerlab.targets.gpus import GpuTarget
from tunerlab.targets.specs import Specs

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_NEIGHBOURS = 12  # of a config, where those a single knob away were not recorded


class RecordedSpace(Space):
    """With the `template` space that the configs came from, it has that space's features too.

    A knob that a config lacks, as one sketch lacks another's, has the value None. `positions` says
    where each of the configs is in `listed`, and `sampling` how they were chosen.
    """

    listed: np.ndarray

    def __init__(
        self,
        operator: Computation,
        device: Specs,
        configs: Sequence[Config],
        template: Space | None = None,
        sampling: str = "",
    ) -> None:
        self.sampling = sampling
        self.template: Space | None = None
        if template is not None:
            with suppress(ValueError):  # the configs have another release's knobs
                rows = template.rows(configs)
                self.template, self.offers, self.major = template, template.offers, template.major
                self.has_slow_plans = template.has_slow_plans
        super().__init__(
            operator, device, self.template.knobs if self.template else _knobs(configs)
        )
        if self.template is None:
            rows = self.rows(configs)
        self.list_rows(rows)

    def list_rows(self, rows: np.ndarray) -> None:
        """Make these rows the recorded configs. This is only for a space that is not yet in use."""
        self._hashes, first, self.positions = np.unique(
            hashes(rows), return_index=True, return_inverse=True
        )
        self.listed = rows[first]

    @property
    def target(self) -> CpuTarget | GpuTarget:
        return self.template.target if self.template else super().target

    @cached_property
    def parts(self) -> tuple[Space, ...]:
        return self.template.parts if self.template else (self,)

    @cached_property
    def size(self) -> int:
        return len(self.listed)

    def plans(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Plan]]:
        return self.template.plans(rows) if self.template else super().plans(rows)

    def derived(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return self.template.derived(rows) if self.template else super().derived(rows)

    def config(self, row: Iterable[int]) -> Config:
        return {name: value for name, value in super().config(row).items() if value is not None}

    def find(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's position in `listed`, or -1 if it was not recorded."""
        wanted = hashes(rows)
        at = np.minimum(np.searchsorted(self._hashes, wanted), len(self.listed) - 1)
        return np.where(self._hashes[at] == wanted, at, -1)

    def resolve(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Replace each config that was not recorded with the nearest that was."""
        at = self.find(rows)
        if (missing := at < 0).any():
            at[missing] = self._nearest(rows[missing], 1)[:, 0]
        return self.listed[at], np.ones(len(rows), bool)

    def draw(self, rng: np.random.Generator, count: int, choices: list[np.ndarray]) -> np.ndarray:
        rows = self.listed[self.within(self.listed, choices)]
        return rows[rng.permutation(len(rows))[:count]]

    def grid(self, choices: list[np.ndarray], start: int, count: int) -> np.ndarray:
        rows = self.listed[self.within(self.listed, choices)]
        return rows[np.lexsort(rows.T[::-1])][start : start + count]

    def mutate(
        self, rng: np.random.Generator, rows: np.ndarray, choices: list[np.ndarray]
    ) -> np.ndarray:
        """Where a mutation was not recorded, return a recorded config near the original."""
        mutated = super().mutate(rng, rows, choices)
        if (missing := self.find(mutated) < 0).any():
            positions = self.find(self.resolve(rows[missing])[0])
            originals, original_of = np.unique(positions, return_inverse=True)
            near = self._nearest(self.listed[originals], _NEIGHBOURS)
            picks = rng.integers(near.shape[1], size=len(original_of))
            mutated[missing] = self.listed[near[original_of, picks]]
        return mutated

    def neighbours(self, rows: np.ndarray, choices: list[np.ndarray]) -> np.ndarray:
        """Return the recorded configs a knob away; or, in a sparse recording, the nearest."""
        adjacent = super().neighbours(rows, choices)
        adjacent = adjacent[self.find(adjacent) >= 0]
        if len(np.unique(hashes(adjacent))) > 2 * len(rows) or not len(rows):
            return adjacent
        return self.listed[self._nearest(rows, _NEIGHBOURS).ravel()]

    @cached_property
    def _tree(self) -> KDTree:
        from scipy.spatial import KDTree  # which is slow to import

        return KDTree(self.listed / np.sqrt(self.lengths))

    def _nearest(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Return the positions in `listed` of up to `count` configs nearest to each row."""
        ranks = range(1, min(count, len(self.listed)) + 1)
        return self._tree.query(rows / np.sqrt(self.lengths), ranks, p=1)[1]


def _knobs(configs: Sequence[Config]) -> dict[str, list[Any]]:
    """Return the values that each knob takes: None first, then numbers, then strings."""

    def order(value: Any) -> tuple[bool, bool, Any]:
        return value is not None, isinstance(value, str), value

    names = dict.fromkeys(name for config in configs for name in config) or ["variant"]
    return {
        name: sorted({config.get(name) for config in configs} or {None}, key=order)
        for name in names
    }
