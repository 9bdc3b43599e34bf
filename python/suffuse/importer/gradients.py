"""Which inputs PyTorch would pass gradients to."""

from collections.abc import Mapping

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves


def _passes_gradients(node: Node) -> bool:
    name = getattr(node.target, "_opname", "")
    if name in ("detach", "detach_copy") or name.endswith("_like") or name.startswith("new_"):
        return False
    tensors = (x for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor))
    return any(x.is_floating_point() or x.is_complex() for x in tensors)


def find_sources(graph: Graph, inputs: Mapping[Node, str]) -> list[list[str]]:
    """For each output of `graph`, the names of such inputs."""
    found: dict[Node, frozenset[str]] = {}
    for node in graph.nodes:
        own = frozenset([inputs[node]] if node in inputs else [])
        operands = [found[operand] for operand in node.all_input_nodes]
        found[node] = own.union(*operands) if _passes_gradients(node) else frozenset()
    (output,) = graph.find_nodes(op="output")
    return [sorted(found[result]) for result in output.args[0]]
