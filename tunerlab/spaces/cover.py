"""The patchwork of register tiles that covers one shape's product, and what padding would waste."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tunerlab.sizes import ceil_div
from tunerlab.spaces.space import Config
from tunerlab.spaces.template import TemplateSpace


@dataclass(frozen=True)
class Cover:
    """`rows` and `columns` are the edges of the tiles, and `tile` is the largest of them."""

    rows: np.ndarray
    columns: np.ndarray
    tile: tuple[int, int]
    overlap: int  # the columns by which the last vector is moved back, or cut short

    @classmethod
    def of(cls, part: TemplateSpace, config: Config) -> "Cover":
        """`part` is a space of one shape."""
        t = part.tiling(config)
        lanes = 1 if config.get("vector_axis") == "k" else t.lanes
        width = getattr(part.operator, "n", t.extents.vectors * lanes)
        firsts = t.vector_of(np.arange(t.column_tiles), 0) * lanes
        columns = np.r_[firsts[firsts < width], width]
        rows, tile = t.row_of(np.arange(t.row_tiles + 1)), (t.i.extent, t.v.extent * lanes)
        return cls(rows, columns, tile, -width % lanes)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.rows[-1]), int(self.columns[-1])

    @property
    def padded(self) -> tuple[int, int]:
        """The shape that whole tiles of the one size would compute."""
        rows, columns = (ceil_div(n, t) * t for n, t in zip(self.shape, self.tile, strict=True))
        return rows, columns

    @property
    def waste(self) -> float:
        """The share of that padded work which is thrown away."""
        return float(1 - np.prod(self.shape) / np.prod(self.padded))

    def __str__(self) -> str:
        def sums(edges: np.ndarray) -> str:
            counts = sorted(Counter(np.diff(edges).tolist()).items(), reverse=True)
            return f"{edges[-1]} = " + " + ".join(f"{count} x {size}" for size, count in counts)

        return f"Rows: {sums(self.rows)}. Columns: {sums(self.columns)}." + (
            f" Lanes of the last vector that do no new work: {self.overlap}." * bool(self.overlap)
        )
