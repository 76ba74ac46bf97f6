"""FTuner's search: filter the uKernels, rank the rest analytically, and measure a short list."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tunerlab.core import dispatch
from tunerlab.cost_models.analytic import Analytic
from tunerlab.cost_models.corrected import Corrected
from tunerlab.cost_models.interface import CostModel
from tunerlab.features.candidates import Candidates
from tunerlab.search.guided import Guided
from tunerlab.search.state import Search, Strategy
from tunerlab.spaces import ukernels
from tunerlab.spaces.guessed import GuessedSpace
from tunerlab.spaces.planned import PlannedSpace
from tunerlab.spaces.scheduled import ScheduledSpace
from tunerlab.spaces.space import Space

_REPEAT_PENALTY = 0.06  # in log2 of cycles, for each uKernel on the list that has the same tile
_FORECAST_LENGTH = 8


def cycles(batch: Candidates) -> np.ndarray:
    """Return the analytic cost, with a row for each config and a column for each sampled shape."""
    columns = [Candidates(part, batch.rows).features("cost")[:, 0] for part in batch.space.parts]
    return np.exp2(np.stack(columns, axis=1, dtype=float))


def _survivors(space: PlannedSpace, choices: list[np.ndarray]) -> Candidates:
    """Return the uKernels that pass every filter on some sampled shape, at each short unrolling."""
    rows = ukernels.listed(space, choices)
    if len(rows):
        last_stage = np.max([ukernels.funnel(part, rows) for part in space.parts], axis=0)
        rows = rows[last_stage == len(ukernels.STAGES) - 1]
    column = list(space.knobs).index("unroll")
    is_short = np.asarray(space.knobs["unroll"])[choices[column]] <= space.max_ukernel_unroll
    if len(unrollings := choices[column][is_short]):
        rows = np.repeat(rows, len(unrollings), axis=0)
        rows[:, column] = np.resize(unrollings, len(rows))
    rows, exists = space.resolve(rows)
    return Candidates(space, np.unique(rows[exists & space.within(rows, choices)], axis=0))


def _lacks_ukernels(space: Space) -> bool:
    """Return whether a space can be built, and is not that of a tiled product."""
    return (
        not space.is_tiled if isinstance(space, PlannedSpace) else isinstance(space, ScheduledSpace)
    )


def _short_list(space: PlannedSpace, choices: list[np.ndarray], count: int) -> Candidates:
    """Return about `count` uKernels to measure.

    First come the few that are predicted to serve the range best together. Then comes the best for
    one sampled shape after another, favouring little padding and tiles that are not yet listed.
    """
    if not len(pool := _survivors(space, choices)):
        return pool
    cost = cycles(pool)
    chosen = dispatch.choose_kernels(cost)
    scores = np.log2(cost)  # lower is better
    scores += 0.25 * scores.mean(axis=1, keepdims=True)  # between equals, the better all-rounder
    scores -= 2 * np.log2([ukernels.metrics(part, pool.rows).padding for part in space.parts]).T
    register_tiles = _tile_ids(pool, ("tile_m", "tile_n"))
    cache_tiles = _tile_ids(pool, space.block_knobs)
    while len(chosen) < min(count, len(pool)):
        shape = -1 - 7 * len(chosen) % scores.shape[1]  # the stride spreads picks over the range
        repeats = _times_chosen(register_tiles, chosen) + _times_chosen(cache_tiles, chosen)
        penalised = scores[:, shape] + _REPEAT_PENALTY * repeats
        penalised[chosen] = np.inf
        chosen.append(int(penalised.argmin()))
    short_list: Candidates = pool[np.array(chosen)]
    return short_list


def _tile_ids(pool: Candidates, knobs: tuple[str, ...]) -> np.ndarray:
    """Return a number for each config, which is the same where these knobs are."""
    values = np.stack([pool[name] for name in knobs])
    return np.unique(values, axis=1, return_inverse=True)[1].ravel()


def _times_chosen(tile_ids: np.ndarray, chosen: list[int]) -> np.ndarray:
    """Return, for each config, how many of the chosen have its tile."""
    return np.bincount(tile_ids[chosen], minlength=tile_ids.max() + 1)[tile_ids]


def forecast(
    space: Space, choices: list[np.ndarray], one_layout: bool = False
) -> list[dispatch.Choice]:
    """Return what to run if nothing has been measured, the most promising first.

    A space with no uKernels gets no forecast, unless it has guesses of its own.
    """
    if isinstance(space, GuessedSpace):
        guesses = Candidates(space, space.guesses[space.within(space.guesses, choices)])
        return [dispatch.Choice([config], [0] * len(space.parts)) for config in guesses]
    if not (isinstance(space, PlannedSpace) and space.is_tiled):
        return []
    best = _short_list(space, choices, _FORECAST_LENGTH)
    return dispatch.ranked(list(best), cycles(best), one_layout) if len(best) else []


class FTuner:
    """Measures `measure` uKernels, each on every sampled shape.

    After that the strategy `then` takes over, or without one the session ends. A space that is not
    a tiled matrix product has no uKernels, and is searched by `then`, or by `Guided`, instead.
    """

    cost_model = "analytic"
    reason = "the short list has been measured"

    def __init__(self, measure: int = 12, then: Strategy | None = None) -> None:
        self.measure, self.then = measure, then
        self._fallback = then or Guided()
        self._listed: Candidates | None = None
        self._choices: list[np.ndarray] = []  # the restriction that the list was made under
        if not measure:
            self.reason = "nothing is measured, and compile() takes the best predicted"

    def _takes_guess(self, space: Space) -> bool:
        return not self.measure and isinstance(space, GuessedSpace)

    def fallback_for(self, space: Space, model: CostModel) -> tuple[Strategy, CostModel] | None:
        """Give up a space with no uKernels, which the analytic model cannot predict either."""
        if not _lacks_ukernels(space):
            return None
        if self._takes_guess(space):
            return self, Corrected()
        return self._fallback, Corrected() if isinstance(model, Analytic) else model

    def ask(self, search: Search, count: int) -> Iterable[Mapping[str, Any]]:
        space = search.space
        if self._takes_guess(space):
            return Candidates(space, np.empty(0))
        if _lacks_ukernels(space):  # it was chosen after the search began
            return self._fallback.ask(search, count)
        if not isinstance(space, PlannedSpace):
            raise ValueError(
                f"FTuner needs the templates of dense, batch_matmul or conv2d, which "
                f"{space.operator.name} does not have here; choose another strategy"
            )
        if not self.measure:
            return Candidates(space, np.empty(0))
        if self._listed is None or search.choices is not self._choices:
            self._listed = _short_list(space, search.choices, self.measure)
            self._choices = search.choices
        unmeasured = search.fresh(self._listed)
        if self.then and not len(unmeasured):
            return self.then.ask(search, count)
        return unmeasured
