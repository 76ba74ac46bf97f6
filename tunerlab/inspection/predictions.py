"""How well cost models ranked a run's trials. No trial is scored by a model that has seen it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tunerlab.experiments import metrics
from tunerlab.experiments.methods import Method
from tunerlab.features.candidates import Candidates
from tunerlab.inspection.errors import EmptyError
from tunerlab.inspection.run import Run
from tunerlab.search.state import Search

_MIN_BATCH = 8  # trials, of which fewer give too noisy a score
_MAX_BATCHES = 60
_MAX_REFITS = 6
_MAX_STRETCH = 500  # trials that a refit adds; a longer stretch is thinned
_STAND_IN = "gaussian_process"  # it has no prior, which might have been trained on these trials
_DEFAULT_MODEL = "the default model"
_refits: WeakKeyDictionary[Run, dict[str, np.ndarray]] = WeakKeyDictionary()


class Curve(NamedTuple):
    """A score for each batch of trials, and the number of trials at each batch's end."""

    name: str
    ends: Sequence[int]
    scores: Sequence[float]


class Miss(NamedTuple):
    """A trial whose rank in its batch was mispredicted. Ranks count from 1."""

    position: int
    predicted_rank: int
    true_rank: int
    batch_size: int


class Predictions(NamedTuple):
    """Scores from before the trials were seen. The arrays have an entry for each trial."""

    scores: np.ndarray  # NaN for a trial that has no score, or that failed
    rounds: np.ndarray
    models: np.ndarray  # the name of the one that scored it; two models' scores are not alike
    are_refitted: bool  # whether a stand-in made them afterwards, with a stretch for a round

    @property
    def positions(self) -> np.ndarray:
        return np.flatnonzero(np.isfinite(self.scores))

    def by_model(self) -> dict[str, np.ndarray]:
        """Return the positions of the trials that each model scored."""
        positions = self.positions
        names = self.models[positions]
        return {name: positions[names == name] for name in dict.fromkeys(names)}


def are_recorded(run: Run) -> bool:
    """Return whether some trial has both a latency, and a score from when it was chosen."""
    return bool((np.isfinite(run.predicted) & np.isfinite(run.latency_s)).any())


def of(run: Run) -> Predictions:
    """Return a run's recorded predictions or, with none, those of a model of its earlier trials."""
    failed = np.isnan(run.latency_s)
    if are_recorded(run):
        return Predictions(np.where(failed, np.nan, run.predicted), run.rounds, _models(run), False)
    if len(run) >= 2 * _MIN_BATCH:
        scores = np.where(failed, np.nan, _refitted_scores(run, _STAND_IN))
        stretches = np.searchsorted(_cuts(run), np.arange(len(run)), "right") - 1
        if np.isfinite(scores).any():
            return Predictions(scores, stretches, np.full(len(run), _STAND_IN, object), True)
    raise EmptyError(
        f"No trial has a prediction yet. From {2 * _MIN_BATCH} trials on, a model that is fitted "
        "to the earlier ones predicts the later ones."
    )


def _models(run: Run) -> np.ndarray:
    """Return the name of the cost model that was in use at each trial."""
    if run.prefix_of is not None:
        return _models(run.prefix_of)[: len(run)]
    names = np.full(len(run), "the recorded model", object)
    if run.session is None:
        return names
    # An event counts the device's trials, which in a model's session are those of every task.
    on_device = run.session.journal.contents.trials_on(run.task.device)
    own = [i for i, t in enumerate(on_device) if not run.is_of_model or t.task == run.task.name]
    names[:], since = _DEFAULT_MODEL, 0
    for (device, count), name, is_change in _mentions(run.events):
        if is_change:
            since = int(np.searchsorted(own, count)) if device == run.task.device else 0
        names[since:] = name
    if run.plug_in_names and _DEFAULT_MODEL in names[since:]:
        names[since:] = run.plug_in_names[-1]
    return names


def _mentions(events: list[dict[str, Any]]) -> Iterator[tuple[tuple[str, int], str, bool]]:
    """Yield the place of each event that names the cost model, the name, and whether it is new.

    A call of `tl.start` changes the model only if it asks for another than the call before it.
    """
    earlier = None
    for event in events:
        if event["name"] == "configure":
            is_change = "cost_model" in event.get("changed", ["cost_model"])
            yield event["after"], event["cost_model"], is_change
        elif "asked" in event:
            if (name := event["asked"].get("cost_model")) not in (None, earlier):
                yield event["after"], name, True
            earlier = name


