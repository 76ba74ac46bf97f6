"""A user's function as it was at one moment, with all that it refers to.

A notebook may change a function's globals at any time, and a worker cannot import a cell.
"""

import hashlib
import linecache
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from dis import get_instructions
from functools import cached_property, partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

_MAX_CAUSE = 240  # characters


@dataclass(frozen=True)
class Closure:
    """`digest` changes with its code and its data, but not with comments or its place in a file."""

    name: str
    digest: str
    pickled: bytes
    sources: dict[str, list[str]]  # the lines of each file or cell that its code is from

    @classmethod
    def of(cls, function: Callable[..., Any], dumps: Callable[[object], bytes]) -> "Closure":
        inner = function.func if isinstance(function, partial) else function
        name, home = getattr(inner, "__name__", type(inner).__name__), inner.__module__
        try:
            with _by_value(sys.modules.get(home)):
                pickled = dumps(function)
        except (pickle.PicklingError, TypeError) as error:
            raise ValueError(
                f"{name} uses something that cannot be sent to a worker ({error}); leave that out"
            ) from None
        reader = _Reader(home)
        digest = hashlib.sha256(repr(reader.contents(function)).encode()).hexdigest()
        return cls(name, digest, pickled, {file: linecache.getlines(file) for file in reader.files})

    def __reduce__(self) -> tuple[Any, ...]:
        return Closure, (self.name, self.digest, self.pickled, self.sources)

    @cached_property
    def function(self) -> Callable[..., Any]:
        for file, lines in self.sources.items():  # TVMScript reads a function's source
            linecache.cache.setdefault(file, (0, None, lines, file))
        return pickle.loads(self.pickled)

    def explain(self, error: BaseException) -> str:
        """Return the user's line at which an error arose, and then the error in brief."""
        # TVM prints the whole function ahead of a schedule's error.
        text = " ".join(str(error).rpartition("Error message:")[2].split())
        cause = f"{type(error).__name__}: {text[:_MAX_CAUSE]}"
        for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
            if (lines := self.sources.get(frame.f_code.co_filename)) is not None:
                line = "".join(lines[number - 1 : number]).strip()[:120]
                place = f"line {number}, in {frame.f_code.co_name}"
                return f"{place}: `{line}` raised {cause}" if line else f"{place}: {cause}"
        return cause


@contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    """Have a module's functions pickled whole. A worker could not import one that uses PyTorch."""
    import cloudpickle  # which a bundle, that imports this module, does not have

    is_users = module is not None and not _is_library(module.__name__)
    if is_users:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        if is_users:
            cloudpickle.unregister_pickle_by_value(module)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in (*sys.stdlib_module_names, "torch", "tvm", "numpy")


class _Reader:
    """Reduces a value to what decides its behaviour, in a form whose repr has no address in it."""

    def __init__(self, home: str) -> None:
        self._homes = {"__main__"} if _is_library(home) else {"__main__", home}
        self._seen: dict[int, object] = {}  # which keeps each alive, so that no id is reused
        self.files: set[str] = set()

    def contents(self, value: Any) -> Any:
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return value
        if isinstance(value, tuple):
            return list(map(self.contents, value))
        if isinstance(value, set | frozenset):
            return sorted(map(repr, map(self.contents, value)))
        if id(value) in self._seen:
            return list(self._seen).index(id(value))
        self._seen[id(value)] = value
        if isinstance(value, list | dict):
            return self.contents(tuple(value.items() if isinstance(value, dict) else value))
        if isinstance(value, CodeType):
            self.files.add(value.co_filename)
            return value.co_code, value.co_names, self.contents(value.co_consts)
        if isinstance(value, FunctionType | type) and value.__module__ in self._homes:
            return self.contents(_parts(value))
        if isinstance(value, ModuleType | FunctionType | type):
            return value.__name__
        if "tvm_ffi" in sys.modules and isinstance(value, sys.modules["tvm_ffi"].Object):
            return sys.modules["tvm_ffi"].structural_hash(value, map_free_vars=True)
        if hasattr(type(value), "__dlpack__") and hasattr(value, "tolist"):
            return hashlib.sha256(pickle.dumps(value.tolist())).hexdigest()
        try:
            return self.contents(value.__reduce_ex__(pickle.DEFAULT_PROTOCOL))
        except (pickle.PicklingError, TypeError):
            return type(value).__name__


def _parts(definition: FunctionType | type) -> tuple[Any, ...]:
    """Return a class's members, or a function's code and the values that it refers to."""
    if isinstance(definition, type):
        members = vars(definition).items()
        hidden = ("__dict__", "__weakref__", "__firstlineno__", "__slotnames__")
        return definition.__bases__, {name: m for name, m in members if name not in hidden}
    code, namespace = definition.__code__, definition.__globals__
    used = {name: namespace[name] for name in _names(code) if name in namespace}
    cells = [cell.cell_contents for cell in definition.__closure__ or ()]
    return code, definition.__defaults__, definition.__kwdefaults__, cells, used


def _names(code: CodeType) -> Iterator[str]:
    """Yield the globals that some code reads, also in the functions that it defines."""
    yield from (
        i.argval for i in get_instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
