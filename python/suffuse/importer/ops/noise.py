"""Noise, which comes from the call's seed and not from PyTorch's generator."""

from collections.abc import Callable

import torch

from suffuse.importer.ir.value import (
    Operand,
    Shape,
    UnsupportedError,
    Value,
    cast,
    emit,
    full,
    minimum,
    where,
    widen,
    widened,
)
from suffuse.importer.ir.views import reshape
from suffuse.importer.ops.arguments import wide
from suffuse.importer.ops.arithmetic import floor
from suffuse.importer.table import Expected, lowers
from suffuse.support.syntax import enum

_SELU_FLOOR = -1.7580993408473766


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


def _draw_kept(shape: Shape, probability: float) -> Value:
    return _draw("uniform", Expected(shape, torch.float32)) >= probability


def _find_channels(x: Value) -> Shape:
    return (*x.shape[:2], *[1] * (x.rank - 2))


def _scale_kept(x: Value, kept: Value, probability: float) -> Value:
    # A product, as in PyTorch, so that a NaN stays.
    x, gain = widen(x), 1 / (1 - probability) if probability < 1 else 0
    return x * where(kept, full((), gain, x.dtype), 0)


@lowers("dropout")
def dropout(out: Expected, x: Value, probability: float, train: bool) -> Value:
    is_active = train and probability
    return _scale_kept(x, _draw_kept(x.shape, probability), probability) if is_active else x


@lowers("feature_dropout")
def drop_channels(out: Expected, x: Value, probability: float, train: bool) -> Value:
    if not (train and probability):
        return x
    return _scale_kept(x, _draw_kept(_find_channels(x), probability), probability)


@lowers("native_dropout")
def dropout_with_mask(
    out: Expected, x: Value, probability: float, train: bool | None
) -> list[Value]:
    if train is False or not probability:
        return [x, full(x.shape, True, torch.bool)]
    kept = _draw_kept(x.shape, probability)
    return [_scale_kept(x, kept, probability), kept]


def _enter_alpha_dropout(name: str, find_shape: Callable[[Value], Shape]) -> None:
    @lowers(name)
    def lower(out: Expected, x: Value, probability: float, train: bool) -> Value:
        """Keeps the mean and the variance of what SELU gives."""
        if not (train and probability) or probability == 1:
            return dropout(out, x, probability, train)
        gain: float = ((1 - probability) * (1 + probability * _SELU_FLOOR**2)) ** -0.5
        x = widen(x)
        kept = cast(_draw_kept(find_shape(x), probability), x.dtype)
        return (x * kept + (1 - kept - probability) * _SELU_FLOOR) * gain


_enter_alpha_dropout("alpha_dropout", lambda x: x.shape)
_enter_alpha_dropout("feature_alpha_dropout", _find_channels)
