"""Convolution."""

import math
from collections.abc import Sequence

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.value import UnsupportedError, Value, cast, emit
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
    extents = [
        (x.shape[2 + i] + low[i] + high[i] - dilations[i] * (size - 1) - 1) // strides[i] + 1
        for i, size in enumerate(weight.shape[2:])
    ]
    operands = [x, weight] if bias is None else [x, weight, bias]
    op = (
        f"graph.conv {{0}}, {{1}}{'' if bias is None else ' bias {2}'} stride {strides} "
        f"dilation {dilations} pad {low} {high} : {{signature}}"
    )
    shape = (x.shape[0], weight.shape[0], *extents)
    return emit(op, [cast(each, x.dtype) for each in operands], shape, x.dtype)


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


def _phase_filters(weight: Value, strides: list[int], dilations: list[int], groups: int) -> Value:
    """From [inputs, outputs / groups, ...] to [outputs * phases, inputs / groups, ...]."""
    count, taps = len(strides), []
    for dim, (stride, dilation) in enumerate(zip(strides, dilations, strict=True), 2):
        weight = views.spread(weight, dim, dilation)
        weight = views.pad(weight, dim, 0, -weight.shape[dim] % stride)
        taps.append(weight.shape[dim] // stride)
    inputs, outputs = weight.shape[0] // groups, weight.shape[1]
    pairs = [extent for pair in zip(taps, strides, strict=True) for extent in pair]
    weight = views.reshape(weight, [groups, inputs, outputs, *pairs])
    tap_dims = range(3, 3 + 2 * count, 2)
    weight = views.transpose(weight, [0, 2, *(dim + 1 for dim in tap_dims), 1, *tap_dims])
    weight = views.reshape(weight, [groups * outputs * math.prod(strides), inputs, *taps])
    return views.reverse(weight, range(2, 2 + count))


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
    filters = _phase_filters(weight, strides, per_dim(dilations, count), groups)
    low = [taps - 1 for taps in filters.shape[2:]]
    high = [
        max(-(-(padding[i] + extents[i]) // strides[i]) - x.shape[2 + i], 0) for i in range(count)
    ]
    bias = None if bias is None else views.resize(bias, filters.shape[:1])
    phases = _correlate(x, filters, bias, [1] * count, [1] * count, low, high)

    leading, coarse = (x.shape[0], out.shape[-count - 1]), phases.shape[2:]
    result = views.reshape(phases, [*leading, *strides, *coarse])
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
