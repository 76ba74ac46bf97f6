"""The knobs of the GPU template. A config that could not launch, or would spill, does not exist."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from tunerlab.core.sizes import Size, ceil_div
from tunerlab.operators.base import MAX_ELEMENTS
from tunerlab.plans.plan import Plan
from tunerlab.spaces.gpu import kernel
from tunerlab.spaces.gpu.blocking import (
    FRAGMENT,
    MAX_UNPIPELINED_BUFFERS,
    THREAD_SHARE,
    WARP_SHAPE,
    WARPGROUP_SHAPE,
    WARPGROUP_TILE_K,
    WIDE_RUN,
    Blocking,
)
from tunerlab.spaces.gpu.products import ProductOperator, as_product
from tunerlab.spaces.planned import PlannedSpace, down_to
from tunerlab.spaces.space import Config
from tunerlab.targets.gpus import VECTOR_BYTES, WARPGROUP_CAPABILITY, GpuTarget

_SPLITS = (1, 2, 3, 4, 6, 8, 9, 12, 16, 18, 24, 32)
_MIN_PART = 16  # the shortest part of a split reduction
# The multiply-adds in a loop body; the time to compile grows with them.
_MAX_UNROLLED, _MAX_UNROLLED_IN_PIPELINE = 512, 2048
_MAX_COPIES = 16
_MIN_COPY_BYTES = 4  # of an asynchronous copy
_AMPERE = 80  # the first compute capability with those copies, and with our tensor-core instruction
_UNPIPELINED_TILES: Sequence[int] = (1, 2, 4, 8, 16)
_TILES = (1, 2, 3, 4, 6, 8, 12, 16)
_WIDE_TILES = (8, 16, 24, 32, 40, 48, 64)
# Each unit's least tile_m, tile_n, threads along both, and tile_k.
_LEAST = {
    "plain": (1, 1, (1, 1), 1),
    "tensor": (*THREAD_SHARE, WARP_SHAPE, FRAGMENT),
    "warpgroup": (*THREAD_SHARE, WARPGROUP_SHAPE, WARPGROUP_TILE_K),
}
_DERIVED = (
    "block threads", "block rows", "block columns", "sums", "shared used", "resident", "waves",
    "steps", "filled",
)  # fmt: skip

KnobColumns = dict[str, np.ndarray]  # each knob's value in each of many configs


def _powers_of_two(low: int, high: int) -> list[int]:
    return [1 << n for n in range(low.bit_length() - 1, high.bit_length())]


def _next_power_of_two(extent: int) -> int:
    return 1 << (int(extent) - 1).bit_length()


class GpuSpace(PlannedSpace):
    """Its knobs depend on the operator alone, so that results carry from one GPU to another."""

    operator: ProductOperator
    hardware: GpuTarget
    major = ("unit", "buffers")
    block_knobs = ("threads_m", "threads_n", "tile_k", "split_k")
    max_ukernel_unroll = 8

    def __init__(self, operator: ProductOperator, gpu: GpuTarget) -> None:
        self._whole_range = operator  # `at` replaces only `self.operator`
        largest, is_half = operator.largest, operator.dtype == "float16"
        knobs: dict[str, list[int] | list[str]] = {
            "unit": list(_LEAST) if is_half else ["plain"],
            "buffers": [1, 2, 3, 4, 6],
            "threads_m": _powers_of_two(1, 64),
            "threads_n": _powers_of_two(1, 256),
            "tile_m": list(_TILES),
            "tile_n": sorted({*_TILES, *_WIDE_TILES}) if is_half else list(_TILES),
            "tile_k": _powers_of_two(4, 64),
            "split_k": [n for n in _SPLITS if n == 1 or _MIN_PART * n <= largest.reduction_extent],
            "vector": _powers_of_two(1, VECTOR_BYTES // np.dtype(operator.dtype).itemsize),
            "unroll": _powers_of_two(1, 16),
        }
        super().__init__(operator, gpu, knobs)
        # This bounds the buffer of partial sums.
        self._max_split_k = max(MAX_ELEMENTS // prod(largest.output_shape) // 4, 1)

    def _by_form(
        self, rows: np.ndarray, *flags: np.ndarray
    ) -> Iterator[tuple[np.ndarray, KnobColumns]]:
        """Group the rows that agree on the unit, on being pipelined and on each flag.

        Yield each group's positions and knobs.
        """
        is_pipelined = self.column(rows, "buffers") > MAX_UNPIPELINED_BUFFERS
        keys = rows[:, 0]
        for flag in (is_pipelined, *flags):
            keys = 2 * keys + flag
        for key in np.unique(keys):
            positions = np.flatnonzero(keys == key)
            group = rows[positions]
            yield positions, {name: self.column(group, name) for name in self.knobs}

    def resolve(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, exists = rows.copy(), np.empty(len(rows), bool)
        for positions, knobs in self._by_form(rows):
            exists[positions] = self._canonicalise(knobs)
            for j, (name, values) in enumerate(self.knobs.items()):
                if name != "unit":
                    rows[positions, j] = np.searchsorted(values, knobs[name])
        return rows, exists

    def _canonicalise(self, knobs: KnobColumns) -> np.ndarray:
        """Move each knob to the nearest value that has an effect. Return which configs exist."""
        largest, unit = as_product(self._whole_range.largest), knobs["unit"][0]
        is_pipelined = knobs["buffers"][0] > MAX_UNPIPELINED_BUFFERS
        least_m, least_n, least_threads, least_k = _LEAST[unit]

        def clip(name: str, high: Size, low: int = 1, values: Sequence[int] = ()) -> np.ndarray:
            wanted = np.maximum(np.minimum(knobs[name], high), low)
            knobs[name] = down_to(values or self.knobs[name], wanted)
            return knobs[name]

        tiles_m = tiles_n = _UNPIPELINED_TILES
        if is_pipelined:
            least_n = 1 if unit == "plain" else WIDE_RUN
            tiles_m = [n for n in _TILES if n % least_m == 0]
            tiles_n = _TILES if unit == "plain" else _WIDE_TILES
        m, n = _next_power_of_two(largest.left.extent), _next_power_of_two(largest.right.extent)
        tile_m, tile_n = clip("tile_m", m, least_m, tiles_m), clip("tile_n", n, least_n, tiles_n)
        clip("threads_m", ceil_div(m, tile_m), least_threads[0])
        clip("threads_n", ceil_div(n, tile_n), least_threads[1])
        tile_k = clip("tile_k", _next_power_of_two(largest.reduction_extent), least_k)
        clip("split_k", np.minimum(ceil_div(largest.reduction_extent, tile_k), self._max_split_k))
        blocking = Blocking(as_product(self._whole_range), self.operator.dtype, knobs)
        most = tile_k // blocking.depth
        if unit == "plain":
            unrolled = _MAX_UNROLLED_IN_PIPELINE if is_pipelined else _MAX_UNROLLED
            most = np.minimum(most, unrolled // (blocking.sums * blocking.depth))
        clip("unroll", most, WARPGROUP_TILE_K // FRAGMENT if blocking.by_warpgroups else 1)
        clip("vector", np.maximum(blocking.left.vector, blocking.right.vector))
        min_threads = min(self.hardware.warp, m * min(n, self.hardware.warp))  # if it can fill them
        return np.asarray((blocking.threads >= min_threads) & self._can_launch(blocking))

    def _can_launch(self, blocking: Blocking) -> np.ndarray:
        gpu = self.hardware
        shared_bytes = gpu.most_shared_bytes if blocking.is_pipelined else gpu.block_shared_bytes
        fits = (
            (blocking.threads <= gpu.block_threads)
            & (blocking.shared_bytes <= shared_bytes)
            & (blocking.registers <= gpu.thread_registers(blocking.threads))
            & (np.maximum(blocking.left.copies, blocking.right.copies) <= _MAX_COPIES)
        )
        if blocking.is_pipelined:
            fits &= blocking.on_tensor_cores or blocking.itemsize >= _MIN_COPY_BYTES
            for panel in blocking.panels:
                fits &= panel.vector * blocking.itemsize >= _MIN_COPY_BYTES
                fits &= panel.along_k == panel.shared_along_k
        if blocking.by_warpgroups:
            return fits & (blocking.is_pipelined and gpu.capability == WARPGROUP_CAPABILITY)
        needs_ampere = blocking.is_pipelined or blocking.on_tensor_cores
        return fits & (gpu.capability >= _AMPERE or not needs_ampere)

    def blocking(self, knobs: Config) -> Blocking:
        return Blocking(as_product(self.operator), self.operator.dtype, knobs)

    def blockings(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Blocking]]:
        """Yield the joint blockings of a space of one shape, as `plans` yields joint plans."""
        for positions, knobs in self._by_form(rows):
            yield positions, self.blocking(knobs)

    def plans(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Plan]]:
        """For a range of shapes, these are the plans of the largest."""
        is_double_buffered = self.column(rows, "buffers") > 1
        is_split = self.column(rows, "split_k") > 1
        for positions, knobs in self._by_form(rows, is_double_buffered, is_split):
            yield positions, self.parts[-1].plan(knobs)

    def plan(self, config: Config) -> Plan:
        return kernel.plan(self.operator, self.blocking(config))

    def derived(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return how each config fills the GPU and the shape, which carries to others of both."""
        gpu, table = self.hardware, np.empty((len(_DERIVED), len(rows)))
        for positions, blocking in self.parts[-1].blockings(rows):
            table[:, positions] = (
                blocking.threads,
                blocking.left.rows,
                blocking.right.rows,
                blocking.sums,
                blocking.shared_bytes / gpu.block_shared_bytes,
                gpu.resident_blocks(blocking.threads, blocking.registers, blocking.shared_bytes),
                blocking.blocks / gpu.cores,
                blocking.steps,
                blocking.utilisation,
            )
        return dict(zip(_DERIVED, np.log2(table), strict=True))
