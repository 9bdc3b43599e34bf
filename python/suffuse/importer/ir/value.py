"""A value of the IR, and the elementwise ops on it.

Operands broadcast as in NumPy. A Python number takes the type of the tensor that it meets, but
tensors are never promoted: the caller casts them to one type.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import torch

from suffuse.support.syntax import Attribute, Syntax, spell_attributes

Shape = tuple[int, ...]
Number = bool | int | float

ELEMENT_TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i32",
    torch.int8: "i32",
    torch.uint8: "i32",
    torch.bool: "i1",
}
# The IR lacks these, so they live in i32 and wrap around after every op that could overflow.
SMALL_INTEGERS = (torch.int16, torch.int8, torch.uint8)
# Only weights have these, and only these ops take them.
FLOAT8S = (torch.float8_e4m3fn, torch.float8_e5m2)
_TAKE_FLOAT8 = {
    *(f"graph.{x}" for x in ("weight", "reshape", "transpose", "broadcast", "slice", "concat")),
    *("graph.reverse", "graph.gather", "dist.constrain", "arith.extf"),
}
# As the arith dialect numbers them.
_PREDICATES = {
    **{"oeq": 1, "ogt": 2, "oge": 3, "olt": 4, "ole": 5, "une": 13},
    **{"eq": 0, "ne": 1, "slt": 2, "sle": 3, "sgt": 4, "sge": 5},
}
_SERIALS = itertools.count()


class UnsupportedError(Exception):
    """Says why an op cannot be imported exactly."""


@dataclass(eq=False)
class Value:
    """A tensor and the op that makes it. One with no elements has no op, and is never printed."""

    shape: Shape
    dtype: torch.dtype
    op: str = ""
    operands: tuple[Value, ...] = ()
    attributes: Mapping[str, Syntax] = field(default_factory=dict)
    # The number in every element, if this is such a constant.
    splat: Number | None = None
    location: str | None = None
    serial: int = field(default_factory=lambda: next(_SERIALS))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def type(self) -> str:
        return f"tensor<{'x'.join([*map(str, self.shape), ELEMENT_TYPES[self.dtype]])}>"

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the program runs")

    def __add__(self, other: Operand) -> Value:
        return _arithmetic("addf", "addi", "ori", self, other)

    def __radd__(self, other: Number) -> Value:
        return self + other

    def __sub__(self, other: Operand) -> Value:
        return _arithmetic("subf", "subi", "xori", self, other)

    def __rsub__(self, other: Number) -> Value:
        return _arithmetic("subf", "subi", "xori", other, self)

    def __mul__(self, other: Operand) -> Value:
        return _arithmetic("mulf", "muli", "andi", self, other)

    def __rmul__(self, other: Number) -> Value:
        return self * other

    def __truediv__(self, other: Operand) -> Value:
        return apply("arith.divf", self, other)

    def __rtruediv__(self, other: Number) -> Value:
        return apply("arith.divf", other, self)

    def __neg__(self) -> Value:
        return apply("arith.negf", self) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return apply("math.absf" if self.is_float else "math.absi", self)

    def __and__(self, other: Operand) -> Value:
        return apply("arith.andi", self, other)

    def __or__(self, other: Operand) -> Value:
        return apply("arith.ori", self, other)

    def __xor__(self, other: Operand) -> Value:
        return apply("arith.xori", self, other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lt__(self, other: Operand) -> Value:
        return _compare("olt", "slt", self, other)

    def __le__(self, other: Operand) -> Value:
        return _compare("ole", "sle", self, other)

    def __gt__(self, other: Operand) -> Value:
        return _compare("ogt", "sgt", self, other)

    def __ge__(self, other: Operand) -> Value:
        return _compare("oge", "sge", self, other)


@dataclass(eq=False)
class Effect(Value):
    """An op that has no result. One without a name only keeps its operands in the program."""


Operand = Value | Number


def emit(
    op: str,
    operands: Sequence[Value],
    shape: Sequence[int],
    dtype: torch.dtype,
    /,
    **attributes: Attribute,
) -> Value:
    if dtype not in ELEMENT_TYPES:
        raise UnsupportedError(f"it computes in {dtype}")
    for each in () if op in _TAKE_FLOAT8 else (dtype, *(x.dtype for x in operands)):
        if each in FLOAT8S:
            raise UnsupportedError(f"it computes in {each}, which can only be stored and widened")
    if 0 in shape:
        return Value(tuple(shape), dtype)
    if any(operand.size == 0 for operand in operands):
        raise UnsupportedError("it reads a tensor with no elements")
    return Value(tuple(shape), dtype, op, tuple(operands), spell_attributes(attributes, operands))


def _spell(number: Number, dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return "true" if number else "false"
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return str((int(number) - limits.min) % (1 << limits.bits) + limits.min)
    if abs(number) <= torch.finfo(dtype).max:
        mantissa, _, exponent = repr(float(number)).partition("e")
        return (mantissa if "." in mantissa else mantissa + ".0") + (exponent and "e" + exponent)
    # Infinities and NaN can only be written as bits.
    bits = torch.tensor([number], dtype=torch.float64, device="cpu").to(dtype).view(torch.uint8)
    return "0x" + bytes(reversed(bits.tolist())).hex().upper()


def _constant(elements: str, shape: Sequence[int], dtype: torch.dtype) -> Value:
    value = emit("arith.constant", (), shape, dtype)
    value.attributes = {"value": Syntax(f"dense<{elements}> : {value.type}")}
    return value


def full(shape: Sequence[int], number: Number, dtype: torch.dtype) -> Value:
    value = _constant(_spell(number, dtype), shape, dtype)
    value.splat = number
    return value


def literal(numbers: npt.ArrayLike, dtype: torch.dtype) -> Value:
    """A table that is written into the IR."""
    array = np.asarray(numbers)
    if array.size and (array == array.flat[0]).all():
        return full(array.shape, array.flat[0].item(), dtype)
    if dtype in (torch.bool, *SMALL_INTEGERS):
        return cast(literal(array, torch.int32), dtype)
    data = torch.from_numpy(array.flatten()).to(dtype).view(torch.uint8).numpy().tobytes()
    return _constant(f'"0x{data.hex()}"', array.shape, dtype)


def iota(shape: Sequence[int], strides: Sequence[int]) -> Value:
    return emit("graph.iota", (), shape, torch.int64, strides=strides)


def positions(shape: Sequence[int], dim: int) -> Value:
    """Each element's index along `dim`."""
    return iota(shape, [int(each == dim) for each in range(len(shape))])


