"""Call a model eagerly to find what a trace would miss.

That is: draws from NumPy's and Python's random generators, changes to its arguments and buffers,
and attributes that count its calls. The calls also fill any lazy cache with real tensors, where a
trace would leave fake ones.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from tunerlab.frontend.graph.example import Example
from tunerlab.pytorch import agreement, torch_private
from tunerlab.pytorch.modules import LeftToPyTorchError, require_eval
from tunerlab.pytorch.torch_private import pytree

Attribute = tuple[nn.Module, str]
CHANGES_INPUTS = "it changes its inputs as it runs"
_IDLE_S = 0.05


def screen(module: nn.Module, example: Example) -> list[Attribute]:
    """Call a private copy of a model twice, and return the attributes that count its calls.

    Raises `ValueError` if it is off the CPU or in training mode, and `LeftToPyTorchError` if it is
    not a pure function of its inputs.
    """
    if not all(x.is_cpu for x in (*example.tensors, *module.parameters(), *module.buffers())):
        raise ValueError("the model and its example must be on the CPU; call .cpu() on both")
    for part in module.modules():
        require_eval(part)

    def call() -> None:
        _guarded_call(module, example)

    numpy_state, python_state = _generator_states()
    try:
        first_call_drew = _moves_generators(call)
        numbers, buffers = _numeric_attributes(module), [x.clone() for x in module.buffers()]
        both_calls_drew = _moves_generators(call) and first_call_drew
        # A generator that moves while nothing is called is in another thread's use.
        if both_calls_drew and not _moves_generators(lambda: time.sleep(_IDLE_S)):
            raise LeftToPyTorchError("it draws random numbers, from NumPy or Python")
    except Exception:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
        raise
    # Some operators, such as `instance_norm`, write to a buffer and do not declare it.
    if not all(map(agreement.is_identical, module.buffers(), buffers)):
        raise LeftToPyTorchError("it changes its own buffers as it runs")
    return [key for key, n in _numeric_attributes(module).items() if numbers.get(key, n) != n]


def _guarded_call(module: nn.Module, example: Example) -> None:
    """Call the model, and raise if it uses PyTorch's generator or changes its arguments."""
    call = example.bind(module, example.tensors_at(example.sizes))
    leaves, structure = pytree.tree_flatten((call.args, call.keywords))
    before = [x.clone() if isinstance(x, torch.Tensor) else x for x in leaves]
    with _RefuseRandomOperators(module):
        call()
    after, structure_after = pytree.tree_flatten((call.args, call.keywords))
    if structure_after != structure or not all(map(_is_unchanged, before, after)):
        raise LeftToPyTorchError(CHANGES_INPUTS)


def _is_unchanged(before: Any, after: Any) -> bool:
    if isinstance(before, torch.Tensor) and isinstance(after, torch.Tensor):
        return agreement.is_identical(before, after)
    return before is after


def require_deterministic(module: nn.Module, target: Any, arguments: dict[str, Any]) -> None:
    """Raise if an operator draws random numbers with these arguments."""
    name = torch_private.operator_name(target)
    if not name or torch.Tag.nondeterministic_seeded not in target.tags:
        return
    rates = [arguments.get("dropout_p"), arguments.get("dropout")]
    if "dropout" in name:
        rates.append(arguments.get("p"))
    if False in (arguments.get("train"), arguments.get("training")) or 0 in rates:
        return
    is_dropout = any(word in name for word in ("dropout", "bernoulli", "attention", "rrelu"))
    if is_dropout and any(part.training for part in module.modules()):
        raise ValueError(f"{type(module).__name__} is in training mode; call .eval() first")
    raise LeftToPyTorchError(f"it draws random numbers, in {name}")


class _RefuseRandomOperators(torch_private.TorchDispatchMode):
    """Stops a call ahead of its first draw, so that PyTorch's generator is never advanced."""

    supports_higher_order_operators = True

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self._module = module

    def __torch_dispatch__(self, target: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()):
            arguments = torch_private.named_arguments(target, args, kwargs)
            require_deterministic(self._module, target, arguments)
        try:
            return target(*args, **kwargs)
        except RuntimeError:
            if torch_private.operator_name(target).startswith("as_strided"):
                # It reads memory around an input, which the copy of the example does not have.
                raise LeftToPyTorchError("its graph has as_strided") from None
            raise


@contextmanager
def generators_restored() -> Iterator[None]:
    """Put PyTorch's, NumPy's and Python's random generators back as they were before the block."""
    numpy_state, python_state = _generator_states()
    with torch.random.fork_rng([]):
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _generator_states() -> tuple[Any, Any]:
    return np.random.get_state(), random.getstate()


def _moves_generators(action: Callable[[], object]) -> bool:
    """Run an action, and return whether NumPy's or Python's global generator moved meanwhile."""
    numpy_before, python_before = _generator_states()
    action()
    numpy_after, python_after = _generator_states()
    return python_before != python_after or not all(map(np.array_equal, numpy_before, numpy_after))


def _numeric_attributes(module: nn.Module) -> dict[Attribute, float]:
    return {
        (part, name): value
        for part in module.modules()
        for name, value in vars(part).items()
        if type(value) in (int, float)
    }
