"""Sorting and searching."""

import math

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.reductions import reduce
from suffuse.importer.ir.value import (
    Operand,
    Value,
    cast,
    equal,
    full,
    highest,
    is_nan,
    lowest,
    minimum,
    positions,
    unequal,
    where,
)
from suffuse.importer.ops.arguments import axis, checked, common_type
from suffuse.importer.table import Expected, lowers

# Counting takes n^2 steps in two kernels; the network takes n log^2 n steps in log^2 n kernels.
_LONGEST_TO_COUNT = 4096

Keyed = tuple[Value, Value]


def _less(a: Value, b: Value) -> Value:
    """NaN is the greatest."""
    return (a < b) | (is_nan(b) & ~is_nan(a)) if a.is_float else a < b


def _precedes(a: Keyed, b: Keyed, descending: bool) -> Value:
    """Of two elements with their indices, in a stable order."""
    low, high = (b[0], a[0]) if descending else (a[0], b[0])
    return _less(low, high) | (~_less(high, low) & (a[1] < b[1]))


def _order_by_counting(x: Value, descending: bool) -> Value:
    last, square = x.rank - 1, (*x.shape, x.shape[-1])
    row, column = positions(square, last), positions(square, last + 1)
    this, other = (views.unsqueeze(x, last + 1), row), (views.unsqueeze(x, last), column)
    ranks = reduce("sum", cast(_precedes(other, this, descending), torch.int64), [last + 1])
    return reduce("sum", where(equal(views.unsqueeze(ranks, last), row), column, 0), [last + 1])


def _order_by_network(x: Value, descending: bool) -> Value:
    """Batcher's bitonic sort, with padding that sorts last."""
    last, extent = x.rank - 1, x.shape[-1]
    levels = (extent - 1).bit_length()
    greatest = math.nan if x.is_float else highest(x.dtype)
    x = views.pad(x, last, 0, 2**levels - extent, lowest(x.dtype) if descending else greatest)
    order = place = positions(x.shape, last)
    lane = positions(x.shape[-1:], 0)
    for level in range(1, levels + 1):
        for distance in (2**bit for bit in reversed(range(level))):
            partner = (
                views.gather(x, last, lane ^ distance),
                views.gather(order, last, lane ^ distance),
            )
            wants_later = unequal(place & distance, 0) ^ unequal(place & 2**level, 0)
            keeps = _precedes((x, order), partner, descending) ^ wants_later
            x, order = where(keeps, x, partner[0]), where(keeps, order, partner[1])
    return views.narrow(order, last, 0, extent)


def _sorted(x: Value, dim: int, descending: bool, start: int, count: int) -> list[Value]:
    """Some of the sorted elements, and their indices."""
    if not x.rank:
        return [x, full((), 0, torch.int64)]
    dim, last = axis(x, dim), x.rank - 1
    rows = views.move(x, dim, last)
    find_order = _order_by_counting if x.shape[dim] <= _LONGEST_TO_COUNT else _order_by_network
    order = views.narrow(find_order(rows, descending), last, start, count)
    return [views.move(each, last, dim) for each in (views.gather_along(rows, last, order), order)]


def _extent(x: Value, dim: int) -> int:
    return x.shape[dim] if x.rank else 1


@lowers("sort.default,stable")
def sort(
    out: Expected, x: Value, dim: int, descending: bool, stable: bool | None = None
) -> list[Value]:
    return _sorted(x, dim, descending, 0, _extent(x, dim))


@lowers("topk")
def top(out: Expected, x: Value, count: int, dim: int, largest: bool, _: bool) -> list[Value]:
    return _sorted(x, dim, largest, 0, count)


@lowers("kthvalue")
def kth(out: Expected, x: Value, k: int, dim: int, keepdim: bool) -> list[Value]:
    return [views.reshape(each, out.shape) for each in _sorted(x, dim, False, k - 1, 1)]


@lowers("median.dim")
def median_along(out: Expected, x: Value, dim: int, keepdim: bool) -> list[Value]:
    value, index = kth(out, x, (_extent(x, dim) + 1) // 2, dim, keepdim)
    peak, at = (views.reshape(each, out.shape) for each in _sorted(x, dim, True, 0, 1))
    return [where(is_nan(peak), peak, value), where(is_nan(peak), at, index)]


@lowers("median")
def median(out: Expected, x: Value) -> Value:
    return median_along(out, views.reshape(x, [x.size]), 0, False)[0]


def count_passed(edges: Value, x: Value, right: bool) -> Value:
    """By binary search, how many of the sorted `edges` of its row come before each of `x`."""
    last, extent, count = edges.rank - 1, edges.shape[-1], full(x.shape, 0, torch.int64)
    look_up = views.gather_along if last else views.gather
    for bit in reversed(range(extent.bit_length())):
        further = minimum(count + 2**bit, extent)
        edge = look_up(edges, last, further - 1)
        count = where(edge > x if right else edge >= x, count, further)
    return count


@lowers("searchsorted.Tensor,Scalar")
def search(
    out: Expected,
    edges: Value,
    x: Operand,
    right: bool,
    side: str | None = None,
    sorter: Value | None = None,
    **_: object,
) -> Value:
    if sorter is not None:
        edges = views.gather_along(edges, edges.rank - 1, checked(sorter, edges.shape[-1]))
    dtype = common_type(edges, x)
    return count_passed(cast(edges, dtype), cast(x, dtype), right or side == "right")


@lowers("bucketize.Tensor,Scalar")
def bucketize(out: Expected, x: Operand, edges: Value, right: bool, **_: object) -> Value:
    return search(out, edges, x, right)
