"""FTuner's uKernels: register tiles inside cache tiles.

They are listed from the hardware's limits, and filtered by measures that need no training. Only a
`TiledSpace` has them; for any other space, each function here raises a `ValueError`.
"""

from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from tunerlab.core.sizes import Symbolic, ceil_div
from tunerlab.spaces.gpu import ukernels as gpu_ukernels
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.space import Space, hashes
from tunerlab.spaces.template import TemplateSpace
from tunerlab.spaces.tiled import require_tiled

STAGES = (
    "fills the registers", "fits the cache", "occupancy", "padding", "block ratio",
    "register ratio",
)  # fmt: skip
_THRESHOLD, _RELAXATION = 0.95, 0.05  # of the occupancy and of the padding
_KEPT_CACHE_TILES, _KEPT_REGISTER_TILES = 20, 10
_MIN_SUMS = 8  # that hide the latency of a multiply-add
_MAX_VECTORS = 8  # across a register tile
_MAX_POINTERS = 8
_MIN_THREADED_FLOPS = 2e5  # below this, starting threads may cost more than it saves
_MAX_LISTED = 40_000
_SPLIT_KNOBS = ("split_m", "split_n", "split_k")


@dataclass(frozen=True)
class Metrics:
    """The measures of some uKernels on one shape, with an entry for each uKernel."""

    cache: np.ndarray  # the fraction of L2 that the block's reused operand takes
    occupancy: np.ndarray  # blocks, over blocks rounded up to a multiple of the threads
    padding: np.ndarray  # real work, over the work of the patched cover
    block_ratio: np.ndarray  # multiply-adds for each element that a cache block loads
    register_ratio: np.ndarray  # the same for a register tile


