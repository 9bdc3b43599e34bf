"""Views, joins and splits."""

import itertools
from collections.abc import Sequence

from suffuse.importer.ir import views
from suffuse.importer.ir.value import Value, apply, broadcast, cast, equal, iota, positions, where
from suffuse.importer.ops.arguments import axes, axis, from_end, per_dim
from suffuse.importer.table import Expected, lowers


@lowers("alias clone contiguous detach lift_fresh_copy prims::view_of", by_parts=True)
@lowers("view view_as view_copy _unsafe_view reshape reshape_as _reshape_alias", by_parts=True)
@lowers("flatten.using_ints unflatten.int squeeze.default,dim,dims unsqueeze", by_parts=True)
@lowers("prims::squeeze prims::split_dim prims::collapse_view", by_parts=True)
def reshape(out: Expected, x: Value, *_: object) -> Value:
    return views.reshape(x, out.shape)


@lowers("expand expand_as", by_parts=True)
def expand(out: Expected, x: Value, *_: object, **__: object) -> Value:
    return broadcast(x, out.shape)


@lowers("prims::broadcast_in_dim", by_parts=True)
def broadcast_in_dim(out: Expected, x: Value, shape: list[int], dims: list[int]) -> Value:
    return broadcast(x, shape, dims)


@lowers("permute prims::transpose", by_parts=True)
def permute(out: Expected, x: Value, dims: Sequence[int]) -> Value:
    return views.transpose(x, [axis(x, dim) for dim in dims])


@lowers("transpose.int t", by_parts=True)
def swap(out: Expected, x: Value, first: int = 0, second: int = -1) -> Value:
    first, second = axis(x, first), axis(x, second)
    return views.transpose(x, [{first: second, second: first}.get(d, d) for d in range(x.rank)])


def _span(extent: int, start: int | None, end: int | None, step: int) -> range:
    return range(extent)[start:end:step]


