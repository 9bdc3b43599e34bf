"""Matrix products."""

import math

import numpy as np
import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.reductions import reduce
from suffuse.importer.ir.value import (
    Number,
    UnsupportedError,
    Value,
    broadcast,
    cast,
    emit,
    full,
    widened,
)
from suffuse.importer.table import Expected, lowers


def multiply_matrices(a: Value, b: Value, dtype: torch.dtype | None = None) -> Value:
    """Both have at least two dimensions, and those before the last two broadcast.

    A `dtype` that is wider than theirs gives the sums before they are rounded.
    """
    dtype = dtype or a.dtype
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if a.shape[-1] == 0:
        return full(shape, 0, dtype)
    if not a.is_float:
        terms = views.unsqueeze(a, a.rank) * views.unsqueeze(b, b.rank - 2)
        return reduce("sum", terms, [terms.rank - 2])
    # The matrices of a single example keep the form, and so the bits, that they have in a batch.
    is_example = b.rank >= a.rank > 3 and batch[0] == 1 and math.prod(batch) > 1
    if b.size == b.shape[-2] * b.shape[-1] and not is_example:
        b = views.reshape(b, b.shape[-2:])
    else:
        b = broadcast(b, (*batch, *b.shape[-2:]))
    a = broadcast(a, (*batch, *a.shape[-2:]))
    return emit("graph.matmul", [a, b], shape, dtype)


def _multiply(out: Expected, a: Value, b: Value, dtype: torch.dtype) -> Value:
    a = views.unsqueeze(a, 0) if a.rank == 1 else a
    b = views.unsqueeze(b, 1) if b.rank == 1 else b
    if a.dtype != b.dtype:
        raise UnsupportedError(f"it multiplies {a.dtype} by {b.dtype}")
    return views.reshape(multiply_matrices(a, b, dtype), out.shape)


@lowers("matmul mm bmm mv dot")
def matmul(out: Expected, a: Value, b: Value) -> Value:
    return _multiply(out, a, b, out.dtype)


@lowers("linear")
def linear(out: Expected, x: Value, weight: Value, bias: Value | None) -> Value:
    weight = views.move(weight, 0, weight.rank - 1)
    return matmul(out, x, weight) if bias is None else add_product(out, bias, x, weight, 1, 1)


@lowers("addmm addmv baddbmm")
def add_product(out: Expected, x: Value, a: Value, b: Value, beta: Number, alpha: Number) -> Value:
    product = _multiply(out, a, b, widened(out.dtype))
    product = product if alpha == 1 else product * alpha
    if beta == 0:  # Then `x` may hold anything, NaN included.
        return product
    x = cast(x, product.dtype)
    return product + (x if beta == 1 else x * beta)