def listed(space: Space, choices: list[np.ndarray]) -> np.ndarray:
    """Return the rows within `choices` that use whole vectors, and fill the registers without
    spilling them."""
    space = require_tiled(space, "uKernels")
    if isinstance(space, GpuSpace):
        return gpu_ukernels.listed(space, choices)

    # The register tiles and the cache tiles are listed apart, and then each goes with each.
    narrowed = _narrow_choices(space, choices)
    is_tile_knob = [name not in (*_SPLIT_KNOBS, "order") for name in space.knobs]
    tile_choices, block_choices = [], []
    for indices, is_of_tile in zip(narrowed, is_tile_knob, strict=True):
        tile_choices.append(indices if is_of_tile else indices[:1])
        block_choices.append(indices[:1] if is_of_tile else indices)
    tiles = _fill_registers(space, _distinct(space, space.grid(tile_choices, 0, 1 << 20)))
    blocks = space.grid(block_choices, 0, 1 << 20)

    pairs = np.arange(len(tiles) * len(blocks))
    if len(pairs) > _MAX_LISTED:
        pairs = np.random.default_rng(0).choice(pairs, _MAX_LISTED, replace=False)
    rows = np.where(is_tile_knob, tiles[pairs % len(tiles)], blocks[pairs // len(tiles)])
    rows = _distinct(space, rows)
    return rows[space.within(rows, choices)]


def are_listed(space: Space, rows: np.ndarray) -> np.ndarray:
    """Return whether each row is a uKernel, among the configs that their knobs' values make."""
    choices = [np.unique(column) for column in rows.T]
    return np.isin(hashes(rows), hashes(listed(space, choices)))


def _narrow_choices(space: TemplateSpace, choices: list[np.ndarray]) -> list[np.ndarray]:
    """Keep the widest vectors, all the threads, splits that are powers of two, and no unrolling."""
    threads, allowed = space.hardware.threads, dict(zip(space.knobs, choices, strict=True))

    def prefer(name: str, values: ArrayLike) -> None:
        is_wanted = np.isin(np.asarray(space.knobs[name])[allowed[name]], values)
        if is_wanted.any():
            allowed[name] = allowed[name][is_wanted]

    # Where the columns vary, a narrower vector may waste fewer lanes.
    widths = 2 if isinstance(space.operator.output_shape[-1], Symbolic) else 1
    allowed["lanes"] = allowed["lanes"][-widths:]
    allowed["unroll"] = allowed["unroll"][:1]
    lanes = np.asarray(space.knobs["lanes"])[allowed["lanes"]]
    prefer("tile_n", np.outer(lanes, np.arange(1, _MAX_VECTORS + 1)))
    is_small = space.parts[0].operator.flops < _MIN_THREADED_FLOPS
    prefer("threads", [threads, 1] if is_small else threads)
    for name in _SPLIT_KNOBS:
        prefer(name, [*2 ** np.arange(13), *threads * 2 ** np.arange(4)])
    return list(allowed.values())


def _fill_registers(space: TemplateSpace, tiles: np.ndarray) -> np.ndarray:
    """Keep the register tiles that fit and hide latency. A test that none passes is dropped."""
    registers = space.hardware.registers
    height = space.column(tiles, "tile_m")
    width = space.column(tiles, "tile_n") // space.column(tiles, "lanes")
    # Rows whose length varies need a pointer each, and there are few registers for those.
    needs_pointers = isinstance(space.operator.reduction_extent, Symbolic)
    max_height = _MAX_POINTERS if needs_pointers else registers // 2
    # A quarter of the registers is left for the operands; with fewer, LLVM spills.
    fits = (height * width <= 0.75 * registers) & (height <= max_height) & (width <= _MAX_VECTORS)
    for mask in (fits & (height * width >= _MIN_SUMS), fits):
        if mask.any():
            return tiles[mask]
    return tiles


def _distinct(space: TemplateSpace, rows: np.ndarray) -> np.ndarray:
    """Return one row for each distinct program among `rows`."""
    rows, exists = space.resolve(rows)
    rows = rows[exists]
    return rows[np.unique(hashes(rows), return_index=True)[1]]


def metrics(part: Space, rows: np.ndarray) -> Metrics:
    """Return the measures of `rows` in a space of one shape."""
    part = require_tiled(part, "uKernels")
    if isinstance(part, GpuSpace):
        return Metrics(*gpu_ukernels.metrics(part, rows))
    table, itemsize = np.empty((5, len(rows))), np.dtype(part.operator.dtype).itemsize
    rows_are_outer = part.column(rows, "order") == "mn"
    for positions, tiling in part.tilings(rows):
        extents = tiling.extents
        # The mean size of a cache block, and of a register tile.
        height = extents.rows / tiling.block_m.extent
        width = extents.vectors * tiling.lanes / tiling.block_n.extent
        k = prod(extents.reduction) / tiling.block_k.extent
        tile_rows, tile_vectors = tiling.i.trips, tiling.v.trips

        reused = np.where(rows_are_outer[positions], width, height) * k
        blocks = extents.batch * tiling.block_m.extent * tiling.block_n.extent
        partial_sums = 2 * height * width * (tiling.block_k.extent > 1)
        table[:, positions] = np.broadcast_arrays(
            reused * itemsize / part.hardware.l2_bytes,
            blocks / (ceil_div(blocks, tiling.threads) * tiling.threads),
            extents.utilisation * extents.vectors / (tiling.column_tiles * tile_vectors),
            height * width * k / ((height + width) * k + partial_sums),
            tile_rows * tile_vectors / (tile_rows + tile_vectors),
        )
    return Metrics(*table)


def funnel(part: Space, rows: np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the last of the `STAGES` that it passes on one shape.

    Each kind of program is filtered apart, as the measures cannot tell what packing or Winograd
    saves. A threshold is relaxed until something passes.
    """
    space = require_tiled(part, "uKernels")
    measures, reached = metrics(space, rows), np.zeros(len(rows), int)

    def identities(*names: str) -> np.ndarray:
        knobs = list(space.knobs)
        return hashes(rows[:, [knobs.index(name) for name in names if name in knobs]])

    # Streamed weights need the next panel to fit beside this one.
    max_cache = 0.25 if space.operator.streamed else 0.5
    kinds = identities(*space.major, "lanes", "threads")
    rankings = (
        (measures.block_ratio, identities(*space.block_knobs), _KEPT_CACHE_TILES),
        (measures.register_ratio, identities("tile_m", "tile_n"), _KEPT_REGISTER_TILES),
    )
    for kind in np.unique(kinds):
        alive = np.flatnonzero(kinds == kind)
        alive = alive[measures.cache[alive] <= max(max_cache, measures.cache[alive].min())]
        reached[alive] += 1
        for fraction in (measures.occupancy, measures.padding):
            alive = alive[fraction[alive] >= _relaxed_threshold(fraction[alive].max())]
            reached[alive] += 1
        for ratio, tiles, count in rankings:
            alive = alive[_has_top_tile(tiles[alive], ratio[alive], count)]
            reached[alive] += 1
    return reached


def _relaxed_threshold(best: float) -> float:
    steps = max(np.ceil((_THRESHOLD - best) / _RELAXATION), 0)
    return min(_THRESHOLD - steps * _RELAXATION, best)


def _has_top_tile(tiles: np.ndarray, ratios: np.ndarray, count: int) -> np.ndarray:
    """Return a mask of the entries whose tile is one of the `count` with the highest ratios."""
    ranked = tiles[np.argsort(-ratios, kind="stable")]
    first_seen = np.sort(np.unique(ranked, return_index=True)[1])
    return np.isin(tiles, ranked[first_seen[:count]])
