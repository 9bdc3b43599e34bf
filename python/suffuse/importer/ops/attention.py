"""Attention."""

import math

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.value import Shape, Value, broadcast, cast, emit, full, iota, where, widen
from suffuse.importer.ops.activations import softmax_or_zero
from suffuse.importer.ops.noise import dropout
from suffuse.importer.ops.products import multiply_matrices
from suffuse.importer.table import Expected, lowers
from suffuse.support.syntax import Segments


def _with_one_batch(x: Value, batch: Shape, may_stay_one: bool = False) -> Value:
    """Gives `x` the dimensions [batch, heads, rows, columns]."""
    shape = (1,) * (len(batch) + 3 - x.rank) + x.shape
    if may_stay_one and math.prod(shape[:-3]) == 1:
        return views.reshape(x, (1, *shape[-3:]))
    return views.reshape(broadcast(x, (*batch, *shape[-3:])), (math.prod(batch), *shape[-3:]))


def _with_heads(x: Value, heads: int) -> Value:
    return views.resize(x, views.replaced(x.shape, 1, heads))


def _by_scores(
    q: Value, k: Value, v: Value, mask: Value | None, causal: bool, scale: float, dropped: float
) -> Value:
    k, v = _with_heads(k, q.shape[1]), _with_heads(v, q.shape[1])
    scores = multiply_matrices(q, views.move(k, 2, 3)) * scale
    scores = scores if mask is None else scores + mask
    if causal:
        square = scores.shape[2:]
        scores = where(iota(square, [0, 1]) <= iota(square, [1, 0]), scores, -math.inf)
    like = Expected(scores.shape, q.dtype)
    return multiply_matrices(
        dropout(like, softmax_or_zero(like, scores, 3, None), dropped, True), v
    )


@lowers("scaled_dot_product_attention", limits="stores the scores in f64, or with dropout")
def attend(
    out: Expected,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropped: float,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Value:
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    batch, heads = out.shape[:-3], math.prod(out.shape[-3:-2])
    q, k, v = (_with_one_batch(cast(x, out.dtype), batch) for x in (q, k, v))
    shared = math.lcm(k.shape[1], v.shape[1])
    q, k, v = _with_heads(q, heads), _with_heads(k, shared), _with_heads(v, shared)
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = where(mask, full((), 0, q.dtype), -math.inf)
        elif mask.dtype != q.dtype:  # Narrowing the mask would round it.
            q, k, v = widen(q), widen(k), widen(v)
        mask = _with_one_batch(cast(mask, q.dtype), batch, may_stay_one=True)
    if q.dtype == torch.float64 or dropped:
        q, k, v, mask = widen(q), widen(k), widen(v), None if mask is None else widen(mask)
        return views.reshape(_by_scores(q, k, v, mask, causal, scale, dropped), out.shape)

    operands = Segments(q, k, v, mask, iota(q.shape[2:3], [1]) if causal else None, None)
    shape = (*q.shape[:3], v.shape[3])
    result = emit("graph.attention", operands, shape, q.dtype, scale=float(scale))
    return views.reshape(result, out.shape)
