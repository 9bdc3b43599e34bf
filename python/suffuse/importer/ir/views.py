"""Ops that only move elements. Dimensions here are never negative."""

from collections.abc import Sequence

import torch

from suffuse.importer.ir.value import Number, Shape, Value, broadcast, emit, full, literal


def replaced(shape: Sequence[int], dim: int, *extents: int) -> Shape:
    return (*shape[:dim], *extents, *shape[dim + 1 :])


def _view(op: str, x: Value, shape: Sequence[int], **attributes: Sequence[int]) -> Value:
    if x.splat is not None:
        return full(shape, x.splat, x.dtype)
    return emit(op, [x], shape, x.dtype, **attributes)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else _view("graph.reshape", x, shape)


def unsqueeze(x: Value, dim: int) -> Value:
    return reshape(x, (*x.shape[:dim], 1, *x.shape[dim:]))


def along(vector: Value, dim: int, shape: Sequence[int]) -> Value:
    """Repeats a vector so that it runs along `dim` of `shape`."""
    return broadcast(vector, shape, [dim])


def transpose(x: Value, dims: Sequence[int]) -> Value:
    if list(dims) == list(range(x.rank)):
        return x
    return _view("graph.transpose", x, [x.shape[dim] for dim in dims], dims=dims)


def move(x: Value, source: int, destination: int) -> Value:
    dims = [dim for dim in range(x.rank) if dim != source]
    dims.insert(destination, source)
    return transpose(x, dims)


def narrow(x: Value, dim: int, start: int, count: int, step: int = 1) -> Value:
    if count == x.shape[dim]:
        return x
    starts = replaced([0] * x.rank, dim, start)
    steps = replaced([1] * x.rank, dim, step if count > 1 else 1)
    return _view("graph.slice", x, replaced(x.shape, dim, count), start=starts, step=steps)


def select(x: Value, dim: int, index: int) -> Value:
    return reshape(narrow(x, dim, index, 1), replaced(x.shape, dim))


def reverse(x: Value, dims: Sequence[int]) -> Value:
    dims = sorted(dim for dim in dims if x.shape[dim] > 1)
    if not dims or x.splat is not None:
        return x
    return emit("graph.reverse", [x], x.shape, x.dtype, dims=dims)


def resize(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else _view("graph.resize", x, shape)


def concat(parts: Sequence[Value], dim: int) -> Value:
    parts = [part for part in parts if part.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = replaced(parts[0].shape, dim, sum(part.shape[dim] for part in parts))
    return emit("graph.concat", parts, shape, parts[0].dtype, dim=dim)


def stack(parts: Sequence[Value], dim: int) -> Value:
    return concat([unsqueeze(part, dim) for part in parts], dim)


def interleave(parts: Sequence[Value], dim: int) -> Value:
    """Takes an element from each part in turn."""
    shape = parts[0].shape
    return reshape(stack(parts, dim + 1), replaced(shape, dim, shape[dim] * len(parts)))


def spread(x: Value, dim: int, step: int) -> Value:
    """Puts `step - 1` zeros between neighbours."""
    spaced = interleave([x] + [full(x.shape, 0, x.dtype)] * (step - 1), dim)
    return narrow(spaced, dim, 0, (x.shape[dim] - 1) * step + 1)


def crop(x: Value, dim: int, low: int, high: int) -> Value:
    """Applies the negative ones among two amounts of padding."""
    return narrow(x, dim, max(-low, 0), x.shape[dim] + min(low, 0) + min(high, 0))


def pad(x: Value, dim: int, low: int, high: int, number: Number = 0) -> Value:
    before, after = (full(replaced(x.shape, dim, max(n, 0)), number, x.dtype) for n in (low, high))
    return crop(concat([before, x, after], dim), dim, low, high)


def pad_with_edges(x: Value, dim: int, low: int, high: int) -> Value:
    before = broadcast(narrow(x, dim, 0, 1), replaced(x.shape, dim, max(low, 0)))
    after = broadcast(narrow(x, dim, x.shape[dim] - 1, 1), replaced(x.shape, dim, max(high, 0)))
    return crop(concat([before, x, after], dim), dim, low, high)


def gather(x: Value, dim: int, indices: Value) -> Value:
    """As `numpy.take`, but an index that is negative or too large gives NaN or 0."""
    shape = replaced(x.shape, dim, *indices.shape)
    return emit("graph.gather", [x, indices], shape, x.dtype, dim=dim)


def gather_along(x: Value, dim: int, indices: Value) -> Value:
    """As `torch.gather`, with the same answer to such an index."""
    for other in range(x.rank):
        x = x if other == dim else narrow(x, other, 0, indices.shape[other])
    return emit("graph.gather", [x, indices], indices.shape, x.dtype, dim=dim, along=True)


def take(x: Value, dim: int, indices: Sequence[int]) -> Value:
    """Gathers at known indices, by a view that keeps a split dimension local if there is one."""
    count, start = len(indices), indices[0]
    step = indices[1] - start if count > 1 else 1
    if step > 0 and list(indices) == list(range(start, start + count * step, step)):
        return narrow(x, dim, start, count, step)
    if list(indices) == [i * x.shape[dim] // count for i in range(count)]:
        return resize(x, replaced(x.shape, dim, count))
    return gather(x, dim, literal(indices, torch.int32))
