"""Reading and writing at indices."""

import math
import operator
from collections.abc import Sequence

import numpy as np
import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.checks import require
from suffuse.importer.ir.reductions import reduce, scatter
from suffuse.importer.ir.value import (
    Number,
    Operand,
    UnsupportedError,
    Value,
    apply,
    broadcast,
    cast,
    equal,
    full,
    highest,
    iota,
    lowest,
    maximum,
    positions,
    where,
    widen,
)
from suffuse.importer.ops.arguments import axis, checked, from_end
from suffuse.importer.ops.arithmetic import floor_divide
from suffuse.importer.ops.ordering import count_passed
from suffuse.importer.ops.reductions import scan
from suffuse.importer.table import Expected, lowers

_MASK_TYPES = torch.bool, torch.uint8


@lowers("embedding")
def embedding(out: Expected, table: Value, indices: Value, *_: object) -> Value:
    return views.gather(table, 0, checked(indices, table.shape[0]))


def _at_least_1d(x: Value) -> Value:
    return views.reshape(x, x.shape or (1,))


def _along(x: Value, dim: int, indices: Value) -> tuple[Value, int, Value]:
    """The usual arguments, with at least one dimension, and indices that are checked."""
    x, dim = _at_least_1d(x), axis(x, dim)
    return x, dim, checked(_at_least_1d(indices), x.shape[dim])


@lowers("index_select", by_parts=True)
def index_select(out: Expected, x: Value, dim: int, indices: Value) -> Value:
    return views.reshape(views.gather(*_along(x, dim, indices)), out.shape)


@lowers("gather", by_parts=True)
def gather(out: Expected, x: Value, dim: int, indices: Value, **_: object) -> Value:
    return views.reshape(views.gather_along(*_along(x, dim, indices)), out.shape)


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
            self.index = self.index * x.shape[dim] + index


@lowers("index.Tensor _unsafe_index.Tensor", by_parts=True)
def index(out: Expected, x: Value, indices: Sequence[Value | None]) -> Value:
    indexed = _Indexed(x, indices)
    return views.gather(indexed.merged, indexed.dim, indexed.index)


@lowers("take", by_parts=True)
def take(out: Expected, x: Value, indices: Value) -> Value:
    return index(out, views.reshape(x, [x.size]), [indices])


def _put_under_mask(x: Value, dim: int, mask: Value, update: Value, accumulate: bool) -> Value:
    trailing = x.rank - dim - mask.rank
    if update.size != math.prod(update.shape[update.rank - min(trailing, update.rank) :]):
        raise UnsupportedError("under a mask, every position must get the same values")
    update = views.reshape(update, update.shape[max(update.rank - trailing, 0) :])
    mask = broadcast(cast(mask, torch.bool), x.shape, range(dim, dim + mask.rank))
    return where(mask, x + update if accumulate else update, x)


@lowers("index_put _unsafe_index_put", limits="one value for all under a mask")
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
    kind = "sum" if accumulate else "replace"
    merged = scatter(kind, merged, dim, views.reshape(indexed.index, [count]), updates)
    unmerged = views.reshape(merged, [x.shape[each] for each in indexed.order])
    return views.transpose(unmerged, np.argsort(indexed.order).tolist())


def _combine(
    kind: str, x: Value, dim: int, indices: Value, updates: Value, include_self: bool = True
) -> Value:
    """`kind` is one of PyTorch's reductions."""
    x = widen(x)
    start, ones = x, full(updates.shape, 1, torch.int64)
    if not include_self:
        neutral = {"prod": 1, "amax": lowest(x.dtype), "amin": highest(x.dtype)}.get(kind, 0)
        start = scatter("replace", x, dim, indices, full(updates.shape, neutral, x.dtype))
    how = {"prod": "product", "amax": "max", "amin": "min"}.get(kind, "sum")
    total = scatter(how, start, dim, indices, updates)
    if kind != "mean":
        return total
    counts = scatter("sum", full(x.shape, include_self, torch.int64), dim, indices, ones)
    divisor = cast(maximum(counts, 1), x.dtype)
    return total / divisor if x.is_float else floor_divide(total, divisor)


