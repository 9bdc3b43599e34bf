"""Arithmetic, comparison and logic."""

import math
import operator
from collections.abc import Callable

import torch

from suffuse.importer.ir.checks import require
from suffuse.importer.ir.value import (
    Operand,
    UnsupportedError,
    Value,
    apply,
    broadcast,
    cast,
    equal,
    full,
    is_nan,
    maximum,
    minimum,
    unequal,
    where,
)
from suffuse.importer.ir.views import reshape
from suffuse.importer.ops.arguments import common_type, formula, promoted, wide
from suffuse.importer.table import Expected, lowers

Binary = Callable[[Value, Value], Value]


def _scaled(out: Expected, a: Operand, b: Operand, alpha: Operand) -> list[Value]:
    if alpha == 1:
        return promoted(out, a, b)
    a, b, alpha = wide(out, a, b, alpha)
    return [a, b * alpha]


@lowers("add.Tensor,Scalar", takes_items=True)
def add(out: Expected, a: Operand, b: Operand, alpha: Operand) -> Value:
    a, b = _scaled(out, a, b, alpha)
    return a + b


@lowers("sub.Tensor,Scalar", takes_items=True)
def subtract(out: Expected, a: Operand, b: Operand, alpha: Operand) -> Value:
    a, b = _scaled(out, a, b, alpha)
    return a - b


@lowers("rsub.Tensor,Scalar", takes_items=True)
def subtract_from(out: Expected, a: Operand, b: Operand, alpha: Operand) -> Value:
    return subtract(out, b, a, alpha)


def _enter_single_op(names: str, function: Callable[..., Value]) -> None:
    lowers(names, takes_items=True)(lambda out, *operands: function(*promoted(out, *operands)))


_enter_single_op("mul.Tensor,Scalar", operator.mul)
_enter_single_op("neg", operator.neg)
_enter_single_op("abs", abs)
_enter_single_op("reciprocal", lambda x: 1 / x)
_enter_single_op("maximum max.other clamp_min.default,Tensor", maximum)
_enter_single_op("minimum min.other clamp_max.default,Tensor", minimum)
_enter_single_op("bitwise_and.Tensor,Scalar,Scalar_Tensor __and__.Tensor,Scalar", operator.and_)
_enter_single_op("bitwise_or.Tensor,Scalar,Scalar_Tensor __or__.Tensor,Scalar", operator.or_)
_enter_single_op("bitwise_xor.Tensor,Scalar,Scalar_Tensor", operator.xor)
_enter_single_op("bitwise_not", operator.invert)


def _enter_comparison(name: str, compare: Binary) -> None:
    @lowers(f"{name}.Tensor,Scalar")
    def lower(out: Expected, a: Value, b: Operand) -> Value:
        dtype = common_type(a, b)
        return compare(cast(a, dtype), cast(b, dtype))


_enter_comparison("eq", equal)
_enter_comparison("ne", unequal)
_enter_comparison("lt", operator.lt)
_enter_comparison("le", operator.le)
_enter_comparison("gt", operator.gt)
_enter_comparison("ge", operator.ge)

# Their result is boolean, so casting the operands to it tests them against zero.
_enter_single_op("logical_and", operator.and_)
_enter_single_op("logical_or", operator.or_)
_enter_single_op("logical_xor", operator.xor)
_enter_single_op("logical_not", operator.invert)


@lowers("isnan")
def find_nans(out: Expected, x: Value) -> Value:
    return is_nan(x)


@lowers("isinf")
def find_infinities(out: Expected, x: Value) -> Value:
    return equal(abs(x), math.inf) if x.is_float else full(x.shape, False, torch.bool)


@lowers("signbit")
def sign_bit(out: Expected, x: Value) -> Value:
    return (copy_sign(1, x) if x.is_float else x) < 0


@formula("copysign.Tensor,Scalar")
def copy_sign(magnitude: Operand, sign: Value) -> Value:
    return apply("math.copysign", magnitude, sign)


@formula("sign")
def sign(x: Value) -> Value:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


@formula("fmax")
def greater_number(a: Value, b: Value) -> Value:
    return apply("arith.maxnumf", a, b) if a.is_float else maximum(a, b)


@formula("fmin")
def lesser_number(a: Value, b: Value) -> Value:
    return apply("arith.minnumf", a, b) if a.is_float else minimum(a, b)


@lowers("where.self,ScalarSelf,ScalarOther,Scalar", takes_items=True)
def choose(out: Expected, condition: Value, a: Operand, b: Operand) -> Value:
    return where(cast(condition, torch.bool), cast(a, out.dtype), cast(b, out.dtype))


@lowers("masked_fill.Scalar,Tensor", takes_items=True)
def masked_fill(out: Expected, x: Value, mask: Value, filler: Operand) -> Value:
    return choose(out, mask, filler, x)


@lowers("clamp.default,Tensor hardtanh", takes_items=True)
def clamp(out: Expected, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = cast(x, out.dtype)
    x = x if low is None else maximum(x, cast(low, out.dtype))
    return x if high is None else minimum(x, cast(high, out.dtype))


@formula("lerp.Scalar,Tensor")
def interpolate(start: Value, end: Value, weight: Value) -> Value:
    # Starting from the nearer end makes both ends exact.
    gap = end - start
    return where(abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight))


@formula("floor")
def floor(x: Value) -> Value:
    return apply("math.floor", x) if x.is_float else x


@formula("ceil")
def ceil(x: Value) -> Value:
    return apply("math.ceil", x) if x.is_float else x


@formula("trunc")
def truncate(x: Value) -> Value:
    return copy_sign(floor(abs(x)), x) if x.is_float else x


