"""What the knobs mean, which of them vary and matter, and where in its space a search has been."""

from typing import Any, NamedTuple

import numpy as np

from tunerlab.cost_models.columns import Columns
from tunerlab.cost_models.corrected import Corrected
from tunerlab.cost_models.forest import Forest
from tunerlab.features.candidates import Candidates
from tunerlab.inspection.knob_descriptions import describe as describe
from tunerlab.inspection.run import Run

_MAX_TRIALS = 2000  # that a statistic is taken over
_MIN_CORRELATION, _MAX_TRENDS = 0.3, 2  # of the knobs that are said to follow an axis


class Slice(NamedTuple):
    """Configs that differ from the best trial in two knobs, and a cost model's score for each."""

    indices: np.ndarray  # a row a config: the index of each of the two knobs' values
    scores: np.ndarray


class Projection(NamedTuple):
    """Points on the two principal axes of the knobs, a row each."""

    trials: np.ndarray
    sample: np.ndarray  # random configs of the space
    trends: list[list[str]]  # for each axis, what changes most along it, such as "larger tile_m"


def values(run: Run) -> dict[str, list[Any]]:
    """Return each knob's values. In a recording, they are only those that were recorded."""
    space = run.space
    if space.listed is None:
        return {name: list(choices) for name, choices in space.knobs.items()}
    return {
        name: [choices[i] for i in np.flatnonzero(np.bincount(indices))]
        for (name, choices), indices in zip(space.knobs.items(), space.listed.T, strict=True)
    }


def free(run: Run, limit: int | None = None) -> list[str]:
    """Return the knobs that have several values: of more than `limit`, those that vary most."""
    names = [name for name, choices in values(run).items() if len(choices) > 1]
    if limit is None or len(names) <= limit or not len(run):
        return names[:limit]
    commonest = [np.bincount(column).max() for column in value_indices(run, names)[:_MAX_TRIALS].T]
    return [names[i] for i in np.sort(np.argsort(commonest, kind="stable")[:limit])]


def value_indices(run: Run, names: list[str]) -> np.ndarray:
    """Return a row for each trial, with the index of each named knob's value."""
    return run.trials.rows[:, _columns(run, names)]


def _columns(run: Run, names: list[str]) -> list[int]:
    known = list(run.space.knobs)
    for name in names:
        if name not in known:
            raise ValueError(f"there is no knob {name!r}; the knobs are {', '.join(known)}")
    return [known.index(name) for name in names]


def slice_through_best(run: Run, x: str, y: str, max_values: int) -> Slice:
    """Score the configs that exist on a grid of two knobs, of up to `max_values` a side.

    The model is that of an active session, or else a default one, fitted to the trials.
    """
    space, columns = run.space, _columns(run, [x, y])
    xs, ys = (
        np.unique(np.linspace(0, length - 1, max_values).round().astype(int))
        for length in space.lengths[columns]
    )
    rows = np.tile(run.trials.rows[run.best], (len(xs) * len(ys), 1))
    rows[:, columns] = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
    resolved, exists = space.resolve(rows)
    exists = exists & (resolved[:, columns] == rows[:, columns]).all(axis=1)
    return Slice(rows[exists][:, columns], _scores(run, Candidates(space, resolved[exists])))


def _scores(run: Run, batch: Candidates) -> np.ndarray:
    if run.session and run.session.active:
        return run.session.predict(batch)
    model = Corrected()
    model.fit(run.trials)
    return model.predict(batch)


def projection(run: Run) -> Projection:
    """Project the trials on the principal axes of a random sample of the space."""
    sample, features_of = Candidates.spread_over(run.space), Columns.of([run.space], ["knobs"])
    table = features_of(sample + sample[:1])  # two axes need two rows at least
    centre, scale = table.mean(axis=0), np.maximum(table.std(axis=0), 0.3)
    basis = np.linalg.svd((table - centre) / scale, full_matrices=False)[2][:2].T
    trials, points = ((rows - centre) / scale @ basis for rows in (features_of(run.trials), table))
    return Projection(trials, points, [_trends(sample, axis[:-1]) for axis in points.T])


def _trends(configs: Candidates, coordinates: np.ndarray) -> list[str]:
    """Name the knobs that go most closely with a coordinate, and the way in which they do."""
    strengths = {}
    for (name, choices), indices in zip(configs.space.knobs.items(), configs.rows.T, strict=True):
        if all(type(value) in (int, float) for value in choices if value is not None):
            ranks = np.argsort(np.argsort([-np.inf if v is None else v for v in choices]))[indices]
            columns = {f"larger {name}": ranks, f"smaller {name}": -ranks}
        else:
            columns = {f"{name} = {choices[i]}": indices == i for i in np.unique(indices)}
        if np.ptp(indices) and np.ptp(coordinates):
            fits = {
                text: np.corrcoef(column, coordinates)[0, 1] for text, column in columns.items()
            }
            closest = max(fits, key=fits.__getitem__)
            strengths[closest] = fits[closest]
    strongest = sorted(strengths, key=strengths.__getitem__, reverse=True)[:_MAX_TRENDS]
    return [text for text in strongest if strengths[text] >= _MIN_CORRELATION]


def importance(run: Run, names: list[str]) -> np.ndarray:
    """Return each knob's share of the effect on speed, in percent.

    Trees are fitted to the trials, and a knob counts by how far shuffling it moves their output.
    """
    rng = np.random.default_rng(0)
    trials = run.trials[rng.permutation(len(run))[:_MAX_TRIALS]]
    table = trials.rows[:, _columns(run, names)].astype(np.float32)
    params = {"max_depth": 4, "eta": 0.2, "colsample_bynode": 0.7}
    forest = Forest.train(table, 40, params, label=trials.speed - trials.speed.mean())
    fitted, losses = forest(table), []
    for column in range(len(names)):
        shuffled = table.copy()
        shuffled[:, column] = rng.permutation(table[:, column])
        losses.append(np.mean((forest(shuffled) - fitted) ** 2))
    return 100 * np.array(losses) / (sum(losses) or 1)
