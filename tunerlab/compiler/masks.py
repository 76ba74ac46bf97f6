"""Vectors with fewer lanes than their register, where the number is known only as the kernel runs.

TVM's vectoriser cannot mask an access. So the scalar code marks it, with a `Select` against a
number that nothing else uses, and the marks become masks once the loop is a vector.
"""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

FLAG = "tunerlab.masks"  # on a function that may have marks
_LOAD, _STORE = -7.0 * 2**100, -11.0 * 2**100


def loaded(mask: Any, load: Any, dtype: str) -> Any:
    return tirx.Select(mask, load, tirx.const(_LOAD, dtype))


def stored(mask: Any, value: Any, dtype: str) -> Any:
    return tirx.Select(mask, value, tirx.const(_STORE, dtype))


def _has(mark: float, value: Any) -> bool:
    if not (isinstance(value, tirx.Select) and isinstance(value.false_value, tirx.Broadcast)):
        return False
    return bool(getattr(value.false_value.value, "value", None) == mark)


def _load(select: Any) -> Any:
    if not (_has(_LOAD, select) and isinstance(load := select.true_value, tvm.ir.TensorLoad)):
        return select
    return tirx.op.masked_load(load.ty.dtype, load.source, *load.indices, select.condition)


def _store(store: Any) -> Any:
    if not _has(_STORE, select := store.value):
        return store
    masked = tirx.op.masked_store(store.buffer, select.true_value, *store.indices, select.condition)
    return tirx.Evaluate(masked)


def applied(body: Any) -> Any:
    return tvm_ffi.structural_map(body, [(tirx.Select, _load), (tirx.BufferStore, _store)])
