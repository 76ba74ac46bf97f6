"""FTuner's uKernels on a GPU: register tiles inside shared-memory tiles."""

import numpy as np

from tunerlab.core.sizes import ceil_div
from tunerlab.spaces.gpu.space import GpuSpace
from tunerlab.spaces.space import hashes

_MIN_WARPS, _MAX_WARPS = 2, 16  # in a block
_BUFFERS = 2
_RESIDENT_WARPS = 8  # that a core needs in order to hide its waits


def listed(space: GpuSpace, choices: list[np.ndarray]) -> np.ndarray:
    """Return the rows within `choices` that can launch, in whole warps, with the widest loads."""
    allowed = dict(zip(space.knobs, choices, strict=True))
    allowed["vector"] = allowed["vector"][-1:]
    buffers = np.asarray(space.knobs["buffers"])[allowed["buffers"]]
    allowed["buffers"] = allowed["buffers"][[np.abs(buffers - _BUFFERS).argmin()]]
    allowed["unroll"] = allowed["unroll"][:1]
    rows, exists = space.resolve(space.grid(list(allowed.values()), 0, 1 << 20))
    rows = rows[exists & space.within(rows, choices)]
    rows = rows[np.unique(hashes(rows), return_index=True)[1]]
    warps = space.column(rows, "threads_m") * space.column(rows, "threads_n") / space.hardware.warp
    is_usual = (warps >= _MIN_WARPS) & (warps <= _MAX_WARPS)
    return rows[is_usual] if is_usual.any() else rows


def metrics(part: GpuSpace, rows: np.ndarray) -> np.ndarray:
    """Return a row for each field of `tunerlab.spaces.ukernels.Metrics`.

    A block "fits the cache" if its shared memory and its registers let enough warps be resident.
    """
    gpu, table = part.hardware, np.empty((5, len(rows)))
    for positions, blocking in part.blockings(rows):
        resident_blocks = gpu.resident_blocks(
            blocking.threads, blocking.registers, blocking.shared_bytes
        )
        resident_warps = resident_blocks * blocking.threads / gpu.warp
        height, width, k = blocking.left.rows, blocking.right.rows, blocking.steps * blocking.tile_k
        partial_sums = 2 * height * width * (blocking.split_k > 1)
        table[:, positions] = (
            _RESIDENT_WARPS / resident_warps / 2,  # the funnel lets a half through
            blocking.blocks / (ceil_div(blocking.blocks, gpu.cores) * gpu.cores),
            blocking.utilisation,
            height * width * k / ((height + width) * k + partial_sums),
            blocking.sums / (blocking.left.tile + blocking.right.tile),
        )
    return table
