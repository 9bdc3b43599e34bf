"""Constants and ranges."""

import torch

from suffuse.importer.ir.value import (
    Number,
    Operand,
    Value,
    broadcast,
    cast,
    equal,
    full,
    iota,
    where,
)
from suffuse.importer.table import Expected, lowers


@lowers("zeros zeros_like new_zeros zero")
@lowers("empty.memory_format empty_like new_empty empty_strided empty_permuted new_empty_strided")
def zeros(out: Expected, *_: object, **__: object) -> Value:
    return full(out.shape, 0, out.dtype)


@lowers("ones ones_like new_ones")
def ones(out: Expected, *_: object, **__: object) -> Value:
    return full(out.shape, 1, out.dtype)


@lowers("full full_like new_full scalar_tensor fill.Scalar,Tensor", takes_items=True)
def filled(out: Expected, *arguments: Operand, **_: object) -> Value:
    return broadcast(cast(arguments[-1], out.dtype), out.shape)


@lowers("eye.default,m")
def identity(out: Expected, *_: object, **__: object) -> Value:
    return equal(iota(out.shape, [1, 0]), iota(out.shape, [0, 1]))


def _progression(out: Expected, start: Number, step: Number) -> Value:
    steps = iota(out.shape, [1])
    if isinstance(start, float) or isinstance(step, float):
        steps = cast(steps, torch.float64)
    steps = steps if step == 1 else steps * step
    return steps + start if start else steps


@lowers("arange.default,start,start_step")
def arange(out: Expected, *bounds: Number, **_: object) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    if not out.dtype.is_floating_point:
        start, step = int(start), int(step)
    return _progression(out, start, step)


@lowers("prims::iota")
def count(out: Expected, length: int, start: int, step: int, **_: object) -> Value:
    return _progression(out, start, step)


@lowers("linspace")
def linspace(out: Expected, start: Number, end: Number, steps: int, **_: object) -> Value:
    if not out.dtype.is_floating_point:
        start, end = int(start), int(end)
    if steps == 1:
        return full(out.shape, start, out.dtype)
    # Counting from the nearer end makes both ends exact.
    index, step = cast(iota(out.shape, [1]), torch.float64), (end - start) / (steps - 1)
    return where(index < steps // 2, start + index * step, end - (steps - 1 - index) * step)
