"""The sizes that a GPU config comes to, and what it takes of the hardware.

In a block of `threads_m` by `threads_n` threads, each sums a register tile of `tile_m` by `tile_n`.
At each step the block stages `tile_k` of the reduction in shared memory. The reduction is dealt to
`split_k` blocks, whose sums a second kernel adds. With more than two `buffers`, the steps are
pipelined: copies go straight to shared memory, several steps ahead. kernel.py shows the loops.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tunerlab.core.sizes import Size, ceil_div
from tunerlab.plans.dtypes import Dtypes
from tunerlab.spaces.gpu.products import Operand, Product
from tunerlab.targets.gpus import VECTOR_BYTES

FRAGMENT = 16  # a warp's tensor cores multiply squares of this size
WARP_SHAPE = (8, 4)  # how the warp's threads are laid over that square
THREAD_SHARE = (2, 4)  # the rows and columns of it that each thread holds
WARPGROUP_SHAPE = (32, 4)  # the threads of four warps, which Hopper's tensor cores take together
WARPGROUP_TILE_K = 64  # their lines of shared memory are 128 bytes long
WIDE_RUN = 8  # the neighbouring columns that a thread has of a pipeline on tensor cores
MAX_UNPIPELINED_BUFFERS = 2
_BASE_REGISTERS = 28  # for indices and addresses


@dataclass(frozen=True)
class Panel:
    """One operand's tile in shared memory, and how it is copied there."""

    operand: Operand
    threads: Size  # along its rows
    tile: Size  # the rows of one thread
    rows: Size  # the rows of the block
    along_k: bool  # it is contiguous along the reduction in global memory
    shared_along_k: bool  # and in shared memory
    vector: Size  # the elements in one load from global memory
    copies: Size  # the vectors that a thread loads in a step
    shape: tuple[Size, Size]  # in shared memory

    @property
    def blocks(self) -> Size:
        return ceil_div(self.operand.extent, self.rows)


class Blocking:
    """How one config cuts up a product. The knobs may also be columns of many configs."""

    def __init__(self, product: Product, dtype: str, knobs: Mapping[str, Size]) -> None:
        self.product, self.dtype, self._knobs = product, dtype, knobs
        self.itemsize = np.dtype(dtype).itemsize
        self.sum_dtype = Dtypes.of(dtype).accumulator
        self.unit = str(np.ravel(knobs["unit"])[0])
        self.on_tensor_cores, self.by_warpgroups = self.unit != "plain", self.unit == "warpgroup"
        self.is_pipelined = bool(np.all(knobs["buffers"] > MAX_UNPIPELINED_BUFFERS))
        self.tile_k, self.split_k = knobs["tile_k"], knobs["split_k"]
        self.buffers, self.unroll = knobs["buffers"], knobs["unroll"]
        self.threads = knobs["threads_m"] * knobs["threads_n"]
        self.steps = ceil_div(product.reduction_extent, self.tile_k * self.split_k)
        self.left, self.right = self._panel(product.left, "m"), self._panel(product.right, "n")
        self.panels = (self.left, self.right)
        self.sums = self.left.tile * self.right.tile  # of one thread

    def _panel(self, operand: Operand, axis: str) -> Panel:
        threads, tile = self._knobs[f"threads_{axis}"], self._knobs[f"tile_{axis}"]
        rows = threads * tile
        # Weights are packed in the order that shared memory has.
        along_k = operand.along_k if operand.read else self.on_tensor_cores
        # A copy that goes straight to shared memory cannot transpose.
        shared_along_k = self.on_tensor_cores or (self.is_pipelined and along_k)
        vector = np.minimum(self._knobs["vector"], operand.max_vector)
        vector = np.gcd(vector, self.tile_k if along_k else rows)
        # The spare elements spread a column over the banks, and keep each line aligned.
        spare = 0 if self.by_warpgroups else VECTOR_BYTES // self.itemsize
        if shared_along_k:
            shape = rows, self.tile_k + spare
        else:
            shape = self.tile_k, rows + spare if along_k else rows
        copies = ceil_div(rows * self.tile_k, vector * self.threads)
        return Panel(operand, threads, tile, rows, along_k, shared_along_k, vector, copies, shape)

    @property
    def _shared_vector(self) -> int:
        return VECTOR_BYTES // max(self.itemsize, 4)

    def run(self, panel: Panel) -> Size:
        """Return how many neighbouring rows a thread reads from shared memory as one vector."""
        return 1 if panel.shared_along_k else np.gcd(panel.tile, self._shared_vector)

    @property
    def depth(self) -> int:
        """How much of the reduction a thread reads from shared memory at a time."""
        if self.on_tensor_cores:
            return FRAGMENT
        return self._shared_vector if any(panel.shared_along_k for panel in self.panels) else 1

    @property
    def steps_ahead(self) -> Size:
        """How far a pipeline's copies lead. Warpgroups still read the step before as they copy."""
        return self.buffers - (2 if self.by_warpgroups else 1)

    @property
    def blocks(self) -> Size:
        return self.product.batch * self.split_k * self.left.blocks * self.right.blocks

    @property
    def utilisation(self) -> Size:
        """The real work, over the work of whole blocks."""
        work = self.blocks * self.left.rows * self.right.rows * self.steps * self.tile_k
        return self.product.batch * self.product.reduction_extent / work * self.outputs

    @property
    def outputs(self) -> Size:
        """The elements of one matrix of the output."""
        return self.left.operand.extent * self.right.operand.extent

    @property
    def shared_bytes(self) -> Size:
        elements = sum(panel.shape[0] * panel.shape[1] for panel in self.panels)
        return self.buffers * self.itemsize * elements

    @property
    def registers(self) -> Size:
        """An estimate of the 32-bit registers that a thread needs in order to spill nothing."""
        words = np.dtype(self.sum_dtype).itemsize // 4
        operands = staged = 0
        for panel in self.panels:
            if not self.by_warpgroups:
                held = self.depth if panel.shared_along_k and not self.on_tensor_cores else 2
                operands = operands + words * held * panel.tile
            addressing = 4 if panel.operand.gathers else 2
            if self.is_pipelined:
                staged = staged + panel.copies * (addressing - 1)
            else:
                data = ceil_div(panel.vector * self.itemsize, 4)
                staged = staged + panel.copies * (data + addressing)
        return _BASE_REGISTERS + self.sums * words + operands + staged
