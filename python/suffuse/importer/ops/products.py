"""Matrix products."""

import numpy as np

from suffuse.importer.ir import views
from suffuse.importer.ir.reductions import reduce
from suffuse.importer.ir.value import Number, Value, broadcast, cast, emit, full, widen
from suffuse.importer.table import Expected, lowers


def multiply_matrices(a: Value, b: Value) -> Value:
    """Both have at least two dimensions, and those before the last two broadcast."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-1])
    if a.shape[-1] == 0:
        return full(shape, 0, a.dtype)
    if not a.is_float:
        terms = views.unsqueeze(a, a.rank) * views.unsqueeze(b, b.rank - 2)
        return reduce("sum", terms, [terms.rank - 2])
    if b.size == b.shape[-2] * b.shape[-1]:
        b = views.reshape(b, b.shape[-2:])
    else:
        b = broadcast(b, (*batch, *b.shape[-2:]))
    a = broadcast(a, (*batch, *a.shape[-2:]))
    return emit("graph.matmul {0}, {1} : {signature}", [a, b], shape, a.dtype)


@lowers("matmul mm bmm mv dot")
def matmul(out: Expected, a: Value, b: Value) -> Value:
    a = views.unsqueeze(a, 0) if a.rank == 1 else a
    b = views.unsqueeze(b, 1) if b.rank == 1 else b
    return views.reshape(multiply_matrices(cast(a, out.dtype), cast(b, out.dtype)), out.shape)


@lowers("linear")
def linear(out: Expected, x: Value, weight: Value, bias: Value | None) -> Value:
    product = matmul(out, x, views.move(weight, 0, weight.rank - 1))
    return product if bias is None else product + cast(bias, out.dtype)


@lowers("addmm addmv baddbmm")
def add_product(out: Expected, x: Value, a: Value, b: Value, beta: Number, alpha: Number) -> Value:
    product = widen(matmul(out, a, b))
    product = product if alpha == 1 else product * alpha
    if beta == 0:  # Then `x` may hold anything, NaN included.
        return product
    x = cast(x, product.dtype)
    return product + (x if beta == 1 else x * beta)
