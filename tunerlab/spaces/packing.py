"""Fill a plan's constants from the operator's weights."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tunerlab.arrays import aligned
from tunerlab.sizes import evaluate
from tunerlab.spaces.plan import Buffer, Plan


class Packer:
    """Packs one operator's weights for any of its plans, and remembers the latest layouts."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights
        room = (256 << 20) // max(1, 4 * sum(weight.nbytes for weight in weights.values()))
        self._slot: Any = lru_cache(min(max(room, 4), 32))(lambda key: [])
        self.forget: Callable[[], None] = self._slot.cache_clear

    def __call__(self, plan: Plan) -> list[np.ndarray]:
        """The arrays for `plan.constants()`."""
        return [self._pack(buffer) for buffer in plan.constants()]

    def _remember(self, key: Hashable, make: Callable[[], np.ndarray]) -> np.ndarray:
        slot = self._slot(key)
        if not slot:
            slot.append(make())
        return slot[0]

    def _pack(self, buffer: Buffer) -> np.ndarray:
        assert buffer.source is not None
        weight, shape = buffer.source.buffer, tuple(map(int, buffer.shape))
        grid = dict(zip(buffer.loops, np.indices(shape, sparse=True), strict=True))
        index = tuple(np.asarray(evaluate(part, grid)) for part in buffer.source.index)
        origin = (weight.name, tuple(map(int, weight.shape)))

        def gather() -> np.ndarray:
            if derive := weight.derive:
                source = self._remember(origin, lambda: derive(self._weights))
            else:
                source = self._weights[weight.name]
            return aligned(np.broadcast_to(source.reshape(origin[1])[index], shape))

        return self._remember((origin, shape, *((i.shape, i.tobytes()) for i in index)), gather)
