"""Reading and writing at indices."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.reductions import reduce
from suffuse.importer.ir.value import (
    Operand,
    UnsupportedError,
    Value,
    broadcast,
    cast,
    equal,
    iota,
    positions,
    where,
)
from suffuse.importer.ops.arguments import axis
from suffuse.importer.table import Expected, lowers

_QUADRATIC = "compares every index with every destination"


@lowers("embedding")
def embedding(out: Expected, table: Value, indices: Value, *_: object) -> Value:
    return views.gather(table, 0, indices)


def _at_least_1d(x: Value) -> Value:
    return views.reshape(x, x.shape or (1,))


@lowers("index_select", by_parts=True)
def index_select(out: Expected, x: Value, dim: int, indices: Value) -> Value:
    return views.reshape(views.gather(_at_least_1d(x), axis(x, dim), indices), out.shape)


def take_along(x: Value, dim: int, indices: Value) -> Value:
    """As `torch.gather`."""
    strides = [math.prod(x.shape[each + 1 :]) for each in range(x.rank)]
    indices = cast(indices, torch.int64)
    flat = iota(indices.shape, views.replaced(strides, dim, 0)) + indices * strides[dim]
    flat = where((indices >= 0) & (indices < x.shape[dim]), flat, -1)
    return views.gather(views.reshape(x, [x.size]), 0, flat)


@lowers("gather", by_parts=True)
def gather(out: Expected, x: Value, dim: int, indices: Value, **_: object) -> Value:
    taken = take_along(_at_least_1d(x), axis(x, dim), _at_least_1d(indices))
    return views.reshape(taken, out.shape)


class _Indexed:
    """NumPy's advanced indexing, as one index into the indexed dimensions merged together."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {dim: index for dim, index in enumerate(indices) if index is not None}
        if any(index.dtype == torch.bool for index in given.values()):
            raise UnsupportedError("the number of elements under a mask is not known until it runs")
        dims = list(given)
        others = [dim for dim in range(x.rank) if dim not in given]
        # Indexed dimensions stay in place if they are adjacent, and otherwise come first.
        self.dim = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        self.order = others[: self.dim] + dims + others[self.dim :]
        rest = [x.shape[dim] for dim in others]
        rest.insert(self.dim, math.prod(x.shape[dim] for dim in dims))
        self.merged = views.reshape(views.transpose(x, self.order), rest)

        wrapped = [_wrap(index, x.shape[dim]) for dim, index in given.items()]
        self.index = wrapped[0]
        for dim, index in zip(dims[1:], wrapped[1:], strict=True):
            inside = (index >= 0) & (index < x.shape[dim])
            self.index = where(inside, self.index * x.shape[dim] + index, -1)


def _wrap(index: Value, extent: int) -> Value:
    index = cast(index, torch.int64)
    return where(index < 0, index + extent, index)


@lowers("index.Tensor _unsafe_index.Tensor", by_parts=True)
def index(out: Expected, x: Value, indices: Sequence[Value | None]) -> Value:
    indexed = _Indexed(x, indices)
    return views.gather(indexed.merged, indexed.dim, indexed.index)


def _hits(extent: int, dim: int, indices: Value) -> Value:
    """Whether the index at `dim + 1` names the destination at `dim`."""
    shape = views.replaced(indices.shape, dim, extent, indices.shape[dim])
    return equal(views.unsqueeze(cast(indices, torch.int64), dim), positions(shape, dim))


def _last_writers(hits: Value, dim: int) -> Value:
    """For each destination, the last index that names it, or -1."""
    return reduce("max", where(hits, positions(hits.shape, dim + 1), -1), [dim + 1])


def _add_hits(x: Value, dim: int, hits: Value, updates: Value) -> Value:
    return x + reduce("sum", where(hits, views.unsqueeze(updates, dim), 0), [dim + 1])


def _put_under_mask(x: Value, dim: int, mask: Value, update: Value, accumulate: bool) -> Value:
    trailing = x.rank - dim - mask.rank
    if update.size != math.prod(update.shape[update.rank - min(trailing, update.rank) :]):
        raise UnsupportedError("under a mask, every position must get the same values")
    update = views.reshape(update, update.shape[max(update.rank - trailing, 0) :])
    mask = broadcast(mask, x.shape, range(dim, dim + mask.rank))
    return where(mask, x + update if accumulate else update, x)


@lowers("index_put _unsafe_index_put", limits=f"{_QUADRATIC}; one value for all under a mask")
def index_put(
    out: Expected, x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool
) -> Value:
    updates = cast(updates, x.dtype)
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    if len(given) == 1 and given[0][1].dtype == torch.bool:
        return _put_under_mask(x, *given[0], updates, accumulate)
    indexed = _Indexed(x, indices)
    merged, dim, count = indexed.merged, indexed.dim, indexed.index.size
    if count == 0:
        return x
    shape = views.replaced(merged.shape, dim, *indexed.index.shape)
    updates = views.reshape(updates, updates.shape[max(updates.rank - len(shape), 0) :])
    updates = views.reshape(broadcast(updates, shape), views.replaced(merged.shape, dim, count))
    hits = _hits(merged.shape[dim], 0, views.reshape(indexed.index, [count]))
    if accumulate:
        shape = views.replaced(merged.shape, dim, *hits.shape)
        merged = _add_hits(merged, dim, broadcast(hits, shape, [dim, dim + 1]), updates)
    else:
        writers = _last_writers(hits, 0)
        written = views.along(writers >= 0, dim, merged.shape)
        merged = where(written, views.gather(updates, dim, writers), merged)
    unmerged = views.reshape(merged, [x.shape[each] for each in indexed.order])
    return views.transpose(unmerged, np.argsort(indexed.order).tolist())


def _scatter(x: Value, dim: int, indices: Value, source: Operand, accumulate: bool) -> Value:
    if indices.size == 0:
        return x
    shape, dim = x.shape, axis(x, dim)
    x, indices, source = _at_least_1d(x), _at_least_1d(indices), cast(source, x.dtype)
    source = source if source.rank else broadcast(source, indices.shape)
    for each in range(x.rank):
        source = views.narrow(source, each, 0, indices.shape[each])
        if each != dim:
            missing = x.shape[each] - indices.shape[each]
            source = views.pad(source, each, 0, missing)
            indices = views.pad(indices, each, 0, missing, -1)
    hits = _hits(x.shape[dim], dim, indices)
    if accumulate:
        return views.reshape(_add_hits(x, dim, hits, source), shape)
    writers = _last_writers(hits, dim)
    return views.reshape(where(writers >= 0, take_along(source, dim, writers), x), shape)


@lowers("scatter.src,value", limits=_QUADRATIC)
def scatter(out: Expected, x: Value, dim: int, indices: Value, source: Operand) -> Value:
    return _scatter(x, dim, indices, source, accumulate=False)


@lowers("scatter_add", limits=_QUADRATIC)
def scatter_add(out: Expected, x: Value, dim: int, indices: Value, source: Value) -> Value:
    return _scatter(x, dim, indices, source, accumulate=True)


@lowers("one_hot")
def one_hot(out: Expected, labels: Value, classes: int) -> Value:
    return equal(views.unsqueeze(labels, labels.rank), iota(out.shape[-1:], [1]))
