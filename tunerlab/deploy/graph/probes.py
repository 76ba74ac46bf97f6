"""Make inputs to check a model on, each with the model's result.

An example alone proves little: its mask is often all ones, and zeros would let anything pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import torch
from torch import nn

from tunerlab.core import sizes
from tunerlab.core.sizes import Size, Sizes
from tunerlab.frontend.graph.example import Example
from tunerlab.frontend.graph.screening import CHANGES_INPUTS, Attribute
from tunerlab.pytorch import agreement
from tunerlab.pytorch.modules import LeftToPyTorchError


class Style(StrEnum):
    """A way to vary the example."""

    PADDED = "padded"  # masks hide the end of each row
    SCATTERED = "scattered"  # masks hide anywhere, values are large, and strides are transposed
    SMALL = "small"  # masks hide the start, values are small, and like inputs are one tensor


_SCALES = {Style.PADDED: 1.0, Style.SCATTERED: 16.0, Style.SMALL: 1 / 64}
_MAX_MASK_FILL = -1e4  # an additive mask hides with a value this low or lower


@dataclass(frozen=True)
class Probe:
    description: str
    inputs: list[torch.Tensor]  # the very tensors that `expected` came from, which it may alias
    expected: Any


class Prober:
    def __init__(self, module: nn.Module, example: Example) -> None:
        self._module, self._example = module, example
        self._generator = torch.Generator().manual_seed(0)

    def standard_probes(
        self, conditions: Sequence[Size], counters: Sequence[Attribute]
    ) -> list[Probe]:
        """Return the example, each style of it, and the corners of the ranges.

        Shapes that fail the `conditions` are left out. After the example, the model's `counters`
        are set as they would be a million calls later.
        """
        at = self._example.sizes
        example_probe = self._probe("the example", self._example.tensors_at(at))
        for part, name in counters:
            setattr(part, name, getattr(part, name) + 1_000_000)
        probes: list[Probe | None] = []
        if sizes.satisfies(at, conditions):
            probes += [example_probe, *(self.varied(at, style) for style in Style)]
        for corner in _corners(at):
            if corner != at and sizes.satisfies(corner, conditions):
                probes.append(self.varied(corner, Style.PADDED))
        return [probe for probe in probes if probe]

    def varied(self, at: Sizes, style: Style) -> Probe | None:
        """Return a probe with random inputs, or None if the model refuses all that are tried."""
        originals = self._example.tensors_at(at)
        inputs = [self._random_like(x, style) for x in originals]
        if self._example.keeps_layout:
            inputs = list(map(_in_layout_of, originals, inputs))
        elif style is Style.SCATTERED:
            inputs = list(map(_transposed_in_memory, inputs))
        if style is Style.SMALL:
            inputs = _with_shared_tensors(inputs)
        description = (
            f"{style} inputs of shape {list(dict.fromkeys(tuple(x.shape) for x in originals))}"
        )
        return self._try(description, inputs) or self._partly_varied(description, originals, inputs)

    def _partly_varied(
        self, description: str, originals: list[torch.Tensor], varied: list[torch.Tensor]
    ) -> Probe | None:
        """Vary one input after another, and keep each that is within the model's bounds."""
        clamped = [x.clamp(0, 1) if _is_integer(x) else x for x in originals]
        probe = self._try(description, originals) or self._try(description, clamped)
        if probe is None:
            return None
        for i, x in enumerate(varied):
            inputs = list(probe.inputs)
            inputs[i] = _in_layout_of(originals[i], x)
            probe = self._try(description, [y.clone() for y in inputs]) or probe
        return probe

    def _try(self, description: str, inputs: list[torch.Tensor]) -> Probe | None:
        """Return the probe, or None if the model raises on these inputs."""
        try:
            return self._probe(description, inputs)
        except LeftToPyTorchError:
            raise
        except Exception:
            return None

    def _probe(self, description: str, inputs: list[torch.Tensor]) -> Probe:
        before = [x.clone() for x in inputs]
        expected = self._example.call(self._module, inputs)
        if not all(map(agreement.is_identical, inputs, before)):
            raise LeftToPyTorchError(CHANGES_INPUTS)
        return Probe(description, inputs, expected)

    def _random_like(self, x: torch.Tensor, style: Style) -> torch.Tensor:
        """Return another mask, other numbers or other indices, whichever `x` seems to be."""
        if not x.numel() or x.is_complex() or x.is_quantized:
            return x
        fill = _mask_fill(x)
        # Floats that are all 0 or 1 may be a mask or data, so the styles try both.
        if fill is not None and (style is Style.PADDED or not x.is_floating_point() or x.min() < 0):
            visible = x.flatten()[0]
            return torch.where(self._hidden(x.shape, style), visible.new_tensor(fill), visible)
        # A cache of huge keys makes attention chaotic: PyTorch itself is then 1% from float64.
        scale = min(_SCALES[style], 1) if self._example.keeps_scale else _SCALES[style]
        return self._noise(x, scale) if x.is_floating_point() else self._indices(x)

    def _noise(self, x: torch.Tensor, scale: float) -> torch.Tensor:
        """Return noise of `scale` times the magnitude of `x`. Scaled noise keeps `x` positive."""
        magnitude = float(x.double().nan_to_num(0, 0, 0).square().mean().sqrt())
        noise = torch.randn(x.shape, generator=self._generator, dtype=torch.float32)
        if x.min() > 0 and scale != 1:
            noise = noise.abs()
        return (noise * scale * (magnitude if 1e-6 < magnitude < 1e3 else 1)).to(x.dtype)

    def _indices(self, x: torch.Tensor) -> torch.Tensor:
        """Return integers within the range of `x`, or from 1 up if it has a single value."""
        low, high = int(x.min()), int(x.max())
        if low == high:
            low = min(low, 1)
        uniform = torch.rand(x.shape, generator=self._generator, dtype=torch.float64)
        return (low + (uniform * (high - low)).round()).to(x.dtype)

    def _hidden(self, shape: torch.Size, style: Style) -> torch.Tensor:
        """Return where a random mask hides. Some of each row stays visible."""
        if not shape:
            return torch.tensor(style is not Style.PADDED)
        length = shape[-1]
        position = torch.arange(length).expand(shape)
        if style is Style.SCATTERED:
            return (torch.rand(shape, generator=self._generator) < 0.4) & (position > 0)
        visible = torch.randint(1, max(length, 2), (*shape[:-1], 1), generator=self._generator)
        return position >= visible if style is Style.PADDED else position < length - visible


