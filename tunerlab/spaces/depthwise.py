"""The space of a depthwise convolution inside a model, alone or with the dense layer ahead of it.

    parallel batch, band of rows, group of channels:
      for each row of the padded image that the band reads:
        ring[row % height of the window] = that row     # copied, or computed by the dense layer
        if it is the last row of a window:
          for vector of channels, tile of outputs:
            sums[i] = bias + sum(ring[kh, i + kw] * weight[kh, kw] for kh, kw)

The ring holds the padding too, so no tap checks its bounds. It stays in the cache, so the dense
layer's wide result never goes to memory.
"""

import numpy as np

from tunerlab.core.sizes import Index, bounds, ceil_div
from tunerlab.operators.products import Conv2d, ExpandedDepthwise
from tunerlab.plans.plan import (
    Buffer,
    Loop,
    Nest,
    Plan,
    Store,
    at_most,
    constant,
    even_share,
    nest,
)
from tunerlab.spaces.copies import if_within
from tunerlab.spaces.fixed.rows import lanes_within
from tunerlab.spaces.guessed import GuessedSpace, rows_that_fit, up_to
from tunerlab.spaces.planned import for_operator
from tunerlab.spaces.space import Config
from tunerlab.spaces.tiling import Extents, Tiling, activate, finish, utilisation, vector_start
from tunerlab.targets.cpus import CpuTarget

_MAX_UNROLLED_TAPS = 9  # with more, the window's rows are a loop
_MIN_BAND_WINDOWS = 4  # in a band's height, or the rows that two bands share cost too much


