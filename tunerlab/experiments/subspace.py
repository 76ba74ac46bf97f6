"""Choose a part of a CPU template's space that is small enough to measure whole."""

from math import prod
from typing import Any

import numpy as np

from tunerlab.features.candidates import Candidates
from tunerlab.search.state import choices
from tunerlab.spaces.space import Space, hashes

MIN_CONFIGS = 2000
_ROWS_IN_ORDER = (4, 7, 2, 14, 6, 1, 3, 10, 5, 8, 12, 9, 11, 13, *range(15, 31))


def restriction(space: Space, min_configs: int = MIN_CONFIGS) -> dict[str, list[Any]]:
    """Return the values that some knobs keep. Register tiles are added until there are enough.

    It varies what decides most of the speed: the kind of program, the vectors and the register
    tile. Varying the minor knobs instead would fill it with near copies of the best config.
    """
    full = max(space.knobs["lanes"])
    wanted: dict[str, Any] = {
        "winograd_tile": (2, 4),
        "lanes": (4, 8, 16),
        "tile_n": (4, 8, 16, full, 2 * full, 3 * full, 4 * full, 6 * full),
        "split_m": (1, space.cpu.threads),
        "split_n": (1, 2 * space.cpu.threads),
        "split_k": (1,),
        "order": ("mn",),
        "unroll": (1,),
        "threads": (space.cpu.threads,),
    }
    for count in range(1, len(_ROWS_IN_ORDER) + 1):
        wanted["tile_m"] = _ROWS_IN_ORDER[:count]
        kept = {
            name: [value for value in values if value in wanted[name]]
            for name, values in space.knobs.items()
            if name in wanted
        }
        if kept["tile_m"] and len(configs(space, kept)) >= min_configs:
            break
    return kept


def configs(space: Space, kept: dict[str, list[Any]]) -> Candidates:
    """Return every distinct program within a restriction."""
    allowed = choices(space, kept)
    rows, exists = space.resolve(space.grid(allowed, 0, prod(map(len, allowed))))
    rows = rows[exists & space.within(rows, allowed)]
    return Candidates(space, rows[np.unique(hashes(rows), return_index=True)[1]])
