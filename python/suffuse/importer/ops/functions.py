"""Elementary functions."""

import math

import torch

from suffuse.importer.ir.value import (
    Value,
    apply,
    cast,
    equal,
    full,
    is_nan,
    maximum,
    minimum,
    where,
)
from suffuse.importer.ops.arguments import formula
from suffuse.importer.ops.arithmetic import copy_sign
from suffuse.importer.table import Expected, lowers


def _enter_native(name: str) -> None:
    @lowers(name)
    def lower(out: Expected, x: Value) -> Value:
        return apply(f"math.{name}", cast(x, out.dtype))


for _name in "sqrt rsqrt exp exp2 expm1 log log2 log10 log1p tanh erf sin cos tan".split():  # noqa: SIM905
    _enter_native(_name)


def sqrt(x: Value) -> Value:
    return apply("math.sqrt", x)


def exp(x: Value) -> Value:
    return apply("math.exp", x)


def log(x: Value) -> Value:
    return apply("math.log", x)


def log1p(x: Value) -> Value:
    return apply("math.log1p", x)


def _ratio(small: Value, large: Value) -> Value:
    """Of two magnitudes, taking 0 / 0 as 0 and that of two infinities as 1."""
    return where(equal(large, 0), 0, where(equal(small, large), 1, small / large))


@formula("hypot")
def hypot(a: Value, b: Value) -> Value:
    a, b = abs(a), abs(b)
    large = maximum(a, b)
    ratio = _ratio(minimum(a, b), large)
    infinite = equal(a, math.inf) | equal(b, math.inf)
    return where(infinite, math.inf, large * sqrt(1 + ratio * ratio))


def _atan_up_to_one(t: Value) -> Value:
    # Beyond tan(pi / 8), turning back by pi / 4 keeps the series' argument under 0.42.
    turned = t > math.tan(math.pi / 8)
    t = where(turned, (t - 1) / (t + 1), t)
    square, series = t * t, full((), 0, t.dtype)
    for k in range(20 if t.dtype == torch.float64 else 9, 0, -1):
        series = ((-1) ** k / (2 * k + 1) + series) * square
    angle = t + t * series
    return where(turned, angle + math.pi / 4, angle)


@formula("atan2")
def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    angle = _atan_up_to_one(_ratio(minimum(rise, run), maximum(rise, run)))
    angle = where(rise > run, math.pi / 2 - angle, angle)
    return copy_sign(where(copy_sign(1, x) < 0, math.pi - angle, angle), y)


@formula("atan")
def atan(x: Value) -> Value:
    return atan2(x, full((), 1, x.dtype))


@formula("asin")
def asin(x: Value) -> Value:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@formula("acos")
def acos(x: Value) -> Value:
    return atan2(sqrt((1 - x) * (1 + x)), x)


@formula("cosh")
def cosh(x: Value) -> Value:
    # exp(x) would overflow a little before its half does.
    root = exp(abs(x) * 0.5)
    return 0.5 * root * root + 0.5 / (root * root)


@formula("sinh")
def sinh(x: Value) -> Value:
    grown = apply("math.expm1", abs(x))
    return copy_sign(where(abs(x) > 20, cosh(x), 0.5 * (grown + grown / (grown + 1))), x)


# From here on, adding one to a square changes nothing, and the square might overflow.
_LARGE = 2.0**28


@formula("asinh")
def asinh(x: Value) -> Value:
    size = abs(x)
    moderate = log1p(size + x * x / (1 + sqrt(1 + x * x)))
    return copy_sign(where(size > _LARGE, log(size) + math.log(2), moderate), x)


@formula("acosh")
def acosh(x: Value) -> Value:
    moderate = log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
    return where(x > _LARGE, log(x) + math.log(2), moderate)


@formula("atanh")
def atanh(x: Value) -> Value:
    return 0.5 * (log1p(x) - log1p(-x))


@formula("erfc")
def erfc(x: Value) -> Value:
    # 1 - erf cancels in the tail, where Laplace's continued fraction converges quickly.
    start, depth = (2, 60) if x.dtype == torch.float64 else (4, 10)
    fraction = x = cast(x, torch.float64)
    for k in range(depth, 0, -1):
        fraction = x + (k / 2) / fraction
    tail = exp(-x * x) / (fraction * math.sqrt(math.pi))
    return where(x > start, tail, 1 - apply("math.erf", x))


@formula("angle")
def angle_of_real(x: Value) -> Value:
    return where(is_nan(x), x, cast(x < 0, x.dtype) * math.pi)


@formula("erfinv")
def erfinv(y: Value) -> Value:
    precise = y.dtype == torch.float64
    y = cast(y, torch.float64)
    size = abs(y)
    # Winitzki's approximation is good to three digits, and Halley's method triples them.
    logarithm = log1p(-size * size)
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = sqrt(sqrt(middle * middle - logarithm / 0.147) - middle)
    x = where(size < 1e-3, size * (math.sqrt(math.pi) / 2), x)
    for _ in range(3 if precise else 2):
        excess = apply("math.erf", x) - size
        if precise:  # Near 1, f64 has too few digits for that difference.
            excess = where(size > 0.5, (1 - size) - erfc(x), excess)
        step = excess * exp(x * x) * (math.sqrt(math.pi) / 2)
        x = x - step / (1 + x * step)
    return copy_sign(where(equal(size, 1), math.inf, x), y)
