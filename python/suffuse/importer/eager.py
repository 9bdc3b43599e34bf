"""The ops that a partly compiled module leaves to PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from suffuse.importer.ir.compound import Result
from suffuse.importer.ir.pair import Pair, pack, unpack
from suffuse.importer.ir.value import Effect, Value
from suffuse.importer.items import Item

# A program hands over dense tensors, on which these would mean something else.
_SEE_STRIDES = ("as_strided", "_reshape_alias", "set", "resize")


@dataclass(frozen=True)
class Operand:
    """A value as it is stored, and what PyTorch has in its place."""

    value: Value
    dtype: torch.dtype
    is_item: bool = False


@dataclass(eq=False)
class EagerOp(Effect):
    target: Any = None
    # Its positional arguments and its keywords, with an `Operand` for each value.
    call: Any = None
    results: Sequence[Value] = ()
    # With its line. Empty for the call of a submodule, which gives its own.
    reason: str = ""


def can_run_eagerly(node: Node) -> bool:
    op, examples = node.target, tree_leaves(node.meta.get("val"))
    is_op = isinstance(op, OpOverload) and not op._opname.startswith(_SEE_STRIDES)
    return is_op and all(isinstance(each, torch.Tensor) for each in examples)


def _as_operand(each: Any) -> Any:
    if isinstance(each, Item):
        return Operand(each.value, each.value.dtype, is_item=True)
    if isinstance(each, Pair):
        return Operand(pack(each), each.dtype)
    return Operand(each, each.dtype) if isinstance(each, Value) else each


def run_eagerly(node: Node, args: Any, kwargs: Any, reason: str) -> tuple[EagerOp, Any]:
    """Also gives what stands for its result."""
    call = tree_map(_as_operand, (args, kwargs))
    operands = tuple(x.value for x in tree_leaves(call) if isinstance(x, Operand) and x.value.size)
    results: list[Value] = []
    op = EagerOp((), torch.bool, "", operands, {}, target=node.target, call=call, reason=reason)
    op.results = results

    def add_result(example: torch.Tensor) -> Value | Pair:
        shape = (*example.shape, *[2] * example.is_complex())
        results.append(Result(shape, example.dtype.to_real(), "", (op,), index=len(results)))
        return unpack(results[-1]) if example.is_complex() else results[-1]

    return op, tree_map_only(torch.Tensor, add_result, node.meta["val"])
