"""The private names of PyTorch's that TunerLab uses.

Many of them would fail in silence if a release moved them: an overridden `_apply` would never be
called, and an error while tracing would only leave the model to PyTorch. So each is checked, and a
missing one raises `UnsupportedTorchError`. Those that are slow to import are checked on first use.
"""

import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, cast

import torch
from torch import fx, nn

SUPPORTED_VERSIONS = ">=2.13,<2.17"  # as in pyproject.toml


class UnsupportedTorchError(ImportError):
    """The installed PyTorch lacks a private name that TunerLab needs."""

    @classmethod
    def lacking(cls, name: str) -> "UnsupportedTorchError":
        return cls(
            f"PyTorch {torch.__version__} lacks {name}, which TunerLab needs; "
            f"install torch{SUPPORTED_VERSIONS}"
        )


def _require(module: str, *attributes: str) -> None:
    """Raise unless the module can be imported and has these attributes, which may be dotted."""
    for attribute in attributes:
        try:
            pkgutil.resolve_name(f"{module}:{attribute}")
        except (ImportError, AttributeError) as error:
            raise UnsupportedTorchError.lacking(f"{module}.{attribute}") from error


def _require_on(instance: object, *attributes: str) -> None:
    """Raise unless an object has these attributes, which its class sets only in `__init__`."""
    for attribute in attributes:
        if not hasattr(instance, attribute):
            raise UnsupportedTorchError.lacking(f"{type(instance).__name__}.{attribute}")


# Attributes of `nn.Module` that other modules look up in `vars(module)`.
STATE_TABLES = ("_parameters", "_buffers", "_non_persistent_buffers_set", "_modules")
FORWARD_HOOK_TABLES = ("_forward_pre_hooks", "_forward_hooks")
COMPILED_CALL = "_compiled_call_impl"  # what `module.compile()` sets
# A subclass of one of PyTorch's layers computes the same unless it overrides one of these.
FORWARD_METHODS = ("forward", "_conv_forward", "__call__")

_require("torch", "_C.__file__", "_lazy_clone", "Tensor._version")
_require(
    "torch._C",
    "_are_functorch_transforms_active",
    "_get_tracing_state",
    "_is_cow_tensor",
    "_len_torch_dispatch_stack",
    "_set_grad_enabled",
)
_require("torch._ops", "OpOverload")
_require("torch._prims_common", "is_contiguous_or_false")
_require("torch.amp.autocast_mode", "_enter_autocast", "_exit_autocast")
_require("torch.autograd.forward_ad", "_current_level")
_require("torch.autograd.grad_mode", "_enter_inference_mode", "_exit_inference_mode")
_require("torch.nn", "Conv1d._conv_forward", "Conv2d._conv_forward", "modules.batchnorm._BatchNorm")
# `Compiled` overrides these three methods.
_require("torch.nn", "Module._apply", "Module._save_to_state_dict", "Module._load_from_state_dict")
_require("torch.utils._python_dispatch", "TorchDispatchMode")
_require(
    "torch.utils._pytree",
    "TreeSpec",
    "keystr",
    "tree_flatten",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map_only",
    "tree_unflatten",
    "treespec_dumps",
    "treespec_loads",
)
_require_on(
    nn.Module(), *STATE_TABLES, *FORWARD_HOOK_TABLES, COMPILED_CALL, "_load_state_dict_pre_hooks"
)
_require_on(torch.ops.aten.relu.default, "_can_decompose", "_op", "_opname", "_schema")

# These imports come after the checks, whose errors say what to do.
from torch._ops import OpOverload  # noqa: E402
from torch._prims_common import is_contiguous_or_false  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.utils import _pytree as pytree  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

__all__ = ["TorchDispatchMode", "is_contiguous_or_false", "pytree"]

EXTENSION_PATH = torch._C.__file__  # the shared library that links PyTorch's OpenMP

is_copy_on_write = torch._C._is_cow_tensor
_jit_trace = torch._C._get_tracing_state
_dispatch_modes = torch._C._len_torch_dispatch_stack
_are_transforms_active = torch._C._are_functorch_transforms_active


# Operators


def operator_name(target: object) -> str:
    """Return a registered operator's name, such as "conv2d", or "" for any other function."""
    return target._opname if isinstance(target, OpOverload) else ""


def schema(target: object) -> Any:
    """Return a registered operator's schema, or None for any other function."""
    return target._schema if isinstance(target, OpOverload) else None


