"""Padding."""

import functools
from collections.abc import Callable, Sequence

from suffuse.importer.ir import views
from suffuse.importer.ir.value import Number, Value, full
from suffuse.importer.table import Expected, lowers


def _reflect(x: Value, dim: int, low: int, high: int) -> Value:
    before = views.narrow(x, dim, 1, max(low, 0))
    after = views.narrow(x, dim, x.shape[dim] - 1 - high, max(high, 0))
    parts = [views.reverse(before, [dim]), x, views.reverse(after, [dim])]
    return views.crop(views.concat(parts, dim), dim, low, high)


def _wrap(x: Value, dim: int, low: int, high: int) -> Value:
    x = views.crop(x, dim, low, high)
    before = views.narrow(x, dim, x.shape[dim] - low, max(low, 0))
    return views.concat([before, x, views.narrow(x, dim, 0, max(high, 0))], dim)


def _each_dim(x: Value, amounts: Sequence[int], pad: Callable[..., Value]) -> Value:
    """The amounts come in pairs, from the last dimension backwards."""
    for i in range(len(amounts) // 2):
        x = pad(x, x.rank - 1 - i, amounts[2 * i], amounts[2 * i + 1])
    return x


@lowers("constant_pad_nd")
def pad_with_number(out: Expected, x: Value, amounts: Sequence[int], number: Number) -> Value:
    if x.size == 0:
        return full(out.shape, number, out.dtype)
    return _each_dim(x, amounts, functools.partial(views.pad, number=number))


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d", by_parts=True)
def pad_by_reflection(out: Expected, x: Value, amounts: Sequence[int]) -> Value:
    return _each_dim(x, amounts, _reflect)


@lowers("replication_pad1d replication_pad2d replication_pad3d", by_parts=True)
def pad_with_edges(out: Expected, x: Value, amounts: Sequence[int]) -> Value:
    return _each_dim(x, amounts, views.pad_with_edges)


@lowers("pad")
def pad(out: Expected, x: Value, amounts: Sequence[int], mode: str, number: Number | None) -> Value:
    if mode == "constant":
        return pad_with_number(out, x, amounts, number or 0)
    modes = {"reflect": _reflect, "replicate": views.pad_with_edges, "circular": _wrap}
    return _each_dim(x, amounts, modes[mode])
