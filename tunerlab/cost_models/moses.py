"""Moses (Zhao et al.): adapt a pretrained MLP through its transferable weights alone."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tunerlab.cost_models import encoders
from tunerlab.cost_models.networks import MLP, Learner
from tunerlab.cost_models.tables import Minibatch, Table
from tunerlab.cost_models.training import Adam, flattened, rank_loss, seeded

_DISCRIMINATOR_LEARNING_RATE = 1e-2
_SOURCE_TRIALS_A_STEP = 32


class Moses(MLP):
    """In each fit, the `share` of weights with the largest |w dL/dw| learn, and the rest `decay`.

    A domain discriminator, behind a gradient that is reversed and scaled by `adversary`, keeps the
    hidden features from telling source from target. With no history this is the plain MLP.

    `transferable` has the latest fit's choice: a mask for each tensor of weights, by name.
    """

    def __init__(
        self,
        share: float = 0.5,
        decay: float = 1e-3,
        adversary: float = 0.01,
        needs: tuple[str, ...] = (),
        optimism: float = 1.0,
    ) -> None:
        if not 0 < share <= 1:
            raise ValueError(f"share={share!r}: expected more than 0, and at most 1")
        super().__init__(needs=needs, optimism=optimism)
        self.share, self.decay, self.adversary = share, decay, adversary
        self.transferable: dict[str, np.ndarray] = {}

    def _fine_tune(self, learner: Learner, batches: Sequence[Minibatch]) -> None:
        if self._pretrained is None:
            return super()._fine_tune(learner, batches)
        optimiser, source, mask = learner.optimiser, self._pretrained.source, None
        for batch in batches:
            scores, hidden = learner.network(*batch.table)
            loss = rank_loss(scores, batch.speed, batch.draw)
            if self.adversary:
                drawn = source.take(
                    self._rng.integers(len(source.flat), size=_SOURCE_TRIALS_A_STEP)
                )
                loss = loss - self.adversary * self._train_discriminator(learner, hidden, drawn)
            gradient, weights = optimiser.gradient(loss), flattened(optimiser.weights)
            if mask is None:
                mask = self._choose_transferable(learner.network, (weights * gradient).abs())
            # The update is masked, as momentum would move a weight whose gradient alone was.
            update = optimiser.update_for(gradient, self.learning_rate)
            optimiser.apply(torch.where(mask, update, -self.decay * weights))

    def _train_discriminator(
        self, learner: Learner, target_hidden: Tensor, source: Table
    ) -> Tensor:
        """Train the discriminator one step, and return its loss for the encoder to raise."""
        if learner.discriminator is None:
            layer = seeded(lambda: nn.Linear(encoders.WIDTH, 1), self._rng)
            learner.discriminator = layer, Adam(layer.parameters())
        discriminator, optimiser = learner.discriminator

        def loss(target: Tensor, source: Tensor) -> Tensor:
            errors = (-discriminator(target), discriminator(source))
            return torch.stack([nn.functional.softplus(error).mean() for error in errors]).mean()

        _, source_hidden = learner.network(*source)
        detached_loss = loss(target_hidden.detach(), source_hidden.detach())
        optimiser.step(detached_loss, _DISCRIMINATOR_LEARNING_RATE)
        return loss(target_hidden, source_hidden)

    def _choose_transferable(self, network: nn.Module, importance: Tensor) -> Tensor:
        """Return a flat mask of the most important weights, and keep it as `transferable`."""
        mask = torch.zeros(len(importance), dtype=torch.bool)
        mask[importance.topk(round(self.share * len(importance)), sorted=False).indices] = True
        parameters = dict(network.named_parameters())
        parts = mask.split([weight.numel() for weight in parameters.values()])
        self.transferable = {
            name: part.view(weight.shape).numpy()
            for (name, weight), part in zip(parameters.items(), parts, strict=True)
        }
        return mask
