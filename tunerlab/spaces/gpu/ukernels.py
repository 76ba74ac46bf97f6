"""FTuner's uKernels on a GPU: register tiles inside shared-memory tiles."""

import numpy as np

from tunerlab.spaces.gpu.space import GpuSpace

_WARPS = 2, 16  # in a block
_RESIDENT_WARPS = 8  # that hide a core's waits


def listed(space: GpuSpace, choices: list[np.ndarray]) -> np.ndarray:
    """The rows within `choices` that can launch, in whole warps, with the widest loads."""
    allowed = dict(zip(space.knobs, choices, strict=True))
    allowed["vector"], allowed["unroll"] = allowed["vector"][-1:], allowed["unroll"][:1]
    allowed["buffers"] = allowed["buffers"][-1:]
    rows, exists = space.resolve(space.grid(list(allowed.values()), 0, 1 << 20))
    rows = np.unique(rows[exists & space.within(rows, choices)], axis=0)
    warps = space.column(rows, "threads_m") * space.column(rows, "threads_n") / space.hardware.warp
    is_usual = (warps >= _WARPS[0]) & (warps <= _WARPS[1])
    return rows[is_usual] if is_usual.any() else rows


def metrics(part: GpuSpace, rows: np.ndarray) -> np.ndarray:
    """The rows of `ukernels.Metrics`. A block "fits the cache" if its shared memory and its
    registers leave room for enough warps."""
    gpu, table = part.hardware, np.empty((5, len(rows)))
    for at, b in part.blockings(rows):
        warps = gpu.resident(b.threads, b.registers, b.shared_bytes) * b.threads / gpu.warp
        height, width, depth = b.left.rows, b.right.rows, b.steps * b.tile_k
        partial = 2 * height * width * (b.split > 1)
        table[:, at] = (
            _RESIDENT_WARPS / warps / 2,
            b.blocks / (-(-b.blocks // gpu.cores) * gpu.cores),
            b.filled,
            height * width * depth / ((height + width) * depth + partial),
            b.sums / (b.left.tile + b.right.tile),
        )
    return table
