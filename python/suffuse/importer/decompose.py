"""Rewrites an op that the table lacks in simpler ones, by PyTorch's own definitions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import dispatch_functionalize
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import TreeSpec, tree_unflatten

from suffuse.importer.ir.value import UnsupportedError
from suffuse.importer.table import Expected


def find_decomposition(op: object) -> Callable[..., Any] | None:
    if not isinstance(op, OpOverload):
        return None
    return op.decompose if op._can_decompose() else decomposition_table.get(op)


def mutates(module: GraphModule) -> bool:
    return any(
        isinstance(node.target, OpOverload) and node.target._schema.is_mutable
        for node in module.graph.nodes
    )


def trace(function: Callable[..., Any], leaves: Sequence[Any], tree: TreeSpec) -> GraphModule:
    """Traces a call with flattened arguments. The graph's inputs are the leaves of `Expected`."""

    def call(*tensors: torch.Tensor) -> Any:
        remaining = iter(tensors)
        filled = [next(remaining) if isinstance(leaf, Expected) else leaf for leaf in leaves]
        on_cpu = [torch.device("cpu") if isinstance(x, torch.device) else x for x in filled]
        args, kwargs = tree_unflatten(on_cpu, tree)
        result = function(*args, **kwargs)
        # A named tuple would be traced as a call to its class.
        return tuple(result) if isinstance(result, tuple) else result

    try:
        with torch.no_grad():
            with FakeTensorMode(allow_non_fake_inputs=True):
                tensors = [
                    torch.empty(leaf.shape, dtype=leaf.dtype, device="cpu")
                    for leaf in leaves
                    if isinstance(leaf, Expected)
                ]
            module: GraphModule = make_fx(call, tracing_mode="fake")(*tensors)
            if mutates(module):
                module = make_fx(dispatch_functionalize(module), tracing_mode="fake")(*tensors)
    except Exception as error:  # A decomposition may raise anything.
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedError(f"PyTorch cannot decompose it ({reason})") from error
    if mutates(module):
        raise UnsupportedError("it changes one of its arguments")
    return module
