"""A private copy of a module, to trace and to run in place of the user's."""

import copy
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import fx, nn

from tunerlab.pytorch.patching import plain_attributes
from tunerlab.pytorch.torch_private import COMPILED_CALL, FORWARD_HOOK_TABLES, pytree

_CONTAINERS = (list, dict, set, OrderedDict, defaultdict, deque)


def copy_of(
    module: nn.Module, sealed: bool = False, memo: dict[int, Any] | None = None
) -> nn.Module:
    """Return a deep copy of a module. What cannot be copied, such as a lock, is shared.

    What the copy's hooks record still reaches the user. If it is `sealed`, they get copies of the
    objects that they refer to, so that it can be run on made-up inputs.
    """
    with torch.inference_mode(False), torch.no_grad():
        return _Copier(module, sealed, {} if memo is None else memo).copy(module)


def is_from_library(code: Any) -> bool:
    """Return whether a function, a class or a hook comes from PyTorch or Transformers."""
    function = getattr(code, "func", code)  # the one inside a `partial`
    module_name = getattr(function, "__module__", None) or ""
    return module_name.partition(".")[0] in ("torch", "transformers")


def freeze(module: nn.Module) -> nn.Module:
    """Turn off `requires_grad` on every parameter, in place, and return the module."""
    for parameter in module.parameters():
        parameter.requires_grad = False
    return module


def _named_objects(kind: type) -> Iterator[Any]:
    """Yield the members of a user's class, and the globals that its methods use.

    The class may compare an attribute with one of these by `is`, so they must not be copied.
    """
    for base in kind.__mro__:
        if is_from_library(base):
            continue
        for member in vars(base).values():
            yield member
            if isinstance(member, FunctionType):
                yield from map(member.__globals__.get, member.__code__.co_names)


def _is_plain_object(value: Any) -> bool:
    is_special = isinstance(value, ModuleType | torch.Tensor) or callable(value)
    return hasattr(value, "__dict__") and not is_special


def _is_sentinel(value: Any) -> bool:
    """Return whether an object has no state, so that only its identity can matter."""
    is_empty = type(value) is object or (_is_plain_object(value) and not vars(value))
    return is_empty and not hasattr(value, "__len__")


