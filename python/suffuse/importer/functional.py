"""Rewrites an exported graph so that it changes nothing in place, and spells out its casts."""

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from suffuse.errors import TraceError
from suffuse.importer.decompose import mutates

_TRUTH = torch.ops.aten.is_nonzero.default


def drop_idle_ops(module: GraphModule) -> None:
    # Where a guard has given tracing the answer, tracing again would not find it.
    for graph in (each.graph for each in module.modules() if isinstance(each, GraphModule)):
        for node in graph.find_nodes(op="call_function", target=_TRUTH):
            if not node.users:
                graph.erase_node(node)
    # `torch.tensor` detaches its result in place, which changes no value.
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.detach_.default):
        node.target = torch.ops.aten.detach.default


def _list_dtypes(result: object) -> list[torch.dtype]:
    return [leaf.dtype for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]


def _is_cast_inside(node: Node, device: str) -> bool:
    """Whether autocast acts on the ops that `node` is made of, rather than on it."""
    op, key = node.target, f"Autocast{device.upper()}"
    if not isinstance(op, OpOverload) or not op._can_decompose():
        return False
    if torch._C._dispatch_has_kernel_for_dispatch_key(op._name, key):
        return False
    call = map_arg((node.args, node.kwargs), lambda operand: operand.meta.get("val"))
    if len({*_list_dtypes(call), *_list_dtypes(node.meta.get("val"))} - {torch.bool}) < 2:
        return False
    try:
        with FakeTensorMode():
            args, kwargs = tree_map_only(
                torch.Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype, device=x.device), call
            )
            return _list_dtypes(op(*args, **kwargs)) != _list_dtypes(node.meta["val"])
    except Exception:  # Without the casts, its operands do not go together.
        return True


def _decompose(op: OpOverload, *args: object, **kwargs: object) -> object:
    # Its kernel in C++, since export replaces the one in Python to keep the op whole.
    with torch._C.DisableTorchFunction():
        return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _open_autocast_regions(module: GraphModule, device: str | None = None) -> None:
    """Tracing again keeps each op whole, and would so lose the casts inside one."""
    for node in module.graph.nodes:
        if isinstance(node.target, HigherOrderOperator):
            is_region = node.target is torch.ops.higher_order.wrap_with_autocast
            inner = (node.args[0] if node.args[2] else None) if is_region else device
            for operand in node.all_input_nodes:
                if isinstance(body := getattr(module, str(operand.target), None), GraphModule):
                    _open_autocast_regions(body, inner)
        elif device and _is_cast_inside(node, device):
            node.target, node.args = _decompose, (node.target, *node.args)
    module.recompile()


def _updates_statistics(node: Node) -> bool:
    """These change their running averages, though their schemas do not say so."""
    is_norm = node.target in (
        torch.ops.aten.batch_norm.default,
        torch.ops.aten.instance_norm.default,
    )
    return is_norm and node.args[3] is not None and bool(node.args[5])


def make_functional(exported: ExportedProgram) -> ExportedProgram:
    """That traces again, so it is done only if there are in-place ops or regions."""
    nested = any(isinstance(node.target, HigherOrderOperator) for node in exported.graph.nodes)
    norms = list(filter(_updates_statistics, exported.graph.nodes))
    if not nested and not norms and not mutates(exported.graph_module):
        return exported
    for node in norms:
        if node.target is torch.ops.aten.instance_norm.default:
            node.target, node.args = _decompose, (node.target, *node.args)
    try:
        with torch.no_grad():
            _open_autocast_regions(exported.graph_module)
            functional: ExportedProgram = exported.run_decompositions({})
            return functional
    except Exception as error:  # Tracing may raise anything.
        cause = str(error).partition("\n")[0]
        raise TraceError(f"PyTorch cannot remove the module's in-place ops: {cause}") from None