def _fit(x: Value, dim: int, indices: Value, source: Operand) -> tuple[Value, int, Value, Value]:
    """Gives the indices and the updates of a scatter the extents of `x` in other dimensions."""
    (x, dim, indices), source = _along(x, dim, indices), cast(source, x.dtype)
    source = source if source.rank else broadcast(source, indices.shape)
    for each in range(x.rank):
        source = views.narrow(source, each, 0, indices.shape[each])
        if each != dim:
            missing = x.shape[each] - indices.shape[each]
            source = views.pad(source, each, 0, missing)
            indices = views.pad(indices, each, 0, missing, -1)
    return x, dim, indices, source


@lowers("scatter.src,value,reduce,value_reduce")
def scatter_elements(
    out: Expected, x: Value, dim: int, indices: Value, source: Operand, **how: str
) -> Value:
    if how:
        kind = {"add": "sum", "multiply": "prod"}[how["reduce"]]
        return scatter_reduce(out, x, dim, indices, source, kind)
    if indices.size == 0:
        return x
    return views.reshape(scatter("replace", *_fit(x, dim, indices, source)), out.shape)


@lowers("scatter_add scatter_reduce.two")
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
    return views.reshape(_combine(kind, *_fit(x, dim, indices, source), include_self), out.shape)


@lowers("index_copy")
def index_copy(out: Expected, x: Value, dim: int, indices: Value, source: Value) -> Value:
    copied = scatter("replace", *_along(x, dim, indices), _at_least_1d(source))
    return views.reshape(copied, out.shape)


@lowers("index_add")
def index_add(
    out: Expected, x: Value, dim: int, indices: Value, source: Value, alpha: Number
) -> Value:
    return index_reduce(out, x, dim, indices, source if alpha == 1 else widen(source) * alpha)


@lowers("index_reduce")
def index_reduce(
    out: Expected,
    x: Value,
    dim: int,
    indices: Value,
    source: Value,
    kind: str = "sum",
    include_self: bool = True,
) -> Value:
    total = _combine(kind, *_along(x, dim, indices), _at_least_1d(source), include_self)
    return views.reshape(total, out.shape)


@lowers("one_hot")
def one_hot(out: Expected, labels: Value, classes: int) -> Value:
    labels = checked(labels, out.shape[-1])
    return equal(views.unsqueeze(labels, labels.rank), iota(out.shape[-1:], [1]))


@lowers("masked_scatter")
def masked_scatter(out: Expected, x: Value, mask: Value, source: Value) -> Value:
    mask = broadcast(mask, out.shape)
    counts = scan(cast(views.reshape(mask, [mask.size]), torch.int64), 0, operator.add)
    needed = views.select(counts, 0, mask.size - 1)
    require(needed <= source.size, f"the mask takes {{}} elements of only {source.size}", needed)
    filler = views.gather(views.reshape(source, [source.size]), 0, counts - 1)
    return where(mask, views.reshape(filler, out.shape), x)


@lowers("nonzero_static")
def nonzero(out: Expected, x: Value, size: int, fill_value: int) -> Value:
    counts = scan(cast(cast(views.reshape(x, [x.size]), torch.bool), torch.int64), 0, operator.add)
    places = count_passed(counts, iota([size], [1]), right=True)
    indices = [
        apply("arith.remsi", floor_divide(places, full((), step, torch.int64)), extent)
        for dim, extent in enumerate(x.shape)
        for step in [math.prod(x.shape[dim + 1 :])]
    ]
    return views.stack([where(places < x.size, each, fill_value) for each in indices], 1)


@lowers("repeat_interleave.Tensor", limits="with counts in a tensor, needs `output_size`")
def repeat_indices(out: Expected, counts: Value, **_: object) -> Value:
    counts = cast(_at_least_1d(counts), torch.int64)
    require(counts >= 0, "a count of repeats cannot be {}", counts)
    total = reduce("sum", counts, [0])
    require(equal(total, out.shape[0]), f"the repeats make {{}} and not {out.shape[0]}", total)
    return count_passed(scan(counts, 0, operator.add), iota(out.shape, [1]), right=True)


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
