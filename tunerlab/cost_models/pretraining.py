"""Train a network on history with a rank loss, and keep the result in a file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.torch import save

from tunerlab.core.files import replacing
from tunerlab.cost_models import prior
from tunerlab.cost_models.encoders import EncoderClass, FeedForward, Scorer
from tunerlab.cost_models.tables import Featuriser, Minibatch, Table, TaskTable
from tunerlab.cost_models.training import Adam, rank_loss, seeded, single_threaded
from tunerlab.features.candidates import Candidates, Trials

FOLDER = Path(__file__).parent
_WARM_UP_STEPS = 20
_TASKS_A_STEP, _TRIALS_A_TASK = 6, 32
_KEPT_SOURCE_TRIALS = 192


@dataclass(frozen=True, eq=False)
class Pretrained:
    """A network, and a few of the configs that it learned from, for Moses's discriminator."""

    featuriser: Featuriser
    network: Scorer
    source: Table

    def save(self, path: Path) -> None:
        tensors = self.network.state_dict() | self.source._asdict()
        metadata = {"featuriser": json.dumps(self.featuriser.describe())}
        with replacing(path) as partial:
            partial.write_bytes(save({k: v.contiguous() for k, v in tensors.items()}, metadata))


def path_of(encoder: EncoderClass) -> Path:
    """Return the file that has an encoder's weights from the bundled recordings."""
    return FOLDER / f"{encoder.__name__}.safetensors"


@cache
def bundled(encoder: EncoderClass) -> Pretrained:
    with safe_open(path_of(encoder), "pt") as file:
        featuriser = Featuriser.from_description(json.loads(file.metadata()["featuriser"]))
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    source = Table(*map(tensors.pop, Table._fields))
    network = untrained(encoder, featuriser, np.random.default_rng(0))
    network.load_state_dict(tensors)
    return Pretrained(featuriser, network, source)


def featuriser_for(
    encoder: EncoderClass, groups: Sequence[str], samples: Sequence[Candidates]
) -> Featuriser:
    return Featuriser.of(samples, groups, with_tokens=encoder is not FeedForward)


def untrained(encoder: EncoderClass, featuriser: Featuriser, rng: np.random.Generator) -> Scorer:
    return seeded(lambda: Scorer(encoder(*featuriser.sizes)), rng)


@lru_cache(4)
def _tables(
    encoder: EncoderClass, groups: tuple[str, ...], history: tuple[Trials, ...]
) -> tuple[Featuriser, list[TaskTable]]:
    tasks = prior.thinned(history)
    featuriser = featuriser_for(encoder, groups, tasks)
    return featuriser, [TaskTable(featuriser, trials) for trials in tasks]


@lru_cache(64)
@single_threaded(gradients=True)
def pretrain(
    encoder: EncoderClass,
    groups: tuple[str, ...],
    history: tuple[Trials, ...],
    steps: int,
    seed: int,
) -> Pretrained:
    """Its first weights and its minibatches follow from the seed."""
    (featuriser, tasks), rng = _tables(encoder, groups, history), np.random.default_rng(seed)
    network = untrained(encoder, featuriser, rng)
    optimiser = Adam(network.parameters())

    def draw(count: int, trials_a_task: int) -> Minibatch:
        drawn = rng.integers(len(tasks), size=count)
        return Minibatch.of([tasks[i].draw(rng, trials_a_task) for i in drawn])

    for step in range(steps):
        batch = draw(_TASKS_A_STEP, _TRIALS_A_TASK)
        learning_rate = 6e-3 * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
        optimiser.step(rank_loss(network(*batch.table)[0], batch.speed, batch.draw), learning_rate)
    return Pretrained(featuriser, network, draw(_KEPT_SOURCE_TRIALS // 2, 2).table)
