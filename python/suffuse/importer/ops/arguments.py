"""How PyTorch reads the arguments that many ops share."""

from collections.abc import Callable, Sequence

import torch

from suffuse.importer.ir.checks import require
from suffuse.importer.ir.value import Operand, Value, cast, where, widened
from suffuse.importer.table import Expected, lowers

Dims = int | Sequence[int] | None
Formula = Callable[..., Value]


def axis(x: Value, dim: int) -> int:
    return dim % max(x.rank, 1)


def axes(x: Value, dims: Dims) -> list[int]:
    """The dimensions to reduce. None, or an empty list, means all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted(dim % x.rank for dim in listed) if x.rank else []


def checked(index: Value, extent: int, least: int = 0) -> Value:
    """`index`, of which a call fails unless it lies in [least, extent)."""
    wide = cast(index, torch.int64)
    message = f"index {{}} is out of range for a dimension of size {extent}"
    require((wide >= least) & (wide < extent), message, wide)
    return index


def from_end(index: Value, extent: int) -> Value:
    """As `checked`, but negative indices count from the end."""
    index = cast(checked(index, extent, -extent), torch.int64)
    return where(index < 0, index + extent, index)


def per_dim(numbers: int | Sequence[int], count: int) -> list[int]:
    """One number may stand for all spatial dimensions."""
    listed = [numbers] if isinstance(numbers, int) else list(numbers)
    return listed * count if len(listed) == 1 else listed


def common_type(a: Operand, b: Operand) -> torch.dtype:
    examples = [
        torch.empty([1] * min(x.rank, 1), dtype=x.dtype, device="meta")
        if isinstance(x, Value)
        else x
        for x in (a, b)
    ]
    dtype: torch.dtype = torch.result_type(*examples)  # type: ignore[arg-type]
    return dtype


def wide(out: Expected, *operands: Operand) -> list[Value]:
    """The operands in the type that PyTorch computes the result in.

    A tensor is promoted to the result's type first, while a single number keeps its digits.
    """
    own = (cast(x, out.dtype) if isinstance(x, Value) and x.rank else x for x in operands)
    return [cast(x, widened(out.dtype)) for x in own]


def promoted(out: Expected, *operands: Operand) -> list[Value]:
    """The operands of a single op, which may stay narrow unless that would round one of them."""
    if all(isinstance(x, Value) and x.dtype == out.dtype for x in operands):
        return [cast(x, out.dtype) for x in operands]
    return wide(out, *operands)


def formula(names: str, limits: str = "") -> Callable[[Formula], Formula]:
    """Enters an elementwise function whose arguments all take the type it is computed in."""

    def enter(function: Formula) -> Formula:
        def lower(out: Expected, *operands: Operand) -> Value:
            return function(*wide(out, *operands))

        lower.__module__ = function.__module__
        lowers(names, takes_items=True, limits=limits)(lower)
        return function

    return enter
