"""Python numbers that come from data, by `.item()` or by indexing with a tensor of one element."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from suffuse.importer.ir.checks import require
from suffuse.importer.ir.value import (
    Number,
    UnsupportedError,
    Value,
    cast,
    equal,
    maximum,
    minimum,
    unequal,
    where,
)
from suffuse.importer.ir.views import reshape
from suffuse.importer.ops.arithmetic import floor_divide, floored_remainder

SYMBOLIC_TYPES = {
    torch.SymBool: torch.bool,
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
}


@dataclass(frozen=True)
class Item:
    """A number that is not known until the program runs."""

    value: Value


def _dividing(divide: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    def checked(a: Value, b: Value) -> Value:
        require(unequal(b, 0), "division by zero")
        return divide(a, b)

    return checked


_ARITHMETIC: dict[object, Callable[..., Value]] = {
    torch.ops.aten.item.default: lambda x: x,
    torch.ops.aten._local_scalar_dense.default: lambda x: x,
    torch.sym_float: lambda x: x,
    math.trunc: lambda x: x,
    torch.sym_not: operator.invert,
    torch.sym_max: maximum,
    torch.sym_min: minimum,
    torch.sym_ite: lambda flag, a, b: where(cast(flag, torch.bool), a, b),
    operator.eq: equal,
    operator.ne: unequal,
    operator.truediv: _dividing(operator.truediv),
    operator.floordiv: _dividing(floor_divide),
    operator.mod: _dividing(floored_remainder),
    **{
        getattr(operator, name): getattr(operator, name)
        for name in ("neg", "abs", "add", "sub", "mul", "lt", "le", "gt", "ge", "and_", "or_")
    },
}


def compute_item(op: object, args: Sequence[Item | Value | Number], dtype: torch.dtype) -> Item:
    if op not in _ARITHMETIC:
        raise UnsupportedError("it is not supported on a Python number that comes from data")
    operands = [x.value if isinstance(x, Item) else x for x in args]
    if dtype.is_floating_point or any(
        getattr(x, "is_float", isinstance(x, float)) for x in operands
    ):
        common = torch.float64
    else:
        common = torch.bool if op is torch.sym_not else torch.int64
    return Item(cast(_ARITHMETIC[op](*(reshape(cast(x, common), ()) for x in operands)), dtype))
