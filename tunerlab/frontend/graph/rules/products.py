"""Products of two tensors that are both computed, attention, and embeddings."""

from math import inf, prod
from typing import Any

import torch
from torch import fx

from tunerlab.core.factors import product
from tunerlab.frontend.graph.layouts import Strided
from tunerlab.frontend.graph.nodes import arguments, name_of, traced_value
from tunerlab.frontend.graph.rules.registry import Call, rule
from tunerlab.frontend.graph.tensors import Tensor, elementwise, require
from tunerlab.operators import auxiliary
from tunerlab.operators.products import BatchMatmul

_HEADS_INSIDE_TOKENS = (0, 2, 1, 3)  # the memory order of attention's operands and result


def _batched(a: Tensor, b: Tensor, batch: tuple[Any, ...], transpose_b: bool) -> Tensor:
    a, b = (x.expand(*batch, *x.shape[-2:]) for x in (a, b))
    (m, k), n = a.shape[-2:], b.shape[-1]
    order = (*range(len(batch)), b.rank - 1, b.rank - 2) if transpose_b else None
    operator = BatchMatmul(prod(batch), m, n, k, transpose_b)
    return a.like(a.emitter.kernel(operator, [a.operand(), b.operand(order)], (*batch, m, n)))


def _swaps_last_axes(node: fx.Node) -> bool:
    rank = traced_value(node).dim()
    swapped: Any = node.args[1:] if name_of(node) == "transpose" else ()
    return {axis % rank for axis in swapped} == {rank - 2, rank - 1}


@rule("mm", "bmm", "matmul")
def _matmul(call: Call, x: Tensor, **named: Tensor) -> Tensor:
    ((name, other),) = named.items()  # the operators differ in its name
    require(min(x.rank, other.rank) >= 2)
    return _batched(x, other, call.shape[:-2], _swaps_last_axes(arguments(call.node)[name]))


@rule("baddbmm")
def _baddbmm(
    call: Call, x: Tensor, batch1: Tensor, batch2: Tensor, beta: Any, alpha: Any
) -> Tensor:
    require(isinstance(alpha, int | float) and isinstance(beta, int | float))
    transpose_b = _swaps_last_axes(arguments(call.node)["batch2"])
    result = _batched(batch1, batch2, call.shape[:1], transpose_b) * alpha
    return result + x * beta if beta else result


@rule("einsum", allocates=False)
def _einsum(call: Call, equation: str, tensors: list[Tensor], **_: Any) -> Tensor:
    """Two operands that are summed over some letters which they share are a batched product."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    require(arrow and len(tensors) == 2 and "." not in equation)
    (a, b), (left, right) = tensors, inputs.split(",")
    sizes = dict(zip(left, a.shape, strict=True))
    require(len(sizes) == len(left) and len(set(right)) == len(right))
    require(all(sizes.setdefault(x, n) == n for x, n in zip(right, b.shape, strict=True)))
    batch = [x for x in output if x in left and x in right]
    rows, columns = (
        [x for x in one if x not in other] for one, other in ((left, right), (right, left))
    )
    summed = [x for x in left if x in right and x not in output]
    require(summed and set(rows + columns) <= set(output))

    def as_matrices(x: Tensor, letters: str, *groups: list[str]) -> Tensor:
        x = x.permute([letters.index(letter) for group in groups for letter in group])
        return x.reshape(*(product(map(sizes.get, group)) for group in groups))

    transpose_b = right[-1] in summed
    a, b = as_matrices(a, left, batch, rows, summed), as_matrices(b, right, batch, summed, columns)
    letters = [*batch, *rows, *columns]
    result = _batched(a, b, a.shape[:1], transpose_b).reshape(*map(sizes.get, letters))
    return result.permute(list(map(letters.index, output)))


@rule("embedding", any_dtype=True, raw=("weight", "indices"))
def _embedding(call: Call, indices: fx.Node, **_: Any) -> Tensor:
    weight, emitter = call.weight("weight"), call.emitter
    require(weight.dtype is torch.float32)
    lookup = auxiliary.Embedding(prod(call.shape[:-1]), *weight.shape)
    checked = emitter.builder.helper_call("indices", call.argument(indices), lookup.count)
    return Tensor(
        emitter, emitter.kernel(lookup, [checked], call.shape, weights={"weight": weight})
    )


@rule("scaled_dot_product_attention", raw=("attn_mask",))
def _attention(
    call: Call, query: Tensor, key: Tensor, value: Tensor, attn_mask: fx.Node | None, **options: Any
) -> Tensor:
    require(query.rank == key.rank and 2 <= query.rank <= 4 and key.shape == value.shape)
    query, key, value = (x.reshape(*[1] * (4 - x.rank), *x.shape) for x in (query, key, value))
    key, value = _without_repeated_heads(key, value)
    (batch, heads, queries, width), (key_batch, key_heads, keys, _) = query.shape, key.shape
    require(batch == key_batch and all(isinstance(n, int) for n in (heads, key_heads, width)))
    require(heads % key_heads == 0)
    operands = [x.operand(_HEADS_INSIDE_TOKENS) for x in (query, key, value)]
    mask_batch, mask_heads = 1, 0  # no heads means no mask
    if attn_mask is not None:
        is_boolean = traced_value(attn_mask).dtype is torch.bool
        mask = _additive(call.tensor(attn_mask), is_boolean, queries, keys)
        mask_batch, mask_heads = mask.shape[:2]
        require(mask_batch in (1, batch) and not options["is_causal"])
        operands.append(mask.operand())
    scale = width**-0.5 if options["scale"] is None else options["scale"]
    require(isinstance(scale, int | float))
    extents = batch, heads, key_heads, queries, keys, width
    attention = auxiliary.DotProductAttention(
        *extents, scale, mask_batch, mask_heads, options["is_causal"]
    )
    result = query.emitter.kernel(attention, operands, query.shape, _HEADS_INSIDE_TOKENS)
    return query.like(result).reshape(*call.shape)


def _without_repeated_heads(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Undo a broadcast that gives each of a group of queries' heads the same keys and values."""
    heads = [x.lazy.axes[1] for x in tensors if isinstance(x.lazy, Strided)]
    repeats = {axis[-1].extent if axis and axis[-1].stride == 0 else 1 for axis in heads}
    if len(heads) < len(tensors) or len(repeats) > 1 or (count := repeats.pop()) == 1:
        return tensors
    batch, total, *rest = tensors[0].shape
    grouped = (x.reshape(batch, total // count, count, *rest) for x in tensors)
    return tuple(x.narrow(2, 0, 1).reshape(batch, total // count, *rest) for x in grouped)


def _additive(mask: Tensor, is_boolean: bool, queries: Any, keys: Any) -> Tensor:
    """Return the mask that `DotProductAttention` takes."""
    mask = mask.reshape(*[1] * (4 - mask.rank), *mask.shape)
    if is_boolean:
        mask = elementwise("where", condition=mask, self=0.0, other=-inf)
    mask = mask.expand(*mask.shape[:2], queries, keys).movedim(3, 2)
    return mask.pad(3, 0, auxiliary.padded_queries(queries) - queries)
