"""Python numbers that come from data, by `.item()` or by indexing with a tensor of one element."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from suffuse.importer.ir.value import Number, UnsupportedError, Value, cast
from suffuse.importer.ir.views import reshape


@dataclass(frozen=True)
class Item:
    """A number that is not known until the program runs."""

    value: Value


_ARITHMETIC: dict[object, Callable[..., Value]] = {
    torch.ops.aten.item.default: lambda x: x,
    torch.ops.aten._local_scalar_dense.default: lambda x: x,
    torch.sym_float: lambda x: x,
    operator.neg: operator.neg,
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    operator.truediv: operator.truediv,
}


def compute_item(op: object, args: Sequence[Item | Value | Number], is_float: bool) -> Item:
    if op not in _ARITHMETIC:
        raise UnsupportedError("it is not supported on a Python number that comes from data")
    dtype = torch.float64 if is_float else torch.int64
    operands = (reshape(cast(x.value if isinstance(x, Item) else x, dtype), ()) for x in args)
    return Item(_ARITHMETIC[op](*operands))
