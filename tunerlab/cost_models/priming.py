"""Give a cost model its history or a prior, before the first trial."""

from collections.abc import Sequence

from tunerlab.cost_models import sources
from tunerlab.cost_models.interface import (
    AdoptsPrior,
    CostModel,
    KnowsSpaces,
    LearnsFromHistory,
    Pretrained,
    ShipsWeights,
    features_needed,
)
from tunerlab.cost_models.prior import Prior, bundled, has_cpu_plans
from tunerlab.features.candidates import Trials
from tunerlab.spaces.space import Space


def prime(
    model: CostModel, space: Space, history: Sequence[Trials] | None, prior: Prior | None = None
) -> bool:
    """Prime a model, and return whether it can now predict with no trials.

    A `history` of None stands for `prior`, or without one for the bundled recordings.
    """
    if history is None and prior is not None:
        if isinstance(model, AdoptsPrior):
            model.adopt(prior)
            return True
    elif isinstance(model, LearnsFromHistory):
        if history is None and has_cpu_plans(space):
            if isinstance(model, AdoptsPrior):
                model.adopt(bundled())
                return True
            if isinstance(model, ShipsWeights) and model.load_bundled():
                return True
            history = _bundled_history(space)
        # A stored template has no loop features, unless its code is at hand.
        history = [t for t in history or () if t.space.offers.issuperset(features_needed(model))]
        if history:
            model.learn(history, space)
            return True
    if isinstance(model, KnowsSpaces):
        return bool(model.knows(space))
    return isinstance(model, Pretrained) and bool(model.pretrained)


def _bundled_history(space: Space) -> Sequence[Trials]:
    from tunerlab import datasets  # the default model needs none of its readers

    return sources.relevant(datasets.bundled().tasks, space)
