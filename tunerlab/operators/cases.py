"""The data that candidates are checked and timed on.

It is seeded noise, never the user's example: zeros or NaN there would let any kernel pass.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tunerlab.core import arrays
from tunerlab.core.closures import Closure
from tunerlab.operators.base import Operator, Parameter
from tunerlab.operators.builtin import Builtin
from tunerlab.operators.defined import torch_reference

_FLOAT16_TOLERANCE = 2e-3  # float16 is summed in float32, and rounded once


@dataclass(frozen=True)
class Case:
    """The data for one call, with the `expected` outputs and the error `allowed` in each."""

    inputs: list[np.ndarray]
    weights: Mapping[str, np.ndarray]
    expected: Sequence[np.ndarray] = ()
    allowed: Sequence[float] = ()

    @property
    def nbytes(self) -> int:
        """The total size of its inputs and outputs."""
        return sum(array.nbytes for array in (*self.inputs, *self.expected))

    def mismatch(self, outputs: Sequence[np.ndarray]) -> str | None:
        """Describe the first of `outputs` that is wrong, or return None if all are right."""
        for output, expected, allowed in zip(outputs, self.expected, self.allowed, strict=True):
            if description := arrays.mismatch(output, expected, allowed):
                return description
        return None


def noise(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape, np.float32), dtype)


def random_weights(operator: Builtin) -> dict[str, np.ndarray]:
    """Return seeded weights that give outputs of about unit size."""
    rng = np.random.default_rng(1)
    return {
        name: noise(rng, shape, operator.dtype)
        * (operator.reduction_extent**-0.5 if name == "weight" else 1)
        for name, shape in operator.weight_shapes.items()
    }


def builtin_case(operator: Builtin, weights: Mapping[str, np.ndarray]) -> Case:
    """Return random inputs for an operator of one shape, with PyTorch's result as expected."""
    import torch

    rng = np.random.default_rng(0)

    def indices(shape: tuple[int, ...]) -> np.ndarray:
        return rng.integers(len(weights["weight"]) if weights else 2, size=shape)

    inputs = [
        noise(rng, p.shape, p.dtype)
        if p.dtype == operator.dtype
        else indices(p.shape).astype(p.dtype)
        for p in operator.parameters[:-1]
    ]

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array.astype("float32") if array.dtype == "float16" else array)

    with torch.autocast("cpu", enabled=False):
        views = [operator.in_window(i, tensor(x)) for i, x in enumerate(inputs)]
        preactivation = operator.preactivation(*views, **{n: tensor(w) for n, w in weights.items()})
    if operator.dtype == "float16":
        tolerance = _FLOAT16_TOLERANCE
    else:
        tolerance = arrays.tolerance(operator.dtype, operator.reduction_extent)
    # Rounding is relative to the sums, which an activation may squash.
    allowed = tolerance * arrays.largest(preactivation.numpy())
    expected = preactivation.new_full(operator.parameters[-1].shape, torch.nan)
    operator.in_window(-1, expected).copy_(operator.activate(preactivation))
    return Case(inputs, weights, [expected.numpy()], [allowed])


def for_each_sample(operator: Operator) -> list[Case]:
    """Return a case for each sampled shape. They share their weights."""
    if not isinstance(operator, Builtin):
        return [function_case(operator)]
    weights = random_weights(operator)
    return [builtin_case(operator.at(sizes), weights) for sizes in operator.samples]


def references(operator: Operator, device: str) -> list[Callable[[], object]]:
    """Return the call of PyTorch's to time as the baseline, for each sampled shape.

    A TVM function has none, unless the user gave one.
    """
    import torch

    rng, tensor = np.random.default_rng(0), partial(torch.tensor, device=device)
    if not isinstance(operator, Builtin):
        if (reference := torch_reference(operator)) is None:
            return []
        return [partial(reference.function, *map(tensor, function_case(operator).inputs))]
    weights = {name: tensor(array) for name, array in random_weights(operator).items()}
    calls: list[Callable[[], object]] = []
    for sizes in operator.samples:
        shapes = operator.at(sizes).input_shapes
        inputs = [tensor(noise(rng, shape, operator.dtype)) for shape in shapes]
        calls.append(partial(operator.reference, *inputs, **weights))
    return calls


def function_case(operator: Operator) -> Case:
    """Return random inputs for a TVM function, and what a reference in PyTorch makes of them.

    Floats have both signs, unless that reference's result is then not finite or there is no such
    reference; then they are positive, so that roots and logarithms stay finite. Integers are 0 or
    1, as they may be indices.
    """
    rng = np.random.default_rng(0)

    def inputs(low: float) -> list[np.ndarray]:
        return [
            np.asarray(rng.uniform(low, 1, p.shape), p.dtype)
            if np.dtype(p.dtype).kind == "f"
            else np.asarray(rng.integers(0, 2, p.shape), p.dtype)
            for p in operator.parameters
            if p.is_input
        ]

    if (reference := torch_reference(operator)) is None:
        return Case(inputs(0.1), {})
    for low in (-1, 0.1):
        case = Case(inputs(low), {})
        outputs = _reference_outputs(operator, reference, case)
        if all(np.isfinite(output).all() for output in outputs):
            break
    return with_expected(case, outputs, operator.reduction_extent)


def _reference_outputs(operator: Operator, reference: Closure, case: Case) -> list[np.ndarray]:
    import torch

    shapes = [array.shape for array in case.inputs]
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            result = reference.function(*(torch.tensor(array) for array in case.inputs))
    except Exception as error:
        raise ValueError(
            f"the reference failed on tensors of shapes {shapes}, which are the inputs of "
            f"{operator.name}: {reference.explain(error)}"
        ) from None
    results = result if isinstance(result, tuple | list) else [result]
    wanted = [p for p in operator.parameters if p.is_output]
    found = [tuple(x.shape) if hasattr(x, "shape") else type(x).__name__ for x in results]
    if found != [p.shape for p in wanted]:
        raise ValueError(
            f"the reference returned {found}, and {operator.name} writes tensors of shapes "
            f"{[p.shape for p in wanted]}"
        )
    pairs = zip(results, wanted, strict=True)
    return [np.asarray(torch.as_tensor(x).detach().numpy(), p.dtype) for x, p in pairs]


def with_expected(case: Case, outputs: Sequence[np.ndarray], reduction_extent: int) -> Case:
    """Return `case` with a reference's `outputs` as the expected ones."""
    if not all(np.isfinite(output).any() for output in outputs):
        raise ValueError("the function gives no finite output on inputs from 0.1 to 1 to check by")
    allowed = [
        arrays.tolerance(output.dtype.name, reduction_extent) * arrays.largest(output)
        for output in outputs
    ]
    return replace(case, expected=[output.copy() for output in outputs], allowed=allowed)


def arguments(parameters: Sequence[Parameter], inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return a fresh array for each parameter: a copy of its input, or zeros for an output."""
    remaining = iter(inputs)
    return [
        arrays.aligned(next(remaining) if p.is_input else np.zeros(p.shape, p.dtype))
        for p in parameters
    ]
