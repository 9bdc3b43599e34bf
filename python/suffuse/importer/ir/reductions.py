"""Ops that combine elements along dimensions."""

from collections.abc import Iterable

import torch

from suffuse.importer.ir.value import SMALL_INTEGERS, Value, broadcast, cast, emit, full
from suffuse.support.syntax import enum


def reduce(kind: str, x: Value, dims: Iterable[int]) -> Value:
    """`kind` is sum, mean, max or min. The dimensions are dropped."""
    dims = sorted(dims)
    if not dims:
        return x
    shape = [extent for dim, extent in enumerate(x.shape) if dim not in dims]
    if x.size == 0 and kind == "sum":
        return full(shape, 0, x.dtype)
    if x.dtype in (torch.bool, *SMALL_INTEGERS):
        return cast(reduce(kind, cast(x, torch.int32), dims), x.dtype)
    return emit("graph.reduce", [x], shape, x.dtype, kind=enum("graph.reduction", kind), dims=dims)


def scatter(kind: str, x: Value, dim: int, indices: Value, updates: Value) -> Value:
    """`kind` is replace, sum, product, max or min. An update whose index is -1 is dropped.

    There is an index for each position of the updates along `dim`, or for each of them.
    """
    if updates.size == 0:
        return x
    if x.dtype in (torch.bool, *SMALL_INTEGERS):
        wide = scatter(kind, cast(x, torch.int32), dim, indices, cast(updates, torch.int32))
        return cast(wide, x.dtype)
    operands = [x, cast(indices, torch.int64), cast(updates, x.dtype)]
    update = enum("graph.update", kind)
    return emit("graph.scatter", operands, x.shape, x.dtype, kind=update, dim=dim)


def restore(reduced: Value, x: Value, dims: Iterable[int]) -> Value:
    """Repeats a reduction of `x` along the dimensions that it dropped."""
    return broadcast(reduced, x.shape, sorted(set(range(x.rank)) - set(dims)))


def reduce_and_restore(kind: str, x: Value, dims: list[int]) -> Value:
    return restore(reduce(kind, x, dims), x, dims)