def named_arguments(
    target: Any, args: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments of a call of an operator by name, with the defaults filled in."""
    named = {argument.name: argument.default_value for argument in target._schema.arguments}
    return named | dict(zip(named, args, strict=False)) | dict(keywords)


def is_composite(target: OpOverload) -> bool:
    """Return whether the operator is written in terms of others."""
    return bool(target._can_decompose())


def unwrapped(target: Callable[..., Any]) -> Callable[..., Any]:
    """Return an operator without its Python wrapper, or any other function as it is."""
    return target._op if isinstance(target, OpOverload) else target


# Tensors


def mark_copy_on_write(tensor: torch.Tensor) -> None:
    """Set the flag that PyTorch clears when it hands out the tensor's memory for writing.

    The lazy copy is dropped at once, so the memory is never copied or moved.
    """
    torch._lazy_clone(tensor.detach())


def version(tensor: torch.Tensor) -> int:
    """Return the number of in-place writes to a tensor that autograd knows of."""
    return 0 if tensor.is_inference() else tensor._version


# Modules


def tables(module: nn.Module) -> tuple[Any, Any, Any]:
    """Return the dicts in which a module keeps its parameters, buffers and submodules."""
    return module._parameters, module._buffers, module._modules


def forward_hook_tables(module: nn.Module) -> tuple[dict[int, Any], dict[int, Any]]:
    """Return the dicts of the hooks that run before a module's `forward`, and after it."""
    return module._forward_pre_hooks, module._forward_hooks


def has_forward_hooks(module: nn.Module) -> bool:
    return any(forward_hook_tables(module))


def is_batch_norm(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.batchnorm._BatchNorm)


def conv_padding(conv: nn.Module) -> tuple[int, ...]:
    """Return a convolution's padding in the order of `functional.pad`: the last axis first."""
    _require_on(conv, "_reversed_padding_repeated_twice")
    return tuple(vars(conv)["_reversed_padding_repeated_twice"])


def convert_tensors(module: nn.Module, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Convert all of a module's parameters and buffers, as `module.to()` does."""
    module._apply(convert)


def save_local_state(module: nn.Module, destination: Any, prefix: str, keep_vars: bool) -> None:
    """Add a module's tensors, but not its submodules', to a `state_dict`."""
    module._save_to_state_dict(destination, prefix, keep_vars)


def load_local_state(module: nn.Module, *arguments: Any) -> None:
    """Load a module's tensors, but not its submodules', from `load_state_dict`'s arguments."""
    module._load_from_state_dict(*arguments)


def run_load_state_pre_hooks(module: nn.Module, *arguments: Any) -> None:
    """Run the hooks from `module.register_load_state_dict_pre_hook`."""
    for hook in module._load_state_dict_pre_hooks.values():
        hook(*arguments)


# Tracing


@cache
def require_tracing_names() -> None:
    """Check the names that only tracing needs. This imports SymPy, which is slow."""
    _require("torch.fx.experimental._config", "backed_size_oblivious", "patch")
    _require("torch.fx.experimental.sym_node", "SymNode.expr", "SymNode.hint")
    _require("torch.utils._sympy.value_ranges", "ValueRanges", "bound_sympy")
    # The front end knows these operators by name.
    _require(
        "torch",
        "ops.aten._assert_tensor_metadata",
        "ops.aten._native_batch_norm_legit_no_training",
        "ops.aten._softmax",
        "ops.aten._to_copy",
        "ops.aten._unsafe_view",
    )


def is_recording() -> bool:
    """Return whether a tracer or a transform must see each operator, and would miss a kernel."""
    return bool(
        _jit_trace()
        or _dispatch_modes()
        or _are_transforms_active()
        or forward_ad._current_level >= 0
    )


def guarding_size_one() -> AbstractContextManager[None]:
    """Make a trace record `size == 1` as a condition. By default it assumes that no size is 1."""
    require_tracing_names()
    from torch.fx.experimental import _config

    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def expression(size: torch.SymInt) -> Any:
    """Return a traced size as a SymPy expression."""
    return size.node.expr


def example_size(size: int | torch.SymInt) -> int | None:
    """Return the value that a size had in the trace's example, if it is known."""
    return cast("int | None", size if isinstance(size, int) else size.node.hint)


def guards(size: torch.SymInt) -> list[Any]:
    """Return all that the trace of a size assumed, as SymPy conditions."""
    _require_on(size.node, "shape_env")
    shape_env: Any = size.node.shape_env
    _require_on(shape_env, "guards", "replace")
    return [shape_env.replace(guard.expr) for guard in shape_env.guards]


def always_holds(fact: Any, bounds: dict[Any, tuple[int, int]]) -> bool:
    """Return whether a traced condition is sure to hold while its symbols keep within `bounds`."""
    require_tracing_names()
    from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

    ranges = {symbol: ValueRanges(low, high) for symbol, (low, high) in bounds.items()}
    return bool(bound_sympy(fact, ranges).lower)


# Dynamo


def uncompiled(module: nn.Module) -> nn.Module:
    """Return the module inside what `torch.compile` returned, or any other module as it is."""
    if "torch._dynamo.eval_frame" not in sys.modules:  # so `torch.compile` has not been called
        return module
    _require("torch._dynamo.eval_frame", "OptimizedModule")
    from torch._dynamo.eval_frame import OptimizedModule

    if not isinstance(module, OptimizedModule):
        return module
    _require_on(module, "_orig_mod")
    return module._orig_mod


def is_weight(placeholder: fx.Node) -> bool:
    """Return whether an input of Dynamo's graph is a module's parameter or buffer."""
    # Other inputs lack this key too, so only a test can tell that it has moved.
    is_static = placeholder.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return bool(is_static) or isinstance(placeholder.meta["example_value"], nn.Parameter)


def lasting_effect(graph: fx.Graph) -> str:
    """Return how Dynamo's graph leaves its thread in another mode, or "" if it does not."""
    targets = [node.target for node in graph.nodes]
    modes = [node.args[0] for node in graph.nodes if node.target is torch._C._set_grad_enabled]
    if modes and modes[-1] != torch.is_grad_enabled():
        return "it changes the grad mode"
    autocast, grad = torch.amp.autocast_mode, torch.autograd.grad_mode
    for enter, leave in (
        (autocast._enter_autocast, autocast._exit_autocast),
        (grad._enter_inference_mode, grad._exit_inference_mode),
    ):
        if targets.count(enter) != targets.count(leave):
            return "it enters autocast or inference mode, and does not leave it"
    return ""
