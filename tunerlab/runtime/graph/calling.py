"""How a model is called, and what it returns: the structure around its tensors."""

import inspect
import io
import json
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import cloudpickle
import torch

from tunerlab.core.sizes import Size
from tunerlab.operators.base import Shape
from tunerlab.pytorch.torch_private import pytree
from tunerlab.runtime.executable import OtherPathError

_TENSOR = {"tensor": True}  # stands for a tensor in `Signature.leaves`
_PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True)
class Signature:
    """The structure of the example's arguments, which every call must have too."""

    names: tuple[str, ...]  # of the parameters that can be passed by position
    positional: int  # how many arguments the example passed by position
    optional: tuple[str, ...]  # the parameters for which passing None is the same as omitting them
    tree: str  # how the arguments are nested, as a serialised `TreeSpec` of a dict by name
    leaves: str  # a JSON list with `_TENSOR` for each tensor, and the fixed value of all else
    dtypes: tuple[str, ...]  # of the tensors
    extras: tuple[str, ...] = ()  # the keywords that go to `**kwargs`, whose order the model sees

    @classmethod
    def of(
        cls, module: torch.nn.Module, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> "Signature":
        """Return the signature of the call `module(*args, **keywords)`."""
        parameters = inspect.signature(module.forward).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names += map(str, range(len(names), len(args)))  # those that go to `*args`
        optional = tuple(p.name for p in parameters if p.default is None)
        leaves, tree = pytree.tree_flatten(_named(names, optional, args, keywords))
        for leaf in leaves:
            if not isinstance(leaf, (torch.Tensor, *_PLAIN)):
                raise TypeError(
                    f"example_inputs hold a {type(leaf).__name__}; expected tensors, numbers and "
                    "strings, in tuples, lists and dicts"
                )
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        fixed = json.dumps([_TENSOR if isinstance(x, torch.Tensor) else x for x in leaves])
        dtypes = tuple(str(x.dtype).removeprefix("torch.") for x in tensors)
        declared = {
            p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)
        }
        extras = tuple(name for name in keywords if name not in declared)
        nesting = pytree.treespec_dumps(tree)
        return cls(tuple(names), len(args), optional, nesting, fixed, dtypes, extras)

    @property
    def identity(self) -> tuple[Any, ...]:
        """The fields that a journal stores, which are all but `extras`."""
        return astuple(self)[:-1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, astuple(self)

    @cached_property
    def _tree(self) -> Any:
        return pytree.treespec_loads(self.tree)

    @cached_property
    def _leaves(self) -> list[Any]:
        return json.loads(self.leaves)

    def arguments(self, tensors: Sequence[Any]) -> dict[str, Any]:
        """Return the example's arguments by name, with `tensors` in place of its tensors."""
        remaining = iter(tensors)
        leaves = [next(remaining) if leaf == _TENSOR else leaf for leaf in self._leaves]
        return pytree.tree_unflatten(leaves, self._tree)

    @cached_property
    def _shortcuts(self) -> dict[object, list[int]]:
        """For each way of passing nothing but the tensors, their positions among the arguments."""
        return {}

    def tensors(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """Return what a call has where the example had tensors. Raise if anything else differs."""
        way = (len(args), *keywords) if keywords else len(args)
        given = [*args, *keywords.values()]
        if (positions := self._shortcuts.get(way)) is not None:
            return given if len(given) == 1 else [given[i] for i in positions]
        tensors = self._checked_tensors(args, keywords)
        if len(tensors) == len(given) and all(isinstance(x, torch.Tensor) for x in given):
            names = [*self.names[: len(args)], *keywords]
            self._shortcuts[way] = sorted(range(len(names)), key=names.__getitem__)
        return tensors

    def _checked_tensors(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        named = _named(self.names, self.optional, args, keywords)
        if list(named) != self._tree.context:
            raise TypeError(
                f"got the arguments {list(named)}, and this function was tuned for "
                f"{self._tree.context}. Tune again with an example that has them"
            )
        leaves = list(named.values())
        is_flat = self._tree.num_nodes - 1 == self._tree.num_leaves == len(leaves)
        if not is_flat:
            leaves, tree = pytree.tree_flatten(named)
            if tree != self._tree:
                raise TypeError(f"the arguments are nested as {tree}; expected {self._tree}")
        tensors = []
        for leaf, fixed in zip(leaves, self._leaves, strict=True):
            if fixed == _TENSOR:
                tensors.append(leaf)
            elif not isinstance(leaf, _PLAIN) or (leaf != fixed and repr(leaf) != repr(fixed)):
                raise ValueError(f"an argument is {leaf!r}; this function was tuned for {fixed!r}")
            elif json.dumps(leaf) != json.dumps(fixed):  # as 1, 1.0 and True are equal
                raise OtherPathError(f"an argument is {leaf!r}, and the example's was {fixed!r}")
        extras = self.extras
        if len(extras) > 1 and tuple(name for name in keywords if name in extras) != extras:
            raise OtherPathError(f"the keywords are not in the example's order, {list(extras)}")
        return tensors


def _named(
    names: Sequence[str], optional: Sequence[str], args: Sequence[Any], keywords: Mapping[str, Any]
) -> dict[str, Any]:
    """Return a call's arguments, sorted by name, without the optional ones that are None."""
    if len(args) > len(names) or not keywords.keys().isdisjoint(names[: len(args)]):
        raise TypeError(
            f"got {len(args)} inputs and the keywords {list(keywords)}, which is too many"
        )
    named = {**dict(zip(names, args, strict=False)), **keywords}
    return {n: named[n] for n in sorted(named) if named[n] is not None or n not in optional}


def split_tensors(result: Any) -> tuple[bytes, list[Any]]:
    """Split any object into a frame, and the tensors and symbolic sizes in it.

    The frame is a pickle that refers to those by position. That of a lone tensor is empty.
    """
    leaves: list[Any] = []
    positions: dict[int, int] = {}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
                return None
            if id(value) not in positions:
                positions[id(value)] = len(leaves)
                leaves.append(value)
            return positions[id(value)]

    frame = io.BytesIO()
    Pickler(frame).dump(result)
    if leaves and leaves[0] is result:
        return b"", leaves
    return frame.getvalue(), leaves


class _Unpickler(pickle.Unpickler):
    leaves: Sequence[Any]

    def persistent_load(self, number: int) -> Any:
        return self.leaves[number]


def join_tensors(frame: bytes, leaves: Sequence[Any]) -> Any:
    """Reverse `split_tensors`, with any leaves."""
    if not frame:
        return leaves[0]
    reader = _Unpickler(io.BytesIO(frame))
    reader.leaves = leaves
    return reader.load()


@dataclass(frozen=True)
class Interface:
    """How a model is called, and how its result is built."""

    name: str
    signature: Signature
    patterns: tuple[Shape, ...]  # the shapes of the input tensors, which may be symbolic
    conditions: Sequence[Size]  # the trace is valid where none of these is negative
    frame: bytes  # of the result, from `split_tensors`
    needs_contiguous: bool = False
