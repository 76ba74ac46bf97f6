"""Pickle a value for the workers, even if its code was defined in a notebook."""

import io
import marshal
import pickle
from types import CodeType, ModuleType
from typing import Any, NoReturn

import cloudpickle


def with_code(value: object) -> bytes:
    """Pickle a value, together with the code of any class or function that cannot be imported."""
    return _dumps(_Pickler, value)


def for_workers(value: object) -> bytes:
    """Do the same, and leave out PyTorch."""
    return _dumps(_WorkerPickler, value)


def _dumps(pickler: type[pickle.Pickler], value: object) -> bytes:
    buffer = io.BytesIO()
    pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the name of its file or cell
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class _WorkerPickler(_Pickler):
    """Leaves out PyTorch, which workers never import.

    An operator's code refers to PyTorch for its reference result, but only the parent runs that.
    """

    def reducer_override(self, value: Any) -> Any:
        if not _is_from_pytorch(value):
            return super().reducer_override(value)
        if isinstance(value, tuple):  # a tensor's shape
            return tuple, (list(value),)
        if isinstance(value, type):  # annotations and subclasses need a real class
            return type, (value.__name__, (), {})
        return _PyTorchPlaceholder, ()


def _is_from_pytorch(value: object) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "torch"


class _PyTorchPlaceholder:
    """Takes the place of a module, a function or a value of PyTorch's inside a worker."""

    _MESSAGE = (
        "workers do not import PyTorch, so a space or a template cannot use it or its tensors"
    )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self._MESSAGE)

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise RuntimeError(self._MESSAGE)
