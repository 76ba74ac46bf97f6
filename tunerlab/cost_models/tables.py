"""The networks' inputs: configs as tensors, and minibatches of trials."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tunerlab.cost_models.columns import Columns
from tunerlab.cost_models.forest import varying_columns
from tunerlab.features.candidates import Candidates, Trials
from tunerlab.features.groups import LOOPS, PER_LOOP

_MAX_KNOB_TOKENS = 16


class Table(NamedTuple):
    """Each tensor has a row for each config."""

    flat: Tensor
    tokens: Tensor  # one for each loop, or without plans for each knob
    mask: Tensor  # whether each token is present

    def take(self, positions: np.ndarray | slice) -> "Table":
        return Table(*(tensor[positions] for tensor in self))

    @staticmethod
    def concatenate(tables: Iterable["Table"]) -> "Table":
        return Table(*map(torch.cat, zip(*tables, strict=True)))


@dataclass(frozen=True, eq=False)
class Featuriser:
    """Turns batches into tables of the columns that vary, standardised."""

    columns: Columns
    varying: np.ndarray  # positions among the columns
    centre: np.ndarray  # of each that varies
    scale: np.ndarray
    knob_tokens: int  # how many of the first become tokens
    has_loop_tokens: bool

    @classmethod
    def of(
        cls, samples: Sequence[Candidates], groups: Sequence[str], with_tokens: bool
    ) -> "Featuriser":
        has_loop_tokens = with_tokens and "plan" in groups
        if has_loop_tokens:
            groups = [group for group in groups if group != "plan"]
        columns = Columns.of((batch.space for batch in samples), groups or ["workload"])
        table = np.vstack([columns(batch) for batch in samples])
        varying = varying_columns(table)
        centre, scale = table.mean(axis=0)[varying], np.maximum(table.std(axis=0), 0.5)[varying]
        knob_count = min(int(np.sum(varying < len(columns.names))), _MAX_KNOB_TOKENS)
        return cls(columns, varying, centre, scale, knob_count * with_tokens, has_loop_tokens)

    def __call__(self, batch: Candidates) -> Table:
        flat = np.clip((self.columns(batch)[:, self.varying] - self.centre) / self.scale, -3, 3)
        tokens, mask = _loop_tokens(batch) if self.has_loop_tokens else self._knob_tokens(flat)
        return Table(*map(torch.from_numpy, (flat, tokens, mask)))

    def _knob_tokens(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return tokens and their mask. A token is a knob's one-hot code, and that by its value."""
        count = self.knob_tokens
        one_hot = np.broadcast_to(np.eye(count, dtype=np.float32), (len(flat), count, count))
        tokens = np.concatenate([one_hot, one_hot * flat[:, :count, None]], axis=2)
        return tokens, np.ones(tokens.shape[:2], bool)

    @property
    def sizes(self) -> tuple[int, int]:
        """The length of a table's flat features, and of each token."""
        return len(self.varying), PER_LOOP if self.has_loop_tokens else 2 * self.knob_tokens

    def describe(self) -> dict[str, Any]:
        """Return it in JSON's types. `from_description` reverses this."""
        arrays = {name: getattr(self, name).tolist() for name in ("varying", "centre", "scale")}
        tokens = {"knob_tokens": self.knob_tokens, "has_loop_tokens": self.has_loop_tokens}
        return asdict(self.columns) | arrays | tokens

    @classmethod
    def from_description(cls, stored: dict[str, Any]) -> "Featuriser":
        return cls(
            Columns(tuple(stored["names"]), tuple(stored["groups"])),
            np.array(stored["varying"]),
            np.array(stored["centre"], np.float32),
            np.array(stored["scale"], np.float32),
            stored["knob_tokens"],
            stored["has_loop_tokens"],
        )


def _loop_tokens(batch: Candidates) -> tuple[np.ndarray, np.ndarray]:
    """Return tokens and their mask. A token is a loop's features, which begin with its extent."""
    tokens = batch.features("plan")[:, : LOOPS * PER_LOOP].reshape(len(batch), LOOPS, -1) / 6
    return tokens, tokens[:, :, 0] > 0


class Minibatch(NamedTuple):
    table: Table
    speed: Tensor
    draw: Tensor  # only trials of one draw are of one task, and so can be compared

    @staticmethod
    def of(draws: Sequence[tuple[Table, Tensor]]) -> "Minibatch":
        tables, speeds = zip(*draws, strict=True)
        numbers = np.repeat(range(len(draws)), list(map(len, speeds)))
        return Minibatch(Table.concatenate(tables), torch.cat(speeds), torch.from_numpy(numbers))


class TaskTable:
    """One task's trials, the fastest first, to draw minibatches from."""

    def __init__(self, featuriser: Featuriser, trials: Trials) -> None:
        in_order = trials[np.argsort(-trials.speed, kind="stable")]
        self.table = featuriser(in_order)
        self._speed = torch.tensor(in_order.speed, dtype=torch.float32)

    def __len__(self) -> int:
        return len(self._speed)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Table, Tensor]:
        """Return up to `count` trials and their speeds.

        Half are drawn evenly over the logarithm of the rank. A search lives on the order of the
        fastest few, which an even draw from thousands would hardly ever hold.
        """
        if len(self) <= count:
            return self.table, self._speed
        fast = ((len(self) + 1) ** rng.random(count // 2)).astype(int) - 1
        positions = np.r_[fast, rng.integers(len(self), size=count - len(fast))]
        return self.table.take(positions), self._speed[positions]
