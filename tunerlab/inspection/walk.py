"""The order in which a program works through the tiles of its product, one step at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tunerlab.inspection import kernels
from tunerlab.spaces.cover import Cover
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.space import Space


class Box(NamedTuple):
    """Rows and columns of the product. The ends are not included."""

    top: int
    bottom: int
    left: int
    right: int


class Counter(NamedTuple):
    """A loop at one step. Its `name` is that of the loop nest, and `passes` counts from 1."""

    name: str
    passes: int
    extent: int
    moves_to: str


class Step(NamedTuple):
    """`counters` are the outermost first. `visited` were worked on in this part of the sum."""

    counters: list[Counter]
    active: Box
    block: Box
    visited: list[Box]

    @property
    def advanced(self) -> Counter | None:
        """The loop that has just moved on; None at the first step."""
        return next((counter for counter in reversed(self.counters) if counter.passes > 1), None)


@dataclass(frozen=True)
class CpuWalk:
    """A step is one register tile's share of one part of the sum."""

    cover: Cover
    parts: int
    is_by_columns: bool

    def _block_tiles(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the edges of the blocks, counted in tiles."""
        rows, columns = self.cover.rows, self.cover.columns
        down = rows.searchsorted(self.cover.block_rows)
        return down, columns.searchsorted(self.cover.block_columns)

    def __len__(self) -> int:
        return (len(self.cover.rows) - 1) * (len(self.cover.columns) - 1) * self.parts

    def block_starts(self) -> np.ndarray:
        """Return the first step of each block."""
        steps = np.outer(*map(np.diff, self._block_tiles())).ravel() * self.parts
        return steps.cumsum() - steps

    def step(self, index: int) -> Step:
        (down, across), starts = self._block_tiles(), self.block_starts()
        number = int(starts.searchsorted(index, "right")) - 1
        m, n = divmod(number, len(across) - 1)
        rows = self.cover.rows[down[m] : down[m + 1] + 1].tolist()
        columns = self.cover.columns[across[n] : across[n + 1] + 1].tolist()
        slow, fast = (columns, rows) if self.is_by_columns else (rows, columns)
        shape = self.parts, len(slow) - 1, len(fast) - 1
        part, outer, inner = map(int, np.unravel_index(index - starts[number], shape))

        def box(along_slow: tuple[int, int], along_fast: tuple[int, int]) -> Box:
            if self.is_by_columns:
                return Box(*along_fast, *along_slow)
            return Box(*along_slow, *along_fast)

        line, block = (
            (slow[outer], slow[outer + 1]),
            Box(rows[0], rows[-1], columns[0], columns[-1]),
        )
        visited = [box((slow[0], line[0]), (fast[0], fast[-1])), box(line, (fast[0], fast[inner]))]
        lines, way = ("column", "down") if self.is_by_columns else ("row", "across")
        counters = [
            Counter("split_m", m + 1, len(down) - 1, "the next row of blocks"),
            Counter("split_n", n + 1, len(across) - 1, "the next block across"),
            Counter("split_k", part + 1, self.parts, "the next part of the sum, in the same block"),
            Counter("outer", outer + 1, shape[1], f"the block's next {lines} of tiles"),
            Counter("inner", inner + 1, shape[2], f"the next tile {way}"),
        ]
        active = box(line, (fast[inner], fast[inner + 1]))
        return Step(counters, active, block, _blocks_before(block, self.cover) + visited)


@dataclass(frozen=True)
class GpuWalk:
    """A step is `tile_k` terms of the sums of one block, all of whose threads work at once."""

    cover: Cover
    parts: int
    steps: int

    @property
    def _shape(self) -> tuple[int, ...]:
        blocks = len(self.cover.block_rows) - 1, len(self.cover.block_columns) - 1
        return self.parts, *blocks, self.steps

    def __len__(self) -> int:
        return int(np.prod(self._shape))

    def block_starts(self) -> np.ndarray:
        """Return the first step of each block."""
        return np.arange(0, len(self), self.steps)

    def step(self, index: int) -> Step:
        part, m, n, step = map(int, np.unravel_index(index, shape := self._shape))
        rows, columns = self.cover.block_rows.tolist(), self.cover.block_columns.tolist()
        block = Box(rows[m], rows[m + 1], columns[n], columns[n + 1])
        counters = [
            Counter("split_k", part + 1, shape[0], "the blocks of the next part of the sum"),
            Counter("block_m", m + 1, shape[1], "the next row of blocks"),
            Counter("block_n", n + 1, shape[2], "the next block across"),
            Counter("step", step + 1, shape[3], "the next terms of the same block's sums"),
        ]
        return Step(counters, block, block, _blocks_before(block, self.cover))


def _blocks_before(block: Box, cover: Cover) -> list[Box]:
    return [Box(0, block.top, 0, cover.shape[1]), Box(block.top, block.bottom, 0, block.left)]


def of(space: Space, config: Mapping[str, Any]) -> CpuWalk | GpuWalk:
    """Return the walk through one product of a config; for a range, at its largest.

    Blocks that run side by side are taken one after another, in the order of their loops.
    """
    cover, part = kernels.tiling(space, config), space.parts[-1]
    if isinstance(part, GpuSpace):
        return GpuWalk(cover, config["split_k"], int(part.blocking(dict(config)).steps))
    return CpuWalk(cover, config["split_k"], config["order"] == "nm")
