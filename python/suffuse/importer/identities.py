"""Which nodes are one tensor, for a module that takes the gradient of one."""

from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_map_only

from suffuse.importer.derivatives import list_floats
from suffuse.importer.ir.value import Value, emit


def _gives_its_operand(node: Node) -> bool:
    """As `to` may, after which the tensor goes by this node."""
    if not isinstance(node.target, OpOverload) or not node.target._can_decompose():
        return False
    call = map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
    with FakeTensorMode():
        args, kwargs = tree_map_only(
            torch.Tensor,
            lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device),
            call,
        )
        return node.target(*args, **kwargs) is args[0]


def tell_apart(node: Node, result: Any, operands: Any) -> Any:
    """Two tensors with the same elements each have a gradient of their own."""
    given = list_floats(operands)
    if not any(x in given for x in list_floats(result)) or _gives_its_operand(node):
        return result
    return tree_map_only(Value, lambda x: emit("graph.reshape", [x], x.shape, x.dtype), result)
