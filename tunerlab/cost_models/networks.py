"""Neural cost models: pretrained on history with a rank loss, then fine-tuned on the task."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from tunerlab.cost_models import encoders, pretraining
from tunerlab.cost_models.columns import default_groups
from tunerlab.cost_models.gaussian import single_threaded_blas
from tunerlab.cost_models.last_layer import Activations, BayesianLastLayer
from tunerlab.cost_models.pretraining import Pretrained
from tunerlab.cost_models.tables import Featuriser, Minibatch, TaskTable
from tunerlab.cost_models.training import Adam, rank_loss, single_threaded
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.spaces.space import Space

_MAX_TRIALS = 256
_PREDICTION_BATCH = 1024
_PROBES = 128
_OTHER_TASKS_A_STEP = 3


@dataclass
class Learner:
    """A network that is being fine-tuned, and the trials of each task that it serves."""

    featuriser: Featuriser
    network: encoders.Scorer
    optimiser: Adam
    tasks: dict[Space, TaskTable] = field(default_factory=dict)
    steps: int = 0
    discriminator: tuple[nn.Module, Adam] | None = None  # Moses's


class NeuralModel:
    """An encoder and a linear head, whose scores rank the configs.

    `frozen` keeps a pretrained network as it is. `needs` chooses the groups of features, which are
    otherwise all that the task has but the analytic cost. `optimism` scales the bonus for what its
    Bayesian last layer is unsure of. The tasks of one model share a network.
    """

    encoder: encoders.EncoderClass
    needs: tuple[str, ...] = ()
    pretraining_steps = 600
    learning_rate = 1e-3  # for fine-tuning

    def __init__(
        self, frozen: bool = False, needs: tuple[str, ...] = (), optimism: float = 1.0
    ) -> None:
        self.frozen, self.needs, self.optimism = frozen, needs or self.needs, optimism
        self._chosen_groups = needs
        self._rng = np.random.default_rng(0)
        self._learners: dict[Hashable, Learner] = {}
        self._learner: Learner | None = None
        self._pretrained: Pretrained | None = None
        self._trials: Trials | None = None
        self._last_layer: tuple[int, BayesianLastLayer] | None = None  # as of so many steps

    def use_generator(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def share_through(self, store: dict[Any, Any]) -> None:
        self._learners = store

    def reads(self, space: Space) -> tuple[str, ...]:
        return self._chosen_groups or default_groups(space)

    def learn(self, history: Sequence[Trials], space: Space) -> None:
        seed, steps = int(self._rng.integers(1 << 32)), self.pretraining_steps
        groups = self._chosen_groups or default_groups(space, history)
        self._start_from(pretraining.pretrain(self.encoder, groups, tuple(history), steps, seed))

    def load_bundled(self) -> bool:
        if self._chosen_groups or not pretraining.path_of(self.encoder).exists():
            return False
        self._start_from(pretraining.bundled(self.encoder))
        return True

    @single_threaded(gradients=True)
    def _start_from(self, pretrained: Pretrained) -> None:
        if pretrained not in self._learners:
            network = copy.deepcopy(pretrained.network)
            optimiser = Adam(network.parameters())
            self._learners[pretrained] = Learner(pretrained.featuriser, network, optimiser)
        self._pretrained, self._learner = pretrained, self._learners[pretrained]

    def _untrained(self, trials: Trials) -> Learner:
        space = trials.space
        if (key := (space.operator.family, *space.knobs)) not in self._learners:
            sample = Candidates.spread_over(space) + trials
            featuriser = pretraining.featuriser_for(self.encoder, self.reads(space), [sample])
            network = pretraining.untrained(self.encoder, featuriser, self._rng)
            self._learners[key] = Learner(featuriser, network, Adam(network.parameters()))
        return self._learners[key]

    @single_threaded(gradients=True)
    def fit(self, trials: Trials) -> None:
        if self.frozen and self._pretrained:
            return
        self._learner = learner = self._learner or self._untrained(trials)
        new_count = len(trials) - len(self._trials or ())
        steps = int(np.clip(3 * new_count, 3, 60 if self._pretrained else 150))
        self._trials = trials
        learner.tasks[trials.space] = TaskTable(learner.featuriser, trials.thinned(_MAX_TRIALS))
        self._fine_tune(learner, [self._draw(learner, trials.space) for _ in range(steps)])
        learner.steps += steps

    def _draw(self, learner: Learner, space: Space) -> Minibatch:
        """Return trials of this task, and a few of others that share the network."""
        others = [table for other, table in learner.tasks.items() if other is not space]
        drawn = self._rng.permutation(len(others))[:_OTHER_TASKS_A_STEP]
        draws = [others[i].draw(self._rng, 24) for i in drawn]
        return Minibatch.of([learner.tasks[space].draw(self._rng, 128), *draws])

    def _fine_tune(self, learner: Learner, batches: Sequence[Minibatch]) -> None:
        learning_rate = self.learning_rate if self._pretrained else 4 * self.learning_rate
        for batch in batches:
            scores, _hidden = learner.network(*batch.table)
            learner.optimiser.step(rank_loss(scores, batch.speed, batch.draw), learning_rate)

    def predict(self, candidates: Candidates) -> np.ndarray:
        return self._forward(candidates).scores

    def promise(self, candidates: Candidates) -> np.ndarray:
        """Return the upper confidence bound, `optimism` standard deviations above the score."""
        batch = self._forward(candidates)
        if self._trials is None or not self.optimism:
            return batch.scores
        with single_threaded_blas():
            return batch.scores + self.optimism * self._fitted_last_layer(self._trials).std(batch)

    def _fitted_last_layer(self, trials: Trials) -> BayesianLastLayer:
        """It is fitted again whenever the network has changed, perhaps for another task."""
        assert self._learner is not None
        if self._last_layer is None or self._last_layer[0] != self._learner.steps:
            probes = self._forward(Candidates.spread_over(trials.space, _PROBES))
            trials, seed = trials.thinned(_MAX_TRIALS), int(self._rng.integers(1 << 32))
            fitted = BayesianLastLayer(probes, self._forward(trials), trials.log_speed, seed)
            self._last_layer = self._learner.steps, fitted
        return self._last_layer[1]

    @single_threaded(gradients=False)
    def _forward(self, candidates: Candidates) -> Activations:
        assert self._learner is not None
        featuriser, network, parts = self._learner.featuriser, self._learner.network, []
        for start in range(0, len(candidates), _PREDICTION_BATCH):
            table = featuriser(candidates[start : start + _PREDICTION_BATCH])
            scores, hidden = network(*table)
            parts.append((table.flat, hidden, scores))
        return Activations(*(torch.cat(column).numpy() for column in zip(*parts, strict=True)))


class MLP(NeuralModel):
    """Two hidden layers on the flat features."""

    encoder = encoders.FeedForward
    pretraining_steps = 1000


class TreeGRU(NeuralModel):
    """AutoTVM's recurrent model of the loop nest."""

    encoder = encoders.LoopGRU
    needs = ("plan",)
    pretraining_steps = 400


class Attention(NeuralModel):
    """Self-attention over the loops, or over the knobs, after Verma et al."""

    encoder = encoders.SelfAttention
