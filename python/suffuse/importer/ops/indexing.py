"""Reading and writing at indices."""

import math
import operator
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
    highest,
    iota,
    lowest,
    maximum,
    positions,
    where,
    widen,
)
from suffuse.importer.ops.arguments import axis, from_end
from suffuse.importer.ops.arithmetic import floor_divide
from suffuse.importer.ops.reductions import product, scan
from suffuse.importer.table import Expected, lowers

_MASK_TYPES = torch.bool, torch.uint8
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
        if any(index.dtype in _MASK_TYPES for index in given.values()):
            raise UnsupportedError("the number of elements under a mask is not known until it runs")
        dims = list(given)
        others = [dim for dim in range(x.rank) if dim not in given]
        # Indexed dimensions stay in place if they are adjacent, and otherwise come first.
        self.dim = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        self.order = others[: self.dim] + dims + others[self.dim :]
        rest = [x.shape[dim] for dim in others]
        rest.insert(self.dim, math.prod(x.shape[dim] for dim in dims))
        self.merged = views.reshape(views.transpose(x, self.order), rest)

        wrapped = [from_end(index, x.shape[dim]) for dim, index in given.items()]
        self.index = wrapped[0]
        for dim, index in zip(dims[1:], wrapped[1:], strict=True):
            inside = (index >= 0) & (index < x.shape[dim])
            self.index = where(inside, self.index * x.shape[dim] + index, -1)


@lowers("index.Tensor _unsafe_index.Tensor", by_parts=True)
def index(out: Expected, x: Value, indices: Sequence[Value | None]) -> Value:
    indexed = _Indexed(x, indices)
    return views.gather(indexed.merged, indexed.dim, indexed.index)


@lowers("take", by_parts=True)
def take(out: Expected, x: Value, indices: Value) -> Value:
    return index(out, views.reshape(x, [x.size]), [indices])


def _hits(extent: int, dim: int, indices: Value) -> Value:
    """Whether the index at `dim + 1` names the destination at `dim`."""
    shape = views.replaced(indices.shape, dim, extent, indices.shape[dim])
    return equal(views.unsqueeze(cast(indices, torch.int64), dim), positions(shape, dim))


def _last_writers(hits: Value, dim: int) -> Value:
    """For each destination, the last index that names it, or -1."""
    return reduce("max", where(hits, positions(hits.shape, dim + 1), -1), [dim + 1])


def _put_under_mask(x: Value, dim: int, mask: Value, update: Value, accumulate: bool) -> Value:
    trailing = x.rank - dim - mask.rank
    if update.size != math.prod(update.shape[update.rank - min(trailing, update.rank) :]):
        raise UnsupportedError("under a mask, every position must get the same values")
    update = views.reshape(update, update.shape[max(update.rank - trailing, 0) :])
    mask = broadcast(cast(mask, torch.bool), x.shape, range(dim, dim + mask.rank))
    return where(mask, x + update if accumulate else update, x)


@lowers("index_put _unsafe_index_put", limits=f"{_QUADRATIC}; one value for all under a mask")
def index_put(
    out: Expected, x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool
) -> Value:
    updates = cast(updates, x.dtype)
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    if len(given) == 1 and given[0][1].dtype in _MASK_TYPES:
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
        terms = where(broadcast(hits, shape, [dim, dim + 1]), views.unsqueeze(updates, dim), 0)
        merged = merged + reduce("sum", terms, [dim + 1])
    else:
        writers = _last_writers(hits, 0)
        written = views.along(writers >= 0, dim, merged.shape)
        merged = where(written, views.gather(updates, dim, writers), merged)
    unmerged = views.reshape(merged, [x.shape[each] for each in indexed.order])
    return views.transpose(unmerged, np.argsort(indexed.order).tolist())


