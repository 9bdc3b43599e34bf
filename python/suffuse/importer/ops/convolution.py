"""Convolution."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.value import UnsupportedError, Value, broadcast, emit, full
from suffuse.importer.ops.arguments import per_dim
from suffuse.importer.table import Expected, lowers

Numbers = Sequence[int]
_NOT_F64 = "f32, bf16 and f16"


def _correlate(
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: list[int],
    dilations: list[int],
    low: list[int],
    high: list[int],
) -> Value:
    if not x.is_float or x.dtype == torch.float64:
        raise UnsupportedError(f"convolution works in {_NOT_F64}, not in {x.dtype}")
    operands = [x, weight] if bias is None else [x, weight, bias]
    for other in {each.dtype for each in operands} - {x.dtype}:
        raise UnsupportedError(f"its input is {x.dtype}, but its weights are {other}")
    extents = [
        (x.shape[2 + i] + low[i] + high[i] - dilations[i] * (size - 1) - 1) // strides[i] + 1
        for i, size in enumerate(weight.shape[2:])
    ]
    shape = (x.shape[0], weight.shape[0], *extents)
    window = {"strides": strides, "dilations": dilations, "pad_low": low, "pad_high": high}
    return emit("graph.conv", operands, shape, x.dtype, **window)


def _with_batch(x: Value, weight: Value) -> Value:
    return x if x.rank == weight.rank else views.unsqueeze(x, 0)


@lowers("conv1d.default,padding conv2d.default,padding conv3d.default,padding", limits=_NOT_F64)
def convolve(
    out: Expected,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Numbers,
    padding: Numbers | str,
    dilations: Numbers,
    groups: int,
) -> Value:
    count = weight.rank - 2
    strides, dilations = per_dim(strides, count), per_dim(dilations, count)
    if padding == "same":
        totals = [step * (size - 1) for step, size in zip(dilations, weight.shape[2:], strict=True)]
        low, high = [total // 2 for total in totals], [total - total // 2 for total in totals]
    else:
        low = high = per_dim(0 if isinstance(padding, str) else padding, count)
    result = _correlate(_with_batch(x, weight), weight, bias, strides, dilations, low, high)
    return views.reshape(result, out.shape)


@dataclass(frozen=True)
class _Phases:
    """Along one dimension, neighbouring phases of the stride that read the input alike."""

    # For each phase, the taps that reach it, from the earliest input on.
    taps: list[list[int]]
    dilation: int
    # How far before its own position the earliest input lies.
    reach: int


def _find_phases(size: int, stride: int, dilation: int) -> list[_Phases]:
    """Filling up a phase with taps of zero would carry a NaN beyond its window."""

    def describe(taps: list[int]) -> tuple[int, int]:
        return len(taps), max(taps, default=0) * dilation // stride

    by_phase: list[list[int]] = [[] for _ in range(stride)]
    for tap in reversed(range(size)):
        by_phase[tap * dilation % stride].append(tap)
    return [
        _Phases(list(alike), dilation // math.gcd(stride, dilation), reach)
        for (_, reach), alike in itertools.groupby(by_phase, describe)
    ]


def _phase_filters(weight: Value, phases: Sequence[_Phases], groups: int) -> Value:
    """From [inputs, outputs / groups, ...] to [outputs * phases, inputs / groups, ...]."""
    pairs = []
    for dim, each in enumerate(phases, 2):
        weight = views.take(weight, dim, [tap for taps in each.taps for tap in taps])
        pairs += [len(each.taps), len(each.taps[0])]
    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    weight = views.reshape(weight, [groups, inputs, outputs, *pairs])
    phase_dims = range(3, weight.rank, 2)
    weight = views.transpose(weight, [0, 2, *phase_dims, 1, *(dim + 1 for dim in phase_dims)])
    return views.reshape(weight, [groups * outputs * math.prod(pairs[::2]), inputs, *pairs[1::2]])


def _convolve_phases(
    x: Value,
    weight: Value,
    bias: Value | None,
    groups: int,
    phases: Sequence[_Phases],
    coarse: Sequence[int],
) -> Value:
    """Gives [batch, channels, *phases, *coarse]."""
    shape = [x.shape[0], weight.shape[1] * groups, *(len(each.taps) for each in phases), *coarse]
    if not all(each.taps[0] for each in phases):
        return full(shape, 0, x.dtype) if bias is None else broadcast(bias, shape, [1])
    filters = _phase_filters(weight, phases, groups)
    low, dilations = [each.reach for each in phases], [each.dilation for each in phases]
    high = [
        max(coarse[i] - x.shape[2 + i] - low[i] + (size - 1) * dilations[i], 0)
        for i, size in enumerate(filters.shape[2:])
    ]
    bias = None if bias is None else views.resize(bias, filters.shape[:1])
    result = _correlate(x, filters, bias, [1] * len(phases), dilations, low, high)
    for dim, extent in enumerate(coarse, 2):
        result = views.narrow(result, dim, 0, extent)
    return views.reshape(result, shape)


@lowers("conv_transpose1d conv_transpose2d.input conv_transpose3d.input", limits=_NOT_F64)
def convolve_transposed(
    out: Expected,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Numbers,
    padding: Numbers,
    output_padding: Numbers,
    groups: int,
    dilations: Numbers,
) -> Value:
    """Each phase of the stride is a plain convolution; their results are interleaved."""
    count, x = weight.rank - 2, _with_batch(x, weight)
    strides, padding, extents = per_dim(strides, count), per_dim(padding, count), out.shape[-count:]
    sizes = zip(weight.shape[2:], strides, per_dim(dilations, count), strict=True)
    by_dim = [_find_phases(*each) for each in sizes]
    coarse = [
        max(-(-(padding[i] + extents[i]) // strides[i]), x.shape[2 + i]) for i in range(count)
    ]

    def join(*chosen: _Phases) -> Value:
        if len(chosen) == count:
            return _convolve_phases(x, weight, bias, groups, chosen, coarse)
        return views.concat([join(*chosen, each) for each in by_dim[len(chosen)]], 2 + len(chosen))

    result, leading = join(), (x.shape[0], out.shape[-count - 1])
    order = [dim for i in range(count) for dim in (2 + count + i, 2 + i)]
    result = views.transpose(result, [0, 1, *order])
    result = views.reshape(result, [*leading, *(coarse[i] * strides[i] for i in range(count))])
    for i in range(count):
        result = views.narrow(result, 2 + i, padding[i], extents[i])
    return views.reshape(result, out.shape)


@lowers("convolution", limits=_NOT_F64)
def convolve_either_way(
    out: Expected,
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Numbers,
    padding: Numbers,
    dilations: Numbers,
    transposed: bool,
    output_padding: Numbers,
    groups: int,
) -> Value:
    if not transposed:
        return convolve(out, x, weight, bias, strides, padding, dilations, groups)
    return convolve_transposed(
        out, x, weight, bias, strides, padding, output_padding, groups, dilations
    )
