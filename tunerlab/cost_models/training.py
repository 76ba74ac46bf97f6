"""What training the networks takes: one thread, seeded weights, the rank loss and Adam."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

_thread_pools = ThreadpoolController()


@contextmanager
def single_threaded(gradients: bool) -> Iterator[None]:
    """Run PyTorch on this thread alone, with or without gradients, whatever the caller's mode.

    Threads that share tensors this small mostly wait for each other.
    """
    torch.get_num_threads()  # or a new thread's first operator would set the number again
    with (
        _thread_pools.limit(limits=1, user_api="openmp"),
        torch.inference_mode(not gradients),
        torch.set_grad_enabled(gradients),
    ):
        yield


def rank_loss(scores: Tensor, speed: Tensor, task: Tensor) -> Tensor:
    """Return the pairwise logistic loss, over the pairs of trials of one task.

    The faster a pair's better trial is, the more the pair counts.
    """
    is_pair = (speed[:, None] > speed) & (task[:, None] == task)
    faster, slower = is_pair.nonzero(as_tuple=True)
    weight = 0.3 + speed[faster]
    loss = nn.functional.softplus(scores.index_select(0, slower) - scores.index_select(0, faster))
    return (loss * weight).sum() / weight.sum().clamp(min=1e-6)


def seeded[Module: nn.Module](build: Callable[[], Module], rng: np.random.Generator) -> Module:
    """Build a module whose weights neither use nor disturb PyTorch's global generator."""
    with torch.device("meta"):
        module = build()
    generator = torch.Generator().manual_seed(int(rng.integers(1 << 32)))
    weights = {}
    for name, weight in module.named_parameters():
        bound = (3 / weight.shape[1]) ** 0.5 if weight.ndim > 1 else 0.05
        empty = torch.empty(weight.shape, dtype=torch.float32, device="cpu")
        weights[name] = empty.uniform_(-bound, bound, generator=generator)
    module.load_state_dict(weights, assign=True)
    return module


def flattened(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


class Adam:
    """Adam on one flat vector of weights, whose update can be masked before it is applied.

    `torch.optim` cannot do that, and spends seconds on importing its compiler.
    """

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights, self._steps = list(weights), 0
        self._first_moment = torch.zeros_like(flattened(self.weights))
        self._second_moment = self._first_moment.clone()

    def step(self, loss: Tensor, learning_rate: float) -> None:
        self.apply(self.update_for(self.gradient(loss), learning_rate))

    def gradient(self, loss: Tensor) -> Tensor:
        return flattened(torch.autograd.grad(loss, self.weights, materialize_grads=True))

    def update_for(self, gradient: Tensor, learning_rate: float) -> Tensor:
        """Advance the moments, and return what to add to the weights."""
        self._steps += 1
        self._first_moment.lerp_(gradient, 0.1)
        self._second_moment.lerp_(gradient * gradient, 0.01)
        scale = (self._second_moment / (1 - 0.99**self._steps)).sqrt_().add_(1e-8)
        return self._first_moment * (-learning_rate / (1 - 0.9**self._steps)) / scale

    def apply(self, update: Tensor) -> None:
        with torch.no_grad():
            parts = update.split([weight.numel() for weight in self.weights])
            for weight, part in zip(self.weights, parts, strict=True):
                weight += part.view_as(weight)
