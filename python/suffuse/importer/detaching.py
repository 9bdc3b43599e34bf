"""Keeps each `detach` of a graph as an op that no later tracing takes for a mere view."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from suffuse.errors import Error
from suffuse.importer.ir.pair import Pair
from suffuse.importer.ir.value import emit


@torch.library.custom_op("suffuse::detach", mutates_args=())
def _detach(x: Tensor) -> Tensor:
    raise Error("a graph that Suffuse has traced runs only by suffuse.compile")


_detach.register_fake(torch.empty_like)

DETACH = torch.ops.suffuse.detach.default


def keep_detaches(root: GraphModule) -> None:
    for module in (each for each in root.modules() if isinstance(each, GraphModule)):
        for target in torch.ops.aten.detach.default, torch.ops.aten.detach_copy.default:
            for node in module.graph.find_nodes(op="call_function", target=target):
                if node.meta["val"].dtype.to_real().is_floating_point:
                    node.target = DETACH
        module.recompile()


def detach(x: Any) -> Any:
    """Of a `Value` or a `Pair`."""
    if isinstance(x, Pair):
        return Pair(detach(x.real), detach(x.imag))
    return emit("grad.detach", [x], x.shape, x.dtype)
