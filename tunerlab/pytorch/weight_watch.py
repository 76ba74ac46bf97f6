"""Notice, at each call, that weights have changed since they were packed.

A tensor's version misses fused optimisers, batch norm's statistics, inference mode and `.data`.
So a parameter's memory is flagged copy-on-write, which any write by PyTorch clears. Buffers, and
memory that a mapped file or a NumPy array shares, are compared with a fingerprint.
"""

import threading
import zlib
from collections.abc import Sequence
from itertools import chain
from operator import is_, methodcaller
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
import psutil
import torch

from tunerlab.pytorch import torch_private

# A fingerprint has all of a tensor this long, and of a longer one a part of each row and column.
_MAX_WHOLE_LENGTH = 1 << 16
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

_watches: WeakKeyDictionary[torch.UntypedStorage, WeakSet["WeightWatch"]] = WeakKeyDictionary()
_lock = threading.RLock()


class WeightWatch:
    """Notices writes to some tensors.

    It keeps no reference to them, so each call must pass the same tensors in the same order.
    """

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._is_dense = all(map(_is_dense, tensors))
        self._is_changed = False
        # Storages whose flag was cleared, and then set again by another watch.
        self._suspects: WeakSet[torch.UntypedStorage] = WeakSet()
        if self._is_dense:
            self._layouts = _layouts(tensors)
            self._checksums = list(map(_checksum, tensors))
            self._set_flags(tensors)

    def has_changed(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Return whether a tensor has changed. Once one has, this always returns True."""
        if not self._is_dense:
            return True
        self._is_changed = self._is_changed or (
            _layouts(tensors) != self._layouts
            or (bool(self._sampled) and self._fingerprint(tensors) != self._expected)
            or (self._may_be_written(tensors) and self._is_written(tensors))
        )
        return self._is_changed

    def _may_be_written(self, tensors: Sequence[torch.Tensor]) -> bool:
        flagged = map(tensors.__getitem__, self._flagged)
        return not all(map(torch_private.is_copy_on_write, flagged)) or bool(self._suspects)

    def _is_written(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Compare the checksums of the tensors that lost their flag, as saving clears it too."""
        with _lock:
            for i in self._flagged:
                is_suspect = tensors[i].untyped_storage() in self._suspects
                is_suspect = is_suspect or not torch_private.is_copy_on_write(tensors[i])
                if is_suspect and _checksum(tensors[i]) != self._checksums[i]:
                    return True
            self._set_flags(tensors)
        return False

    def _set_flags(self, tensors: Sequence[torch.Tensor]) -> None:
        with _lock:
            self._sampled = [i for i, x in enumerate(tensors) if not _is_unshared_parameter(x)]
            self._samples = [part for i in self._sampled for part in _sample(tensors[i])]
            flagged = [i for i, x in enumerate(tensors) if self._flag(x)]
            self._expected = self._fingerprint(tensors)
            self._flagged = flagged
            self._suspects.clear()

    def _flag(self, tensor: torch.Tensor) -> bool:
        """Flag a parameter as copy-on-write, and return whether it now has the flag.

        Buffers get none, because PyTorch breaks a flagged tensor that `resize_` grows.
        """
        storage = tensor.untyped_storage()
        if not isinstance(tensor, torch.nn.Parameter) or not tensor.numel():
            return False
        watches = _watches.setdefault(storage, WeakSet())
        if not torch_private.is_copy_on_write(tensor):
            for other in watches:  # it may not have seen that the flag was cleared
                other._suspects.add(storage)
            try:
                torch_private.mark_copy_on_write(tensor)
            except RuntimeError:
                return False
        watches.add(self)
        return True

    def _fingerprint(self, tensors: Sequence[torch.Tensor]) -> tuple[list[int], bytes]:
        versions = [torch_private.version(tensors[i]) for i in self._sampled]
        return versions, b"".join(map(np.ndarray.tobytes, self._samples))


def _is_dense(x: torch.Tensor) -> bool:
    is_plain = type(x) in (torch.Tensor, torch.nn.Parameter) and not (x.is_quantized or x.is_nested)
    return is_plain and x.layout == torch.strided and not x.is_meta


def _is_unshared_parameter(x: torch.Tensor) -> bool:
    """Return whether it is a parameter in memory that no file, process or NumPy array shares."""
    storage = x.untyped_storage()
    return isinstance(x, torch.nn.Parameter) and storage.resizable() and not storage.is_shared()


def _layouts(tensors: Sequence[torch.Tensor]) -> list[object]:
    """Return the address, the shape and the strides of each tensor."""
    return [(x.const_data_ptr(), x.shape, x.stride()) for x in tensors]


def _bits(tensor: torch.Tensor) -> np.ndarray:
    """Return integers over the same memory. `tensor.numpy()` would mark it as shared for good."""
    tensor = tensor.detach()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return np.from_dlpack(tensor.view(_INTEGERS[tensor.element_size()]))


def _checksum(tensor: torch.Tensor) -> int:
    """Return the CRC of a tensor. It reads a copy, as NumPy's access would clear the flag."""
    copy = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    return zlib.crc32(_bits(copy).data)


def _sample(tensor: torch.Tensor) -> list[np.ndarray]:
    """Return views of the elements that go into a tensor's fingerprint."""
    array = _bits(tensor).squeeze()
    if array.size <= _MAX_WHOLE_LENGTH or array.ndim < 2:
        return [array]
    column: Any = (slice(None), *[0] * (array.ndim - 1))
    return [array[0], array[-1], array[column]]


class ModuleWatch:
    """Notices any change to a module: to its tensors, submodules, hooks or attributes."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module, parts = module, list(module.modules())
        parameters, buffers, children = zip(*map(torch_private.tables, parts), strict=True)
        hooks = [table for part in parts for table in torch_private.forward_hook_tables(part)]
        # These are the modules' own dicts, so they show every later change.
        self._parameter_tables = parameters
        self._tensor_tables = [*parameters, *buffers]
        self._member_tables = [*map(vars, parts), *children, *hooks, *_settings(parts)]
        self._weights = WeightWatch(self._tensors())
        self._members = _values(self._member_tables)

    def _tensors(self) -> list[torch.Tensor]:
        return [x for x in _values(self._tensor_tables) if x is not None]

    def has_changed(self) -> bool:
        members = _values(self._member_tables)
        is_same = len(members) == len(self._members) and all(map(is_, members, self._members))
        return not is_same or self._weights.has_changed(self._tensors())

    def wants_gradients(self) -> bool:
        return any(x is not None and x.requires_grad for x in _values(self._parameter_tables))


def _settings(parts: Sequence[torch.nn.Module]) -> list[Any]:
    """Return the tables of the dicts and the plain objects that modules hold, such as a config."""
    tables = {}
    for part in parts:
        for name, value in vars(part).items():
            if (
                name.startswith("_")
                or callable(value)
                or isinstance(value, torch.Tensor | ModuleType)
            ):
                continue
            table = value if isinstance(value, dict) else getattr(value, "__dict__", None)
            if isinstance(value, list):
                table = _ListTable(value)
            tables[id(value)] = table
    return [table for table in tables.values() if table is not None]


class _ListTable(NamedTuple):
    items: list[Any]

    def values(self) -> list[Any]:
        return self.items


def move_out_of_files(module: torch.nn.Module) -> None:
    """Give parameters that lie in a mapped file memory of their own, in which every write shows."""
    mapped = [
        x
        for x in module.parameters()
        if x.is_cpu and _is_dense(x) and not _is_unshared_parameter(x) and not x.is_shared()
    ]
    if not mapped or not psutil.LINUX:
        return
    regions = [
        r.addr.split("-")
        for r in psutil.Process().memory_maps(grouped=False)
        if r.path.startswith("/") and r.perms.endswith("p")
    ]
    files, moved = [range(int(start, 16), int(end, 16)) for start, end in regions], {}
    with torch.inference_mode(False), torch.no_grad():
        for x in mapped:
            if any(x.const_data_ptr() in file for file in files):
                storage = x.untyped_storage()
                if storage not in moved:
                    moved[storage] = storage.clone()
                x.data = x.new_empty(0).set_(
                    moved[storage], x.storage_offset(), x.shape, x.stride()
                )


def _values(tables: Sequence[Any]) -> list[Any]:
    return list(chain.from_iterable(map(methodcaller("values"), tables)))
