"""Convolution."""

from collections.abc import Sequence

import torch

from suffuse.importer.ir import views
from suffuse.importer.ir.value import UnsupportedError, Value, emit
from suffuse.importer.ops.arguments import per_dim
from suffuse.importer.table import Expected, lowers

Numbers = Sequence[int]
_NOT_F64 = "f32, bf16 and f16"


def _list_operands(x: Value, weight: Value, bias: Value | None) -> list[Value]:
    if not x.is_float or x.dtype == torch.float64:
        raise UnsupportedError(f"convolution works in {_NOT_F64}, not in {x.dtype}")
    operands = [x, weight] if bias is None else [x, weight, bias]
    for other in {each.dtype for each in operands} - {x.dtype}:
        raise UnsupportedError(f"its input is {x.dtype}, but its weights are {other}")
    return operands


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
    x = _with_batch(x, weight)
    shape = (x.shape[0], *out.shape[-count - 1 :])
    window = {"strides": strides, "dilations": dilations, "pad_low": low, "pad_high": high}
    result = emit("graph.conv", _list_operands(x, weight, bias), shape, x.dtype, **window)
    return views.reshape(result, out.shape)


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
    count, x = weight.rank - 2, _with_batch(x, weight)
    result = emit(
        "grad.conv_transpose",
        _list_operands(x, weight, bias),
        (x.shape[0], *out.shape[-count - 1 :]),
        x.dtype,
        strides=per_dim(strides, count),
        dilations=per_dim(dilations, count),
        pad_low=per_dim(padding, count),
    )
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