class DepthwiseSpace(GuessedSpace):
    operator: Conv2d

    def __init__(self, operator: Conv2d, cpu: CpuTarget) -> None:
        op, threads = operator.largest, cpu.threads
        (height, width), is_expanded = op.output_size, isinstance(op, ExpandedDepthwise)
        vectors = ceil_div(op.in_channels, lanes_within(op.in_channels, cpu, op.dtype))
        knobs = {
            "tile_width": up_to((2, 4, 5, 6, 7, 8, 10, 14), width),
            "channel_vectors": up_to(
                (1, 2, 3, 4, 5, 6, *(() if is_expanded else (9, 12, 16))), vectors
            ),
            "bands": up_to((1, 2, threads, 2 * threads, 4 * threads), height),
            "threads": sorted({1, threads}),
        }
        widest = (4 if cpu.registers > 16 else 2) if is_expanded else 6
        # In vectors, for each vector of channels: the ring, and the dense layer's weights.
        kept = op.kernel[0] * op.width + getattr(op, "source_channels", 0)
        widest = min(widest, max(cpu.l1_bytes // (kept * cpu.lanes(op.dtype) * 4), 2))
        ranked = sorted(
            (n for n in knobs["channel_vectors"] if n <= widest),
            key=lambda n: -utilisation(vectors, n) * n / (n + 0.5),
        )
        tiles = [n for n in knobs["tile_width"] if n <= 8]
        is_tall = height * op.stride[0] >= _MIN_BAND_WINDOWS * threads * op.kernel[0]
        guesses = []
        for count in ranked[:2]:
            is_shared_evenly = op.batch * ceil_div(vectors, count) % threads == 0
            guesses.append(
                {
                    "tile_width": max(tiles, key=lambda n: utilisation(width, n) * n / (n + 2)),
                    "channel_vectors": count,
                    "bands": 1 if is_shared_evenly and not is_tall else threads,
                    "tile_m": min(rows_that_fit(cpu, count), 14),
                    "threads": threads,
                }
            )
        if is_expanded:
            knobs["tile_m"] = up_to((2, 3, 4, 5, 6, 7, 8, 10, 14), op.width)
        others = [{"bands": 1 + threads - guesses[0]["bands"]}, {"tile_width": 14}]
        super().__init__(
            operator, cpu, knobs, [*guesses, *(guesses[0] | other for other in others)]
        )

    def resolve(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if "tile_m" not in self.knobs:
            return super().resolve(rows)
        sums = self.column(rows, "tile_m") * self.column(rows, "channel_vectors")
        return rows, sums <= self.cpu.registers

    def plan(self, config: Config) -> Plan:
        return for_operator(_PlanBuilder(self.operator, self.cpu, config).plan(), self.operator)


class _PlanBuilder:
    def __init__(self, op: Conv2d, cpu: CpuTarget, config: Config) -> None:
        self.op, self.config = op, config
        self.inputs = tuple(Buffer("x", shape, "input") for shape in op.input_shapes)
        self.y = Buffer("y", op.output_shape, "output")
        self.lanes = lanes = lanes_within(op.in_channels, cpu, op.dtype)
        self.lane, self.vectors = Loop("lane", lanes, "vector"), config["channel_vectors"]
        groups = ceil_div(op.in_channels, lanes * self.vectors)
        self.n, self.band, self.group = (
            Loop(name, extent, "parallel", threads=config["threads"])
            for name, extent in (
                ("batch", op.batch),
                ("band", config["bands"]),
                ("channels", groups),
            )
        )
        self.tile = min(config["tile_width"], bounds(op.output_size[1])[1])
        self.tiles = ceil_div(op.output_size[1], self.tile)
        reach = [(taps - 1) * d + 1 for taps, d in zip(op.kernel, op.dilation, strict=True)]
        length = (self.tiles * self.tile - 1) * op.stride[1] + reach[1]
        length = np.maximum(length, op.padding[2] + op.width)
        self.ring = Buffer("ring", (reach[0], length, self.vectors, lanes), "thread")

    def channel(self, vector: Index, lane: Index) -> Index:
        return (
            vector_start(self.group * self.vectors + vector, self.lanes, self.op.in_channels) + lane
        )

    def plan(self) -> Plan:
        op, (reach, length, *_), stride = self.op, self.ring.shape, self.op.stride[0]
        top, _, left, _ = op.padding
        first, outputs = even_share("h", self.band, op.output_size[0])
        row = Loop(
            "row", (outputs.extent - 1) * stride + reach, limit=(outputs.limit - 1) * stride + reach
        )
        h, slot = first * stride + row - top, row % reach
        done = row + 1 - reach  # the first row of the window that ends here
        is_outside = Loop("outside", 1, limit=np.maximum(0 - h, h + 1 - op.height))
        is_complete = Loop(
            "complete", 1, limit=at_most(done + 1, 1 - (done + reach * stride) % stride)
        )
        slots = Loop("slot", reach)
        fill = self._expand if isinstance(op, ExpandedDepthwise) else self._copy
        rows = nest(
            "rows",
            (row,),
            self._clear(is_outside, slot, left, op.width),
            nest("fill", (if_within(h, 0, op.height),), fill(h, slot)),
            nest("slide", (is_complete,), self._slide(first + done // stride, done)),
        )
        sides = (
            self._clear(slots, slots, 0, left),
            self._clear(slots, slots, left + op.width, length - left - op.width),
        )
        return Plan(
            self.inputs, self.y, (nest("depthwise", (self.n, self.band, self.group), *sides, rows),)
        )

    def _clear(self, outer: Loop, slot: Index, first: Index, count: Index) -> Nest:
        w, v = Loop("w", count), Loop("vector", self.vectors, "unroll")
        return nest(
            "clear", (outer, w, v, self.lane), Store(self.ring[slot, first + w, v, self.lane], 0.0)
        )

    def _copy(self, h: Index, slot: Index) -> Nest:
        w, v, lane = Loop("w", self.op.width), Loop("vector", self.vectors, "unroll"), self.lane
        pixel = self.inputs[0][self.n, h, w, self.channel(v, lane)]
        return nest(
            "copy", (w, v, lane), Store(self.ring[slot, self.op.padding[2] + w, v, lane], pixel)
        )

    def _expand(self, h: Index, slot: Index) -> Nest:
        """The dense layer on one row of the image, for this group of channels."""
        op = self.op
        assert isinstance(op, ExpandedDepthwise)
        extents = Extents(op.width, self.vectors, (op.source_channels,))
        tile_m = ceil_div(op.width, ceil_div(op.width, self.config["tile_m"]))
        tiling = Tiling.within_task(extents, self.lanes, tile_m, self.vectors, unroll=2)
        weight, bias = (
            Buffer(name, op.weight_shapes[name], "weight") for name in op.expansion_names
        )
        weights = tiling.packed_columns(
            "expansion", lambda v, lane, k: weight[self.channel(v, lane), k], self.group
        )
        start = tiling.packed_columns(
            "offsets", lambda v, lane: bias[self.channel(v, lane)], self.group, has_k=False
        )

        def store(lane: Index, total: Index) -> Store:
            target = self.ring[slot, op.padding[2] + tiling.row, tiling.v, lane]
            return Store(target, activate(total, op.expansion_activation))

        term = self.inputs[0][self.n, h, tiling.row, tiling.k[0]] * weights
        return tiling.in_task("expand", tiling.multiply(term, tiling.store(store), start))

    def _slide(self, h: Index, first_row: Index) -> Nest:
        op, lane = self.op, self.lane
        v, step, i = (
            Loop("vector", self.vectors),
            Loop("step", self.tiles),
            Loop("w", self.tile, "unroll"),
        )
        is_small = op.kernel[0] * op.kernel[1] <= _MAX_UNROLLED_TAPS
        kh, kw = (
            Loop("kh", op.kernel[0], "unroll" if is_small else "serial"),
            Loop("kw", op.kernel[1], "unroll"),
        )
        c, sums = self.channel(v, lane), Buffer("sums", (self.tile, self.lanes), "register")
        weight = Buffer("weight", (op.in_channels, *op.kernel), "weight")
        weights = constant("packed", (self.group, v, kh, kw, lane), weight[c, kh, kw])
        start: Index = 0.0
        if op.bias:
            bias = Buffer("bias", (op.in_channels,), "weight")
            start = constant("bias", (self.group, v, lane), bias[c])[self.group, v, lane]
        slot = (first_row + kh * op.dilation[0]) % self.ring.shape[0]
        tap = self.ring[slot, (step * self.tile + i) * op.stride[1] + kw * op.dilation[1], v, lane]
        updated = sums[i, lane] + tap * weights[self.group, v, kh, kw, lane]
        # Outputs beyond the row land on its last one, whose true value is stored after them.
        last = self.tile - 1 - i
        w, width = step * self.tile + last, op.output_size[1]
        index = self.n, h, w if self.tiles * self.tile == width else at_most(w, width - 1), c
        result = finish(op, sums[last, lane], self.inputs[-1][index])
        return nest(
            "tiles",
            (step, v),
            nest("start", (i, lane), Store(sums[i, lane], start)),
            nest("window", (kh, kw, i, lane), Store(sums[i, lane], updated)),
            nest("store", (i, lane), Store(self.y[index], result)),
        )