@lowers("slice.Tensor", by_parts=True)
def cut(out: Expected, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    span = _span(x.shape[dim], start, end, step)
    return views.narrow(x, axis(x, dim), span.start, len(span), step)


@lowers("select.int", by_parts=True, takes_items=True)
def select(out: Expected, x: Value, dim: int, index: int | Value) -> Value:
    if isinstance(index, Value):
        return views.gather(x, axis(x, dim), from_end(index, x.shape[dim]))
    return views.select(x, axis(x, dim), index % x.shape[dim])


@lowers("split_with_sizes", by_parts=True)
def split_with_sizes(out: Expected, x: Value, sizes: Sequence[int], dim: int) -> list[Value]:
    starts = itertools.accumulate(sizes, initial=0)
    return [views.narrow(x, axis(x, dim), *span) for span in zip(starts, sizes, strict=False)]


@lowers("split.Tensor", by_parts=True)
def split(out: Expected, x: Value, size: int, dim: int) -> list[Value]:
    extent = x.shape[dim]
    return split_with_sizes(out, x, [min(size, extent - i) for i in range(0, extent, size)], dim)


@lowers("chunk", by_parts=True)
def chunk(out: Expected, x: Value, count: int, dim: int) -> list[Value]:
    return split(out, x, -(-x.shape[dim] // count), dim)


@lowers("unbind.int", by_parts=True)
def unbind(out: Expected, x: Value, dim: int) -> list[Value]:
    return [select(out, x, dim, index) for index in range(x.shape[dim])]


@lowers("cat", by_parts=True)
def concat(out: Expected, parts: Sequence[Value], dim: int) -> Value:
    return views.concat([cast(part, out.dtype) for part in parts], dim % len(out.shape))


@lowers("stack", by_parts=True)
def stack(out: Expected, parts: Sequence[Value], dim: int) -> Value:
    return views.stack([cast(part, out.dtype) for part in parts], dim % len(out.shape))


@lowers("flip prims::rev", by_parts=True)
def flip(out: Expected, x: Value, dims: Sequence[int]) -> Value:
    return views.reverse(x, axes(x, dims)) if dims else x


@lowers("roll", by_parts=True)
def roll(out: Expected, x: Value, shifts: Sequence[int], dims: Sequence[int] | None) -> Value:
    if not dims:
        return views.reshape(roll(out, views.reshape(x, [x.size]), shifts, [0]), x.shape)
    for shift, dim in zip(per_dim(shifts, len(dims)), dims, strict=True):
        moved = shift % x.shape[dim]
        head, tail = split_with_sizes(out, x, [x.shape[dim] - moved, moved], dim)
        x = views.concat([tail, head], axis(x, dim))
    return x


def _repeat(x: Value, dim: int, count: int, inner: bool) -> Value:
    if count == 1:
        return x
    shape = views.replaced(x.shape, dim, x.shape[dim] * count)
    if x.shape[dim] == 1:
        return broadcast(x, shape)
    if inner:
        return views.resize(x, shape)
    x = views.unsqueeze(x, dim)
    return views.reshape(broadcast(x, views.replaced(x.shape, dim, count)), shape)


@lowers("repeat", by_parts=True)
def tile(out: Expected, x: Value, counts: Sequence[int]) -> Value:
    x = views.reshape(x, (1,) * (len(counts) - x.rank) + x.shape)
    for dim, count in enumerate(counts):
        x = _repeat(x, dim, count, inner=False)
    return x


@lowers("repeat_interleave.self_int", by_parts=True)
def repeat_each(out: Expected, x: Value, count: int, dim: int | None, **_: object) -> Value:
    if dim is None or not x.rank:
        x, dim = views.reshape(x, [x.size]), 0
    return _repeat(x, axis(x, dim), count, inner=True)


@lowers("unfold", by_parts=True)
def unfold(out: Expected, x: Value, dim: int, size: int, step: int) -> Value:
    dim = axis(x, dim)
    if not x.rank or size == step:
        count = out.shape[dim]
        x = views.reshape(x, x.shape or (1,))
        x = views.narrow(x, dim, 0, count * size)
        windows = views.reshape(x, views.replaced(x.shape, dim, count, size))
    else:
        windows = views.gather(x, dim, iota([out.shape[dim], size], [step, 1]))
    return views.reshape(views.move(windows, dim + 1, windows.rank - 1), out.shape)


@lowers("diagonal", by_parts=True)
def diagonal(out: Expected, x: Value, offset: int, rows: int, columns: int) -> Value:
    pair = [axis(x, rows), axis(x, columns)]
    height, width = x.shape[rows], x.shape[columns]
    x = views.transpose(x, [dim for dim in range(x.rank) if dim not in pair] + pair)
    x = views.reshape(x, (*x.shape[:-2], height * width))
    start = offset if offset > 0 else -offset * width
    return views.narrow(x, x.rank - 1, start, out.shape[-1], width + 1)


def _distance_above_diagonal(x: Value) -> Value:
    return positions(x.shape[-2:], 1) - positions(x.shape[-2:], 0)


@lowers("tril", by_parts=True)
def lower_triangle(out: Expected, x: Value, offset: int) -> Value:
    return where(_distance_above_diagonal(x) <= offset, x, 0)


@lowers("triu", by_parts=True)
def upper_triangle(out: Expected, x: Value, offset: int) -> Value:
    return where(_distance_above_diagonal(x) >= offset, x, 0)


@lowers("slice_scatter", by_parts=True)
def replace_slice(
    out: Expected, x: Value, source: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    dim, span = axis(x, dim), _span(x.shape[dim], start, end, step)
    if not span:
        return x
    source, stop = cast(source, x.dtype), span[-1] + 1
    if step > 1 and len(span) * step == x.shape[dim]:
        # One place in each run of `step`, as when a rotation writes its pairs.
        runs = views.reshape(x, views.replaced(x.shape, dim, len(span), step))
        source = views.unsqueeze(source, dim + 1)
        return views.reshape(
            replace_slice(out, runs, source, dim + 1, span.start, span.start + 1, 1), x.shape
        )
    if step > 1:
        old = views.narrow(x, dim, span.start, stop - span.start)
        chosen = equal(apply("arith.remsi", positions(old.shape, dim), step), 0)
        source = where(chosen, views.spread(source, dim, step), old)
    after = views.narrow(x, dim, stop, x.shape[dim] - stop)
    return views.concat([views.narrow(x, dim, 0, span.start), source, after], dim)


@lowers("select_scatter", by_parts=True)
def replace_one(out: Expected, x: Value, source: Value, dim: int, index: int) -> Value:
    index %= x.shape[dim]
    return replace_slice(out, x, views.unsqueeze(source, axis(x, dim)), dim, index, index + 1, 1)