class _Copier:
    """Copies a tree of modules: first as empty objects, then their tensors, then all else.

    It shares its memo with `copy.deepcopy`, so that the copy of any object that refers to a module
    refers to that module's copy.
    """

    def __init__(self, root: nn.Module, sealed: bool, memo: dict[int, Any]) -> None:
        self._sealed, self._memo = sealed, memo
        self._storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
        parts = list(self._allocate(root))
        for kind in set(map(type, parts)):
            for value in filter(_is_plain_object, _named_objects(kind)):
                memo.setdefault(id(value), value)
        for part in parts:
            for tensor in (*part.parameters(recurse=False), *part.buffers(recurse=False)):
                self.copy(tensor)
        for part in parts:
            self._fill(part)

    def _allocate(self, module: nn.Module) -> Iterator[nn.Module]:
        """Make an empty copy of each module, and yield the originals.

        The copy of a tuned module is that of the plain module that it stands for.
        """
        if id(module) in self._memo or isinstance(module, torch.jit.ScriptModule):
            return
        if untuned := getattr(type(module), "untuned", None):
            if (plain := untuned(module)) is not None:
                yield from self._allocate(plain)
                self._memo[id(module)] = self.copy(plain)
            return
        self._memo[id(module)] = object.__new__(type(module))
        yield module
        for child in module.children():
            yield from self._allocate(child)

    def _fill(self, module: nn.Module) -> None:
        attributes = vars(self._memo[id(module)])
        for name, value in plain_attributes(module).items():
            if name in FORWARD_HOOK_TABLES and not self._sealed:
                attributes[name] = type(value)({k: self._rebound(h) for k, h in value.items()})
            elif name != COMPILED_CALL:  # which is bound to the original
                attributes[name] = self.copy(value)

    def copy(self, value: Any) -> Any:
        if id(value) not in self._memo:
            if type(value) in (list, dict, OrderedDict, FunctionType):
                self._memo[id(value)] = value  # ends the recursion if it refers to itself
            self._memo[id(value)] = self._new(value)
        return self._memo[id(value)]

    def _new(self, value: Any) -> Any:
        if type(value) in (torch.Tensor, nn.Parameter):
            return self._tensor(value)
        if type(value) in (list, tuple):
            return type(value)(map(self.copy, value))
        if type(value) in (dict, OrderedDict):
            return type(value)({self._key(key): self.copy(item) for key, item in value.items()})
        if isinstance(value, FunctionType) or (isinstance(value, MethodType) and not self._sealed):
            return self._rebound(value)
        if type(value) is partial:
            return partial(
                self.copy(value.func), *self.copy(value.args), **self.copy(value.keywords)
            )
        if isinstance(value, fx.Graph | pytree.TreeSpec) or _is_sentinel(value):
            return value
        memo_length = len(self._memo)
        try:
            return copy.deepcopy(value, self._memo)
        except Exception:
            while len(self._memo) > memo_length:  # these copies are incomplete
                self._memo.popitem()
            return value

    def _key(self, key: Any) -> Any:
        """Copy a dict's key. One that is the id of a module or a tensor becomes its copy's id."""
        if type(key) is int and isinstance(self._memo.get(key), nn.Module | torch.Tensor):
            return id(self._memo[key])
        return self.copy(key)

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a tensor, even one with a `grad_fn`, which `deepcopy` refuses. Views stay views."""
        is_special = tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
        if tensor.layout != torch.strided or tensor.is_meta or is_special:
            new = tensor.detach().clone()
        else:
            if (storage := tensor.untyped_storage()) not in self._storages:
                self._storages[storage] = storage.clone()
            layout = tensor.storage_offset(), tensor.shape, tensor.stride()
            new = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
            new.set_(self._storages[storage], *layout)
        if type(tensor) is nn.Parameter:
            new = nn.Parameter(new, tensor.requires_grad)
        self._memo[id(tensor)] = new
        vars(new).update({name: self.copy(value) for name, value in vars(tensor).items()})
        return new

    def _rebound(self, function: Any) -> Any:
        """Return a method or a function that refers to the copies, not to the user's objects."""
        if isinstance(function, MethodType) and id(function.__self__) in self._memo:
            return MethodType(function.__func__, self._memo[id(function.__self__)])
        if not isinstance(function, FunctionType) or is_from_library(function):
            return function
        names = function.__globals__
        used = {n: self._referred(names[n]) for n in function.__code__.co_names if n in names}
        if self._sealed or any(value is not names[name] for name, value in used.items()):
            names = names | used
        cells = tuple(map(self._cell, function.__closure__ or ()))
        defaults = function.__defaults__ and tuple(map(self._referred, function.__defaults__))
        rebound = FunctionType(function.__code__, names, function.__name__, defaults, cells)
        rebound.__kwdefaults__ = function.__kwdefaults__
        vars(rebound).update(vars(function))
        return rebound

    def _cell(self, cell: CellType) -> CellType:
        try:
            contents = self._referred(cell.cell_contents)
        except ValueError:  # it is empty
            return cell
        return CellType(contents) if self._sealed or contents is not cell.cell_contents else cell

    def _referred(self, value: Any) -> Any:
        """Return what a function's copy refers to, where the function refers to `value`."""
        if isinstance(value, MethodType):
            return self._rebound(value)
        if isinstance(value, nn.Module | torch.Tensor):
            return self._memo.get(id(value), value)
        is_state = type(value) in _CONTAINERS or _is_plain_object(value)
        return self.copy(value) if self._sealed and is_state else value