def _batches(predictions: Predictions) -> list[np.ndarray]:
    """Split the scored trials by model and by round, joining rounds that are too small to score."""
    positions, batches = predictions.positions, []
    min_size, names = max(_MIN_BATCH, len(positions) // _MAX_BATCHES), predictions.models[positions]
    for stretch in np.split(positions, np.flatnonzero(names[1:] != names[:-1]) + 1):
        cuts = [0]
        for start in np.flatnonzero(np.diff(predictions.rounds[stretch])) + 1:
            if start - cuts[-1] >= min_size and len(stretch) - start >= min_size / 2:
                cuts.append(int(start))
        batches += np.split(stretch, cuts[1:])
    return batches


def accuracy(run: Run) -> list[Curve]:
    """Score a run's predictions within each batch: pairwise accuracy, top 1 and top 3."""
    predictions = of(run)
    batches = [batch for batch in _batches(predictions) if len(batch) >= _MIN_BATCH / 2]
    if not batches:
        raise EmptyError("Accuracy is scored once a model has predicted four trials.")
    ends = [batch[-1] + 1 for batch in batches]
    pairs = [(predictions.scores[batch], run.latency_s[batch]) for batch in batches]
    return [
        Curve("Pairwise accuracy", ends, [metrics.pairwise_accuracy(*pair) for pair in pairs]),
        *(Curve(f"Top {k}", ends, [metrics.top_k(*pair, k) for pair in pairs]) for k in (1, 3)),
    ]


def refitted_accuracy(run: Run, cost_models: Sequence[Any]) -> list[Curve]:
    """Return each model's pairwise accuracy on stretches of trials, fitted to those before.

    A model is a name or an object, which is copied.
    """
    if len(run) < 2 * _MIN_BATCH or not cost_models:
        raise EmptyError(f"This needs a model, and {2 * _MIN_BATCH} trials.")
    cuts, curves = _cuts(run), []
    for model in cost_models:
        scores = _refitted_scores(run, model)
        accuracies = [
            metrics.pairwise_accuracy(scores[stretch], run.latency_s[stretch])
            for stretch in _stretches(run)[1:]
        ]
        name = model if isinstance(model, str) else type(model).__name__
        curves.append(Curve(name, cuts[2:], accuracies))
    return curves


def _cuts(run: Run) -> list[int]:
    refits = min(_MAX_REFITS, len(run) // _MIN_BATCH - 1)
    return np.linspace(0, len(run), refits + 2).astype(int).tolist()


def _stretches(run: Run) -> list[slice]:
    cuts = pairwise(_cuts(run))
    return [slice(start, end, (end - start) // _MAX_STRETCH + 1) for start, end in cuts]


def _refitted_scores(run: Run, cost_model: Any) -> np.ndarray:
    """Return each trial's score by a model of the stretches before its own; NaN if it has none."""
    known = _refits.setdefault(run, {})
    if isinstance(cost_model, str) and cost_model in known:
        return known[cost_model]
    strategy, model = Method(cost_model=cost_model).new_plug_ins()
    search = Search(run.space, strategy, model, np.random.default_rng(0))
    scores = np.full(len(run), np.nan)
    for stretch in _stretches(run):
        trials = run.trials[stretch]
        if stretch.start:
            scores[stretch] = search.predict(Candidates(run.space, trials.rows))
        search.tell(trials)
    if isinstance(cost_model, str):
        known[cost_model] = scores
    return scores


def worst_misses(run: Run, count: int = 6) -> list[Miss]:
    """Return the trials whose speed was farthest from the speed at their predicted rank."""
    predictions = of(run)
    all_speeds, misses = run.best_s / run.latency_s, []
    for batch in _batches(predictions):
        speeds = all_speeds[batch]
        predicted_ranks, true_ranks = _ranks(predictions.scores[batch]), _ranks(speeds)
        errors = np.abs(speeds - np.sort(speeds)[::-1][predicted_ranks])
        for i in np.argsort(-errors)[:count]:
            ranks = int(predicted_ranks[i]) + 1, int(true_ranks[i]) + 1
            misses.append((errors[i], Miss(int(batch[i]), *ranks, len(batch))))
    return [miss for error, miss in sorted(misses, reverse=True)[:count] if error > 0]


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return each value's rank, with 0 for the highest."""
    return (-values).argsort().argsort()
