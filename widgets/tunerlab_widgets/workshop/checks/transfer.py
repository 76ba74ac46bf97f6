"""The checks of notebooks 5 to 7, which are about learning from earlier measurements."""

from functools import partial
from typing import Any

import numpy as np

import tunerlab as tl
from tunerlab_widgets.workshop.checks.mistakes import Function, MistakeError, compare


def labels(answer: Function) -> str:
    compare(
        answer,
        lambda t: np.nan_to_num(np.nanmin(t) / t),
        [(np.array([4.0, 2.0, np.nan, 8.0]),), (np.array([0.3, 0.9, 0.1]),)],
        {
            "Those are still the latencies.": lambda t: t,
            "The successes are right, but a failure is still NaN.": lambda t: np.nanmin(t) / t,
            "One failure spoils every label, as the plain minimum of its task is NaN.": (
                lambda t: np.nan_to_num(t.min() / t)
            ),
            "One failure makes every label NaN, as the plain minimum of its task is NaN.": (
                lambda t: t.min() / t
            ),
            "The ratio is upside down: a slower trial gets a higher label.": (
                lambda t: np.nan_to_num(t / np.nanmin(t))
            ),
            "That gives 1 to the slowest trial, and not to the fastest.": (
                lambda t: np.nan_to_num(t / np.nanmax(t))
            ),
            "Those are speeds, but not yet shares of the task's best.": (
                lambda t: np.nan_to_num(1 / t)
            ),
        },
    )
    return "That is what `trials.speed` holds."