def _fit(x: Value, dim: int, indices: Value, source: Operand) -> tuple[Value, Value]:
    """The hits and the updates of a scatter, with the extents of `x` in other dimensions."""
    indices, source = _at_least_1d(indices), cast(source, x.dtype)
    source = source if source.rank else broadcast(source, indices.shape)
    for each in range(x.rank):
        source = views.narrow(source, each, 0, indices.shape[each])
        if each != dim:
            missing = x.shape[each] - indices.shape[each]
            source = views.pad(source, each, 0, missing)
            indices = views.pad(indices, each, 0, missing, -1)
    return _hits(x.shape[dim], dim, indices), source


@lowers("scatter.src,value,reduce,value_reduce", limits=_QUADRATIC)
def scatter(
    out: Expected, x: Value, dim: int, indices: Value, source: Operand, **how: str
) -> Value:
    if how:
        kind = {"add": "sum", "multiply": "prod"}[how["reduce"]]
        return scatter_reduce(out, x, dim, indices, source, kind)
    if indices.size == 0:
        return x
    x, dim = _at_least_1d(x), axis(x, dim)
    hits, updates = _fit(x, dim, indices, source)
    writers = _last_writers(hits, dim)
    return views.reshape(where(writers >= 0, take_along(updates, dim, writers), x), out.shape)


@lowers("scatter_add scatter_reduce.two", limits=_QUADRATIC)
def scatter_reduce(
    out: Expected,
    x: Value,
    dim: int,
    indices: Value,
    source: Operand,
    kind: str = "sum",
    include_self: bool = True,
) -> Value:
    if indices.size == 0:
        return x
    x, dim = widen(_at_least_1d(x)), axis(x, dim)
    hits, updates = _fit(x, dim, indices, source)
    neutral = {"prod": 1, "amax": lowest(x.dtype), "amin": highest(x.dtype)}.get(kind, 0)
    terms = where(hits, views.unsqueeze(updates, dim), neutral)
    count = reduce("sum", cast(hits, torch.int64), [dim + 1])
    if include_self:
        terms, count = views.concat([views.unsqueeze(x, dim + 1), terms], dim + 1), count + 1
    if kind == "prod":
        total = product(Expected(x.shape, x.dtype), terms, dim + 1)
    else:
        total = reduce({"amax": "max", "amin": "min"}.get(kind, "sum"), terms, [dim + 1])
    if kind == "mean":
        divisor = cast(maximum(count, 1), x.dtype)
        total = total / divisor if x.is_float else floor_divide(total, divisor)
    return views.reshape(total if include_self else where(count > 0, total, x), out.shape)


@lowers("one_hot")
def one_hot(out: Expected, labels: Value, classes: int) -> Value:
    return equal(views.unsqueeze(labels, labels.rank), iota(out.shape[-1:], [1]))


@lowers("masked_scatter")
def masked_scatter(out: Expected, x: Value, mask: Value, source: Value) -> Value:
    mask = broadcast(mask, out.shape)
    counts = scan(cast(views.reshape(mask, [mask.size]), torch.int64), 0, operator.add)
    filler = views.gather(views.reshape(source, [source.size]), 0, counts - 1)
    return where(mask, views.reshape(filler, out.shape), x)


@lowers("repeat_interleave.Tensor", limits="with counts in a tensor, needs `output_size`")
def repeat_indices(out: Expected, counts: Value, **_: object) -> Value:
    passed = scan(cast(counts, torch.int64), 0, operator.add) <= iota([*out.shape, 1], [1, 0])
    return reduce("sum", cast(passed, out.dtype), [1])


@lowers("diagonal_scatter")
def replace_diagonal(
    out: Expected, x: Value, source: Value, offset: int, rows: int, columns: int
) -> Value:
    if source.size == 0:
        return x
    rows, columns = axis(x, rows), axis(x, columns)
    # Each row holds at most one element of the diagonal.
    low = max(-offset, 0)
    source = views.pad(source, source.rank - 1, low, x.shape[rows] - low - source.shape[-1])
    source = views.move(cast(source, x.dtype), source.rank - 1, rows - (columns < rows))
    chosen = equal(positions(x.shape, columns) - positions(x.shape, rows), offset)
    return where(chosen, views.unsqueeze(source, columns), x)