@lowers("round.default,decimals")
def round_to_even(out: Expected, x: Value, decimals: int = 0) -> Value:
    if not x.is_float:
        return x
    (x,), unit = wide(out, x), 10.0 ** abs(decimals)
    if decimals < 0:
        return apply("math.roundeven", x / unit) * unit
    return apply("math.roundeven", x * unit) / unit if decimals else apply("math.roundeven", x)


_HUGE_QUOTIENT = "a call fails in f64 where the quotient passes 2^300"
_TOO_LARGE = "a remainder cannot be taken where the quotient passes 2^300"


def _divide_integers(op: str, a: Value, b: Value) -> Value:
    if not b.splat:
        require(unequal(b, 0), "integer division by zero")
    return apply(f"arith.{op}", a, b)


@formula("fmod.Tensor,Scalar", limits=_HUGE_QUOTIENT)
def truncated_remainder(a: Value, b: Value) -> Value:
    if not a.is_float:
        return _divide_integers("remsi", a, b)
    rest, divisor = abs(cast(a, torch.float64)), abs(cast(b, torch.float64))
    # Each round is exact and removes 52 bits of the quotient, which has at most 277 in f32.
    for _ in range(6):
        rest = apply("math.fma", -apply("math.roundeven", rest / divisor), divisor, rest)
    if a.dtype == torch.float64:
        is_defined = (abs(a) < math.inf) & (divisor > 0)
        require((abs(rest) < divisor) | (abs(a) < divisor) | ~is_defined, _TOO_LARGE)
    rest = where(abs(rest) < divisor, where(rest < 0, rest + divisor, rest), math.nan)
    return where(abs(a) < abs(b), a, copy_sign(cast(rest, a.dtype), a))


def _rounds_up(rest: Value, divisor: Value) -> Value:
    """Where truncating the quotient differs from flooring it."""
    return unequal(rest, 0) & ((rest < 0) ^ (divisor < 0))


@formula("remainder.Tensor,Scalar,Scalar_Tensor", limits=_HUGE_QUOTIENT)
def floored_remainder(a: Value, b: Value) -> Value:
    rest = truncated_remainder(a, b)
    return where(_rounds_up(rest, b), rest + b, rest)


@formula("floor_divide.default,Scalar", limits=_HUGE_QUOTIENT)
def floor_divide(a: Value, b: Value) -> Value:
    rest = truncated_remainder(a, b)
    excess = cast(_rounds_up(rest, b), a.dtype)
    if not a.is_float:
        return apply("arith.divsi", a, b) - excess
    # The floor of a rounded quotient would be one too high just under a whole number.
    return where(equal(b, 0), a / b, apply("math.roundeven", (a - rest) / b) - excess)


@lowers("div.Tensor,Scalar,Tensor_mode,Scalar_mode", takes_items=True)
def divide(out: Expected, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return floor_divide(*wide(out, a, b))
    a, b = promoted(out, a, b)
    if rounding_mode == "trunc":
        return truncate(a / b) if a.is_float else _divide_integers("divsi", a, b)
    return a / b


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent < 2:
        return x if exponent else full(x.shape, 1, x.dtype)
    half = _whole_power(x * x, exponent // 2)
    return half * x if exponent % 2 else half


def _integer_power(base: Value, exponent: Value) -> Value:
    result, square, rest = full((), 1, base.dtype), base, abs(exponent)
    for _ in range(torch.iinfo(base.dtype).max.bit_length()):
        result = where(equal(rest & 1, 1), result * square, result)
        square, rest = square * square, apply("arith.divsi", rest, 2)
    return where((exponent < 0) & unequal(abs(base), 1), 0, result)


@lowers("pow.Tensor_Scalar,Tensor_Tensor,Scalar", takes_items=True)
def power(out: Expected, base: Operand, exponent: Operand) -> Value:
    x, y = wide(out, base, exponent)
    if isinstance(exponent, Value):
        return apply("math.powf", x, y) if x.is_float else _integer_power(x, y)
    if exponent in (0, 1, 2, 3, 4) or not x.is_float:
        return _whole_power(x, int(exponent))
    if exponent in (-1, -2):
        return 1 / _whole_power(x, -int(exponent))
    if abs(exponent) == 0.5:
        return apply("math.sqrt" if exponent > 0 else "math.rsqrt", x)
    return apply("math.powf", x, y)


def _power_of_two(out: Expected, bits: Operand) -> Value:
    if isinstance(bits, Value) or not 0 <= bits < torch.iinfo(out.dtype).bits - 1:
        raise UnsupportedError("the shift must be a Python number that stays below the sign bit")
    return full((), 1 << int(bits), out.dtype)


@lowers("bitwise_left_shift.Tensor_Scalar __lshift__.Scalar", limits="by a Python number")
def shift_left(out: Expected, x: Value, bits: Operand) -> Value:
    return cast(x, out.dtype) * _power_of_two(out, bits)


@lowers("bitwise_right_shift.Tensor_Scalar __rshift__.Scalar", limits="by a Python number")
def shift_right(out: Expected, x: Value, bits: Operand) -> Value:
    return floor_divide(cast(x, out.dtype), _power_of_two(out, bits))


@lowers("_to_copy to.dtype,dtype_layout,device,other type_as prims::convert_element_type")
def convert(out: Expected, x: Value, *_: object, **__: object) -> Value:
    return cast(x, out.dtype)


@lowers("copy")
def overwrite(out: Expected, destination: Value, source: Operand) -> Value:
    source = cast(source, out.dtype)
    return broadcast(
        reshape(source, source.shape[max(source.rank - len(out.shape), 0) :]), out.shape
    )
