"""The default search: climb the cost model's upper confidence bound, and then search locally."""

import numpy as np

from tunerlab.cost_models import sources
from tunerlab.features.candidates import Candidates
from tunerlab.search.diversity import diverse
from tunerlab.search.state import Search

_POOL_SIZE = 3000  # at first; half of it is kept between rounds
_MAX_SCORED_WHOLE = 1 << 14  # a listed space of up to this many configs needs no climbing
_PARENTS = 96  # of each generation
_FIRST_GENERATIONS = 4


class Guided:
    """Keeps a pool of promising configs and measures a diverse batch of the best predicted.

    It begins with any `guesses` of the space. A third of the later trials are single-knob changes
    to the fastest. From `descent` of the budget on, most are: a coordinate descent, in the order
    that the model predicts.
    `exploration` is the share of random picks, which a model with confidence bounds does without.
    """

    def __init__(self, exploration: float = 0.0, descent: float = 0.7) -> None:
        self.exploration, self.descent = exploration, descent
        self._pool: Candidates | None = None
        self._choices: list[np.ndarray] = []  # the restriction that the pool was drawn under

    def ask(self, search: Search, count: int) -> Candidates:
        space = search.space
        if space.guesses is not None and len(
            guesses := search.fresh(Candidates(space, space.guesses))
        ):
            return guesses
        if not search.can_predict:
            return search.sample(count)
        fastest = search.trials.fastest(4)
        neighbours = search.neighbours(fastest[:1])
        if len(neighbours) < count:
            neighbours = search.neighbours(fastest)
        pool = self._promising(search, count, fastest, neighbours)

        local_count = int(self._local_share(search) * count + search.rng.random())
        batch = _select(search, neighbours, local_count)
        random_count = search.rng.binomial(count, self.exploration) if len(fastest) else 0
        batch = search.fresh(batch + search.sample(random_count))
        # `Search.ask` keeps the first `count` that are fresh, so the rest only fill up the batch.
        return batch + _select(search, pool, count) + search.sample(count)

    def _local_share(self, search: Search) -> float:
        """Return the share of a batch that goes to neighbours of the fastest trials."""
        if search.progress >= self.descent:
            return 0.75
        return 0.35 if len(search.trials) >= 8 else 0.0

    def _promising(
        self, search: Search, count: int, fastest: Candidates, neighbours: Candidates
    ) -> Candidates:
        """Return the pool to choose this round's batch from."""
        space = search.space
        if space.listed is not None and len(space.listed) <= _MAX_SCORED_WHOLE:
            return _elite(search, search.fresh(Candidates(space, space.listed)), 32 * count)
        if self._pool is None or search.choices is not self._choices or len(self._pool) < count:
            winners = sources.winners(search.history or (), space)
            self._pool = search.fresh(winners + search.sample(_POOL_SIZE))
            self._choices = search.choices
            nothing = Candidates(space, np.empty(0))
            for _ in range(_FIRST_GENERATIONS):
                self._pool = _next_generation(search, self._pool, nothing, nothing)
        self._pool = _next_generation(search, self._pool, fastest, neighbours)
        return self._pool


def _next_generation(
    search: Search, pool: Candidates, extra_parents: Candidates, newcomers: Candidates
) -> Candidates:
    """Return the elite of the pool, of its elite's mutations and of the `newcomers`."""
    parents = _elite(search, pool, _PARENTS) + extra_parents
    children = search.mutate(parents[np.arange(len(parents)).repeat(4)])
    grandchildren = search.mutate(children)
    everyone = search.fresh(pool + children + grandchildren + newcomers)
    return _elite(search, everyone, _POOL_SIZE // 2)


def _elite(search: Search, pool: Candidates, count: int) -> Candidates:
    """Return `count` of the pool: half the best overall, and the rest the best of each kind.

    The model may underrate a whole kind of program, which must not die out for that.
    """
    scores = search.promise(pool)
    overall_rank = _rank_within(np.zeros(len(pool), int), scores)
    rank_in_kind = _rank_within(_kinds(pool), scores)
    order = np.lexsort((overall_rank, np.where(overall_rank < count // 2, -1, rank_in_kind)))
    elite: Candidates = pool[order[:count]]
    return elite


def _select(search: Search, candidates: Candidates, count: int) -> Candidates:
    """Return a diverse batch of the most promising, with a bonus for the least tried kinds."""
    if not (len(candidates) and count):
        return Candidates(search.space, np.empty(0))
    scores = search.promise(candidates)
    scale = max(np.nanmax(scores) - np.nanmedian(scores), 0.15 * abs(np.nanmax(scores)))
    scores = scores / (scale or 1.0)
    all_kinds = _kinds(candidates + search.trials)
    kinds, tried_kinds = all_kinds[: len(candidates)], all_kinds[len(candidates) :]
    visits = np.bincount(tried_kinds, minlength=all_kinds.max() + 1)[kinds]
    bonus = 1.2 * (1 - search.progress) / (1 + visits + _rank_within(kinds, scores))
    return diverse(candidates, scores + bonus, count, alpha=0.04)


def _kinds(candidates: Candidates) -> np.ndarray:
    """Return a number for each config's kind of program, which the space's `major` knobs decide."""
    space = candidates.space
    major = [j for j, name in enumerate(space.knobs) if name in space.major]
    codes = candidates.rows[:, major] @ np.cumprod([1, *space.lengths[major]])[:-1]
    return np.asarray(np.unique(codes, return_inverse=True)[1])


def _rank_within(kinds: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return each score's rank among those of its kind, where 0 is the highest."""
    order = np.lexsort((-scores, kinds))
    rank = np.empty(len(order), int)
    rank[order] = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    return rank
