"""Keeps each `detach` of a graph as an op that no later tracing takes for a mere view."""

import torch
from torch import Tensor
from torch.fx import GraphModule

from suffuse.errors import Error
from suffuse.importer.ir.pair import Pair
from suffuse.importer.ir.value import Value, emit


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


def detach(x: Value | Pair) -> Value | Pair:
    if isinstance(x, Pair):
        return Pair(*(emit("grad.detach", [y], y.shape, y.dtype) for y in (x.real, x.imag)))
    return emit("grad.detach", [x], x.shape, x.dtype)
