"""Pooling."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.reductions import reduce, restore
from suffuse.importer.ir.value import (
    Number,
    Value,
    broadcast,
    cast,
    equal,
    iota,
    is_nan,
    literal,
    lowest,
    minimum,
    where,
    widen,
)
from suffuse.importer.ops.arguments import per_dim
from suffuse.importer.ops.reductions import first_extreme
from suffuse.importer.table import Expected, lowers

Numbers = Sequence[int]
_NO_INDEX = torch.iinfo(torch.int64).max


@dataclass(frozen=True)
class _Window:
    """How one dimension is pooled. Every pool here is done one dimension at a time."""

    dim: int
    count: int
    size: int
    stride: int
    padding: int
    dilation: int

    def taps(self, x: Value, filler: Number) -> list[Value]:
        """For each place in the window, what every window has there."""
        reach = (self.count - 1) * self.stride + (self.size - 1) * self.dilation + 1
        high = max(reach - self.padding - x.shape[self.dim], 0)
        x = views.pad(x, self.dim, self.padding, high, filler)
        starts = range(0, self.size * self.dilation, self.dilation)
        return [views.narrow(x, self.dim, start, self.count, self.stride) for start in starts]

    def populations(self, extent: int, with_padding: bool) -> list[int]:
        margin = self.padding if with_padding else 0
        starts = (i * self.stride - self.padding for i in range(self.count))
        return [min(start + self.size, extent + margin) - max(start, -margin) for start in starts]


def _windows(out: Expected, rank: int, *settings: int | Numbers) -> list[_Window]:
    size, stride, padding, dilation = (per_dim(each, rank) for each in settings)
    first = len(out.shape) - rank
    return [
        _Window(
            first + i, out.shape[first + i], size[i], (stride or size)[i], padding[i], dilation[i]
        )
        for i in range(rank)
    ]


def _places(x: Value, rank: int) -> Value:
    """Each element's index within its last `rank` dimensions, flattened."""
    strides = [math.prod(x.shape[dim + 1 :]) for dim in range(x.rank - rank, x.rank)]
    return iota(x.shape, [0] * (x.rank - rank) + strides)


def _max_pool(
    rank: int,
    out: Expected,
    x: Value,
    size: Numbers,
    stride: Numbers,
    padding: Numbers,
    dilation: Numbers,
    _: bool,
) -> list[Value]:
    places = _places(x, rank)
    # In this order the first greatest element of a window gets the gradient.
    for window in reversed(_windows(out, rank, size, stride, padding, dilation)):
        taps = window.taps(x, lowest(x.dtype))
        x = functools.reduce(lambda best, tap: where((tap > best) | is_nan(tap), tap, best), taps)
        candidates = zip(taps, window.taps(places, _NO_INDEX), strict=True)
        found = [where(equal(tap, x) | is_nan(tap), place, _NO_INDEX) for tap, place in candidates]
        places = functools.reduce(minimum, found)
    return [x, places]


def _average_pool(
    rank: int,
    out: Expected,
    x: Value,
    size: Numbers,
    stride: Numbers,
    padding: Numbers,
    _: bool,
    with_padding: bool,
    divisor: int | None = None,
) -> Value:
    x = widen(x)
    for window in _windows(out, rank, size, stride, padding, 1):
        counts = literal(window.populations(x.shape[window.dim], with_padding), x.dtype)
        x = functools.reduce(operator.add, window.taps(x, 0))
        x = x if divisor else x / views.along(counts, window.dim, x.shape)
    return x / divisor if divisor else x


def _adaptive_windows(x: Value, dim: int, count: int) -> tuple[Value, Value]:
    """Windows along `dim + 1`, where a short one repeats its end, and what is not a repeat."""
    extent = x.shape[dim]
    starts = np.arange(count)[:, None] * extent // count
    ends = -(-np.arange(1, count + 1)[:, None] * extent // count)
    indices = starts + np.arange((ends - starts).max())
    if extent % count == 0:
        windows = views.reshape(x, views.replaced(x.shape, dim, *indices.shape))
    else:
        windows = views.gather(x, dim, literal(np.minimum(indices, ends - 1), torch.int32))
    return windows, literal(indices < ends, torch.bool)


def _adaptive_average_pool(rank: int, out: Expected, x: Value, _: Numbers) -> Value:
    x = widen(x)
    for dim in range(x.rank - rank, x.rank):
        windows, inside = _adaptive_windows(x, dim, out.shape[dim])
        if inside.splat:
            x = reduce("mean", windows, [dim + 1])
        else:
            kept = where(broadcast(inside, windows.shape, [dim, dim + 1]), windows, 0)
            x = reduce("sum", kept, [dim + 1])
            x = x / views.along(reduce("sum", cast(inside, x.dtype), [1]), dim, x.shape)
    return x


def _adaptive_max_pool(rank: int, out: Expected, x: Value, _: Numbers) -> list[Value]:
    places = _places(x, rank)
    for dim in reversed(range(x.rank - rank, x.rank)):
        windows, labels = (_adaptive_windows(each, dim, out.shape[dim])[0] for each in (x, places))
        places = first_extreme("max", windows, dim + 1, labels)
        # Only the first greatest element gets the gradient.
        is_first = equal(labels, restore(places, labels, [dim + 1]))
        x = reduce("max", where(is_first, windows, lowest(x.dtype)), [dim + 1])
    return [x, places]


def _enter(names: str, rank: int, pool: Callable[..., object]) -> None:
    lowers(names)(lambda *arguments: pool(rank, *arguments))


for _rank in (1, 2, 3):
    _enter(f"max_pool{_rank}d", _rank, lambda *arguments: _max_pool(*arguments)[0])
    _enter(f"max_pool{_rank}d_with_indices", _rank, _max_pool)
    _enter(f"avg_pool{_rank}d", _rank, _average_pool)
    _enter(f"adaptive_avg_pool{_rank}d", _rank, _adaptive_average_pool)
    _enter(f"adaptive_max_pool{_rank}d", _rank, _adaptive_max_pool)
for _rank in (2, 3):
    _enter(f"_adaptive_avg_pool{_rank}d", _rank, _adaptive_average_pool)
