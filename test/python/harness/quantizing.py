"""Quantized weights as the manual defines them, in plain PyTorch."""

import copy

import torch

FORMATS = {
    "int8": (torch.int8, 127),
    "fp8": (torch.float8_e4m3fn, 448),
    "fp8_e5m2": (torch.float8_e5m2, 57344),
}


def quantize(tensor, form, dim=0):
    """The 8 bits, and a scale for each index of `dim`."""
    dtype, largest = FORMATS[form]
    others = [each for each in range(tensor.ndim) if each != dim]
    scales = tensor.detach().float().abs().amax(others, keepdim=True) / largest
    scaled = tensor.detach().float() / scales.where(scales > 0, 1)
    return (scaled.round() if form == "int8" else scaled).to(dtype), scales


def dequantize(tensor, form, dim=0):
    values, scales = quantize(tensor, form, dim)
    return (values.float() * scales).to(tensor.dtype)


def with_rounded_weights(module, form, names):
    """A copy in which those parameters have been through 8 bits."""
    twin = copy.deepcopy(module)
    for name in names:
        weight = twin.get_parameter(name)
        weight.data = dequantize(weight, form)
    return twin
