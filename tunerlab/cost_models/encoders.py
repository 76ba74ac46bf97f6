"""The networks' encoders, each of which turns a config's features into one vector.

All take the fields of a `tables.Table`: `flat` features, a sequence of `tokens` (one for each
loop or knob), and a `mask` of the tokens that are present.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

WIDTH = 64  # of the vector
EncoderClass = Callable[[int, int], nn.Module]  # takes the sizes of the flat features and a token


class Scorer(nn.Module):
    """An encoder and a linear head."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body, self.head = body, nn.Linear(WIDTH, 1)

    def forward(self, flat: Tensor, tokens: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scores, and the hidden features that they are read from."""
        hidden = self.body(flat, tokens, mask)
        return self.head(hidden)[:, 0], hidden


class FeedForward(nn.Module):
    """Two hidden layers, which read the flat features alone."""

    def __init__(self, flat_size: int, token_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(flat_size, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH), nn.ReLU()
        )

    def forward(self, flat: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.layers(flat)


class LoopGRU(nn.Module):
    """A GRU that folds the loops from the innermost out.

    A softmax spreads each loop's state over a few slots, and the slots are summed over the loops.
    """

    _SLOTS = 4

    def __init__(self, flat_size: int, token_size: int) -> None:
        super().__init__()
        state_size = WIDTH // 2
        self.start = nn.Linear(flat_size, state_size)
        self.gru = nn.GRU(token_size, state_size, batch_first=True)
        self.slot = nn.Linear(state_size, self._SLOTS)
        self.merge = nn.Linear(self._SLOTS * state_size, WIDTH)

    def forward(self, flat: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
        states = self.gru(tokens, self.start(flat).tanh()[None])[0]
        shares = self.slot(states).softmax(-1) * mask[..., None]
        return self.merge((shares.mT @ states).flatten(1))


class SelfAttention(nn.Module):
    """One layer of masked self-attention with a residual, summed over the tokens.

    The flat features are embedded as one more token, and also join the sum.
    """

    _HEADS, _EMBEDDING_SIZE = 2, WIDTH // 2

    def __init__(self, flat_size: int, token_size: int) -> None:
        super().__init__()
        size = self._EMBEDDING_SIZE
        self.context = nn.Sequential(nn.Linear(flat_size, 2 * WIDTH), nn.ReLU())
        self.embed_context = nn.Linear(2 * WIDTH, size)
        self.embed = nn.Linear(token_size, size)
        self.qkv = nn.Linear(size, 3 * size)
        self.merge = nn.Sequential(nn.Linear(2 * WIDTH + size, WIDTH), nn.ReLU())

    def forward(self, flat: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
        context = self.context(flat)
        x = torch.cat([self.embed_context(context)[:, None], self.embed(tokens).relu()], 1)
        mask = nn.functional.pad(mask, (1, 0), value=True)
        q, k, v = self.qkv(x).unflatten(-1, (3, self._HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        x = (x + attended.transpose(1, 2).flatten(2)) * mask[..., None]
        return self.merge(torch.cat([context, x.sum(1) / x.shape[1] ** 0.5], 1))
