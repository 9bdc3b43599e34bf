"""Norms."""

from collections.abc import Sequence

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.reductions import reduce_and_restore
from suffuse.importer.ir.value import UnsupportedError, Value, apply, cast, emit, widen, widened
from suffuse.importer.ops.reductions import variance_and_mean
from suffuse.importer.table import Expected, lowers
from suffuse.support.syntax import Segments, enum

_FROZEN = "updates running statistics only under `parallelize`"


def _norm(
    kind: str, count: int, x: Value, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    if any(each is not None and each.dtype != x.dtype for each in (weight, bias)):
        x = widen(x)
    affine = (None if each is None else cast(each, x.dtype) for each in (weight, bias))
    operands, norm = Segments(x, *affine, None), enum("graph.norm", kind)
    return emit("graph.norm", operands, x.shape, x.dtype, kind=norm, count=count, eps=float(eps))


@lowers("layer_norm")
def layer_norm(
    out: Expected,
    x: Value,
    shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
    _: bool,
) -> Value:
    return _norm("layer", len(shape), x, weight, bias, eps)


@lowers("rms_norm")
def rms_norm(
    out: Expected, x: Value, shape: Sequence[int], weight: Value | None, eps: float | None
) -> Value:
    eps = torch.finfo(widened(x.dtype)).eps if eps is None else eps
    return _norm("rms", len(shape), x, weight, None, eps)


@lowers("group_norm")
def group_norm(
    out: Expected,
    x: Value,
    groups: int,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    _: bool,
) -> Value:
    return _norm("group", groups, x, weight, bias, eps)


@lowers("native_group_norm")
def group_norm_with_statistics(
    out: Expected,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> list[Value]:
    rows = views.reshape(widen(x), [batch, groups, channels // groups * area])
    variance, mean = variance_and_mean(Expected((batch, groups), rows.dtype), rows, 2, 0, False)
    return [_norm("group", groups, x, weight, bias, eps), mean, apply("math.rsqrt", variance + eps)]


@lowers("batch_norm", limits=_FROZEN)
def batch_norm(
    out: Expected,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
    _: bool,
) -> Value:
    if training and mean is not None:
        raise UnsupportedError("it updates running statistics; call .eval() on the module first")
    x = widen(x)

    def per_channel(vector: Value) -> Value:
        return views.along(cast(vector, x.dtype), 1, x.shape)

    if mean is None or variance is None:
        dims = [0, *range(2, x.rank)]
        x = x - reduce_and_restore("mean", x, dims)
        x = x * apply("math.rsqrt", reduce_and_restore("mean", x * x, dims) + eps)
    else:
        x = (x - per_channel(mean)) * per_channel(apply("math.rsqrt", widen(variance) + eps))
    x = x if weight is None else x * per_channel(weight)
    return x if bias is None else x + per_channel(bias)


@lowers("instance_norm", limits=_FROZEN)
def instance_norm(
    out: Expected,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value | None,
    variance: Value | None,
    own_statistics: bool,
    momentum: float,
    eps: float,
    _: bool,
) -> Value:
    if mean is None:
        return _norm("group", x.shape[1], x, weight, bias, eps)
    return batch_norm(out, x, weight, bias, mean, variance, own_statistics, momentum, eps, False)
