"""Reductions and running totals."""

import math
import operator
from collections.abc import Callable

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.reductions import reduce, reduce_and_restore, restore
from suffuse.importer.ir.value import (
    Number,
    Value,
    cast,
    equal,
    is_nan,
    maximum,
    minimum,
    positions,
    unequal,
    where,
    widen,
)
from suffuse.importer.ops.arguments import Dims, axes, axis, wide
from suffuse.importer.ops.arithmetic import power
from suffuse.importer.ops.functions import exp, log, log1p, sqrt
from suffuse.importer.table import Expected, lowers


def _enter_reduction(names: str, kind: str) -> None:
    @lowers(names, by_parts=kind in ("sum", "mean"))
    def lower(out: Expected, x: Value, dims: Dims = None, *_: object, **__: object) -> Value:
        return views.reshape(reduce(kind, widen(cast(x, out.dtype)), axes(x, dims)), out.shape)


_enter_reduction("sum.default,dim_IntList", "sum")
_enter_reduction("mean.default,dim", "mean")
_enter_reduction("amax max", "max")
_enter_reduction("amin min", "min")


def _enter_listed_reduction(names: str, kind: str, dtype: torch.dtype | None = None) -> None:
    """For these, an empty list means no dimension."""

    @lowers(names)
    def lower(out: Expected, x: Value, dims: Dims = None, *_: object, **__: object) -> Value:
        listed = [] if dims == [] else axes(x, dims)
        return views.reshape(reduce(kind, widen(cast(x, dtype or out.dtype)), listed), out.shape)


_enter_listed_reduction("prims::sum", "sum")
# Of bytes these give bytes, which must still be 0 or 1.
_enter_listed_reduction("any.default,dim,dims", "max", torch.bool)
_enter_listed_reduction("all.default,dim,dims", "min", torch.bool)


@lowers("var_mean.correction")
def variance_and_mean(
    out: Expected, x: Value, dims: Dims, correction: Number | None, keepdim: bool
) -> list[Value]:
    x, dims = widen(x), axes(x, dims)
    mean = reduce("mean", x, dims)
    centred = x - restore(mean, x, dims)
    freedom = math.prod(x.shape[dim] for dim in dims) - (1 if correction is None else correction)
    variance = reduce("sum", centred * centred, dims) / max(freedom, 0)
    return [views.reshape(variance, out.shape), views.reshape(mean, out.shape)]


@lowers("var.correction")
def variance(
    out: Expected, x: Value, dims: Dims, correction: Number | None, keepdim: bool
) -> Value:
    return variance_and_mean(out, x, dims, correction, keepdim)[0]


@lowers("std.correction")
def deviation(
    out: Expected, x: Value, dims: Dims, correction: Number | None, keepdim: bool
) -> Value:
    return sqrt(variance(out, x, dims, correction, keepdim))


@lowers("linalg_vector_norm")
def vector_norm(
    out: Expected, x: Value, order: Number, dims: Dims, *_: object, **__: object
) -> Value:
    (x,), dims = wide(out, abs(x)), axes(x, dims)
    if order == 0:
        norm = reduce("sum", cast(unequal(x, 0), x.dtype), dims)
    elif math.isinf(order):
        norm = reduce("max" if order > 0 else "min", x, dims)
    else:
        unrounded = Expected(out.shape, x.dtype)
        norm = power(unrounded, reduce("sum", power(unrounded, x, order), dims), 1 / order)
    return views.reshape(norm, out.shape)


@lowers("logsumexp")
def log_sum_exp(out: Expected, x: Value, dims: Dims, keepdim: bool) -> Value:
    (x,), dims = wide(out, x), axes(x, dims)
    peak = reduce("max", x, dims)
    peak = where(equal(abs(peak), math.inf), 0, peak)
    return views.reshape(
        log(reduce("sum", exp(x - restore(peak, x, dims)), dims)) + peak, out.shape
    )


def first_extreme(kind: str, x: Value, dim: int, labels: Value) -> Value:
    """The least label among the greatest or least elements. NaN counts as both."""
    found = equal(x, reduce_and_restore(kind, x, [dim])) | is_nan(x)
    return reduce("min", where(found, labels, torch.iinfo(labels.dtype).max), [dim])


def _enter_extremes(kind: str) -> None:
    @lowers(f"arg{kind}")
    def index(out: Expected, x: Value, dim: int | None, keepdim: bool) -> Value:
        if dim is None or not x.rank:
            x, dim = views.reshape(x, [x.size]), 0
        dim = axis(x, dim)
        return views.reshape(first_extreme(kind, x, dim, positions(x.shape, dim)), out.shape)

    @lowers(f"{kind}.dim")
    def value_and_index(out: Expected, x: Value, dim: int, keepdim: bool) -> list[Value]:
        extreme = views.reshape(reduce(kind, x, axes(x, dim)), out.shape)
        return [extreme, index(out, x, dim, keepdim)]


_enter_extremes("max")
_enter_extremes("min")


@lowers("prod.default,dim_int")
def product(out: Expected, x: Value, dims: Dims = None, *_: object, **__: object) -> Value:
    x = widen(cast(x, out.dtype))
    for dim in axes(x, dims):
        while x.shape[dim] != 1:
            half = max(-(-x.shape[dim] // 2), 1)
            x = views.pad(x, dim, 0, 2 * half - x.shape[dim], 1)
            x = views.narrow(x, dim, 0, half) * views.narrow(x, dim, half, half)
    return views.reshape(x, out.shape)


def scan(x: Value, dim: int, combine: Callable[[Value, Value], Value]) -> Value:
    """After each round, an element covers twice as many of those before it."""
    dim, extent, reach = axis(x, dim), x.shape[dim] if x.rank else 1, 1
    while reach < extent:
        earlier, later = (views.narrow(x, dim, start, extent - reach) for start in (0, reach))
        x = views.concat([views.narrow(x, dim, 0, reach), combine(earlier, later)], dim)
        reach *= 2
    return x


def _log_add_exp(a: Value, b: Value) -> Value:
    return maximum(a, b) + log1p(exp(where(equal(a, b), 0, -abs(a - b))))


def _enter_scan(name: str, combine: Callable[[Value, Value], Value]) -> None:
    @lowers(name)
    def lower(out: Expected, x: Value, dim: int, **_: object) -> Value:
        return scan(widen(cast(x, out.dtype)), dim, combine)


_enter_scan("cumsum", operator.add)
_enter_scan("cumprod", operator.mul)
_enter_scan("logcumsumexp", _log_add_exp)


def _enter_running_extreme(name: str, combine: Callable[[Value, Value], Value]) -> None:
    @lowers(name)
    def lower(out: Expected, x: Value, dim: int) -> list[Value]:
        best = scan(x, dim, combine)
        records = where(equal(x, best) | is_nan(x), positions(x.shape, axis(x, dim)), 0)
        return [best, scan(records, dim, maximum)]


_enter_running_extreme("cummax", maximum)
_enter_running_extreme("cummin", minimum)


@lowers("_cdist_forward")
def distances(out: Expected, a: Value, b: Value, order: float, _: object) -> Value:
    gaps = views.unsqueeze(widen(a), a.rank - 1) - views.unsqueeze(widen(b), b.rank - 2)
    return vector_norm(out, gaps, order, -1)