def weight(answer: Function) -> str:
    compare(
        answer,
        lambda n: 0.5 ** (n / 64),
        [(0,), (32,), (64,), (192,)],
        {
            "It stays at 1, so history never fades.": lambda n: 1,
            "It drops in steps. It should also fade between 0 and 64 trials.": (
                lambda n: 0.5 ** (n // 64)
            ),
            "It doubles with every 64 trials, and should halve.": lambda n: 2 ** (n / 64),
            "It halves with every trial, and not with every 64.": lambda n: 0.5**n,
            "With every 64 trials it shrinks by a factor of e, and not of 2.": (
                lambda n: np.exp(-n / 64)
            ),
            "It halves in the first 64 trials, but too slowly after that.": lambda n: 64 / (64 + n),
            "It falls in a straight line, and so ends below 0.": lambda n: 1 - n / 128,
        },
    )
    return "So by the end of the searches above, history counted for half."


def moses_step(answer: Function) -> str:
    def step(
        w: np.ndarray,
        gradient: np.ndarray,
        rate: float,
        decay: float,
        score: Function = lambda w, gradient: np.abs(w * gradient),
        threshold: Function = np.median,
    ) -> np.ndarray:
        scores = score(w, gradient)
        return np.where(scores > threshold(scores), w - rate * gradient, (1 - decay) * w)

    w, gradient = np.array([1, -2, 0.1, 4, 0.5, -3]), np.array([1, 1.5, 3, 0.01, -0.2, -4])
    compare(
        answer,
        step,
        [(w, gradient, 0.1, 0.2), (gradient, w, 0.3, 0.05)],
        {
            "Every weight takes the step, and none decays.": lambda w, g, rate, _: w - rate * g,
            "The right weights step, but the others are multiplied by `decay` itself.": (
                lambda w, g, rate, decay: step(w, g, rate, 1 - decay)
            ),
            "The right weights step, but the others do not decay.": (
                lambda w, g, rate, _: step(w, g, rate, 0)
            ),
            "The step goes up the gradient, and should go down.": (
                lambda w, g, rate, decay: step(w, g, -rate, decay)
            ),
            "The halves are swapped: the weights that matter most decay.": (
                partial(step, score=lambda w, g: -np.abs(w * g))
            ),
            "The score lacks its absolute value, so a large negative one counts as small.": (
                partial(step, score=np.multiply)
            ),
            "The score is the weight alone.": partial(step, score=lambda w, g: np.abs(w)),
            "The score is the gradient alone.": partial(step, score=lambda w, g: np.abs(g)),
            "The mean does not split the weights in half.": partial(step, threshold=np.mean),
        },
    )
    return "A weight takes the step only if both it and its gradient are large enough."


def cmat(answer: Function) -> str:
    compare(
        answer,
        lambda s, t, base_s, base_t: (base_s / s * base_t / t - 1) * 100,
        [(50, 1.25, 100, 1), (3, 2, 4, 3)],
        {
            "It gives 0 whatever the runs were.": lambda s, t, bs, bt: 0,
            "That is a fraction. Give it in per cent.": lambda s, t, bs, bt: bs / s * bt / t - 1,
            "The 1 has not been taken off, so a method that gains nothing would score 100.": (
                lambda s, t, bs, bt: bs / s * bt / t * 100
            ),
            "Both gains are upside down.": lambda s, t, bs, bt: (s / bs * t / bt - 1) * 100,
            "The gain in latency is upside down.": lambda s, t, bs, bt: (bs / s * t / bt - 1) * 100,
            "The gain in time is upside down.": lambda s, t, bs, bt: (s / bs * bt / t - 1) * 100,
        },
    )
    return "Here it is for the runs above."


def training_set(train: Any, history: tl.History) -> str:
    if not isinstance(train, tl.History):
        raise MistakeError("`train` should be a history, such as `history.without(...)` returns.")
    tested = tl.catalogue.RESNET18["C9"]
    if leaks := [task.device for task in train.tasks if task.operator == tested]:
        raise MistakeError(f"The model would still see C9, on {'; '.join(leaks)}.")
    kept = {(task.operator, task.device) for task in train.tasks}
    harmless = {(task.operator, task.device) for task in history.tasks if task.operator != tested}
    if lost := harmless - kept:
        raise MistakeError(f"Nothing leaks, but it also drops {len(lost)} tasks that are not C9.")
    return "No device has seen C9, and every other layer is kept."


def attend(answer: Function) -> str:
    def attention(
        queries: np.ndarray,
        keys: np.ndarray,
        values: np.ndarray,
        present: np.ndarray,
        weigh: Function,
    ) -> np.ndarray:
        return weigh(queries @ keys.T / np.sqrt(keys.shape[1]), present) @ values

    def shares(weights: np.ndarray, axis: int | None = 1) -> np.ndarray:
        return weights / weights.sum(axis=axis, keepdims=True)

    mistakes: dict[str, Function] = {
        "The weights are still the raw matches.": lambda match, _: match,
        "That is a softmax, but the absent rows still get weight.": lambda m, _: shares(np.exp(m)),
        "The absent rows get no weight, but each row of weights must also sum to 1.": (
            lambda match, present: np.exp(match) * present
        ),
        "A match of 0 still gets weight, as exp(0) is 1.": lambda m, p: shares(np.exp(m * p)),
        "The mask comes after the division, so the weights sum to less than 1.": (
            lambda match, present: shares(np.exp(match)) * present
        ),
        "The mask is the wrong way round.": lambda m, p: shares(np.exp(m) * ~p),
        "The whole table sums to 1, and each row should.": lambda m, p: shares(np.exp(m) * p, None),
        "Each column is divided by a row's sum. `keepdims=True` keeps the sums upright.": (
            lambda m, p: np.exp(m) * p / (np.exp(m) * p).sum(axis=1)
        ),
    }
    arrays = np.random.default_rng(0).standard_normal((3, 5, 4))
    compare(
        answer,
        partial(attention, weigh=lambda match, present: shares(np.exp(match) * present)),
        [(*arrays, np.array([True, True, True, False, False]))],
        {message: partial(attention, weigh=weigh) for message, weigh in mistakes.items()},
    )
    return "The empty rows now have no effect on the others."
