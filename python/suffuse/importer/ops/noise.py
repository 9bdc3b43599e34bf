"""Noise, which comes from the call's seed and not from PyTorch's generator."""

import torch

from suffuse.importer.ir.value import Operand, UnsupportedError, Value, cast, emit, minimum, widened
from suffuse.importer.ir.views import reshape
from suffuse.importer.ops.arguments import wide
from suffuse.importer.ops.arithmetic import floor
from suffuse.importer.table import Expected, lowers
from suffuse.support.syntax import enum


def _draw(distribution: str, out: Expected) -> Value:
    kind = enum("graph.distribution", distribution)
    noise = emit("sampler.noise", (), out.shape or (1,), widened(out.dtype), distribution=kind)
    return reshape(noise, out.shape)


@lowers("randn.default,generator randn_like")
def standard_normal(out: Expected, *_: object, **__: object) -> Value:
    return _draw("normal", out)


@lowers("rand.default,generator rand_like")
def standard_uniform(out: Expected, *_: object, **__: object) -> Value:
    draw = _draw("uniform", out)
    if draw.dtype == out.dtype:
        return draw
    # Rounding to the nearest narrow number could reach 1.
    unit = torch.finfo(out.dtype).eps / 2
    return floor(draw / unit) * unit


@lowers("normal.Tensor_float,float_Tensor,Tensor_Tensor,float_float")
def normal(out: Expected, mean: Operand, deviation: Operand, *_: object, **__: object) -> Value:
    mean, deviation = wide(out, mean, deviation)
    return mean + deviation * _draw("normal", out)


@lowers("normal_functional")
def normal_like(out: Expected, x: Value, mean: float, deviation: float) -> Value:
    return normal(out, mean, deviation)


@lowers("uniform")
def uniform(out: Expected, x: Value, low: float, high: float) -> Value:
    # Rounding could reach the upper bound.
    top, bottom = torch.tensor([high, low], dtype=out.dtype, device="cpu")
    draw = cast(low + (high - low) * standard_uniform(out), out.dtype)
    return minimum(draw, top.nextafter(bottom).item())


@lowers("randint.default,low", limits="at most 2^32 values")
def integers(out: Expected, *arguments: int, **_: object) -> Value:
    low, high = (0, *arguments[:-1])[-2:]
    if high - low > 2**32:
        raise UnsupportedError("it draws from more than 2^32 values")
    # A draw has 24 bits, and two together leave no bias to speak of.
    coarse, fine = (_draw("uniform", Expected(out.shape, torch.float64)) for _ in range(2))
    return cast((coarse + fine * 2.0**-24) * (high - low), torch.int64) + low