def broadcast(x: Value, shape: Sequence[int], dims: Sequence[int] | None = None) -> Value:
    """`dims` says where each dimension of `x` goes; by default they are the last ones."""
    if x.shape == tuple(shape):
        return x
    if x.splat is not None:
        return full(shape, x.splat, x.dtype)
    dims = range(len(shape) - x.rank, len(shape)) if dims is None else dims
    return emit("graph.broadcast", [x], shape, x.dtype, dims=dims)


def _relabel(x: Value, dtype: torch.dtype) -> Value:
    """The same i32 under another name, by an op that folds away."""
    return emit("graph.reshape", [x], x.shape, dtype)


def cast(x: Operand, dtype: torch.dtype) -> Value:
    if not isinstance(x, Value):
        return full((), x, dtype)
    if x.dtype == dtype:
        return x
    if dtype == torch.bool:
        return unequal(x, 0)
    if x.dtype in SMALL_INTEGERS:
        return cast(_relabel(x, torch.int32), dtype)
    if dtype in SMALL_INTEGERS:
        limits = torch.iinfo(dtype)
        wrapped = ((cast(x, torch.int32) - limits.min) & (limits.max - limits.min)) + limits.min
        return _relabel(wrapped, dtype)
    wider = dtype.itemsize > x.dtype.itemsize
    if x.dtype == torch.bool:
        name = "uitofp" if dtype.is_floating_point else "extui"
    elif x.is_float != dtype.is_floating_point:
        name = "fptosi" if x.is_float else "sitofp"
    elif not x.is_float:
        name = "extsi" if wider else "trunci"
    elif dtype.itemsize == x.dtype.itemsize:
        return cast(cast(x, torch.float32), dtype)
    else:
        name = "extf" if wider else "truncf"
    return emit(f"arith.{name}", [x], x.shape, dtype)


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type that PyTorch computes in when it stores `dtype`."""
    return torch.float32 if dtype in (torch.bfloat16, torch.float16) else dtype


def widen(x: Value) -> Value:
    return cast(x, widened(x.dtype))


def _align(*operands: Operand, shape: Shape = ()) -> list[Value]:
    tensors = [each for each in operands if isinstance(each, Value)]
    (dtype,) = {each.dtype for each in tensors}
    shape = np.broadcast_shapes(shape, *(each.shape for each in tensors))
    return [broadcast(cast(each, dtype), shape) for each in operands]


def apply(name: str, *operands: Operand) -> Value:
    """An elementwise op whose operands and result have one type."""
    values = _align(*operands)
    if values[0].dtype in SMALL_INTEGERS:
        return cast(apply(name, *(cast(x, torch.int32) for x in values)), values[0].dtype)
    return emit(name, values, values[0].shape, values[0].dtype)


def _arithmetic(on_floats: str, on_integers: str, on_bools: str, a: Operand, b: Operand) -> Value:
    a, b = _align(a, b)
    name = on_floats if a.is_float else on_bools if a.dtype == torch.bool else on_integers
    return apply(f"arith.{name}", a, b)


def _compare(on_floats: str, on_integers: str, a: Operand, b: Operand) -> Value:
    a, b = _align(a, b)
    if a.dtype == torch.bool:  # As a signed number, true is -1.
        a, b = cast(a, torch.int32), cast(b, torch.int32)
    op, name = ("arith.cmpf", on_floats) if a.is_float else ("arith.cmpi", on_integers)
    return emit(op, [a, b], a.shape, torch.bool, predicate=_PREDICATES[name])


def equal(a: Operand, b: Operand) -> Value:
    return _compare("oeq", "eq", a, b)


def unequal(a: Operand, b: Operand) -> Value:
    return _compare("une", "ne", a, b)


def is_nan(x: Value) -> Value:
    return unequal(x, x)


def maximum(a: Operand, b: Operand) -> Value:
    return _arithmetic("maximumf", "maxsi", "ori", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    return _arithmetic("minimumf", "minsi", "andi", a, b)


def where(condition: Value, a: Operand, b: Operand) -> Value:
    a, b = _align(a, b, shape=condition.shape)
    operands = [broadcast(condition, a.shape), a, b]
    return emit("arith.select", operands, a.shape, a.dtype)


def lowest(dtype: torch.dtype) -> Number:
    if dtype.is_floating_point:
        return -math.inf
    return False if dtype == torch.bool else torch.iinfo(dtype).min


def highest(dtype: torch.dtype) -> Number:
    if dtype.is_floating_point:
        return math.inf
    return True if dtype == torch.bool else torch.iinfo(dtype).max
