"""What a cost model must offer, and what it may.

A model inherits from none of these: it only has the members.
"""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from tunerlab.core.protocols import DuckTyped
from tunerlab.cost_models.prior import Prior
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.spaces.space import Space


class CostModel(Protocol):
    """Scores configs. A higher score means faster."""

    def fit(self, trials: Trials) -> None:
        """Learn from all the trials so far. At least one of them succeeded."""

    def predict(self, candidates: Candidates) -> np.ndarray:
        """Return a score for each candidate."""


@runtime_checkable
class NeedsFeatures(Protocol, metaclass=DuckTyped):
    @property
    def needs(self) -> Sequence[str]:
        """The groups of features that it reads. A task that lacks one is refused at the start."""


@runtime_checkable
class ChoosesFeatures(Protocol, metaclass=DuckTyped):
    def reads(self, space: Space) -> Sequence[str]:
        """Return the groups of features that it reads in a space, if that is more than `needs`."""


@runtime_checkable
class Pretrained(Protocol, metaclass=DuckTyped):
    @property
    def pretrained(self) -> bool:
        """Whether it can predict before its first fit."""


@runtime_checkable
class KnowsSpaces(Protocol, metaclass=DuckTyped):
    def knows(self, space: Space) -> bool:
        """Return whether it can predict in this space before its first fit.

        This takes precedence over `pretrained`.
        """


@runtime_checkable
class LearnsFromHistory(Protocol, metaclass=DuckTyped):
    def learn(self, history: Sequence[Trials], space: Space) -> None:
        """Learn from the trials of related tasks, before any fit or prediction in `space`."""


@runtime_checkable
class AdoptsPrior(Protocol, metaclass=DuckTyped):
    def adopt(self, prior: Prior) -> None:
        """Start from a trained prior, which is quicker than learning from its recordings."""


@runtime_checkable
class ShipsWeights(Protocol, metaclass=DuckTyped):
    def load_bundled(self) -> bool:
        """Start from weights that were trained on the bundled recordings; False if it has none."""


@runtime_checkable
class Randomised(Protocol, metaclass=DuckTyped):
    def use_generator(self, rng: np.random.Generator) -> None:
        """Draw all that is random from this, which follows from the session's seed."""


@runtime_checkable
class SharesLearning(Protocol, metaclass=DuckTyped):
    def share_through(self, store: dict[Any, Any]) -> None:
        """Keep in `store` what the models of a network's other tasks, which get it too, may use."""


@runtime_checkable
class Optimistic(Protocol, metaclass=DuckTyped):
    def promise(self, candidates: Candidates) -> np.ndarray:
        """Return an upper confidence bound on each candidate's score."""


def features_needed(model: CostModel) -> tuple[str, ...]:
    return tuple(model.needs) if isinstance(model, NeedsFeatures) else ()


def features_read(model: CostModel, space: Space) -> tuple[str, ...]:
    return (
        tuple(model.reads(space)) if isinstance(model, ChoosesFeatures) else features_needed(model)
    )
