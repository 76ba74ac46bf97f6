"""Checks of a model's kernels against PyTorch, and of the whole against the model."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch

from tunerlab import arrays, sizes
from tunerlab.graph import calling
from tunerlab.graph.capture import Captured, cause_of, resized
from tunerlab.graph.network import Network

TOLERANCE = 1e-4  # of an output's largest value
Probe = tuple[list[torch.Tensor], list[object]]


def answer(model: Captured, tensors: list[torch.Tensor]) -> list[object]:
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        return calling.taken_apart(model.signature.call(model.module, tensors))[1]


def _inputs(model: Captured) -> Iterator[list[torch.Tensor]]:
    """The example; then seeded noise, as zeros or NaN would let anything pass; and that with each
    range at its lowest, and at a size that the trace never saw."""
    yield model.examples
    given = sizes.solve(model.patterns, [x.shape for x in model.examples]) or {}
    others = [{**given, own: own.low} for own in given]
    others += [{own: min(max(size, 2) + 1, own.high) for own, size in given.items()}]
    generator = torch.Generator().manual_seed(0)
    for at in {tuple(own.values()): own for own in [given, *others]}.values():
        if all(sizes.evaluate(own, at) >= 0 for own in model.conditions):
            pairs = zip(model.examples, model.patterns, strict=True)
            tensors = [resized(x, sizes.shape_at(pattern, at)) for x, pattern in pairs]
            yield [x.normal_(generator=generator) if x.is_floating_point() else x for x in tensors]


def probes(model: Captured) -> list[Probe]:
    """Inputs, each with the model's own outputs."""
    found: list[Probe] = []
    for tensors in _inputs(model):
        with suppress(*(Exception,) * bool(found)):  # the model may refuse what is made up
            found.append((tensors, answer(model, tensors)))
    return found


def mismatch(network: Network, given: list[Probe]) -> str | None:
    for tensors, expected in given:
        shapes = [tuple(x.shape) for x in tensors]
        try:
            results = network.run(tensors)
        except Exception as error:
            return f"on {shapes} it raises {cause_of(error)}"
        for ours, theirs in zip(results, expected, strict=False):
            a, b = map(_numbers, (ours, theirs))
            if a.shape != b.shape:
                return f"on {shapes} an output has shape {a.shape}, not {b.shape}"
            if wrong := arrays.mismatch(a, b, TOLERANCE * arrays.largest(b)):
                return f"on {shapes}, {wrong}"
    return None


def _numbers(output: object) -> np.ndarray:
    x = torch.atleast_1d(torch.as_tensor(output)).detach()
    x = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    return (x.float() if x.is_floating_point() and x.element_size() < 4 else x).numpy()