def _is_integer(x: torch.Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex() or x.dtype is torch.bool)


def _mask_fill(x: torch.Tensor) -> float | None:
    """Return the value that a mask hides with, or None if `x` cannot be a mask.

    Its first element is taken to be visible.
    """
    first, lowest = x.flatten()[0].item(), x.min().item()
    if ((x == 0) | (x == 1)).all():
        is_blank = x.is_floating_point() and not x.any()
        return None if is_blank else not first
    if x.is_floating_point() and lowest <= _MAX_MASK_FILL and ((x == 0) | (x == lowest)).all():
        return 0.0 if first else lowest
    return None


def _in_layout_of(like: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(like).copy_(x)


def _transposed_in_memory(x: torch.Tensor) -> torch.Tensor:
    return x.mT.contiguous().mT if x.dim() > 1 else x


def _with_shared_tensors(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Use one tensor for all the floating-point inputs of a shape, as self-attention does."""
    first: dict[tuple[torch.Size, torch.dtype], torch.Tensor] = {}
    return [
        first.setdefault((x.shape, x.dtype), x) if x.is_floating_point() else x for x in tensors
    ]


def _corners(at: Sizes) -> list[Sizes]:
    """Return each range at its lowest, all at their lowest, and all at a size that no trace saw."""
    corners = [{**at, extent: extent.low} for extent in at]
    corners.append({extent: extent.low for extent in at})
    corners.append({extent: min(max(size, 2) + 1, extent.high) for extent, size in at.items()})
    return list({tuple(corner.values()): corner for corner in corners}.values())
