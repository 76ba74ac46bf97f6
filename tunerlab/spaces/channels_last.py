"""The CPU template of a convolution inside a model: NHWC in and out, so no layout is changed.

The direct form is a matrix product for each group. Its rows are the pixels of the whole batch, and
its columns are the filters:

    parallel batch, h:                            # if there is padding
      pad a row of the image
    parallel group, block_m, block_n:
      for each register tile:
        sums[i, v, lane] = bias + sum(pixel(row, kh, kw, c) * weight[filter, ...] for kh, kw, c)
        y[row, filter] = activation(sums[i, v, lane] + residual)

winograd.py has the loops of the Winograd forms.
"""

from collections.abc import Mapping

import numpy as np

from tunerlab.core.sizes import Index, Op, Size, ceil_div
from tunerlab.operators.products import Conv2d
from tunerlab.plans.plan import Access, Buffer, Loop, Nest, Plan, Store, at_most, nest, unpacked
from tunerlab.spaces import winograd
from tunerlab.spaces.copies import copy_row, if_within
from tunerlab.spaces.template import Form
from tunerlab.spaces.tiling import Extents, Tiling, finish, utilisation, vector_start

_MIN_WINOGRAD_CHANNELS = 8


class ChannelsLast(winograd.ConvTemplate):
    """Rows are pixels, and columns are output channels."""

    def __init__(self, operator: Conv2d) -> None:
        op = operator
        has_winograd = op.in_channels >= _MIN_WINOGRAD_CHANNELS
        winograd_tiles = winograd.tile_sizes(op.largest) if has_winograd else ()
        super().__init__(op, [("nhwc", "shared")], winograd_tiles)
        self._channels, self._filters = op.in_channels // op.groups, op.out_channels // op.groups
        # If a row of the window is contiguous in memory, kw and c are fused into one axis.
        self._is_fused = op.groups == op.dilation[1] == 1

    def _direct_extents(self, form: Form, lanes: Size) -> Extents:
        op, channels, filters = self.operator, self._channels, self._filters
        height, width = op.output_size
        kh, kw = op.kernel
        reduction = (kh, kw * channels) if self._is_fused else (kh, kw, channels)
        pixels, vectors = op.batch * height * width, ceil_div(filters, lanes)
        return Extents(pixels, vectors, reduction, op.groups, utilisation(filters, lanes))

    def widest(self, form: Form) -> int | None:
        return min(self._channels, self._filters) if form["algorithm"] == "winograd" else None

    def build(self, form: Form, knobs: Mapping[str, Size], tiling: Tiling) -> Plan:
        if form["algorithm"] == "direct":
            return self._direct(tiling)
        builder = _WinogradBuilder(self.operator, knobs["winograd_tile"], tiling)
        return builder.plan(form["staging"] == "local")

    def _direct(self, tiling: Tiling) -> Plan:
        op, channels, filters = self.operator, self._channels, self._filters
        group = tiling.parallel("group", op.groups)
        x = Buffer("x", (op.batch, op.height, op.width * op.in_channels), "input")
        y = Buffer("y", (tiling.extents.rows, op.out_channels), "output")
        residual = Buffer("residual", y.shape, "input")
        weight = Buffer("weight", op.weight_shapes["weight"], "weight")
        bias = Buffer("bias", (op.out_channels,), "weight")

        def out_channel(vector: Index, lane: Index) -> Index:
            in_group = at_most(vector_start(vector, tiling.lanes, filters) + lane, filters - 1)
            return group * filters + in_group

        def tap(vector: Index, lane: Index, kh: Index, *k: Index) -> Access:
            kw, c = (k[0] // channels, k[0] % channels) if self._is_fused else k
            return weight[out_channel(vector, lane), c, kh, kw]

        def store(lane: Index, total: Index) -> Store:
            column = group * filters + vector_start(tiling.vector, tiling.lanes, filters) + lane
            return Store(y[tiling.row, column], finish(op, total, residual[tiling.row, column]))

        image, stages = x, []
        if any(op.padding):
            image, pad = self._pad(tiling, x)
            stages.append(pad)
        weights = tiling.packed_columns("packed", tap, group, prefetch=op.streamed)
        start: Index = 0.0
        if op.bias:
            start = tiling.packed_columns(
                "bias", lambda vector, lane: bias[out_channel(vector, lane)], group, has_k=False
            )
        term = self._pixel(tiling, image, group) * weights
        block = tiling.multiply(term, tiling.store(store, filters), start)
        stages.append(nest("multiply", (group, tiling.block_m, tiling.block_n), block))
        return Plan((x, residual) if op.residual else (x,), y, tuple(stages))

    def _pixel(self, tiling: Tiling, image: Buffer, group: Loop) -> Access:
        """Return the product's read of the image, whose width and channels are one axis."""
        op = self.operator
        height, width = op.output_size
        line, w = tiling.row // width, tiling.row % width
        n, h = (0, line) if op.batch == 1 else (line // height, line % height)
        if self._is_fused:
            kh, in_window = tiling.k
        else:
            kh, kw, c = tiling.k
            in_window = kw * (op.dilation[1] * op.in_channels) + c
        window_start = w * (op.stride[1] * op.in_channels) + group * self._channels
        return image[n, h * op.stride[0] + kh * op.dilation[0], window_start + in_window]

    def _pad(self, tiling: Tiling, x: Buffer) -> tuple[Buffer, Nest]:
        """Return the padded image, and the stage that fills it."""
        op = self.operator
        top, bottom, left, right = op.padding
        height, row_length = op.height + (top + bottom), op.width + (left + right)
        image = Buffer("padded", (op.batch, height, row_length * op.in_channels), "shared")
        n, h = tiling.parallel("batch", op.batch), tiling.parallel("h", height)
        clear = copy_row("clear", (), image.shape[2], tiling.lanes, lambda j: image[n, h, j])
        copy = copy_row(
            "copy",
            (if_within(h, top, op.height),),
            x.shape[2],
            tiling.lanes,
            lambda j: image[n, h, left * op.in_channels + j],
            lambda j: x[n, h - top, j],
        )
        return image, nest("pad", (n, h), clear, copy)


class _WinogradBuilder(winograd.WinogradBuilder):
    """Reads the image where it lies, with zeros for the padding, and finishes each tile at once."""

    def __init__(self, op: Conv2d, tile_size: Size, tiling: Tiling) -> None:
        super().__init__(op, tile_size, tiling)
        self.inputs = tuple(Buffer("x", shape, "input") for shape in op.input_shapes)
        self.y = Buffer("y", op.output_shape, "output")

    def plan(self, is_local: bool) -> Plan:
        return Plan(self.inputs, self.y, self.stages(is_local))

    def first_channel(self, vector: Index, channels: int) -> Index:
        return vector_start(vector, self.tiling.lanes, channels)

    def pixel(self, n: Index, h: Index, w: Index, c: Index) -> Index:
        op = self.op
        top, _, left, _ = op.padding
        h, w = h - top, w - left
        # The load is made whether or not it is used, so it must stay inside the image.
        clamped_h = np.maximum(at_most(h, op.height - 1), 0)
        clamped_w = np.maximum(at_most(w, op.width - 1), 0)
        is_inside = at_most(at_most(h + 1, op.height - h), at_most(w + 1, op.width - w))
        return Op("if", (is_inside, self.inputs[0][n, clamped_h, clamped_w, c], 0.0))

    def output_tile(self, n: Index, h: Index, w: Index, c: Index) -> winograd.OutputTile:
        op, size, lane = self.op, self.tile_size, self.tiling.lane
        height, width = op.output_size
        tile = Buffer("tile", (size, size, lane.extent), "thread")
        i, j = Loop("row", size, limit=height - h), Loop("column", size, limit=width - w)
        index, total = (n, h + i, w + j, c), tile[i, j, lane]
        if op.bias:
            total = total + unpacked(Buffer("bias", (op.out_channels,), "weight"))[c]
        result = finish(op, total, self.inputs[-1][index])
        store = nest("store", (i, j, lane), Store(self.y[index], result))
        return winograd.OutputTile(lambda a, b: tile[a, b, lane], (store,))
