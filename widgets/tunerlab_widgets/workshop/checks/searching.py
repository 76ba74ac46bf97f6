"""The checks of notebooks 3 and 4, which are about strategies and cost models."""

from typing import Any

import numpy as np

import tunerlab as tl
from tunerlab_widgets.workshop.checks.mistakes import Function, MistakeError, compare

_AGREEMENT = 0.95  # not all, as trials at equal distances may be taken in either order


class _Indifferent:
    """The cost model of a search whose strategy should need none."""

    def fit(self, trials: tl.Trials) -> None:
        pass

    def predict(self, candidates: tl.Candidates) -> np.ndarray:
        return np.zeros(len(candidates))


def chance(answer: Function) -> str:
    compare(
        answer,
        lambda p, n: 1 - (1 - p) ** n,
        [(0.5, 2), (0.1, 3), (0.02, 100)],
        {
            "That is the chance for one draw. It should grow with `n`.": lambda p, n: p,
            "That is the chance that every draw misses.": lambda p, n: (1 - p) ** n,
            "That is the chance that every draw is good.": lambda p, n: p**n,
            "That is the chance that at least one draw misses.": lambda p, n: 1 - p**n,
            "That is how many good draws to expect, which can be over 1.": lambda p, n: n * p,
            "That is the chance of exactly one good draw.": (
                lambda p, n: n * p * (1 - p) ** (n - 1)
            ),
        },
    )
    return "The size of the space plays no part in it."


def climber(strategy: Any, task: Any) -> str:
    search = tl.Search(task.space, strategy, _Indifferent(), np.random.default_rng(0))
    spread = task.measured[task.measured.ok]
    spread = spread[:: len(spread) // 5]
    # The fastest goes in the middle, so that taking the first or the latest trial is noticed.
    search.tell(spread[np.roll(np.argsort(spread.latency_s), len(spread) // 2)])
    near = search.neighbours(search.trials.fastest(1))
    asked = set(search.ask(len(near)).identities())
    if not asked:
        raise MistakeError("It asks for nothing, though the fastest trial has untried neighbours.")
    if not asked <= set(near.identities()):
        if asked <= set(search.neighbours(search.trials).identities()):
            raise MistakeError("It asks for neighbours of other trials than the fastest.")
        raise MistakeError("It asks for distant configs while the fastest has untried neighbours.")
    slower_s = np.full(len(near), 2 * spread.latency_s.max())
    search.tell(tl.Trials(task.space, near.rows, slower_s))
    if not len(search.ask(4)):
        raise MistakeError("It climbs, but on a local peak it asks for nothing, and so stops.")
    return "It climbs, and it leaves a local peak."


def accuracy(answer: Function) -> str:
    def share(scores: np.ndarray, latency_s: np.ndarray) -> float:
        return float((latency_s[:, None] < latency_s)[scores[:, None] > scores].mean())

    def pairs(scores: np.ndarray) -> float:
        return len(scores) * (len(scores) - 1) / 2

    generator = np.random.default_rng(1)
    small = np.array([4.0, 3.0, 1.0, 2.0]), np.array([1.0, 2.0, 3.0, 4.0])
    compare(
        answer,
        share,
        [small, tuple(generator.random((2, 40)))],
        {
            "It gives 0.5 whatever the scores are.": lambda s, t: 0.5,
            "That is the share in the wrong order. A higher score means a lower latency.": (
                lambda s, t: 1 - share(s, t)
            ),
            "That is the number of pairs in the right order. Make it a share.": (
                lambda s, t: share(s, t) * pairs(s)
            ),
            "That divides by the whole table, which has each pair twice, and a diagonal.": (
                lambda s, t: share(s, t) * pairs(s) / len(s) ** 2
            ),
            "That divides by twice the number of pairs.": lambda s, t: share(s, t) / 2,
            "That also counts each trial against itself, on the table's diagonal.": (
                lambda s, t: ((s[:, None] > s) == (t[:, None] < t)).mean()
            ),
        },
    )
    return "A perfect order scores 1, and guessing scores 0.5."


def neighbours(model: Any, train: tl.Trials, test: tl.Trials) -> str:
    model.fit(train)
    scores = np.asarray(model.predict(test), float)
    if scores.shape != (len(test),):
        raise MistakeError(
            f"Its scores have the shape {scores.shape}. There should be one for each of the "
            f"{len(test)} candidates, so take the mean along each row."
        )

    def agrees(expected: np.ndarray) -> bool:
        return bool(np.isclose(scores, expected, rtol=1e-4).mean() >= _AGREEMENT)

    distance = np.abs(test.features("cost")[:, None] - train.features("cost")).sum(axis=2)
    speeds = train.speed[distance.argsort(axis=1)]  # of the trials, the nearest first
    if agrees(speeds[:, :3].mean(axis=1)):
        return "The next cell lets it steer a search."
    mistakes = {
        "Those are distances. Use them to choose trials, and return speeds.": distance[:, 0],
        "That is the mean of three distances, and not of three speeds.": (
            np.sort(distance)[:, :3].mean(axis=1)
        ),
        "That is the speed of only the nearest trial. Take three.": speeds[:, 0],
        "Those are the three farthest trials.": speeds[:, -3:].mean(axis=1),
        "That is the sum of the three speeds. Take their mean.": speeds[:, :3].sum(axis=1),
    }
    for count in (2, 4, 5, len(train)):
        mistakes[f"That is the mean of {count} trials. Take three."] = speeds[:, :count].mean(1)
    named = (message for message, expected in mistakes.items() if agrees(expected))
    raise MistakeError(next(named, "Those are not the mean speeds of the three nearest trials."))
